"""A sandbox asks for a folder, and its owner answers."""
import os
import re
import shlex
import signal
import subprocess

import pytest
from harness import SOURCE, TIMEOUT, RpcError, wait_for


def limit(name):
    return int(re.search(rf"X\({name}, (\d+),", (SOURCE / "proto/limits.h").read_text())[1])


def request_command(path, *options):
    return shlex.join(["sbx-agent", "request-folder", str(path), *options])


class Shell:
    """One session that runs command after command."""

    def __init__(self, box):
        self.client = box.user.popen("exec", box.name, "--", "bash", stdin=subprocess.PIPE, text=True)

    def begin(self, command):
        self.client.stdin.write(f"{{ {command}; }} </dev/null 2>&1; printf '\\0%d\\n' $?\n")
        self.client.stdin.flush()

    def finish(self):
        """The status and the output of the command that was begun."""
        text = ""
        while "\0" not in text:
            line = self.client.stdout.readline()
            assert line, f"the session ended: {text}{self.client.stderr.read()}"
            text += line
        output, status = text.split("\0")
        return int(status), output

    def run(self, command):
        self.begin(command)
        return self.finish()

    def close(self):
        if self.client.returncode is None:
            self.client.communicate(timeout=TIMEOUT)


def waiting(box):
    return box.user.json("requests", box.name)


def ask(box, shell, path, *options):
    shell.begin(request_command(path, *options))
    (request,) = wait_for(lambda: waiting(box))
    return request


def granted(box):
    return {grant["path"]: grant["writable"] for grant in box.show()["grants"] if not grant["workspace"]}


def decisions(box, path):
    rows = box.user.json("log", box.name)
    return [row["decision"] for row in rows if row["gate"] == "folder" and row["target"] == str(path)]


@pytest.fixture
def make_shell(alice, box):
    shells = []

    def make():
        shells.append(Shell(box))
        return shells[-1]

    yield make
    for request in waiting(box):
        alice.ctl("deny", request["id"], check=False)
    for shell in shells:
        shell.close()


@pytest.fixture
def shell(make_shell):
    return make_shell()


@pytest.fixture
def specs(alice):
    return alice.write(alice.mkdir() / "spec", "the spec").parent


def test_folder_is_requested_approved_and_revoked_in_one_running_shell(alice, box, specs):
    terminal = alice.spawn("exec", box.name, "-t", "--", "bash", "--norc", encoding="utf-8")
    terminal.sendline(f"cat {specs}/spec; echo before=$?")
    terminal.expect("before=1")
    terminal.sendline(request_command(specs, "--reason", "read the spec") + "; echo asked=$?")

    (request,) = alice.json("requests", "--wait")
    assert {key: request[key] for key in ("sandbox", "kind", "target", "reason", "writable")} == {
        "sandbox": box.name, "kind": "folder", "target": str(specs), "reason": "read the spec", "writable": False}
    assert granted(box) == {}
    alice.ctl("approve", request["id"])
    terminal.expect("asked=0")
    terminal.sendline(f'echo "<$(cat {specs}/spec)>"')
    terminal.expect("<the spec>")
    assert granted(box) == {str(specs): False} and waiting(box) == []

    alice.ctl("revoke", box.name, specs)
    terminal.sendline(f"cat {specs}/spec; echo after=$?; exit")
    terminal.expect("after=1")
    terminal.close()
    assert granted(box) == {}
    assert decisions(box, specs) == ["ask", "allow", "deny"]
    assert alice.ctl("log", box.name).stdout.count(str(specs)) >= 3


def test_denied_request_grants_nothing_and_the_first_answer_wins(alice, box, shell, specs):
    request = ask(box, shell, specs)
    alice.ctl("deny", request["id"])
    assert shell.finish()[0] == 1
    late = alice.ctl("approve", request["id"], check=False)
    assert late.returncode == 1 and request["id"] in late.stderr
    assert shell.run(f"test -e {specs}")[0] == 1
    assert decisions(box, specs) == ["ask", "deny"]


def test_another_user_can_neither_see_nor_answer_a_request(bob, box, shell, specs):
    request = ask(box, shell, specs)
    assert bob.json("requests") == []
    for answer in ("approve", "deny"):
        assert bob.ctl(answer, request["id"], check=False).returncode == 1
    assert waiting(box) == [request]


