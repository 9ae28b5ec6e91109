"""The stored databases in formats/. Each is N.sql, as the sbxd of format N wrote it, and N.json: the key that it made,
and what it answered when it was started on that database. formats/record.py writes them.
"""
import contextlib
import json
import sqlite3

from harness import SOURCE

FOLDER = SOURCE / "tests/e2e/formats"
CONFIG = "audit_size: 12K\n"
WORKSPACE, REFERENCE = "stored/café project", "stored/reference"
HOST = "api.stored.test"
SECRETS = {"SHARED": "the-shared-value", "OWN": "the-value-of-one-sandbox", "PRINTED": "the-printed-value"}


def connect(daemon):
    return contextlib.closing(sqlite3.connect(daemon.state_dir / "sbxd.db", isolation_level=None))


def install(daemon, script, key):
    """Gives a daemon that has not been started this database."""
    daemon.state_dir.mkdir(exist_ok=True)
    with connect(daemon) as database:
        database.executescript(script + "PRAGMA journal_mode = WAL;")
    if key:
        (daemon.state_dir / "secrets.key").write_bytes(bytes.fromhex(key))


def load(daemon, number):
    """install() for a stored format. Returns its [user, method, params, result]."""
    record = json.loads((FOLDER / f"{number}.json").read_text())
    install(daemon, (FOLDER / f"{number}.sql").read_text(), record["key"])
    return record["answers"]
