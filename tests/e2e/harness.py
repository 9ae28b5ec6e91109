"""Drives the installed product as its users do: a real sbxd, ordinary accounts, and real VMs.

tests/run installs the product under SBX_TEST_PREFIX, and tests/isolate makes the namespaces and the accounts.
"""
import contextlib
import json
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pexpect
from sanitizers import look_for_leaks

SOURCE = Path(__file__).resolve().parents[2]
PREFIX = Path(os.environ["SBX_TEST_PREFIX"])
IMAGES = Path(os.environ["SBX_TEST_IMAGES"])
QEMU_PROBE = Path(os.environ["SBX_TEST_RUN"]) / "state/libvirt/cache/qemu/capabilities"
SBXD = PREFIX / "bin/sbxd"
PLAIN_SBXD = Path(os.environ["SBX_TEST_PLAIN_PREFIX"]) / "bin/sbxd"  # never sanitized, nor are its helpers
SBXCTL = PREFIX / "bin/sbxctl"
SYSTEM_PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
TIMEOUT = 600
CLIENTS_CONFIG = (SOURCE / "tests/e2e/clients.yaml").read_text()


def wait_for(predicate, timeout=60):
    """Returns the predicate's first true value."""
    deadline = time.monotonic() + timeout
    while not (value := predicate()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {predicate}"
        time.sleep(0.1)
    return value


def run(argv, input=None, check=True, timeout=TIMEOUT, **options):
    """subprocess.run() with captured text, and a failure that shows it. Bytes as input give bytes as output."""
    if input is None:
        options.setdefault("stdin", subprocess.DEVNULL)
    if not isinstance(input, bytes):
        options.update(encoding="utf-8", errors="surrogateescape")
    result = subprocess.run(argv, input=input, capture_output=True, timeout=timeout, **options)
    assert not check or result.returncode == 0, \
        f"{argv} exited with {result.returncode}\nstdout: {result.stdout[-2000:]}\nstderr: {result.stderr[-2000:]}"
    return result


class RpcError(Exception):
    def __init__(self, error):
        super().__init__(error)
        self.code = error["code"]
        self.message = error["message"]
        self.data = error.get("data", {})
        self.kind = self.data.get("kind")
        self.hint = self.data.get("hint")


class Connection:
    """A client of the socket protocol. Notifications that arrive during a call collect in `notifications`."""

    def __init__(self, sock):
        self.sock = sock
        self.notifications = []
        self._buffer = b""
        self._last_id = 0

    def send(self, data):
        self.sock.sendall(data)

    def read(self):
        """The next message, or None once sbxd has closed the connection."""
        while b"\n" not in self._buffer:
            try:
                data = self.sock.recv(1 << 16)
            except ConnectionResetError:
                data = b""
            if not data:
                return None
            self._buffer += data
        line, self._buffer = self._buffer.split(b"\n", 1)
        return json.loads(line)

    def call(self, method, /, **params):
        self._last_id += 1
        request = {"jsonrpc": "2.0", "id": self._last_id, "method": method, "params": params}
        self.send(json.dumps(request).encode() + b"\n")
        while True:
            message = self.read()
            assert message is not None, f"sbxd closed the connection during {method}"
            if "method" in message:
                self.notifications.append(message)
            elif "error" in message:
                raise RpcError(message["error"])
            else:
                assert message["id"] == self._last_id
                return message["result"]

    def close(self):
        self.sock.close()

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()


class User:
    """An account, as a client of one daemon."""

    def __init__(self, daemon, name):
        entry = pwd.getpwnam(name)
        self.daemon = daemon
        self.name = name
        self.uid = entry.pw_uid
        self.gid = entry.pw_gid
        self.groups = os.getgrouplist(name, self.gid)
        self.home = Path(entry.pw_dir if self.uid else "/home/root")

    def mkdir(self, name=None):
        """A folder of the user's, with its parents. A name is relative to the home folder; none gives a new one."""
        path = self.home / (name or "work-" + secrets.token_hex(4))
        for folder in [*reversed(path.parents), path]:
            if not folder.exists():
                folder.mkdir()
                os.chown(folder, self.uid, self.gid)
        return path

    def write(self, path, text):
        path = self.home / path
        self.mkdir(path.parent)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        os.chown(path, self.uid, self.gid)
        return path

    def command(self, argv):
        """The command line that runs `argv` as this user."""
        return ["setpriv", f"--reuid={self.uid}", f"--regid={self.gid}", "--init-groups", "--", *map(str, argv)]

    def environment(self, extra=None):
        base = {"PATH": f"{PREFIX}/bin:{SYSTEM_PATH}", "HOME": self.home, "USER": self.name, "LANG": "C.UTF-8",
                "TERM": "xterm-256color", "SBX_SOCKET": self.daemon.socket}
        return {name: str(value) for name, value in {**base, **(extra or {})}.items() if value is not None}

    def run(self, argv, cwd=None, env=None, **options):
        return run(self.command(argv), cwd=cwd or self.home, env=self.environment(env), **options)

    def ctl(self, *args, **options):
        return self.run([SBXCTL, *args], **options)

    def json(self, *args, **options):
        output = self.ctl(*args, "--json", **options).stdout
        return [json.loads(line) for line in output.splitlines()] if args[0] == "log" else json.loads(output)

    def popen(self, *args, cwd=None, env=None, **options):
        """sbxctl in the background. Unless told otherwise, it has no input and its output is piped."""
        options = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        return subprocess.Popen(self.command([SBXCTL, *args]), cwd=cwd or self.home, env=self.environment(env),
                                **options)

    def spawn(self, *args, rows=24, cols=80, env=None, cwd=None, **options):
        """sbxctl on a terminal. It speaks bytes, unless given an `encoding`."""
        program, *words = self.command([SBXCTL, *args])
        return pexpect.spawn(program, words, dimensions=(rows, cols), env=self.environment(env),
                             cwd=str(cwd or self.home), **{"timeout": TIMEOUT, **options})

    def rpc(self):
        # A socket has the credentials of the process that connected it.
        sock = socket.socket(socket.AF_UNIX)
        child = os.fork()
        if child == 0:
            status = 255
            try:
                os.setgroups(self.groups)
                os.setgid(self.gid)
                os.setuid(self.uid)
                status = sock.connect_ex(str(self.daemon.socket))
            finally:
                os._exit(status)
        if code := os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]):
            sock.close()
            raise OSError(code, os.strerror(code))
        sock.settimeout(TIMEOUT)
        return Connection(sock)


