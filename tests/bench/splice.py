"""How fast a guest downloads through the gate, beside the same guest without it.

For the second, a server listens inside the VM's own network namespace, on a port that this script exempts from the
steering rule. Guest, card, tap and server code are the same. The two take turns, so that both meet the same load.
"""
import os
import socket
import time

from figures import Row, running_daemon, take_turns
from harness import TIMEOUT, Box, run
from stand import gate_namespace, inside

GATEWAY = "198.18.0.1"
DIRECT_PORT = 5000
FILE_BYTES = 8 << 20


def listen_beside_gate(box):
    with inside(gate_namespace(box)):
        run(["nft", f"insert rule ip sbx steer tcp dport {DIRECT_PORT} accept"])
        return socket.create_server((GATEWAY, DIRECT_PORT))


def download(box, host, listener, content, duration):
    """MB/s, from the server's accept until the guest has read all and closed."""
    script = f"dd bs=1M of=/dev/null </dev/tcp/{host}/{listener.getsockname()[1]}"
    client = box.user.popen("exec", box.name, "--", "bash", "-c", script)
    listener.settimeout(TIMEOUT)
    with listener.accept()[0] as sock:
        start, sent = time.monotonic(), 0
        while time.monotonic() - start < duration:
            sent += os.sendfile(sock.fileno(), content.fileno(), 0, FILE_BYTES)
        sock.shutdown(socket.SHUT_WR)
        sock.recv(1)
        seconds = time.monotonic() - start
    summary = client.communicate(timeout=TIMEOUT)[1].decode()
    assert f"\n{sent} bytes" in summary, summary
    return sent / seconds / 1e6


def measure(rounds=15, milliseconds=1000):
    with running_daemon() as daemon, open(os.memfd_create("content"), "wb", 0) as content, \
            socket.create_server(("127.0.0.1", 0)) as origin:
        content.write(os.urandom(FILE_BYTES))
        box = Box(daemon.user("alice"), "--cpus", "1")
        box.user.ctl("start", box.name)
        box.user.ctl("allow", box.name, f"host.sbx.internal:{origin.getsockname()[1]}")
        with listen_beside_gate(box) as neighbour:
            spliced, direct = take_turns(
                rounds, lambda: download(box, "host.sbx.internal", origin, content, milliseconds / 1000),
                lambda: download(box, GATEWAY, neighbour, content, milliseconds / 1000))
    yield Row("Spliced download", "MB/s", spliced, "the same VM with no gate", direct, at_least=0.9)
