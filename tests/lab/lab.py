"""Drives a lab host: an emulated Debian 13 machine that has systemd, and KVM and vsock for guests of its own.

It has no vsock device, and its network card leads nowhere. The tests reach it by SSH through a port that QEMU forwards
from the loopback of the namespace that tests/isolate makes.
"""
import json
import os
import shlex
import subprocess
import tempfile
from pathlib import Path

import pexpect

from harness import run, wait_for

HOSTS = Path(os.environ["SBX_LAB_HOSTS"])
PAYLOAD = Path(os.environ["SBX_LAB_PAYLOAD"])
QUICKSTART = "/usr/src/sbxd/quickstart"
SETTINGS = "/etc/sbx/sbxd.yaml"
PORT = 2222
TIMEOUT = 600
# Most of these only save time.
UNUSED_UNITS = ["getty.target", "modprobe@.service", "e2scrub_reap.service", "timers.target",
                "systemd-binfmt.service", "systemd-journal-flush.service", "systemd-pstore.service",
                "dev-hugepages.mount", "dev-mqueue.mount", "sys-kernel-debug.mount", "sys-kernel-tracing.mount"]
LIBVIRTD_UNITS = ["libvirtd.service", "libvirtd.socket", "libvirtd-ro.socket", "libvirtd-admin.socket",
                  "libvirt-guests.service"]
KERNEL_OPTIONS = ["root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet mitigations=off cryptomgr.notests no_timer_check",
                  "tsc=reliable nokaslr norandmaps init_on_alloc=0 transparent_hugepage=madvise kvm.halt_poll_ns=0",
                  f"systemd.default_device_timeout_sec={TIMEOUT} systemd.default_timeout_start_sec={TIMEOUT}",
                  "systemd.ssh_auto=no", *(f"systemd.mask={unit}" for unit in UNUSED_UNITS)]


class Login:
    """A login on the lab host. Like an open terminal, it keeps the groups that it began with."""

    def __init__(self, host, user):
        self.home = "/root" if user == "root" else f"/home/{user}"
        control = tempfile.mktemp(dir=host.folder)
        self._ssh = ["ssh", "-F", "none", "-S", control, "-p", str(PORT), "-l", user, "-o", "LogLevel=ERROR"]
        self._connect = [*self._ssh, "-MNf", "-i", HOSTS / "key", "-o", "BatchMode=yes", "-o", "ConnectTimeout=20",
                         "-o", "StrictHostKeyChecking=no", "-o", "UserKnownHostsFile=/dev/null",
                         "-o", "KexAlgorithms=curve25519-sha256", "127.0.0.1"]
        self._host = host
        self.connect()

    def connect(self):
        def connected():
            assert self._host.qemu.poll() is None, "the lab host is gone"
            return subprocess.call(self._connect, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL,
                                   stderr=subprocess.DEVNULL) == 0
        wait_for(connected, TIMEOUT)

    def _command(self, script, *options):
        return [*self._ssh, *options, "127.0.0.1", script]

    def forward(self, port, address):
        """From now on, this port of the lab host's loopback leads to the same port of a fixture's address."""
        run([*self._ssh, "-O", "forward", "-R", f"127.0.0.1:{port}:{address}:{port}", "127.0.0.1"])

    def sh(self, script, **options):
        return run(self._command(script), **{"timeout": TIMEOUT, **options})

    def ctl(self, *args, **options):
        return self.sh(shlex.join(["sbxctl", *map(str, args)]), **options)

    def json(self, *args, **options):
        output = self.ctl(*args, "--json", **options).stdout
        return [json.loads(line) for line in output.splitlines()] if args[0] == "log" else json.loads(output)

    def spawn(self, script):
        """The script on a terminal. Closing that hangs up on it, so this also suits a fixture server."""
        program, *words = self._command(script, "-tt", "-e", "none")
        return pexpect.spawn(program, words, timeout=TIMEOUT, encoding="utf-8", codec_errors="replace",
                             env={**os.environ, "TERM": "xterm-256color"})