@pytest.mark.parametrize("asked, approved, writable", [([], [], False), (["--rw"], [], True),
                                                       (["--rw"], ["--ro"], False)])
def test_folder_is_writable_only_if_that_was_asked_and_approved(alice, box, shell, specs, asked, approved, writable):
    alice.ctl("approve", ask(box, shell, specs, *asked)["id"], *approved)
    assert shell.finish()[0] == 0
    assert shell.run(f"cat {specs}/spec") == (0, "the spec")
    assert (shell.run(f"touch {specs}/new")[0] == 0) == writable
    assert (specs / "new").exists() == writable
    assert granted(box)[str(specs)] == writable


def test_approval_shows_only_in_the_asking_session_and_ends_with_it(alice, box, make_shell, specs):
    asking, earlier = make_shell(), make_shell()
    earlier.run("true")
    alice.ctl("approve", ask(box, asking, specs)["id"])
    asking.finish()
    assert asking.run(f"cat {specs}/spec") == (0, "the spec")
    assert earlier.run(f"test -e {specs}/spec")[0] == 1
    assert box.sh(f"test -e {specs}/spec", check=False).returncode == 1

    asking.close()
    wait_for(lambda: str(specs) not in granted(box))


def test_kept_approval_shows_in_every_session_and_outlasts_a_restart(alice, box, make_shell, specs):
    asking, earlier = make_shell(), make_shell()
    earlier.run("true")
    alice.ctl("approve", ask(box, asking, specs)["id"], "--keep")
    assert asking.finish()[0] == 0
    assert earlier.run(f"cat {specs}/spec") == (0, "the spec")
    asking.close()
    earlier.close()
    alice.ctl("restart", box.name)
    assert box.sh(f"cat {specs}/spec").stdout == "the spec"
    alice.ctl("revoke", box.name, specs)


def test_folder_that_is_already_there_needs_no_answer(box, shell):
    assert shell.run(request_command(box.workspace, "--rw"))[0] == 0


def test_equal_requests_are_merged_and_share_one_answer(alice, box, shell, specs):
    command = request_command(specs)
    shell.run(f"{command} >/dev/null 2>&1 & first=$!; {command} >/dev/null 2>&1 & second=$!")
    wait_for(lambda: shell.run("for p in $first $second; do ls -l /proc/$p/fd | grep -q socket || echo no; done")
             == (0, ""))
    shell.run(request_command(specs, "--rw") + " >/dev/null 2>&1 & true")
    requests = wait_for(lambda: (listed := waiting(box)) and any(r["writable"] for r in listed) and listed)
    assert sorted(request["writable"] for request in requests) == [False, True]

    alice.ctl("approve", next(request["id"] for request in requests if not request["writable"]))
    assert shell.run("wait $first && wait $second")[0] == 0
    assert [request["writable"] for request in waiting(box)] == [True]


def test_requests_past_the_cap_are_denied_at_once(alice, box, shell, specs):
    cap = limit("REQUESTS")
    shell.run(f"for i in $(seq {cap}); do sbx-agent request-folder {specs}/$i >/dev/null 2>&1 & done")
    wait_for(lambda: len(waiting(box)) == cap)
    status, message = shell.run(request_command(specs))
    assert status == 1 and str(cap) in message
    assert len(waiting(box)) == cap

    alice.ctl("deny", waiting(box)[0]["id"])
    shell.begin(request_command(specs))
    wait_for(lambda: str(specs) in [request["target"] for request in waiting(box)])


@pytest.mark.parametrize("ending", ["interrupt", "kill"])
def test_request_is_withdrawn_when_its_asker_ends(alice, box, specs, ending):
    client = alice.popen("exec", box.name, "--", "sbx-agent", "request-folder", specs)
    (request,) = wait_for(lambda: waiting(box))
    if ending == "interrupt":
        client.send_signal(signal.SIGINT)
    else:
        alice.ctl("kill", box.name, request["session"])
    client.communicate(timeout=TIMEOUT)
    assert client.returncode != 0
    wait_for(lambda: not waiting(box))
    assert alice.ctl("approve", request["id"], check=False).returncode == 1
    assert "allow" not in decisions(box, specs)


