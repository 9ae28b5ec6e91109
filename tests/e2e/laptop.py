"""A server with a real sshd, and a laptop that has nothing of it but a wire.

The laptop has its own loopback and accounts, and sees neither the server's homes nor its socket. Its users' homes lie
where the tests can reach them, and the server's users cannot.
"""
import concurrent.futures
import contextlib
import ctypes
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
from pathlib import Path

from harness import PREFIX, SYSTEM_PATH, User, run, wait_for

SSHD = Path(os.environ["SBX_TEST_SSHD"])
CLONE_NEWNET = 0x40000000
# As strict as a server can be. It also greets, as a careless .bashrc does.
SSHD_CONFIG = """\
ListenAddress 127.0.0.1:{port}
HostKey {folder}/host
PidFile none
AuthorizedKeysFile {folder}/%u.keys
StrictModes no
UsePAM no
AuthenticationMethods publickey
DisableForwarding yes
PermitTTY no
MaxSessions 2
SetEnv SBX_SOCKET={socket} PATH={path}
ForceCommand echo Welcome; eval "$SSH_ORIGINAL_COMMAND"
"""
SSH_CONFIG = """\
Host box
    HostName 127.0.0.1
    Port {port}
    HostKeyAlias box
"""
LAPTOP_SETUP = """
ip link set lo up
mount --bind "$1/passwd" /etc/passwd
for hidden in /home /run "$SBX_TEST_SCRATCH"; do mount -t tmpfs -o mode=755 laptop "$hidden"; done
echo ready
exec sleep infinity
"""


def make_key(path, passphrase=""):
    run(["ssh-keygen", "-q", "-t", "ed25519", "-N", passphrase, "-f", path])
    return Path(f"{path}.pub").read_text()


class Server(contextlib.ExitStack):
    """An sshd for the users of `daemon`."""

    def __init__(self, daemon):
        super().__init__()
        self.daemon = daemon
        self.folder = daemon.folder / "sshd"

    def start(self):
        self.folder.mkdir()
        self.host_key = make_key(self.folder / "host")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]

        # Both are this namespace's own.
        Path("/run/sshd").mkdir(exist_ok=True)
        if "\nsshd:" not in Path("/etc/passwd").read_text():
            with open("/etc/passwd", "a") as accounts:
                accounts.write("sshd:x:2999:65534::/run/sshd:/usr/sbin/nologin\n")

        root = SSHD.parents[2]
        config = SSHD_CONFIG.format(port=self.port, folder=self.folder, socket=self.daemon.socket,
                                    path=f"{PREFIX}/bin:{self.folder}:{SYSTEM_PATH}")
        for option, name in ("SshdSessionPath", "sshd-session"), ("SshdAuthPath", "sshd-auth"):
            if (root / "usr/lib/openssh" / name).exists():
                config += f"{option} {root}/usr/lib/openssh/{name}\n"
        (self.folder / "config").write_text(config)
        libraries = ":".join(str(path) for pattern in ("lib/*-gnu", "usr/lib/*-gnu") for path in root.glob(pattern))

        with (self.folder / "log").open("a") as log:
            sshd = subprocess.Popen([SSHD, "-D", "-e", "-f", self.folder / "config"], stdin=subprocess.DEVNULL,
                                    stdout=log, stderr=log, env={"LD_LIBRARY_PATH": libraries})
        self.callback(sshd.wait)
        self.callback(sshd.terminate)
        wait_for(lambda: "Server listening" in self.log() or sshd.poll() is not None)
        assert sshd.poll() is None, self.log()
        return self

    def log(self):
        return (self.folder / "log").read_text()

    def logins(self):
        return self.log().count("Accepted publickey")

    def admit(self, account, key):
        with (self.folder / f"{account}.keys").open("a") as keys:
            keys.write(key)


