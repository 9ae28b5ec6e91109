"""The place from which a native program loads a gate, and the servers that are measured beside it.

A guest cannot make enough load to show a proxy's speed, least of all an emulated one. So the load comes from a
network namespace with two veths. One leads into the VM's namespace, where the steering rule treats it as it does the
tap. The other leads to the tests' namespace, where the other proxies listen.
"""
import contextlib
import ctypes
import os
import socket
import subprocess
import tempfile
from pathlib import Path

from harness import SYSTEM_PATH, run, wait_for

# The two ends of the veth to the other proxies.
PROXY_ADDRESS, CLIENT_ADDRESS = "198.18.0.9", "198.18.0.10"
ORIGIN_NAME, ORIGIN_ADDRESS = "origin.bench.test", "127.2.0.1"


def gate_namespace(box):
    (gate,) = box.user.daemon.processes("sbx-gate")
    return f"/proc/{gate}/ns/net"


@contextlib.contextmanager
def inside(namespace):
    """A socket or a process stays in the namespace in which it was made."""
    def enter(file):
        assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0

    with open("/proc/self/ns/net") as home, open(namespace) as other:
        enter(other)
        try:
            yield
        finally:
            enter(home)


def ip(*commands):
    run(["ip", "-batch", "-"], input="\n".join(commands) + "\n")


def unpacked(program):
    """The start of a command line for a program that tests/run has unpacked."""
    root = Path(os.environ["SBX_TEST_PROXIES"])
    libraries = ":".join(map(str, [*root.glob("usr/lib/*-linux-*"), *root.glob("lib/*-linux-*")]))
    return ["env", f"PATH={root}/usr/sbin:{root}/usr/bin:{SYSTEM_PATH}", f"LD_LIBRARY_PATH={libraries}",
            f"PYTHONPATH={root}/usr/lib/python3/dist-packages", program]


class Stand(contextlib.ExitStack):
    """Beside a running sandbox. Its servers and files end with its `with`."""

    def __init__(self, box):
        super().__init__()
        self.box = box

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=os.environ["SBX_TEST_SCRATCH"])))
            self.folder.chmod(0o777)  # squid and nginx give up root
            hosts = Path("/etc/hosts")
            stack.callback(hosts.write_text, hosts.read_text())
            # squid looks up each client's name, and would slow down under queries that nobody answers.
            hosts.write_text(f"{hosts.read_text()}{ORIGIN_ADDRESS} {ORIGIN_NAME}\n{CLIENT_ADDRESS} client.bench.test\n")
            run(["ip", "netns", "add", "stand"])
            stack.callback(run, ["ip", "netns", "delete", "stand"])
            ip("link add name stand type veth peer name proxies netns stand",
               f"address add {PROXY_ADDRESS}/30 dev stand", "link set stand up")
            stack.callback(ip, "link delete stand")
            with inside(gate_namespace(self.box)):
                ip("link add name stand type veth peer name gate netns stand",
                   "address add 198.18.0.5/30 dev stand", "link set stand up")
            with inside("/run/netns/stand"):
                ip("address add 198.18.0.6/30 dev gate", "link set gate up", "route add 198.19.0.0/16 via 198.18.0.5",
                   f"address add {CLIENT_ADDRESS}/30 dev proxies", "link set proxies up")
            self.push(stack.pop_all())
        return self

    def gate_address(self):
        """The address that the gate makes up for the origin."""
        return self.box.sh(f"getent ahostsv4 {ORIGIN_NAME}").stdout.split()[0]

    def write(self, name, text):
        (self.folder / name).write_text(text)
        return self.folder / name

    def serve(self, argv, address, port):
        """Starts a server in the tests' namespace, and waits until it listens."""
        log = self.enter_context(tempfile.TemporaryFile("w+", dir=self.folder))
        server = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log, cwd=self.folder)
        self.callback(server.wait)
        self.callback(server.terminate)

        def listens():
            assert server.poll() is None, f"{argv} has ended:\n{log.seek(0) or log.read()}"
            with socket.socket() as probe:
                return probe.connect_ex((address, port)) == 0
        wait_for(listens, 120)

    def run(self, argv):
        """Runs a client to its end, and returns its output."""
        with inside("/run/netns/stand"):
            return run(list(map(str, argv))).stdout

    def recorded(self, gate, action):
        """How many such events the audit log has allowed."""
        return sum(row["count"] for row in self.box.user.json("log", self.box.name)
                   if (row["gate"], row["action"], row["decision"]) == (gate, action, "allow"))
