"""Users are confined to their own sandboxes, and to what they could reach themselves."""
import os
from pathlib import Path

import pytest

from harness import RpcError, wait_for


@pytest.fixture
def waiting(alice, box):
    """The id of a request of alice's."""
    asker = alice.popen("exec", box.name, "--", "sbx-agent", "request-folder", alice.mkdir())
    request = wait_for(lambda: alice.json("requests"))[0]
    yield request["id"]
    alice.ctl("deny", request["id"])
    asker.communicate(timeout=60)


@pytest.mark.parametrize("name", ["bob", "root"])
def test_another_user_sees_nothing_of_a_sandbox(daemon, alice, box, waiting, name):
    other = daemon.user(name)
    assert box.name in [row["name"] for row in alice.json("ls")]
    assert box.name in alice.ctl("log").stdout
    for listing in ["ls"], ["requests"], ["log"], ["log", box.name]:
        assert box.name not in other.ctl(*listing, check=False).stdout


def test_no_method_reaches_another_users_sandbox(bob, box, waiting):
    examples = {"sandbox": box.name, "session": "1", "path": str(bob.mkdir()), "rule": "example.test",
                "name": "other", "snapshot": "first", "port": 8080, "host_port": 8080}
    tried = 0
    with bob.rpc() as rpc:
        for method in rpc.call("rpc.discover")["methods"]:
            required = [param["name"] for param in method["params"] if param["required"]]
            if "sandbox" in required:
                with pytest.raises(RpcError) as refusal:
                    rpc.call(method["name"], **{name: examples[name] for name in required})
                assert refusal.value.message == f"you have no sandbox named '{box.name}'"
                tried += 1
        for decision in "allow", "deny":
            with pytest.raises(RpcError) as refusal:
                rpc.call("request.answer", id=waiting, decision=decision)
            assert refusal.value.kind == "not_found"
    assert tried >= 15
    assert box.sh("echo unharmed").stdout == "unharmed\n"


def test_events_go_only_to_the_owner(alice, bob, box):
    with alice.rpc() as mine, bob.rpc() as theirs:
        for rpc in mine, theirs:
            rpc.call("events.subscribe")
        box.sh("true")
        assert mine.read()["params"]["sandbox"] == box.name
        theirs.call("hello")
        assert theirs.notifications == []


def test_two_users_can_use_one_name(bob, box):
    bob.ctl("create", box.name, "--no-workspace")
    assert bob.json("show", box.name)["state"] == "stopped"
    bob.ctl("rm", "-f", box.name)
    assert box.show()["state"] == "running"


def test_a_user_can_share_only_what_they_can_read(alice, bob, make_box):
    closed = alice.mkdir()
    inner = alice.mkdir(closed / "open-inside")
    closed.chmod(0o700)
    (link := bob.mkdir() / "link").symlink_to(inner)
    make_box("--mount", closed, "--mount", inner, start=False)

    theirs = make_box(user=bob, start=False)
    for path in closed, inner, link:
        for command in ["grant", theirs.name, path], ["create", "thief", "-w", path]:
            result = bob.ctl(*command, "--force", check=False)
            assert result.returncode == 1 and "do not have permission" in result.stderr
    assert [grant["path"] for grant in theirs.show()["grants"]] == [str(theirs.workspace)]
    assert [row["name"] for row in bob.json("ls")] == [theirs.name]


def test_the_socket_admits_only_its_group(daemon, bob):
    assert bob.ctl("ls").returncode == 0
    with pytest.raises(PermissionError):
        daemon.user("carol").rpc()


def test_users_can_open_nothing_in_the_state_folder(daemon, alice, box):
    files = [path for path in daemon.state_dir.rglob("*") if path.suffix in (".qcow2", ".db", ".sock", ".log")]
    assert {path.suffix for path in files} >= {".qcow2", ".db", ".sock"}
    probe = 'for file; do if [ -r "$file" ] || [ -w "$file" ]; then echo "$file"; fi; done'
    assert alice.run(["sh", "-c", probe, "sh", *files]).stdout == ""


def test_each_qemu_has_a_uid_of_its_own_and_no_capabilities(daemon, alice, box, make_box):
    make_box("--no-workspace")
    pids = daemon.processes("qemu")
    uids = {os.stat(f"/proc/{pid}").st_uid for pid in pids}
    assert len(uids) == len(pids) >= 2 and not uids & {0, alice.uid}
    for pid in pids:
        status = Path(f"/proc/{pid}/status").read_text()
        assert "CapEff:\t0000000000000000" in status and "Seccomp:\t2" in status
        assert box.name.encode() not in Path(f"/proc/{pid}/cmdline").read_bytes()
