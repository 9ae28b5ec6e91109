"""Kills a test's own sbxd before each step of a command in turn, and tells what it has left on the host.

steps.c names the steps: commits, changes to files, new processes, signals, and libvirt's commands to QEMU.
"""
import collections
import contextlib
import fnmatch
import re
import socket
import sqlite3
import time
from pathlib import Path

from harness import SOURCE, TIMEOUT, run

# What belongs to no sandbox.
COMMON_FILES = ["sbxd.db*", "*lock", "secrets.key", "disks", "vms", "empty", "brokers", "initrd", "initrd/*.cpio"]


def build_library(folder):
    library = folder / "steps.so"
    run(["cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, SOURCE / "tests/e2e/steps.c", "-lsqlite3"])
    return library


def command_of(pid):
    return run(["ps", "-o", "args=", str(pid)], check=False).stdout[:100]


def eventually(measure, wanted, timeout=60):
    """Like wait_for(), with a failure that shows the difference."""
    deadline = time.monotonic() + timeout
    while (found := measure()) != wanted:
        assert time.monotonic() < deadline, f"found {found}, and not {wanted}"
        time.sleep(0.02)


class Sweeper:
    """Takes a daemon that has not started yet."""

    def __init__(self, daemon, library):
        self.daemon = daemon
        self.user = daemon.user("alice")
        self._address = daemon.folder / "steps"
        self._mounts = Path("/proc/self/mounts").read_text()
        self.succeeded = False  # what the last command told its user
        daemon.env.update(LD_PRELOAD=str(library), SBX_TEST_STEPS=str(self._address),
                          ASAN_OPTIONS=daemon.env.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0")
        daemon.start()

    def _name(self, text):
        """The same in every run."""
        if text.startswith("sql"):
            return " ".join(text.split()[:4])
        return re.sub(r"[0-9a-f]{12,}|\d+", "N", text.replace(f"{self.daemon.state_dir}/", "")).strip()

    def _await_step(self, listener, client, choose, finished):
        steps = []
        deadline = time.monotonic() + TIMEOUT
        while True:
            assert time.monotonic() < deadline and self.daemon.process.poll() is None
            try:
                connection, _ = listener.accept()
            except TimeoutError:
                if client.poll() is not None and (client.returncode != 0 or finished()):
                    return None
                continue
            with connection:
                steps.append(self._name(connection.recv(512).decode()))
                if choose(steps):
                    self.daemon.kill()
                    return steps[-1]

    def interrupt(self, words, choose, finished=lambda: True):
        """Runs sbxctl. Once choose(steps so far) is true, kills sbxd before the last of them, starts it again, and
        returns that step. `finished` says when the work that follows the reply is done, without asking sbxd."""
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(self._address))
            listener.listen()
            listener.settimeout(0.02)
            client = self.user.popen(*words)
            step = self._await_step(listener, client, choose, finished)
            self._address.unlink()
        _, message = client.communicate(timeout=TIMEOUT)
        assert client.returncode == 0 or (step and b"sbxd" in message), message
        self.succeeded = client.returncode == 0
        if step:
            print(f"{time.strftime('%T')} killed in {words[0]} before: {step}")
            # A child that libvirt has forked holds the state folder's lock until it notices.
            eventually(lambda: self.daemon.processes("sbxd"), [])
            self.daemon.start()
        return step

    def sweep(self, words, prepare=lambda: None, finished=lambda: True, spare=lambda steps: False):
        """Yields after each kill, at a step that had none yet, and once more when the command has run to its end."""
        done = set()

        def is_new(steps):
            key = (steps[-1], steps.count(steps[-1]))
            if key in done or spare(steps):
                return False
            done.add(key)
            return True

        step = True
        while step:
            prepare()
            step = self.interrupt(words, is_new, finished)
            yield step

    def query(self, sql):
        """The first column."""
        with contextlib.closing(sqlite3.connect(f"file:{self.daemon.state_dir}/sbxd.db?mode=ro", uri=True)) as database:
            return [row[0] for row in database.execute(sql)]

    def rows(self):
        """How many rows of each table belong to a sandbox."""
        tables = self.query("SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '%sandboxes%'")
        return +collections.Counter({table: self.query(f"SELECT count(*) FROM {table}")[0] for table in tables})

    def files(self):
        """Those in the state folder that are there for some sandbox or VM, or by mistake."""
        names = run(["find", self.daemon.state_dir, "-mindepth", "1", "-printf", r"%P\n"], check=False).stdout.split()
        return {name for name in names
                if (re.search(r"sbx-|\.conf\.", name) if name.startswith("libvirt")
                    else not any(fnmatch.fnmatch(name, common) for common in COMMON_FILES))}

    def strays(self, *allowed):
        """The processes, taps, mounts and files that are there, but for files that fit one of the patterns."""
        return [*(command_of(pid) for pid in self.daemon.processes() if pid != self.daemon.pid),
                *(name for _, name in socket.if_nameindex() if name.startswith("sbx")),
                *set(Path("/proc/self/mounts").read_text().splitlines()) - set(self._mounts.splitlines()),
                *(name for name in self.files() if not any(re.fullmatch(pattern, name) for pattern in allowed))]

    def await_nothing(self):
        eventually(lambda: (self.user.json("ls"), self.rows(), self.strays()), ([], {}, []))
