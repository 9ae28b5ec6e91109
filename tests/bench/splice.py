"""How fast a guest downloads through the gate, beside the same guest without it. Start it with tests/run --bench.

For the second, a server listens inside the VM's own network namespace, on a port that this script exempts from the
steering rule. Guest, card, tap and server code are the same. The two take turns, so that both meet the same load.
"""
import contextlib
import ctypes
import os
import socket
import statistics
import sys
import time

from figures import conditions, show
from harness import TIMEOUT, Box, Daemon, run

ROUNDS = 15
SECONDS = 2
TARGET = 0.8
GATEWAY = "198.18.0.1"
DIRECT_PORT = 5000
FILE_BYTES = 8 << 20


@contextlib.contextmanager
def inside(namespace):
    """A socket stays in the namespace in which it was made."""
    def enter(file):
        assert ctypes.CDLL(None).setns(file.fileno(), 0) == 0

    with open("/proc/self/ns/net") as home, open(namespace) as other:
        enter(other)
        try:
            yield
        finally:
            enter(home)


def listen_beside_gate(daemon):
    (gate,) = daemon.processes("sbx-gate")
    with inside(f"/proc/{gate}/ns/net"):
        run(["nft", f"insert rule ip sbx steer tcp dport {DIRECT_PORT} accept"])
        return socket.create_server((GATEWAY, DIRECT_PORT))


def download(box, host, listener, content):
    """MB/s, from the server's accept until the guest has read all and closed."""
    script = f"dd bs=1M of=/dev/null </dev/tcp/{host}/{listener.getsockname()[1]}"
    client = box.user.popen("exec", box.name, "--", "bash", "-c", script)
    listener.settimeout(TIMEOUT)
    with listener.accept()[0] as sock:
        start, sent = time.monotonic(), 0
        while time.monotonic() - start < SECONDS:
            sent += os.sendfile(sock.fileno(), content, 0, FILE_BYTES)
        sock.shutdown(socket.SHUT_WR)
        sock.recv(1)
        seconds = time.monotonic() - start
    summary = client.communicate(timeout=TIMEOUT)[1].decode()
    assert f"\n{sent} bytes" in summary, summary
    return sent / seconds / 1e6


def measure(daemon):
    box = Box(daemon.user("alice"), "--cpus", "1")
    box.user.ctl("start", box.name)
    content = os.memfd_create("content")
    os.write(content, os.urandom(FILE_BYTES))
    origin = socket.create_server(("127.0.0.1", 0))
    box.user.ctl("allow", box.name, f"host.sbx.internal:{origin.getsockname()[1]}")

    ways = {"host.sbx.internal": origin, GATEWAY: listen_beside_gate(daemon)}
    speeds = {host: [] for host in ways}
    for number in range(1 + ROUNDS):
        for host in sorted(ways, reverse=number % 2):
            speeds[host].append(download(box, host, ways[host], content))
    return [samples[1:] for samples in speeds.values()]  # the first round warms up


def main():
    daemon = Daemon()
    try:
        daemon.start()
        load = os.getloadavg()[0]
        spliced, direct = measure(daemon)
        print(f"{conditions(daemon, load)}, {ROUNDS} rounds of {SECONDS} s")
    finally:
        daemon.destroy()

    ratios = [through / without for through, without in zip(spliced, direct)]
    show("through the gate, MB/s", spliced, 0)
    show("without it, MB/s", direct, 0)
    show("ratio in each round", ratios, 2)
    if statistics.median(ratios) < TARGET:
        sys.exit(f"That is below the target of {TARGET}.")


if __name__ == "__main__":
    main()
