"""Runs the real sbx-guard on a FUSE mount without a VM. The test is its sbxd, and plays the guest through the mount.

    with Guarded(hide=["*.key"]) as guard:
        (guard.real / ".env").write_text("secret")        # the host
        assert not (guard.seen / ".env").exists()         # the guest

The kernel keeps a name or attributes for 50 ms, so call settle() before the guest looks at what the host has just
replaced. Unlike in a guest, a shared mmap does not work on this mount.
"""
import contextlib
import ctypes
import fcntl
import itertools
import json
import os
import queue
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from harness import PREFIX, SYSTEM_PATH, Connection, RpcError, run, wait_for

PROGRAM = PREFIX / "libexec/sbx/sbx-guard"
LIBC = ctypes.CDLL(None, use_errno=True)
MS_RDONLY, MS_NOSUID, MS_NODEV, MNT_DETACH = 1, 2, 4, 2
GIT_ENV = {"GIT_AUTHOR_NAME": "A", "GIT_AUTHOR_EMAIL": "a@example.test", "GIT_COMMITTER_NAME": "A",
           "GIT_COMMITTER_EMAIL": "a@example.test", "GIT_CONFIG_NOSYSTEM": "1"}


def settle():
    time.sleep(0.08)


class Guarded:
    """A guard that runs as root without capabilities, so that the test's files are its owner's.

    `real` is the folder, by default a new one; `ledger` a file to keep between two guards; `file` the name of a
    single-file share. Further keywords are its policy. Fill `real` before `with`, or at any time after.

    `calls` has each (method, params) that the guard sent. `answers` maps a method to a result, or to a function of the
    params. One with no answer there stays open, until answer() is called.
    """

    def __init__(self, real=None, ledger=None, file=None, writable=True, **policy):
        self.folder = Path(tempfile.mkdtemp(prefix="g", dir=os.environ["SBX_TEST_SCRATCH"])).resolve()
        self.real = Path(real).resolve() if real else self.folder / "real"
        self.seen = self.folder / "seen"
        self.ledger = Path(ledger or self.folder / "ledger")
        self.real.mkdir(exist_ok=True)
        self.seen.mkdir()
        self.policy = {"hide": [], "unhide": [], "revealed": [], "private": False, **policy}
        self.order = {"path": str(self.real), "writable": writable, **({"file": file} if file else {})}
        self.calls = []
        self.answers = {"audit.report": {}, "file.private": {}, "objects.keep": {"kept": False}}
        self.process = self._link = None
        self._open, self._results, self._ids, self._sending = [], queue.Queue(), itertools.count(1), threading.Lock()

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        status, log = self.process and self.process.poll(), self.log()
        self.stop()
        shutil.rmtree(self.folder)
        print(log, end="")
        assert status is None, f"sbx-guard ended with {status}:\n{log}"

    def start(self):
        (self.folder / "sock").unlink(missing_ok=True)
        with contextlib.ExitStack() as stack:
            listener = stack.enter_context(socket.socket(socket.AF_UNIX))
            listener.bind(str(self.folder / "sock"))
            listener.listen()
            device = stack.enter_context(open("/dev/fuse", "r+b", buffering=0))
            flags = MS_NOSUID | MS_NODEV | (0 if self.order["writable"] else MS_RDONLY)
            options = f"fd={device.fileno()},rootmode=40000,user_id=0,group_id=0,allow_other"
            assert LIBC.mount(b"sbx-guard", bytes(self.seen), b"fuse", ctypes.c_ulong(flags), options.encode()) == 0
            self.ledger.touch()
            ledger = stack.enter_context(self.ledger.open("r+b"))

            fds = [fcntl.fcntl(file, fcntl.F_DUPFD_CLOEXEC, 10) for file in (listener, device, ledger)]
            for fd in fds:
                stack.callback(os.close, fd)
            ours, theirs = map(stack.enter_context, socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            log = stack.enter_context((self.folder / "log").open("ab"))
            moves = " ".join(f"{number}<&{fd}" for number, fd in enumerate(fds, 3))
            self.process = subprocess.Popen(
                ["bash", "-c", f'exec "$@" {moves}', "-", "setpriv", "--bounding-set=-all", "--inh-caps=-all",
                 "env", "-i", PROGRAM, self.real], stdin=theirs, stdout=log, stderr=log, pass_fds=fds)
            theirs.close()
            ours.send(json.dumps({**self.order, "policy": self.policy}).encode())
            answer = ours.recv(1 << 16)
            assert answer == b"{}", f"sbx-guard did not start: {answer}\n{self.log()}"
        self.connect()

    def stop(self):
        """Kills the guard, as the end of a share does. start() gives a new one with the same ledger."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None
        self.disconnect()
        LIBC.umount2(bytes(self.seen), MNT_DETACH)

    def log(self):
        path = self.folder / "log"
        return path.read_text(errors="replace") if path.exists() else ""

    def connect(self):
        self._link = Connection(socket.socket(socket.AF_UNIX))
        self._link.sock.connect(str(self.folder / "sock"))
        self._reader = threading.Thread(target=self._serve, args=(self._link,), daemon=True)
        self._reader.start()
        self.call("guard.hello", version=1)

    def disconnect(self):
        """As if sbxd had died."""
        if self._link:
            with contextlib.suppress(OSError):
                self._link.sock.shutdown(socket.SHUT_RDWR)
            self._reader.join()
            self._link.close()
            self._link = None
            self._open.clear()

    def _send(self, **message):
        with self._sending, contextlib.suppress(BrokenPipeError):
            self._link.send(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")

    def _serve(self, link):
        while message := link.read():
            if "method" not in message:
                self._results.put(message)
                continue
            method, params = message["method"], message.get("params", {})
            if method == "rpc.cancel":
                self._open[:] = [call for call in self._open if call["id"] != params["id"]]
            answer = self.answers.get(method)
            if "id" in message and answer is None:
                self._open.append(message)
            self.calls.append((method, params))
            if "id" in message and answer is not None:
                self._send(id=message["id"], result=answer(params) if callable(answer) else answer)

    def call(self, method, /, **params):
        self._send(id=next(self._ids), method=method, params=params)
        message = self._results.get(timeout=60)
        if "error" in message:
            raise RpcError(message["error"])
        return message["result"]

    def set_policy(self, **changes):
        self.policy.update(changes)
        self.call("policy.set", **self.policy)
        settle()

    def sent(self, method):
        """The params of each such call so far."""
        return [params for name, params in list(self.calls) if name == method]

    def events(self):
        return [event for params in self.sent("audit.report") for event in params["events"]]

    def question(self, method):
        """Waits for an open call, and gives its params."""
        return self._oldest(method)["params"]

    def answer(self, method, /, **result):
        """Waits for an open call, answers it, and gives its params once the guard has read the answer."""
        call = self._oldest(method)
        self._open.remove(call)
        self._send(id=call["id"], result=result)
        self.call("guard.hello", version=1)
        return call["params"]

    def _oldest(self, method):
        return wait_for(lambda: next((call for call in list(self._open) if call["method"] == method), None))

    def _shell(self, folder, script, **options):
        # The shell enters the folder: a held chdir() before exec would stop the thread that answers the guard too.
        return run(["bash", "-ec", f'cd "$0"; {script}', folder],
                   env={"PATH": SYSTEM_PATH, "HOME": str(self.folder), "LANG": "C.UTF-8", **GIT_ENV}, **options)

    def guest(self, script, **options):
        """A script through the guard, with `set -e` and an identity for git. Takes check=False."""
        return self._shell(self.seen, script, **options)

    def host(self, script, **options):
        """The same in the real folder."""
        result = self._shell(self.real, script, **options)
        settle()
        return result
