"""The audit log and its hash chain."""
import contextlib
import sqlite3

import pytest

from harness import wait_for


def tamper(daemon, *statements):
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "sbxd.db", isolation_level=None)) as database:
        for statement in statements:
            database.execute(statement)


def make_history(user):
    folder = user.mkdir()
    user.ctl("create", "box", "--no-workspace")
    user.ctl("grant", "box", folder)
    user.ctl("grant", "box", "/etc", check=False)
    user.ctl("revoke", "box", folder)
    user.ctl("rm", "-f", "box")
    return str(folder)


def test_each_decision_is_a_row_that_outlasts_its_sandbox(make_daemon):
    alice = make_daemon().user("alice")
    folder = make_history(alice)
    rows = alice.json("log", "box")
    assert [(row["seq"], row["gate"], row["action"], row["target"], row["decision"], row["by"]) for row in rows] == [
        (1, "lifecycle", "create", "box", "allow", "user"),
        (2, "folder", "grant", folder, "allow", "user"),
        (3, "folder", "grant", "/etc", "deny", "policy"),
        (4, "folder", "revoke", folder, "deny", "user"),
        (5, "lifecycle", "remove", "box", "allow", "user"),
    ]
    assert [row["seq"] for row in alice.json("log", "--denied")] == [3, 4]


@pytest.mark.parametrize("statements, row", [
    (["UPDATE audit SET decision = 'allow' WHERE seq = 3"], 3),
    (["DELETE FROM audit WHERE seq = 1"], 1),
    (["DELETE FROM audit WHERE seq = 5"], 5),
    (["UPDATE audit SET seq = 9 WHERE seq = 2", "UPDATE audit SET seq = 2 WHERE seq = 4",
      "UPDATE audit SET seq = 4 WHERE seq = 9"], 2),
])
def test_verify_names_a_changed_removed_or_moved_row(make_daemon, statements, row):
    daemon = make_daemon()
    alice = daemon.user("alice")
    make_history(alice)
    alice.ctl("log", "--verify")
    tamper(daemon, *statements)
    result = alice.ctl("log", "--verify", check=False)
    assert result.returncode == 1 and f"row {row} " in result.stderr


def test_the_log_is_bounded_and_still_verifies_after_pruning(make_daemon):
    alice = make_daemon("audit_size: 1M").user("alice")
    with alice.rpc() as rpc:
        rpc.call("sandbox.create", name="box")
        folder = str(alice.mkdir("/".join(["long" * 50] * 15)))
        for _ in range(200):
            rpc.call("grant.add", sandbox="box", path=folder)
            rpc.call("grant.remove", sandbox="box", path=folder)
        summary = rpc.call("audit.verify")
    assert summary["last"] == 401 and 1 < summary["first"] < 200
    assert [row["seq"] for row in alice.json("log")] == list(range(summary["first"], 402))


def test_an_unwritable_log_refuses_access_but_not_its_removal(make_daemon):
    daemon = make_daemon()
    alice = daemon.user("alice")
    first, second = alice.mkdir(), alice.mkdir()
    alice.ctl("create", "box", "--no-workspace", "--mount", first)
    tamper(daemon, "CREATE TRIGGER broken BEFORE INSERT ON audit BEGIN SELECT RAISE(FAIL, 'broken'); END")

    for command in ["grant", "box", second], ["start", "box"]:
        result = alice.ctl(*command, check=False)
        assert result.returncode == 1 and "cannot write the audit log" in result.stderr
    alice.ctl("revoke", "box", first)
    assert alice.json("show", "box")["grants"] == []
    alice.ctl("rm", "-f", "box")
    assert alice.json("ls") == []


def test_an_approval_that_grants_nothing_new_is_a_row_too(alice, make_box):
    box, folder = make_box(), alice.mkdir()
    asker = alice.popen("exec", box.name, "--", "sbx-agent", "request-folder", folder)
    (request,) = wait_for(lambda: alice.json("requests", box.name))
    alice.ctl("grant", box.name, folder)
    alice.ctl("approve", request["id"], "--keep")
    assert asker.communicate(timeout=60) and asker.returncode == 0
    last = alice.json("log", box.name)[-1]
    assert (last["action"], last["target"], last["decision"], last["by"]) == ("request", str(folder), "allow", "user")
