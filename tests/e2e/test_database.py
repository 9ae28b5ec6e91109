"""A database that is damaged, lost, outdated or too new is reported, and neither it nor a disk is overwritten."""
import random
import shutil
import sqlite3
from pathlib import Path

import pytest
import stored
from harness import SOURCE, Daemon, run, wait_for

PAGE = 4096


def files(daemon):
    """All that must stay as it is. SQLite may leave an empty journal, and makes the -shm file anew."""
    paths = [*daemon.state_dir.glob("sbxd.db*"), *daemon.state_dir.glob("disks/*/*"), daemon.state_dir / "secrets.key"]
    return {path.name: content for path in paths if not path.name.endswith("-shm") and (content := path.read_bytes())}


def refusal(daemon):
    """What sbxd says as it fails to start."""
    result = run(daemon.command(), env=daemon.env, check=False, timeout=120)
    assert result.returncode == 1
    return result.stderr


def overwrite(path, offset, data):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(data)


def cut(path, size):
    path.write_bytes(path.read_bytes()[:size])


def root_page(path, name):
    database = sqlite3.connect(f"file:{path}?immutable=1", uri=True)
    (page,) = database.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name]).fetchone()
    database.close()
    return (page - 1) * PAGE


def execute(path, script):
    database = sqlite3.connect(path)
    database.executescript(script)
    database.close()


def replace_by_another_programs(path, version):
    path.unlink()
    execute(path, f"CREATE TABLE notes (text); PRAGMA user_version = {version}")


def journal(path):
    return Path(f"{path}-wal")


def names(user):
    return sorted(sandbox["name"] for sandbox in user.json("ls"))


@pytest.fixture(scope="module")
def states():
    """Two state folders with the sandboxes `first` and `second`: after a stop, and after a kill with a journal."""
    daemon = Daemon()
    try:
        daemon.start()
        alice = daemon.user("alice")
        alice.ctl("create", "first", "--no-workspace", "--env", "MARKED=value")
        daemon.restart()
        alice.ctl("create", "second", "--no-workspace")
        daemon.kill()
        killed = files(daemon)
        daemon.start()
        daemon.stop()
        yield {"killed": killed, "stopped": files(daemon)}
    finally:
        daemon.destroy()


@pytest.fixture
def make_state(make_daemon, states):
    def make(kind, disk=True):
        daemon = make_daemon(start=False)
        folder = daemon.state_dir / "disks/0123456789ab"
        (folder if disk else daemon.state_dir).mkdir(parents=True, exist_ok=True)
        if disk:
            (folder / "home.qcow2").write_text("somebody's work")
        for name, content in states[kind].items():
            (daemon.state_dir / name).write_bytes(content)
        return daemon, daemon.state_dir / "sbxd.db"
    return make


NOISE = random.Random(1).randbytes(PAGE)
DAMAGES = {
    "emptied": ("stopped", lambda path: cut(path, 0), "is empty"),
    "emptied beside its journal": ("killed", lambda path: cut(path, 0), "is empty"),
    "cut to a byte": ("killed", lambda path: cut(path, 1), "is damaged"),
    "cut at a page": ("stopped", lambda path: cut(path, -PAGE), "is damaged"),
    "cut within a page": ("stopped", lambda path: cut(path, -1), "is damaged"),
    "a header overwritten": ("stopped", lambda path: overwrite(path, 0, NOISE[:100]), "is damaged"),
    "a table overwritten": ("stopped", lambda path: overwrite(path, root_page(path, "sandboxes"), NOISE), "is damaged"),
    "the log overwritten": ("stopped", lambda path: overwrite(path, root_page(path, "audit"), NOISE), "is damaged"),
    "overwritten beside its journal":
        ("killed", lambda path: overwrite(path, root_page(path, "secrets"), NOISE), "is damaged"),
    "a value overwritten":
        ("stopped", lambda path: path.write_bytes(path.read_bytes().replace(b"MARKED", bytes(6))), "is damaged"),
    "a name overwritten": ("stopped", lambda path: overwrite(
        path, path.read_bytes().index(b"first", root_page(path, "sandboxes")), b"burst"), "is damaged"),
    "text": ("stopped", lambda path: path.write_text("not a database\n" * 1000), "is damaged"),
    "another program's": ("stopped", lambda path: replace_by_another_programs(path, 0), "not made by sbxd"),
    "another program's, with a version": ("stopped", lambda path: replace_by_another_programs(path, 2), "not made by"),
    "missing": ("stopped", Path.unlink, "is missing, but there are sandboxes' disks"),
    "missing beside its journal": ("killed", Path.unlink, "is missing"),
    "a lost journal": ("killed", lambda path: journal(path).unlink(), "lacks its latest changes"),
    "a journal cut short": ("killed", lambda path: cut(journal(path), 2 * PAGE), "lacks its latest changes"),
    "a journal's header overwritten":
        ("killed", lambda path: overwrite(journal(path), 0, NOISE[:32]), "lacks its latest changes"),
    "a journal overwritten":
        ("killed", lambda path: overwrite(journal(path), 3 * PAGE, NOISE), "lacks its latest changes"),
    "a newer format": ("stopped", lambda path: execute(path, "PRAGMA user_version = 999"), "has format 999"),
}


@pytest.mark.parametrize("kind, damage, words", DAMAGES.values(), ids=DAMAGES)
def test_a_damaged_database_is_reported_and_nothing_is_overwritten(make_state, kind, damage, words):
    daemon, path = make_state(kind)
    damage(path)
    before = files(daemon)
    for _ in range(2):
        said = refusal(daemon)
        assert words in said and str(path) in said and ("backup" in said or "newer sbxd" in said)
        assert files(daemon) == before


