"""Reaches a sandbox's VM without the product, so that a baseline runs on the very same kind of machine."""
import contextlib
import json
import select
import socket
import subprocess

from harness import TIMEOUT


class Monitor:
    """QEMU's monitor. It takes one client, so the daemon must be stopped, which its only VM outlives."""

    def __init__(self, daemon):
        (path,) = (daemon.state_dir / "libvirt").rglob("monitor.sock")
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(TIMEOUT)
        self.sock.connect(str(path))
        self.lines = self.sock.makefile()
        self.events = []
        self.call("qmp_capabilities")

    def _read(self):
        message = json.loads(self.lines.readline())
        assert "error" not in message, message
        if "event" in message:
            self.events.append(message)
        return message

    def call(self, command, fds=(), /, **arguments):
        socket.send_fds(self.sock, [json.dumps({"execute": command, "arguments": arguments}).encode()], fds)
        while "return" not in self._read():
            pass

    def plug(self, name, sock, driver, properties):
        """Adds a device whose other end is this connected socket."""
        self.call("getfd", [sock.fileno()], fdname=name)
        address = {"type": "fd", "data": {"str": name}}
        self.call("chardev-add", id=name, backend={"type": "socket", "data": {"addr": address, "server": False}})
        self.call("device_add", driver=driver, id=name, chardev=name, **properties)

    def unplug(self, name):
        self.call("device_del", id=name)
        while not any(event["event"] == "DEVICE_DELETED" and event["data"].get("device") == name
                      for event in self.events):
            self._read()
        self.call("chardev-remove", id=name)

    def close(self):
        self.lines.close()
        self.sock.close()


class Shell:
    """A waiting bash in a sandbox."""

    def __init__(self, box, *options):
        self.process = box.user.popen("exec", box.name, *options, "--", "bash", stdin=subprocess.PIPE,
                                      stderr=subprocess.DEVNULL, text=True)
        assert self.ask("exec 2>&1; echo ready") == "ready"

    def send(self, line):
        print(line, file=self.process.stdin, flush=True)

    def read(self):
        """The one line that the last command prints."""
        assert select.select([self.process.stdout], [], [], TIMEOUT)[0], "the guest does not answer"
        return self.process.stdout.readline().rstrip("\n")

    def ask(self, line):
        self.send(line)
        return self.read()

    def close(self):
        with contextlib.suppress(BrokenPipeError):
            self.process.stdin.close()
        self.process.wait(TIMEOUT)