class Wire:
    """Carries the laptop's connections to the server, and fails as networks do."""

    def __init__(self, listener, server_port):
        self.listener = listener
        self.port = listener.getsockname()[1]
        self.server_port = server_port
        self.plugged = True
        self.sockets = []
        self.lost = set()
        self.cut_after = None  # bytes
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with contextlib.suppress(OSError):
            while near := self.listener.accept()[0]:
                if not self.plugged:
                    near.close()
                    continue
                far = socket.create_connection(("127.0.0.1", self.server_port))
                self.sockets += [near, far]
                for ends in (near, far), (far, near):
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._carry, args=ends, daemon=True).start()

    def _carry(self, source, target):
        with contextlib.suppress(OSError):
            while (data := source.recv(1 << 16)) and source not in self.lost:
                target.sendall(data)
                if self.cut_after is not None:
                    self.cut_after -= len(data)
                    if self.cut_after <= 0:
                        self.cut()
        with contextlib.suppress(OSError):
            if source not in self.lost:
                target.shutdown(socket.SHUT_RDWR)

    def cut(self):
        """Both ends learn at once that the connections are gone."""
        self.cut_after = None
        for end in list(self.sockets):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def fall_silent(self):
        """Neither end hears of the other again, or learns why."""
        self.lost.update(self.sockets)

    def close(self):
        self.listener.shutdown(socket.SHUT_RDWR)
        self.cut()
        for end in [self.listener, *self.sockets]:
            end.close()


class LaptopUser(User):
    """An account of the laptop, whose key opens `account` on the server."""

    def __init__(self, laptop, name, uid, account, passphrase, knows_host):
        self.laptop, self.name, self.uid, self.gid = laptop, name, uid, uid
        self.home = laptop.folder / name
        self.host = f"{account}@box"
        self.runtime = f"/run/user/{uid}"
        self.mkdir(self.home).chmod(0o700)
        with (laptop.folder / "passwd").open("a") as accounts:
            accounts.write(f"{name}:x:{uid}:{uid}::{self.home}:/bin/bash\n")
        run([*laptop.enter, "install", "-d", "-m", "700", "-o", str(uid), self.runtime])

        self.write(".ssh/config", SSH_CONFIG.format(port=laptop.wire.port))
        if knows_host:
            self.write(".ssh/known_hosts", f"box {laptop.server.host_key}")
        key = self.home / ".ssh/id_ed25519"
        laptop.server.admit(account, make_key(key, passphrase))
        os.chown(key, uid, uid)

    def command(self, argv):
        """In a session of its own, so that it does not find the terminal of whoever runs the tests."""
        detach = '[ -t 0 ] || set -- setsid -w "$@"'
        return ["sh", "-c", f'{detach}; exec {" ".join(self.laptop.enter)} env -C "$PWD" "$@"', "sh",
                *super().command(argv)]

    def environment(self, extra=None):
        base = {"PATH": f"{PREFIX}/bin:{SYSTEM_PATH}", "HOME": self.home, "USER": self.name, "LANG": "C.UTF-8",
                "TERM": "xterm-256color", "XDG_RUNTIME_DIR": self.runtime, "SBX_HOST": self.host}
        return {name: str(value) for name, value in {**base, **(extra or {})}.items() if value is not None}


class Laptop(contextlib.ExitStack):
    def __init__(self, server):
        super().__init__()
        self.server = server
        self.next_uid = 3001

    def open(self):
        self.folder = Path(tempfile.mkdtemp(prefix="laptop", dir=os.environ["SBX_TEST_RUN"]))
        self.callback(shutil.rmtree, self.folder)
        self.folder.chmod(0o755)
        (self.folder / "passwd").write_text("root:x:0:0::/root:/bin/bash\n")
        holder = self.enter_context(subprocess.Popen(
            ["unshare", "--net", "--mount", "sh", "-ec", LAPTOP_SETUP, "sh", self.folder], stdout=subprocess.PIPE))
        assert holder.stdout.readline() == b"ready\n"
        self.network = Path(f"/proc/{holder.pid}/ns/net")
        self.enter = ["nsenter", "--net", "--mount", f"--target={holder.pid}"]
        identity = os.readlink(self.network)
        self.callback(wait_for, lambda: self._kill_all(identity))

        self.wire = Wire(self.listen(0), self.server.port)
        self.callback(self.wire.close)
        return self

    @staticmethod
    def _kill_all(identity):
        """Returns whether nothing ran on the laptop any more."""
        found = False
        for process in Path("/proc").glob("[0-9]*"):
            with contextlib.suppress(OSError):
                if os.readlink(process / "ns/net") == identity:
                    os.kill(int(process.name), signal.SIGKILL)
                    found = True
        return not found

    def listen(self, port):
        """On the laptop's loopback. A namespace is a thread's, so one is spent on it."""
        def make():
            with self.network.open() as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), CLONE_NEWNET) == 0
            return socket.create_server(("127.0.0.1", port))
        with concurrent.futures.ThreadPoolExecutor(1) as thread:
            return thread.submit(make).result()

    def add_user(self, name, account, passphrase="", knows_host=True):
        self.next_uid += 1
        return LaptopUser(self, name, self.next_uid, account, passphrase, knows_host)
