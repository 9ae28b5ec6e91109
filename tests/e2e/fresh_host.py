"""A copy-on-write view of this machine that has never seen sbxd, to install it on. dora may use sudo, and eve not."""
import contextlib
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import IMAGES, QEMU_PROBE, SOURCE, SYSTEM_PATH, run

BUILD_TIMEOUT = 900
SET_UP = r"""
set -e
cd "$1"
mkdir layers home state
mount -t tmpfs layers layers
mkdir state/images
mount --bind -o ro "$2" state/images
for folder in /etc /opt /usr /var/lib /var/cache /var/log /var/spool; do
        mkdir -p "layers$folder/upper" "layers$folder/work"
        mount -t overlay -o "lowerdir=$folder,upperdir=$1/layers$folder/upper,workdir=$1/layers$folder/work" \
                overlay "$folder"
done
mount -t tmpfs -o mode=755 run /run
mount --bind home /home
if dpkg-query --show sbxd >/dev/null 2>&1; then dpkg --purge sbxd >&2; fi
rm -rf /etc/sbx /var/cache/sbx /opt/sbx /usr/local/bin/sbxd /usr/local/bin/sbxctl /usr/local/libexec/sbx
mkdir -p /var/lib/sbx
mount --rbind state /var/lib/sbx
sed -i '/^sbx:/d; /^libvirt-qemu:/d' /etc/passwd /etc/shadow /etc/group /etc/gshadow
useradd --create-home dora
useradd --create-home eve
echo 'dora ALL=(ALL) NOPASSWD: ALL' >/etc/sudoers.d/dora
echo "127.0.0.1 $(uname -n)" >>/etc/hosts
echo ready
read -r
"""


class Machine:
    """`folder` has its /home and, as `state`, its /var/lib/sbx. Commands start in `cwd`, once that exists."""

    def __init__(self, holder, folder, cwd):
        self.folder = folder
        self.cwd = cwd
        self.init = Path(f"/proc/{holder.pid}/task/{holder.pid}/children").read_text().strip()

    def command(self, script, user, groups="--clear-groups"):
        """By default as from a terminal that was opened before the install: with none of the groups that it adds."""
        return ["nsenter", "--target", self.init, "--mount", "--pid",
                "setpriv", f"--reuid={user}", f"--regid={user}", groups,
                "env", "-i", f"PATH=/usr/local/bin:{SYSTEM_PATH}", f"HOME=/home/{user}", "TERM=xterm", "LANG=C.UTF-8",
                "bash", "-c", f"cd '{self.cwd}' 2>/dev/null; {script}"]

    def sh(self, script, user="dora", **options):
        return run(self.command(script, user), timeout=BUILD_TIMEOUT, **options)

    def login(self, script, **options):
        """As dora, in a new login."""
        return run(self.command(script, "dora", "--init-groups"), **options)

    def pids(self, name):
        return self.sh(f"pgrep -x -r D,R,S '{name}'", check=False).stdout.split()

    def sbxd_pid(self):
        [pid] = self.pids("sbxd")
        return int(pid)


def new_folder():
    return Path(tempfile.mkdtemp(dir=os.environ["SBX_TEST_SCRATCH"]))


def copy_source(target):
    shutil.copytree(SOURCE, target, ignore=lambda where, names: [
        name for name in names if name == ".git" or (Path(where) / name / "build.ninja").exists()])


@contextlib.contextmanager
def fresh_host(cwd):
    folder = new_folder()
    command = ["unshare", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc",
               "bash", "-c", SET_UP, "set-up", folder, IMAGES]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline() == b"ready\n"
        if QEMU_PROBE.exists():
            shutil.copytree(QEMU_PROBE, folder / "state/libvirt/cache/qemu/capabilities")
        yield Machine(holder, folder, cwd)
