"""From approving a folder to the guest's first read in it, beside the same steps by hand on an identical VM."""
import contextlib
import os
import secrets
import socket
import subprocess
import time

from by_hand import Monitor, Shell
from figures import Row, running_daemon, take_turns
from harness import TIMEOUT, Box, wait_for

SETTLE_SECONDS = 0.5  # a guest is still busy for a while after it has let go of a device
QUICKEST_SLOT = {"bus": "pci.1", "addr": "0x1f"}  # on a bridge, as sbxd places it
# Neither this nor the wait for the device starts a program, which would take the guest longer than the read.
READ = 'read -r line <"{}/file" && echo "$line" || echo failed'
AWAIT_DEVICE = 'until set -- /sys/fs/virtiofs/*/tag; (($# > shares)); do read -rt 0.01; done'


def virtiofsd(folder, listener):
    for program in ("/usr/libexec/virtiofsd", "/usr/lib/virtiofsd"):
        if os.access(program, os.X_OK):
            return [program, f"--fd={listener}", f"--shared-dir={folder}", "--cache=auto", "--log-level=error"]
    return ["/usr/lib/qemu/virtiofsd", f"--fd={listener}", f"-osource={folder}", "-ocache=auto", "-olog_level=err"]


def new_folder(user):
    folder, content = user.mkdir(), secrets.token_hex(8)
    user.write(folder / "file", content + "\n")
    return folder, content


def approve(box, rpc):
    folder, content = new_folder(box.user)
    with contextlib.closing(Shell(box)) as shell:
        shell.send(f"sbx-agent request-folder {folder} &>/dev/null; {READ.format(folder)}")
        (request,) = wait_for(lambda: rpc.call("request.list"))
        time.sleep(SETTLE_SECONDS)

        start = time.monotonic()
        rpc.call("request.answer", id=request["id"], decision="allow")
        assert (line := shell.read()) == content, line
        seconds = time.monotonic() - start

    def grants():
        return rpc.call("sandbox.get", sandbox=box.name)["grants"]

    wait_for(lambda: len(grants()) == 1)  # the folder goes with its session
    return 1000 * seconds


def share_by_hand(user, monitor, shell):
    folder, content = new_folder(user)
    tag, place = folder.name, "/mnt"
    assert shell.ask("set -- /sys/fs/virtiofs/*/tag; shares=$#; [[ -e $1 ]]; echo $?") == "0"
    time.sleep(SETTLE_SECONDS)

    start = time.monotonic()
    with socket.socket(socket.AF_UNIX) as listener, socket.socket(socket.AF_UNIX) as sock:
        listener.bind(f"{folder}.sock")
        listener.listen()
        server = subprocess.Popen(virtiofsd(folder, listener.fileno()), pass_fds=[listener.fileno()],
                                  stderr=subprocess.DEVNULL)
        sock.connect(listener.getsockname())
        listener.close()
        monitor.plug(tag, sock, "vhost-user-fs-pci", {"tag": tag, "queue-size": 1024, **QUICKEST_SLOT})
    assert shell.ask(f"{AWAIT_DEVICE}; mount -t virtiofs {tag} {place}; {READ.format(place)}") == content
    seconds = time.monotonic() - start

    assert shell.ask(f"umount {place}; echo $?") == "0"
    monitor.unplug(tag)
    server.wait(TIMEOUT)
    return 1000 * seconds


def measure(rounds=15):
    with running_daemon() as daemon, running_daemon() as other:
        box, twin = Box(daemon.user("alice")), Box(other.user("alice"))
        box.user.ctl("start", box.name)
        twin.user.ctl("start", twin.name)
        shell = Shell(twin, "--root")
        other.stop()
        with box.user.rpc() as rpc, contextlib.closing(Monitor(other)) as monitor, contextlib.closing(shell):
            ours, theirs = take_turns(rounds, lambda: approve(box, rpc),
                                      lambda: share_by_hand(twin.user, monitor, shell))
        yield Row("Approval to first read", "ms", ours, "virtiofsd, hot-plug and `mount` by hand", theirs, at_most=1.2)
