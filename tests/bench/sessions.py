"""How soon `exec` runs a command, beside ssh, and how fast it carries data, beside the bare transport."""
import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import time

from by_hand import Monitor
from figures import Row, running_daemon, take_turns
from harness import SBXCTL, TIMEOUT, Box, wait_for

MIB = 1 << 20
SETTLE_SECONDS = 0.1  # what one way cleans up afterwards must not count against the other
WARM_UP_MIB = 32
PIPED_MIB = 256
DD = {"out": "dd if=/dev/zero bs=1M count={mib}", "in": "dd of=/dev/null bs=1M count={mib} iflag=fullblock"}
# A session's command has pipes. This shows what the guest's kernel charges for one, whoever is at its other end.
PIPED_DD = {"out": DD["out"] + " | dd bs=1M status=none",
            "in": "dd bs=1M count={mib} iflag=fullblock status=none | " + DD["in"]}
RAW_PORT = 5000
# Perl is the only program in the image that can listen on vsock. It runs its arguments on the first connection.
ON_VSOCK = f"""
socket my $listener, 40, 1, 0 or die $!;
bind $listener, pack "S x2 L L x4", 40, {RAW_PORT}, 0xffffffff or die $!;
listen $listener, 1 or die $!;
print STDERR "listening\\n";
accept my $peer, $listener or die $!;
open STDIN, "<&", $peer and open STDOUT, ">&", $peer and exec @ARGV or die $!;
"""
ON_SERIAL = 'port=$(dirname "$(grep -lx raw /sys/class/virtio-ports/*/name)"); exec <>"/dev/${port##*/}" >&0'


def milliseconds(user, *argv):
    time.sleep(SETTLE_SECONDS)
    start = time.monotonic()
    user.run(argv, timeout=None)  # with a timeout, Python polls for the exit
    return 1000 * (time.monotonic() - start)


@contextlib.contextmanager
def multiplexed_ssh(box):
    """The command line of an ssh that may only use an open connection."""
    user = box.user
    user.ctl("ssh-config", "--install")
    ssh = ["ssh", "-S", user.home / ".ssh/master", f"{box.name}.sbx"]
    master = subprocess.Popen(user.command([*ssh, "-MN"]), env=user.environment(), stdin=subprocess.DEVNULL)
    try:
        wait_for(lambda: user.run([*ssh, "-O", "check"], check=False).returncode == 0)
        yield [*ssh, "-oProxyCommand=false"]
    finally:
        master.terminate()
        master.wait()
        shutil.rmtree(user.home / ".ssh")


def measure_latency(box, rounds):
    with multiplexed_ssh(box) as ssh:
        ours, theirs = take_turns(rounds, lambda: milliseconds(box.user, SBXCTL, "exec", box.name, "--", "true"),
                                  lambda: milliseconds(box.user, *ssh, "true"))
    return Row("`sbxctl exec -- true`", "ms", ours, "`ssh` over an open connection", theirs, at_most=0.7)


class Transfers:
    """The same dd in the guest, and the same loop on the host, joined in several ways."""

    def __init__(self, daemon, box):
        self.box = box
        (record,) = daemon.state_dir.glob("vms/*/vm.json")
        self.vm = json.loads(record.read_text())
        if not self.vm["vsock"]:
            self.port, far_end = socket.socketpair()
            daemon.stop()
            with far_end, contextlib.closing(Monitor(daemon)) as monitor:
                monitor.plug("raw", far_end, "virtserialport", {"name": "raw"})
            daemon.start()
            wait_for(lambda: box.sh("grep -qx raw /sys/class/virtio-ports/*/name", check=False).returncode == 0)

    def start(self, *command, **options):
        return self.box.user.popen("exec", self.box.name, "--root", "--", *command, **options)

    def through_exec(self, direction, mib):
        with self.start("bash", "-c", DD[direction].format(mib=mib), stdin=subprocess.PIPE) as client:
            return speed(direction, mib, client, (client.stdout if direction == "out" else client.stdin).fileno())

    def raw(self, direction, mib, scripts=DD):
        script = scripts[direction].format(mib=mib)
        if not self.vm["vsock"]:
            with self.start("bash", "-c", f"{ON_SERIAL}; {script}") as client:
                return speed(direction, mib, client, self.port.fileno())

        with self.start("perl", "-e", ON_VSOCK, "bash", "-c", script) as client:
            assert client.stderr.readline() == b"listening\n"
            with socket.socket(socket.AF_VSOCK) as sock:
                sock.connect((self.vm["uid"], RAW_PORT))  # a VM's address is its uid
                return speed(direction, mib, client, sock.fileno())

    def raw_behind_pipe(self, direction, mib):
        return self.raw(direction, mib, PIPED_DD)


def speed(direction, mib, client, fd):
    """MB/s. The first MiB is left out, since it waits for dd to start."""
    block, size, done, start = memoryview(bytearray(MIB)), mib * MIB, 0, None
    while done < size:
        part = block[:size - done]
        moved = os.readv(fd, [part]) if direction == "out" else os.write(fd, part)
        assert moved, client.stderr.read()
        done += moved
        if not start and done >= MIB:
            start, skipped = time.monotonic(), done
    summary = client.stderr.readline()  # dd has the last byte
    seconds = time.monotonic() - start
    summary += client.stderr.read()
    assert client.wait(TIMEOUT) == 0 and f"\n{size} bytes".encode() in summary, summary
    return (size - skipped) / seconds / 1e6


def measure_transfers(transfers, direction, rounds, mib):
    def way(transfer, size):
        sizes = itertools.chain([min(size, WARM_UP_MIB)], itertools.repeat(size))
        return lambda: transfer(direction, next(sizes))

    ours, raw, piped = take_turns(rounds, way(transfers.through_exec, mib), way(transfers.raw, mib),
                                  way(transfers.raw_behind_pipe, min(mib, PIPED_MIB)))
    size = f"{mib // 1024} GiB" if mib % 1024 == 0 else f"{mib} MiB"
    what = f"{size} through `exec`, {'out of' if direction == 'out' else 'into'} the guest"
    transport = "raw vsock" if transfers.vm["vsock"] else "raw virtio-serial"
    yield Row(what, "MB/s", ours, transport, raw, at_least=0.7)
    yield Row("The same", "MB/s", ours, f"{transport}, behind a pipe in the guest", piped)


def measure(rounds=3, commands=40, mib=1024):
    with running_daemon() as daemon:
        box = Box(daemon.user("alice"))
        box.user.ctl("start", box.name)
        yield measure_latency(box, commands)

        transfers = Transfers(daemon, box)
        for direction in DD:
            yield from measure_transfers(transfers, direction, rounds, mib)