class Box:
    """A sandbox. It gets a new workspace unless the settings say otherwise."""

    def __init__(self, user, *settings):
        self.user = user
        self.name = "box-" + secrets.token_hex(4)
        if "--no-workspace" in settings:
            self.workspace = None
        elif "-w" in settings:
            self.workspace = Path(settings[settings.index("-w") + 1])
        else:
            self.workspace = user.mkdir()
            settings = ("-w", self.workspace, *settings)
        if "--cpus" not in settings:
            settings = ("--cpus", "1", *settings)  # two test files run at once
        user.ctl("create", self.name, *settings)

    def sh(self, script, root=False, **options):
        return self.user.ctl("exec", self.name, *(["--root"] if root else []), "--", "bash", "-c", script, **options)

    def allow(self, rule, *options):
        """With --lan, since every fixture is on loopback."""
        self.user.ctl("allow", self.name, rule, "--lan", *options)

    def give_secret(self, name, value, *hosts):
        """A value of this sandbox's own, for these fixtures."""
        self.user.ctl("secret", "set", name, "--sandbox", self.name, "--lan",
                      *(word for host in hosts for word in ("--host", host)), input=value)

    def show(self):
        return self.user.json("show", self.name)

    def remove(self):
        self.user.ctl("rm", "-f", self.name, check=False)


class Daemon:
    """An sbxd with a state folder of its own. Without `spare`, it does not boot a second VM after each start."""

    alive = []

    def __init__(self, config="", image_dir=IMAGES, env=None, program=SBXD, spare=False):
        self.program = program
        self.spare = spare
        self.folder = Path(tempfile.mkdtemp(prefix="d", dir=os.environ["SBX_TEST_SCRATCH"]))
        self.folder.chmod(0o755)
        self.socket = self.folder / "run/sbxd.sock"
        self.socket.parent.mkdir()
        self.state_dir = self.folder / "state"
        if QEMU_PROBE.exists():
            shutil.copytree(QEMU_PROBE, self.state_dir / "libvirt/cache/qemu/capabilities")
        self.image_dir = image_dir
        self.config = self.folder / "sbxd.yaml"
        self.config.write_bytes(config if isinstance(config, bytes) else config.encode())
        self.env = {"PATH": SYSTEM_PATH, **(env or {})}
        self.process = None
        self._log = self.folder / "log"
        self._log.touch()
        # Helpers leave sbxd's process tree, and clear their environment. They keep this harmless resource limit, by
        # which even one that sbxd has lost track of is known as this daemon's.
        self._mark = str(10**12 + secrets.randbelow(10**12))
        Daemon.alive.append(self)

    @property
    def pid(self):
        return self.process.pid

    def command(self):
        return ["prlimit", f"--rttime={self._mark}:", self.program, "--config", self.config, "--socket", self.socket,
                "--state-dir", self.state_dir, "--image-dir", self.image_dir, *([] if self.spare else ["--no-spare"])]

    def start(self):
        with self._log.open("ab") as log:
            self.process = subprocess.Popen(self.command(), stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                            env=self.env, cwd="/", start_new_session=True)
        wait_for(self._accepts, TIMEOUT)

    def _accepts(self):
        assert self.process.poll() is None, f"sbxd exited with {self.process.returncode}:\n{self.log()}"
        with socket.socket(socket.AF_UNIX) as probe:
            return probe.connect_ex(str(self.socket)) == 0

    def stop(self):
        self.process.terminate()
        assert self.process.wait(TIMEOUT) == 0, f"sbxd exited with {self.process.returncode}:\n{self.log()}"

    def kill(self):
        self.process.kill()
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def log(self):
        return self._log.read_text(errors="replace")

    def user(self, name):
        return User(self, name)

    def processes(self, comm=""):
        """The pids of this daemon's living processes whose name starts with `comm`."""
        pids = []
        for folder in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                name, _, rest = (folder / "stat").read_text(errors="replace").partition("(")[2].rpartition(") ")
                if name.startswith(comm[:15]) and rest[0] != "Z" and self._mark in (folder / "limits").read_text():
                    pids.append(int(folder.name))
        return sorted(pids)

    def _kill_processes(self):
        pids = self.processes()
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        return not pids

    def destroy(self):
        """Ends the daemon and all that it started. A daemon that has crashed fails the test."""
        status = self.process and self.process.poll()
        log = self.log()
        for pid in self.processes("sbx"):
            look_for_leaks(pid)
        if self.process:
            self.kill()
        wait_for(self._kill_processes)
        Daemon.alive.remove(self)
        shutil.rmtree(self.folder)
        assert status not in (-signal.SIGSEGV, -signal.SIGABRT, -signal.SIGBUS), f"sbxd crashed:\n{log[-4000:]}"
