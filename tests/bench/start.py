"""How long `sbxctl run --rm -- true` takes with a workspace, cold and from a spare VM, beside bare QEMU.

Bare QEMU takes its machine, accelerator, processors, memory, kernel, command line and ACPI table from a sandbox's own
QEMU. Its only devices are a serial port and the disk, a new overlay on the same image. Its clock runs from QEMU's start
until /bin/echo, from that disk and as process 1, has written to the serial port.
"""
import contextlib
import itertools
import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

from figures import Row, running_daemon, take_turns
from harness import SOURCE, TIMEOUT, Box, run, wait_for

BESIDE = "bare QEMU, to its first process"
DISK_MODULES = ("virtio_pci", "virtio_blk", "crc16", "crc32c", "mbcache", "jbd2", "ext4")
ACPI_TABLE = "kernel/firmware/acpi/routing.aml"
QUIET_SECONDS = 0.3


def qemu_options(daemon):
    """The program of a sandbox's QEMU, and the last value of each of its options."""
    box = Box(daemon.user("alice"), "--cpus", str(min(2, os.cpu_count())))  # sbxd's default
    box.user.ctl("start", box.name)
    (qemu,) = daemon.processes("qemu-system")
    words = Path(f"/proc/{qemu}/cmdline").read_text().split("\0")
    box.remove()
    return words[0], dict(itertools.pairwise(words))


def acpi_table(initramfs):
    """It shortens any boot, so bare QEMU gets it too."""
    rest = initramfs.read_bytes().partition(ACPI_TABLE.encode())[2].lstrip(b"\0")
    assert rest.startswith(b"SSDT")
    return rest[:int.from_bytes(rest[4:8], "little")]


def pack_initramfs(modules, table, path):
    """Only that table, and what it takes to mount the disk."""
    names = [name for name in (modules / "order").read_text().split() if name.startswith(DISK_MODULES)]
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        init = Path(folder, "init")
        run(["cc", "-D_GNU_SOURCE", "-O2", "-static", "-s", "-o", init, SOURCE / "tests/bench/bare-init.c"])
        entries = [(ACPI_TABLE, 0o100644, table), ("init", 0o100755, init.read_bytes()), ("modules", 0o40755, b"")]
    entries += [(f"modules/{i:02}", 0o100644, (modules / name).read_bytes()) for i, name in enumerate(names)]

    # The kernel's built-in archive already has /dev/console and /root.
    archive = b""
    for name, mode, data in [*entries, ("TRAILER!!!", 0, b"")]:
        fields = [0, mode, 0, 0, 1, 0, len(data), 0, 0, 0, 0, len(name) + 1, 0]
        for part in ("070701" + "".join(f"{field:08x}" for field in fields) + name + "\0").encode(), data:
            archive += part + bytes(-len(part) % 4)
    path.write_bytes(archive)


class BareQemu:
    def __init__(self, program, options, folder):
        image = Path(options["-kernel"]).parent
        self.image_disk, self.disk = image / "root.ext4", folder / "root.qcow2"
        pack_initramfs(image / "modules", acpi_table(Path(options["-initrd"])), folder / "initramfs")
        self.command = [program, "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio",
                        "-machine", options["-machine"].partition(",")[0], "-initrd", folder / "initramfs",
                        "-drive", f"file={self.disk},format=qcow2,if=virtio"]
        for name in "-accel", "-cpu", "-smp", "-m", "-kernel", "-append":
            self.command += [name, options[name]]

    def boot(self, retries=2):
        """An emulated kernel with several processors now and then crashes as it boots. That sample is taken again."""
        run(["qemu-img", "create", "-f", "qcow2", "-F", "raw", "-b", self.image_disk, self.disk])
        start, console = time.monotonic(), b""
        with subprocess.Popen(self.command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as qemu:
            try:
                while b"first process" not in console:
                    more = qemu.stdout.read1()
                    if not more and b"Oops" in console and retries:
                        return self.boot(retries - 1)
                    assert more, f"bare QEMU ended; its console: {console}"
                    console += more
                return time.monotonic() - start
            finally:
                qemu.kill()


def processor_use(daemons):
    """Changes whenever one of their processes comes, goes, or runs for a tick."""
    use = {}
    for pid in itertools.chain(*(daemon.processes() for daemon in daemons)):
        with contextlib.suppress(OSError):
            use[pid] = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()[11:13]
    return use


def spare_is_ready(daemon):
    with daemon.user("alice").rpc() as connection:
        return (connection.call("daemon.status")["spare"] or {}).get("state") == "ready"


def run_true(daemon):
    alice = daemon.user("alice")
    workspace = alice.mkdir()
    start = time.monotonic()
    alice.ctl("run", "--rm", "--", "true", cwd=workspace)
    seconds = time.monotonic() - start
    assert any(row["gate"] == "folder" and str(workspace) in str(row) for row in alice.json("log")), "no workspace"
    shutil.rmtree(workspace)
    return seconds


def measure(rounds=7):
    with running_daemon(spare=False) as cold, running_daemon(spare=True) as warm:
        def vms(daemon):
            return {folder.name for folder in daemon.state_dir.glob("vms/*")}

        def at_rest():
            """The last VM is gone and the next spare is booted, so that neither counts against another sample."""
            before = processor_use([cold, warm])
            time.sleep(QUIET_SECONDS)
            return not vms(cold) and len(vms(warm)) == 1 and spare_is_ready(warm) and \
                processor_use([cold, warm]) == before

        def from_spare():
            (spare,) = vms(warm)
            seconds = run_true(warm)
            wait_for(lambda: spare not in vms(warm))  # as it would stay, had it not been claimed
            return seconds

        def after_rest(way):
            return lambda: wait_for(at_rest, TIMEOUT) and way()

        bare = BareQemu(*qemu_options(cold), cold.folder)
        run_true(warm)  # a spare is of the size that was used last
        ways = [lambda: run_true(cold), bare.boot, from_spare]
        colds, bares, spares = take_turns(rounds, *map(after_rest, ways))
    yield Row("`sbxctl run --rm -- true` with a workspace, cold", "s", colds, BESIDE, bares, at_most=1.4)
    yield Row("The same, from a spare VM", "s", spares, BESIDE, bares, at_most=0.2)
