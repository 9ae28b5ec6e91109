"""sbxctl's own behaviour: its words, its questions, and how it finds a folder's sandbox."""
import json
import os
import re
import socket
import struct
from pathlib import Path

import pexpect
import pytest

from harness import SOURCE, TIMEOUT, wait_for

GIT = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.test"]


def names(user):
    return {sandbox["name"] for sandbox in user.json("ls")}


def grants(user, name):
    return {grant["path"]: grant["writable"] for grant in user.json("show", name)["grants"]}


def finish(child):
    child.expect(pexpect.EOF)
    child.wait()
    return child.exitstatus


@pytest.fixture(autouse=True)
def remove_new_sandboxes(alice, box):
    before = names(alice)
    yield
    for name in names(alice) - before:
        alice.ctl("rm", "-f", name, check=False)


@pytest.fixture
def worktree(alice):
    """A linked worktree, and its repository's common folder."""
    top = alice.mkdir()
    alice.run([*GIT, "init", "-q", "main"], cwd=top)
    alice.run([*GIT, "commit", "-q", "--allow-empty", "-m", "first"], cwd=top / "main")
    alice.run([*GIT, "worktree", "add", "-q", "../linked"], cwd=top / "main")
    return top / "linked", top / "main/.git"


@pytest.mark.parametrize("words, complaint", [
    ([], "no command"),
    (["strat", "x"], "sbxctl start"),
    (["image"], "sbxctl image"),
    (["ls", "--jsno"], "--json"),
    (["ls", "--json=yes"], "takes no value"),
    (["grant", "x"], "Usage: sbxctl grant NAME PATH"),
    (["stop", "x", "y"], "unexpected argument 'y'"),
    (["run", "bash"], "-- COMMAND"),
    (["create", "x", "--memory"], "needs a value"),
    (["create", "x", "--memory", "lots"], "'lots' is not a size"),
    (["create", "x", "--cpus", "-1"], "whole number"),
    (["create", "x", "--env", "NAME"], "has no value"),
    (["create", "x", "-w", "/", "--no-workspace"], "contradict"),
    (["create", "x", "--label", "\udcff"], "UTF-8"),
    (["exec", "x", "--timeout", "soon", "--", "true"], "not a duration"),
    (["kill", "x", "-s", "NOPE"], "not a signal"),
    (["set", "x"], "no setting"),
])
def test_wrong_usage_exits_with_2_and_says_what_is_wrong(alice, words, complaint):
    result = alice.ctl(*words, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert complaint in result.stderr


def test_help_and_the_manual_cover_every_command_and_option(alice):
    manual = (SOURCE / "docs/commands.md").read_text()
    commands = re.findall(r"^  ([a-z]+(?: [a-z]+)?)  +[A-Z]", alice.ctl("help").stdout, re.MULTILINE)
    assert {"run", "image build", "help"} <= set(commands)
    for command in commands:
        text = alice.ctl(*command.split(), "--help", env={"SBX_SOCKET": "/nonexistent"}).stdout
        assert text == alice.ctl("help", *command.split()).stdout
        assert f"`{command}" in manual
        assert [option for option in re.findall(r"--[a-z-]+", text) if option not in manual] == []


def test_an_absent_daemon_is_explained(alice):
    absent = ["--socket", alice.home / "absent.sock"]
    listing = alice.ctl(*absent, "ls", check=False)
    assert listing.returncode == 1 and "cannot reach sbxd" in listing.stderr
    assert alice.ctl("exec", *absent, "x", "--", "true", check=False).returncode == 125
    doctor = alice.ctl("doctor", *absent, check=False)
    assert doctor.returncode == 1 and "Start sbxd" in doctor.stdout
    assert alice.ctl("version", *absent).stdout.startswith("sbxctl ")


def test_doctor_tells_a_refused_user_how_to_get_in(daemon, alice):
    doctor = daemon.user("carol").ctl("doctor", check=False)
    assert doctor.returncode == 1 and "usermod -aG sbx carol" in doctor.stdout
    checks = json.loads(alice.ctl("doctor", "--json", check=False).stdout)["checks"]
    assert len(checks) > 1 and checks[0]["status"] == "ok"


def test_whatever_set_adds_it_can_take_away(alice, make_box):
    box = make_box("--no-workspace", start=False)
    top = alice.mkdir()
    work, docs, data = (alice.mkdir(top / name) for name in ("work", "docs", "a:b"))
    before = box.show()

    alice.ctl("set", box.name, "-w", "work", "--mount", "docs", "--mount=./a:b/:rw", "--env", "A=1=2",
              "--label", "note", cwd=top)
    assert grants(alice, box.name) == {str(work): True, str(docs): False, str(data): True}
    assert (box.show()["env"], box.show()["label"]) == ({"A": "1=2"}, "note")
    assert re.search(rf"read-only .*{docs}\n", alice.ctl("show", box.name).stdout)

    alice.ctl("set", box.name, "--no-workspace", "--no-mount", docs, "--no-mount", data, "--no-env", "A", "--no-label")
    assert box.show() == before


def test_a_dot_is_the_sandbox_of_this_folder_or_its_nearest_parent(alice, make_box):
    outer = make_box(start=False)
    inner = make_box("-w", alice.mkdir(outer.workspace / "inner"), start=False)
    assert alice.json("show", ".", cwd=alice.mkdir(outer.workspace / "inner2"))["name"] == outer.name
    assert alice.json("show", ".", cwd=alice.mkdir(inner.workspace / "deep"))["name"] == inner.name
    assert "no sandbox" in alice.ctl("show", ".", cwd=alice.mkdir(), check=False).stderr

    twin = make_box("-w", outer.workspace, start=False)
    refused = alice.ctl("rm", "-f", ".", cwd=outer.workspace, check=False)
    assert refused.returncode == 1 and outer.name in refused.stderr and twin.name in refused.stderr


def test_rm_says_what_would_be_lost_before_it_asks(alice, make_box):
    box = make_box(start=False)
    for answer, status in [("", 1), ("n", 1), ("y", 0)]:
        assert box.name in names(alice)
        child = alice.spawn("rm", box.name, encoding="utf-8")
        child.expect_exact("[y/N]")
        lost, kept = child.before.split("are kept")
        assert re.search(r"root disk \(\d.*home disk \(\d", lost, re.DOTALL) and str(box.workspace) in kept
        child.sendline(answer)
        assert finish(child) == status
    assert box.name not in names(alice) and box.workspace.exists()


def test_rm_needs_force_without_an_answer_or_while_running(alice, box, make_box):
    stopped = make_box(start=False)
    assert "rm -f" in alice.ctl("rm", stopped.name, check=False).stderr

    session = alice.ctl("exec", "-d", box.name, "--", "sleep", "1000").stdout.strip()
    refused = alice.ctl("rm", box.name, input="y\n", check=False)
    alice.ctl("kill", box.name)
    assert refused.returncode == 1 and f"session {session}: sleep 1000" in refused.stderr
    assert {box.name, stopped.name} <= names(alice)
    assert alice.ctl("wait", box.name, check=False).returncode == 143


def test_run_makes_this_folders_sandbox_and_then_reuses_it(alice):
    folder, extra = alice.mkdir(), alice.mkdir()
    before = names(alice)
    first = alice.ctl("run", "--", "bash", "-c", "pwd; echo kept >~/note; exit 7", cwd=folder, check=False)
    [name] = names(alice) - before
    assert (first.returncode, first.stdout) == (7, f"{folder}\n")
    assert f"Created the sandbox {name}" in first.stderr
    assert ("weaker boundary" in first.stderr) == (alice.json("show", name)["accelerator"] == "emulation")

    second = alice.ctl("run", "--env", "A=new", "--mount", extra, "--memory", "900M", "--", "bash", "-c",
                       f"cat ~/note; echo $A; ls -d {extra}", cwd=folder)
    assert second.stdout == f"kept\nnew\n{extra}\n"
    assert f"Using the sandbox {name}" in second.stderr and f"sbxctl restart {name}" in second.stderr
    assert "weaker boundary" not in second.stderr and names(alice) - before == {name}

    refused = alice.ctl("run", "--mount", "/proc", "--", "echo", "ran", cwd=folder, check=False)
    assert (refused.returncode, refused.stdout) == (125, "") and "cannot apply" in refused.stderr


def test_run_rm_makes_a_new_sandbox_and_removes_it(alice, box):
    box.sh("touch ~/mark")
    before = names(alice)
    result = alice.ctl("run", "--rm", "--", "bash", "-c", "touch made; test -e ~/mark", cwd=box.workspace, check=False)
    assert result.returncode == 1 and (box.workspace / "made").exists()
    assert names(alice) == before


def test_run_offers_to_return_to_a_detached_shell(alice, box):
    first = alice.spawn("run", cwd=box.workspace)
    first.sendline("word=kept; echo ready-$word")
    first.expect_exact("ready-kept")
    first.terminate(force=True)

    for answer, word in [("n", ""), ("", "kept")]:
        child = alice.spawn("run", cwd=box.workspace)
        child.expect_exact("Attach to it? [Y/n]")
        child.sendline(answer)
        child.expect(r"\$ ")
        child.sendline("echo \"<$word>\"; exit 4")
        child.expect_exact(f"<{word}>")
        assert finish(child) == 4


def test_a_worktrees_repository_is_offered_and_commits_then_work(alice, worktree):
    linked, common = worktree
    child = alice.spawn("run", "--", *GIT, "commit", "--allow-empty", "-m", "from the guest", cwd=linked)
    child.expect_exact("[y/N]")
    assert bytes(common) in child.before
    child.sendline("y")
    assert finish(child) == 0, child.before
    assert alice.run(["git", "log", "-1", "--format=%s", "linked"], cwd=common).stdout == "from the guest\n"


def test_a_worktrees_repository_is_never_granted_without_a_yes(alice, worktree):
    linked, common = worktree
    unasked = alice.ctl("create", "unasked", "--force", cwd=linked, input="y\n")
    assert f"sbxctl grant unasked {common} --rw" in unasked.stderr

    child = alice.spawn("create", "declined", cwd=linked)
    child.expect_exact("[y/N]")
    child.sendline()
    assert finish(child) == 0
    assert grants(alice, "unasked") == grants(alice, "declined") == {str(linked): True}


@pytest.mark.parametrize("forgery", ["copied pointer", "symlink", "own entry", "fifo", "huge"])
def test_a_forged_git_file_is_offered_nothing(alice, worktree, forgery):
    linked, common = worktree
    workspace = alice.mkdir()
    pointer = workspace / ".git"
    if forgery == "copied pointer":
        alice.write(pointer, (linked / ".git").read_text())
    elif forgery == "symlink":
        pointer.symlink_to(linked / ".git")
    elif forgery == "own entry":
        alice.write(pointer, "gitdir: fake/worktrees/x\n")
        files = {"worktrees/x/gitdir": pointer, "worktrees/x/commondir": common, "HEAD": "", "objects": ""}
        for name, text in files.items():
            alice.write(workspace / "fake" / name, f"{text}\n")
    elif forgery == "fifo":
        os.mkfifo(pointer)
    else:
        alice.write(pointer, "gitdir: " + "../" * 100_000)

    child = alice.spawn("create", "forged", cwd=workspace)
    assert child.expect_exact([pexpect.EOF, "worktree"]) == 0
    assert grants(alice, "forged") == {str(workspace): True}


def test_a_guests_words_are_escaped_and_marked_everywhere(alice, box):
    folder = alice.mkdir("x\x1b[31m\n\u202e\x9by")
    shown = r"x\x1b[31m\n\u202e\u009by"
    waiting = alice.popen("requests", "--wait", "--json")
    following = alice.popen("log", box.name, "--follow")
    asking = alice.popen("exec", box.name, "--", "sbx-agent", "request-folder", folder, "--reason", "a\x1b[2J\nb\u202e")
    output = waiting.communicate(timeout=TIMEOUT)[0]
    [request] = json.loads(output)
    assert output.isascii() and request["target"] == str(folder)

    listing = alice.ctl("requests").stdout
    assert r'The agent says: "a\x1b[2J\nb\u202e"' in listing
    texts = [listing, alice.ctl("approve", "--keep", request["id"]).stderr, alice.ctl("show", box.name).stdout,
             alice.ctl("rm", box.name, check=False).stderr, alice.ctl("revoke", box.name, folder).stderr,
             alice.ctl("log", box.name).stdout, wait_for(lambda: next(
                 line.decode() for line in following.stdout if b"the agent says" in line))]
    following.terminate()
    asking.communicate(timeout=TIMEOUT)
    for text in texts:
        assert shown in text and not re.search("[\x1b\u202e\x9b]", text)


def frame(kind, payload):
    return struct.pack(">BI", kind, len(payload)) + payload


@pytest.fixture
def scripted_stream(alice):
    """`sbxctl attach`, and the far end of its stream. No honest guest sends what these tests need."""
    path = alice.mkdir() / "socket"
    with socket.create_server(str(path), family=socket.AF_UNIX) as listener:
        path.chmod(0o666)
        listener.settimeout(TIMEOUT)
        with alice.popen("--socket", path, "attach", "name", "1") as client, listener.accept()[0] as stream:
            call = json.loads(stream.recv(4096))
            stream.sendall(json.dumps({"jsonrpc": "2.0", "id": call["id"], "result": {"tty": False}}).encode() + b"\n")
            yield client, stream
            client.kill()


@pytest.mark.parametrize("ending, status", [
    (frame(99, b"unknown") + frame(18, b'{"status": 9}'), 9),
    (frame(18, b'{"status": 256}'), 125),
    (frame(18, b'{"status": "0"}'), 125),
    (frame(18, b"{}"), 125),
    (frame(18, b""), 125),
    (frame(19, b'{"message": "\\u001b[2J", "hint": "\\u001b[2J"}'), 125),
    (struct.pack(">BI", 16, 1 << 30), 125),
    (frame(18, b'{"status": 0}')[:-1], 125),
])
def test_only_a_sound_last_frame_gives_the_commands_status(scripted_stream, ending, status):
    client, stream = scripted_stream
    stream.sendall(frame(16, b"output") + ending)
    stream.shutdown(socket.SHUT_WR)
    output, errors = client.communicate(timeout=TIMEOUT)
    assert (client.returncode, output, bool(errors)) == (status, b"output", status == 125)
    assert b"\x1b" not in errors


def test_tiny_frames_to_a_stalled_reader_take_little_memory(scripted_stream):
    client, stream = scripted_stream
    stream.settimeout(2)
    with pytest.raises(TimeoutError):
        for _ in range(10_000):
            stream.sendall((frame(16, b"o") + frame(17, b"e")) * 1000)
    peak_kib = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{client.pid}/status").read_text())[1])
    assert peak_kib < 64 * 1024