@pytest.mark.parametrize("kind", ["stopped", "killed"])
@pytest.mark.parametrize("mark", [None, "", "noise"])
def test_a_sound_database_opens_whatever_became_of_its_mark(make_state, kind, mark):
    daemon, path = make_state(kind)
    if mark is not None:
        Path(f"{path}-mark").write_text(mark)
    daemon.start()
    assert names(daemon.user("alice")) == ["first", "second"]


def test_after_a_lost_journal_the_older_state_is_taken_only_on_request(make_state):
    daemon, path = make_state("killed")
    journal(path).unlink()
    assert f"remove {path}-mark" in refusal(daemon)
    Path(f"{path}-mark").unlink()
    daemon.start()
    assert names(daemon.user("alice")) == ["first"]
    assert "0123456789ab" in daemon.log() and files(daemon)["home.qcow2"] == b"somebody's work"


def test_a_missing_database_is_made_anew_only_once_its_traces_are_moved_away(make_state):
    daemon, path = make_state("stopped", disk=False)
    path.unlink()
    assert f"move {path}* to another folder" in refusal(daemon)
    Path(f"{path}-mark").unlink()
    daemon.start()
    assert names(daemon.user("alice")) == []


@pytest.mark.parametrize("part, log_words", [("sqlite_autoindex_sandboxes_2", "intact"), ("audit", "row 1 is missing")])
def test_the_manuals_commands_recover_a_damaged_database(make_state, part, log_words):
    daemon, path = make_state("stopped")
    overwrite(path, root_page(path, part), NOISE)
    assert '"Recovering"' in refusal(daemon)
    commands = (SOURCE / "docs/database.md").read_text().split("### Recovering")[1].split("```")[1].removeprefix("sh")
    run(["sh", "-c", commands], cwd=daemon.state_dir)
    daemon.start()
    alice = daemon.user("alice")
    assert names(alice) == ["first", "second"] and path.stat().st_mode & 0o077 == 0
    result = alice.ctl("log", "--verify", check=False)
    assert log_words in result.stdout + result.stderr


def test_damage_that_shows_while_sbxd_runs_ends_its_writing(make_state):
    daemon, path = make_state("stopped")
    daemon.start()
    alice = daemon.user("alice")
    overwrite(path, root_page(path, "audit"), NOISE)
    with stored.connect(daemon) as database:
        database.execute("UPDATE flushes SET count = count + 1")  # so that sbxd drops its cache
    assert "is damaged" in alice.ctl("log", check=False).stderr
    before = files(daemon)
    assert "is damaged" in alice.ctl("set", "first", "--label", "new", check=False).stderr
    assert names(alice) == ["first", "second"]
    daemon.stop()
    assert files(daemon) == before


def test_work_outlasts_a_lost_database_and_a_backup_from_before_its_disks(make_daemon):
    daemon = make_daemon()
    alice, path, aside = daemon.user("alice"), daemon.state_dir / "sbxd.db", daemon.folder / "aside"
    alice.ctl("create", "box", "--no-workspace", "--cpus", "1")
    run(["sqlite3", path, f".backup {daemon.folder}/backup"])
    alice.ctl("exec", "box", "--", "sh", "-c", "echo precious >work; sync")
    (disks,) = daemon.state_dir.glob("disks/*")

    # The VM runs on while the database is away, and is adopted once it is back.
    daemon.stop()
    path.rename(daemon.folder / "moved")
    assert "is missing" in refusal(daemon)
    (daemon.folder / "moved").rename(path)
    daemon.start()
    assert alice.json("show", "box")["state"] == "running"
    alice.ctl("stop", "box")

    daemon.stop()
    shutil.copy(daemon.folder / "backup", path)
    assert "or it is a backup" in refusal(daemon)
    Path(f"{path}-mark").unlink()
    daemon.start()
    result = alice.ctl("start", "box", check=False)
    assert result.returncode == 1 and f"move {disks} to another folder" in result.stderr

    # As docs/database.md has it.
    disks.rename(aside)
    alice.ctl("start", "box")
    alice.ctl("stop", "box")
    shutil.copy(aside / "home.qcow2", disks)
    assert alice.ctl("exec", "box", "--", "cat", "work").stdout == "precious\n"


@pytest.mark.parametrize("row, folder, kept", [
    ("partial = 1", ".", True),
    ("ephemeral = 1, setup = json_set(setup, '$.cloned_from', 'other')", ".", True),
    ("ephemeral = 1, setup = json_set(setup, '$.cloned_from', 'other')", "drafts", False),
], ids=["create", "clone", "killed-clone"])
def test_a_backup_from_the_middle_of_a_create_or_clone_costs_no_used_disk(make_daemon, row, folder, kept):
    daemon = make_daemon()
    alice, path = daemon.user("alice"), daemon.state_dir / "sbxd.db"
    alice.ctl("create", "box", "--no-workspace")
    daemon.stop()
    changed = run(["sqlite3", path, f"UPDATE sandboxes SET {row}; SELECT id FROM sandboxes"])
    disks = daemon.state_dir / "disks" / changed.stdout.strip()
    (disks / folder).mkdir(parents=True)
    work = random.randbytes(1 << 20)
    (disks / "root.qcow2").write_bytes(work)

    daemon.start()
    wait_for(lambda: names(alice) == [])
    assert disks.exists() == kept
    if kept:
        assert (disks / "root.qcow2").read_bytes() == work and f"no sandbox owns {disks}" in daemon.log()