def test_guest_cannot_tell_a_missing_or_forbidden_path_from_a_refusal(alice, bob, box, shell, specs):
    private = bob.mkdir()
    private.chmod(0o700)
    alice.ctl("deny", ask(box, shell, specs)["id"])
    status, refusal = shell.finish()

    os.mkfifo(specs / "pipe")
    for path in (specs / "missing", specs / "pipe", private, "/etc", "/proc/1", alice.daemon.state_dir):
        request = ask(box, shell, path)
        assert request["problem"], path
        assert alice.ctl("approve", request["id"], "--force", check=False).returncode == 1
        assert [still["id"] for still in waiting(box)] == [request["id"]]
        alice.ctl("deny", request["id"])
        assert shell.finish() == (status, refusal.replace(str(specs), str(path)))


def test_folder_of_keys_is_approved_only_with_force(alice, box, shell):
    keys = alice.write(".aws/credentials", "key").parent
    request = ask(box, shell, keys)
    assert request["needs_force"]
    refused = alice.ctl("approve", request["id"], check=False)
    assert refused.returncode == 1 and "--force" in refused.stderr
    with alice.rpc() as rpc, pytest.raises(RpcError) as error:
        rpc.call("request.answer", id=request["id"], decision="allow")
    assert error.value.kind == "needs_force"

    alice.ctl("approve", request["id"], "--force")
    assert shell.finish()[0] == 0
    assert shell.run(f"cat {keys}/credentials") == (0, "key")


def test_prompt_shows_where_a_symlink_leads(alice, box, shell, specs):
    link = alice.mkdir() / "harmless"
    alice.run(["ln", "-s", specs, link])
    request = ask(box, shell, link)
    assert (request["target"], request["asked"]) == (str(specs), str(link))
    assert str(specs) in alice.ctl("requests").stdout


def test_folder_swapped_for_a_symlink_before_approval_grants_nothing_new(alice, box, shell, specs):
    secrets = alice.write(alice.mkdir() / "secret", "the secret").parent
    request = ask(box, shell, specs)
    os.rename(specs, f"{specs}-moved")
    alice.run(["ln", "-s", secrets, specs])

    if alice.ctl("approve", request["id"], check=False).returncode == 0:
        assert shell.finish()[0] == 0
        assert shell.run(f"ls {specs}") == (0, "spec\n")
    else:
        alice.ctl("deny", request["id"])
        assert shell.finish()[0] == 1
    assert "the secret" not in shell.run(f"cat {specs}/secret {secrets}/secret")[1]
    assert str(secrets) not in granted(box)


def test_guests_words_are_escaped_wherever_they_are_shown(alice, box, shell):
    words = "a\x1b[2J\nb\u202e\u009b\r<b>"
    shown = r"a\x1b[2J\nb\u202e\u009b\r<b>"
    folder = alice.mkdir(alice.mkdir() / words)
    request = ask(box, shell, folder, "--reason", "why " + words)
    assert (request["target"], request["reason"]) == (str(folder), "why " + words)

    def output(*args):
        result = alice.ctl(*args, input=b"")
        text = (result.stdout + result.stderr).decode()
        assert not set(text) & set("\x1b\u202e\u009b\r") and "\nb\\" not in text, args
        return text

    assert f"/{shown}" in output("requests") and f"why {shown}" in output("requests")
    output("requests", "--json")
    assert shown in output("approve", request["id"])
    assert shell.finish()[0] == 0
    for command in ("show", "log"):
        assert shown in output(command, box.name)
        output(command, box.name, "--json")
    assert shown in output("revoke", box.name, folder)


def test_overlong_reason_is_an_error_and_asks_nobody(box, shell, specs):
    status, message = shell.run(request_command(specs, "--reason", "x" * (limit("REASON_BYTES") + 1)))
    assert status != 0 and "reason" in message
    assert waiting(box) == []


def test_request_expires_as_a_denial_and_an_approval_ends_at_its_deadline(make_daemon, make_box, specs):
    daemon = make_daemon("request_timeout: 3s\n")
    alice = daemon.user("alice")
    box = make_box(user=alice)
    shell = Shell(box)
    assert shell.run(request_command(specs))[0] == 1
    assert waiting(box) == [] and decisions(box, specs) == ["ask", "deny"]

    daemon.config.write_text("session_grant_timeout: 15s\n")
    daemon.restart()
    alice.ctl("approve", ask(box, shell, specs)["id"])
    assert shell.finish()[0] == 0
    wait_for(lambda: not granted(box))
    wait_for(lambda: shell.run(f"cat {specs}/spec")[0] == 1)
    shell.close()
