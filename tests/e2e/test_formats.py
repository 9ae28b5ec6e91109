"""Databases that earlier versions of sbxd wrote."""
import re

import pytest
import stored
from harness import SOURCE

FORMATS = sorted(int(path.stem) for path in stored.FOLDER.glob("*.sql"))


def assert_holds(now, then, place):
    """Objects may have gained members since."""
    if isinstance(then, dict):
        for key in then:
            # These are not stored: facts about an image, and the end of a session that was running.
            if not (key.startswith("image_") or key == "ended" and then["state"] == "lost"):
                assert_holds(now[key], then[key], f"{place}.{key}")
    elif isinstance(then, list):
        assert len(now) == len(then), place
        for index, pair in enumerate(zip(now, then)):
            assert_holds(*pair, f"{place}[{index}]")
    else:
        assert now == then, place


def test_the_docs_list_every_format_and_the_released_ones_are_stored(daemon):
    with stored.connect(daemon) as database:
        (newest,) = database.execute("PRAGMA user_version").fetchone()
    listed = re.findall(r"^\| (\d+) \|", (SOURCE / "docs/database.md").read_text(), re.M)
    assert [int(number) for number in listed] == list(range(1, newest + 1))
    assert FORMATS[:3] == [1, 2, 3]


@pytest.mark.parametrize("number", FORMATS)
def test_a_stored_database_gives_the_answers_that_its_own_sbxd_gave(make_daemon, number):
    daemon = make_daemon(stored.CONFIG, start=False)
    answers = stored.load(daemon, number)
    daemon.start()
    for user, method, params, then in answers:
        with daemon.user(user).rpc() as rpc:
            now = rpc.call(method, **params)
        if (user, method) == ("alice", "audit.list"):
            # Each of the two wrote this row as it started.
            assert now["rows"].pop()["detail"] == then["rows"].pop()["detail"]
        assert_holds(now, then, f"{user}: {method} {params}")


@pytest.mark.parametrize("number", FORMATS)
def test_a_stored_log_verifies_goes_on_and_shows_a_change(make_daemon, number):
    daemon = make_daemon(stored.CONFIG, start=False)
    stored.load(daemon, number)
    daemon.start()
    alice, bob = daemon.user("alice"), daemon.user("bob")
    bob.ctl("create", "new", "--no-workspace")
    daemon.restart()
    (hers,), (his,) = alice.json("log", "--verify"), bob.json("log", "--verify")
    assert hers["first"] == 1 and 1 < his["first"] < 40 and his["last"] == 62

    with stored.connect(daemon) as database:
        database.execute("UPDATE audit SET time = time + 1 WHERE seq = 40 AND owner = ?", [bob.uid])
    assert "row 40 was changed" in bob.ctl("log", "--verify", check=False).stderr


@pytest.mark.parametrize("number", [pytest.param(n, marks=[] if n in (2, 3) else pytest.mark.slow) for n in FORMATS])
def test_a_stored_sandbox_runs_with_its_folders_variables_and_secrets(make_daemon, origins, ca, number):
    daemon = make_daemon(stored.CONFIG, start=False, env={"SSL_CERT_FILE": str(ca.path)})
    stored.load(daemon, number)
    daemon.start()
    alice, origin = daemon.user("alice"), origins.https(name=stored.HOST)
    alice.write(f"{stored.WORKSPACE}/here", "workspace\n")
    reference = alice.write(f"{stored.REFERENCE}/there", "reference\n")
    secrets = stored.SECRETS if number > 1 else {}

    alice.ctl("reset", "work", "--root", "--home", "--force")  # its disks are not stored
    script = f'cat here {reference}; echo "$GREETING"; touch {reference} || echo read-only\n' + "".join(
        f'curl -fsS -o /dev/null -H "Authorization: Bearer ${name}" {origin.url}\n' for name in secrets)
    output = alice.ctl("exec", "work", "--", "bash", "-c", script).stdout
    assert output.split() == ["workspace", "reference", "one", "two", "read-only"]
    assert [request.headers["Authorization"] for request in origin.requests] == [
        f"Bearer {value}" for value in secrets.values()]


@pytest.mark.parametrize("number", FORMATS)
def test_no_released_step_has_changed(make_daemon, daemon, number):
    def schema(owner):
        with stored.connect(owner) as database:
            return sorted(database.execute("SELECT name, sql FROM sqlite_master"))

    migrated = make_daemon(start=False)
    stored.load(migrated, number)
    migrated.start()
    assert schema(migrated) == schema(daemon)