class Box:
    """A sandbox, by its name."""

    def __init__(self, user, name, workspace):
        self.user = user
        self.name = name
        self.workspace = workspace

    def sh(self, script, root=False, **options):
        return self.user.ctl("exec", self.name, *(["--root"] if root else []), "--", "bash", "-c", script, **options)

    def shell(self):
        """A login shell on a terminal, at its prompt."""
        shell = self.user.spawn(f"sbxctl exec {self.name}")
        shell.expect("agent@")
        return shell

    def show(self):
        return self.user.json("show", self.name)


class Host:
    """`driver` is "embedded" or "system". What the host writes to its disks is thrown away."""

    alive = []

    def __init__(self, driver):
        self.driver = driver
        self.folder = Path(tempfile.mkdtemp(dir=os.environ["SBX_TEST_SCRATCH"]))
        self.root = None
        self.qemu = subprocess.Popen(self._command(), stdin=subprocess.DEVNULL, start_new_session=True,
                                     env={**os.environ, "TMPDIR": str(self.folder)})
        Host.alive.append(self)

    def _command(self):
        # The embedded driver must do without the daemon that quickstart's packages bring along.
        without = [f"systemd.mask={unit}" for unit in LIBVIRTD_UNITS if self.driver == "embedded"]
        command = ["qemu-system-x86_64", "-nodefaults", "-display", "none", "-accel", "tcg", "-cpu", "max",
                   "-smp", "1", "-m", "4G", "-serial", f"file:{self.folder}/console", "-device", "virtio-rng",
                   "-netdev", f"user,id=ssh,restrict=on,hostfwd=tcp:127.0.0.1:{PORT}-10.0.2.15:22",
                   "-device", "virtio-net,netdev=ssh,romfile=",
                   "-kernel", HOSTS / "kernel", "-append", " ".join(KERNEL_OPTIONS + without)]
        # NVMe, which the kernel drives without an initramfs.
        for name, disk, device in (("root", HOSTS / f"{self.driver}.ext4", "nvme,serial=root"),
                                   ("payload", PAYLOAD, "virtio-blk")):
            command += ["-drive", f"id={name},file={disk},format=raw,if=none,snapshot=on",
                        "-device", f"{device},drive={name}"]
        return command

    def log_in(self):
        self.root, self.alice, self.bob = (Login(self, user) for user in ("root", "alice", "bob"))
        self.root.sh("systemctl is-system-running --wait || { systemctl --failed; false; }")

    def reboot(self):
        self.root.sh("systemctl reboot; sleep infinity", check=False)
        wait_for(lambda: self.console().count("reboot: Restarting system"), TIMEOUT)
        for login in self.root, self.alice, self.bob:
            login.connect()

    def configure(self, **settings):
        """Replaces sbxd.yaml, for sbxd's next start. With `auto`, a slow KVM guest could give way to emulation."""
        settings = {"accelerator": "kvm", "spare": False, "defaults": {"cpus": 1, "memory": "512M", "disk": "2G"},
                    **settings}
        if self.driver == "system":
            settings["libvirt_uri"] = "qemu:///system"
        self.root.sh(f"mkdir -p /etc/sbx; cat >{SETTINGS}", input=json.dumps(settings))

    def pids(self, name):
        return self.root.sh(f"pgrep -x '{name}'", check=False).stdout.split()

    def console(self):
        return (self.folder / "console").read_text(errors="replace")

    def journal(self):
        return self.root.sh("journalctl -n 60 -o short-monotonic _SYSTEMD_UNIT=sbxd.service + UNIT=sbxd.service + "
                            "_COMM=libvirtd + _TRANSPORT=kernel PRIORITY={0,1,2,3,4}", check=False).stdout

    def destroy(self):
        Host.alive.remove(self)
        self.qemu.kill()
        self.qemu.wait()
