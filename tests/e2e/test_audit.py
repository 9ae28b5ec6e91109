"""The audit log and its hash chain."""
import contextlib
import hashlib
import json
import socket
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
    for words, shown in (["2"], [4, 5]), (["9", "box"], [1, 2, 3, 4, 5]), (["1", "box", "--denied"], [4]):
        assert [row["seq"] for row in alice.json("log", "--last", *words)] == shown
    assert "from 1 to 1000" in alice.ctl("log", "--last", "0", check=False).stderr


@pytest.mark.parametrize("statements, row", [
    (["UPDATE audit SET decision = 'allow' WHERE seq = 3"], 3),
    (["UPDATE audit SET target = CAST(x'ff' AS TEXT) WHERE seq = 4"], 4),
    (["UPDATE audit SET target = target || char(0) || 'more' WHERE seq = 2"], 2),
    (["DELETE FROM audit WHERE seq = 1"], 1),
    (["DELETE FROM audit WHERE seq = 3"], 3),
    (["DELETE FROM audit"], 1),
    (["DELETE FROM audit_heads"], 5),
    (["DELETE FROM audit WHERE seq = 5", "UPDATE audit_heads SET last_seq = 4"], 4),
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


def test_a_change_to_any_column_is_found(make_daemon):
    daemon = make_daemon()
    alice = daemon.user("alice")
    make_history(alice)
    tamper(daemon, "CREATE TABLE original AS SELECT * FROM audit")
    for column in "time sandbox session gate action target decision decider detail count hash".split():
        tamper(daemon, f"UPDATE audit SET {column} = 77 WHERE seq = 2")
        assert "row 2 was changed" in alice.ctl("log", "--verify", check=False).stderr, column
        tamper(daemon, "REPLACE INTO audit SELECT * FROM original")
    assert alice.json("log")[-1]["hash"] in alice.ctl("log", "--verify").stdout


def test_rows_removed_from_the_end_stay_missed_after_a_restart_and_new_rows(make_daemon):
    daemon = make_daemon()
    alice = daemon.user("alice")
    make_history(alice)
    daemon.stop()
    tamper(daemon, "DELETE FROM audit WHERE seq > 3")
    daemon.start()
    make_history(alice)
    assert "row 4 is missing" in alice.ctl("log", "--verify", check=False).stderr


def test_one_users_log_shows_nothing_of_anothers(make_daemon):
    daemon = make_daemon()
    alice, bob, root = map(daemon.user, ["alice", "bob", "root"])
    make_history(bob)
    before = bob.json("log", "--verify"), bob.json("log")
    make_history(alice)
    tamper(daemon, f"DELETE FROM audit WHERE owner = {alice.uid} AND seq = 2")
    assert "row 2 is missing" in alice.ctl("log", "--verify", check=False).stderr
    assert (bob.json("log", "--verify"), bob.json("log")) == before
    assert root.json("log", "--verify") == [{"rows": 0, "first": 0, "last": 0, "hash": ""}]
    make_history(bob)
    assert [row["seq"] for row in bob.json("log")] == list(range(1, 11))


def test_the_log_is_bounded_for_each_user_and_still_verifies_after_pruning(make_daemon):
    daemon = make_daemon("audit_size: 256K")
    alice, bob = daemon.user("alice"), daemon.user("bob")
    make_history(bob)
    folder, sizes = str(alice.mkdir("/".join(["long" * 50] * 15))), []
    alice.ctl("create", "box", "--no-workspace")
    for _ in range(2):
        with alice.rpc() as rpc:
            for _ in range(100):
                rpc.call("grant.add", sandbox="box", path=folder)
                rpc.call("grant.remove", sandbox="box", path=folder)
        daemon.restart()
        sizes.append((daemon.state_dir / "sbxd.db").stat().st_size)
    assert sizes[1] - sizes[0] < 64 << 10 and sizes[1] < 1 << 20

    (summary,) = alice.json("log", "--verify")
    first = summary["first"]
    assert summary["last"] == 401 and 300 < first < 350
    assert [row["seq"] for row in alice.json("log")] == list(range(first, 402))
    assert f"Rows 1 to {first - 1} are gone" in alice.ctl("log").stderr
    assert f"Rows 1 to {first - 1} are gone" in alice.ctl("log", "--verify").stdout
    assert [row["seq"] for row in alice.json("log", "--last", "1000")] == list(range(first, 402))
    assert len(bob.json("log")) == 5 and bob.ctl("log").stderr == ""

    tamper(daemon, f"DELETE FROM audit WHERE seq = {first}")
    assert f"row {first} is missing" in alice.ctl("log", "--verify", check=False).stderr


def chain(owner, count):
    """Rows with their hashes, made as docs/database.md says."""
    previous = ""
    for seq in range(1, count + 1):
        row = [seq, 1700000000000 + seq, "box", None, "network", "connect", "a.test:443", "allow", "user", "", 1]
        previous = hashlib.sha256(json.dumps([previous, *row], separators=(",", ":")).encode()).hexdigest()
        yield [owner, *row, previous, 250]


@pytest.mark.parametrize("count", [50_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_others_are_answered_while_a_long_log_is_verified_many_times_over(make_daemon, count):
    daemon = make_daemon()
    alice, bob = daemon.user("alice"), daemon.user("bob")
    make_history(bob)
    daemon.stop()
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "sbxd.db")) as database, database:
        database.executemany(f"INSERT INTO audit VALUES ({', '.join('?' * 14)})", chain(alice.uid, count))
        database.execute("INSERT INTO audit_heads SELECT owner, 0, '', seq, hash, seq * bytes FROM audit WHERE seq = ?",
                         [count])
    daemon.start()

    with alice.rpc() as hers, bob.rpc() as his:
        hers.send(b'{"jsonrpc": "2.0", "id": 1, "method": "audit.verify"}\n' * 100)
        for _ in range(10):
            assert his.call("audit.verify")["rows"] == 5
        assert hers.sock.recv(1 << 16, socket.MSG_PEEK).count(b"\n") < 50, "bob had to wait for alice"
        assert hers.read()["result"]["rows"] == count
    # The others end with their connection, and do not hold this one up.
    tamper(daemon, f"DELETE FROM audit WHERE owner = {alice.uid} AND seq = 1000")
    assert "row 1000 is missing" in alice.ctl("log", "--verify", check=False).stderr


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
