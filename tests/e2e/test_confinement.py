"""The user, the view of the file system and the seccomp filter of each process of one running sandbox.

These are the plain programs, as they ship. Every thread counts, and all is read from the kernel.
"""
import contextlib
import mmap
import os
import socket
from pathlib import Path

import pytest
from filters import read_filters, verdict
from harness import PLAIN_SBXD, Box, Daemon, run

CAP_SETPCAP, CAP_SYS_CHROOT = 1 << 8, 1 << 18
WAYS_OUT = ["execve", "fork", "ptrace", "process_vm_writev", "mount", "unshare", "setns", "bpf", "socket", "connect",
            "bind", "io_uring_setup", "kill"]


@pytest.fixture(scope="module")
def box(module_origins):
    """It has written a file and made a connection, so every helper has started and works under its confinement."""
    daemon = Daemon(program=PLAIN_SBXD)
    try:
        daemon.start()
        box = Box(daemon.user("alice"))
        site = module_origins.http()
        box.allow(site.name)
        box.user.ctl("start", box.name)
        assert box.sh(f"curl -sS {site.url} | tee fetched").stdout == (box.workspace / "fetched").read_text() != ""
        yield box
    finally:
        daemon.destroy()


def sole(box, name):
    (pid,) = box.user.daemon.processes(name)
    return pid


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def of_each_thread(pid, read):
    found = []
    for thread in map(int, os.listdir(f"/proc/{pid}/task")):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # workers come and go
            found.append(read(thread))
    assert found
    return found


def uid_of(pid):
    return int(status(pid)["Uid"][0])


def assert_runs_as(pid, uid, gids, groups=(), one_thread_may_keep=0):
    threads = of_each_thread(pid, status)
    capable = [thread for thread in threads if int(thread["CapPrm"][0], 16)]
    assert len(capable) <= 1
    for thread in capable:
        assert int(thread["CapPrm"][0], 16) == one_thread_may_keep and thread["Pid"] != [str(pid)]
    for thread in threads:
        assert set(map(int, thread["Uid"])) == {uid} and set(map(int, thread["Gid"])) <= set(gids)
        assert set(map(int, thread["Groups"])) - set(gids) == set(groups) - set(gids)
        assert thread["NoNewPrivs"] == ["1"]


def assert_filtered(pid, works, outcome, forbidden):
    for filters in of_each_thread(pid, read_filters):
        assert verdict(filters, works) == "allowed"
        assert {call: verdict(filters, call) for call in forbidden} == dict.fromkeys(forbidden, outcome)


def assert_apart(pid, *namespaces):
    for namespace in namespaces:
        assert os.readlink(f"/proc/{pid}/ns/{namespace}") != os.readlink(f"/proc/self/ns/{namespace}"), namespace


def writable_mounts(pid):
    mounts = [line.split() for line in Path(f"/proc/{pid}/mountinfo").read_text().splitlines()]
    return [words[4] for words in mounts if "rw" in words[5].split(",")]


def assert_sees_nothing(pid):
    assert_apart(pid, "mnt", "ipc", "uts")
    assert of_each_thread(pid, lambda thread: os.listdir(f"/proc/{thread}/root")) == [[]]
    assert os.listdir(f"/proc/{pid}/cwd") == [] and writable_mounts(pid) == []
    assert not [fd for fd in Path(f"/proc/{pid}/fd").iterdir() if fd.is_dir()]


def assert_sees_a_share(pid):
    assert_apart(pid, "mnt", "pid", "net", "ipc", "uts")
    assert {"folder", "usr"} <= set(os.listdir(f"/proc/{pid}/root")) <= {"folder", "lib", "lib64", "proc", "usr"}
    assert writable_mounts(pid) == ["/folder"]


def within_reach(pid, paths, test):
    """The paths that pass `test` for a process with the same ids and the same mounts."""
    ids = status(pid)
    groups = f"--groups={','.join(ids['Groups'])}" if ids["Groups"] else "--clear-groups"
    found = run(["nsenter", f"--mount=/proc/{pid}/ns/mnt", "setpriv", f"--reuid={ids['Uid'][0]}",
                 f"--regid={ids['Gid'][0]}", groups, "sh", "-c",
                 f'for path; do if [ {test} "$path" ]; then echo "$path"; fi; done', "sh", *paths])
    return set(map(Path, found.stdout.splitlines()))


def test_every_process_is_one_that_this_file_looks_at(box):
    names = {status(pid)["Name"][0].partition("-system")[0] for pid in box.user.daemon.processes()}
    assert names == {"sbxd", "qemu", "sbx-gate", "sbx-broker", "sbx-guard", "virtiofsd", "sbx-share", "sbx-net",
                     "sbx-log"}


def test_qemu(box):
    daemon, qemu = box.user.daemon, sole(box, "qemu")
    uid = uid_of(qemu)
    assert uid not in (0, box.user.uid, uid_of(sole(box, "sbx-gate")))
    assert_runs_as(qemu, uid, [uid, *(device.stat().st_gid for device in Path("/dev").glob("kvm"))])
    assert_filtered(qemu, "ioctl", "kills", ["execve", "setuid", "setresuid", "uselib"])

    # It has the host's root. The modes of the files are what keeps it out.
    secret = box.user.write("secret", "mine")
    secret.chmod(0o600)
    stored = [path for path in daemon.state_dir.rglob("*") if path.is_file() or path.is_socket()]
    disks = {path for path in stored if path.suffix == ".qcow2"}
    private = ("sbxd.db", "secrets.key", "gate.", "console.log")
    closed = [secret, *(path for path in stored if path.name.startswith(private) or path.parent.name == "brokers")]
    assert len(disks) == 2 and len(closed) > 4
    assert within_reach(qemu, [*disks, *closed], "-r") == disks
    assert within_reach(qemu, [*disks, *closed, box.workspace, daemon.socket, *daemon.image_dir.glob("*/*")],
                        "-w") == disks
    assert_apart(qemu, "mnt")
    assert not [path for path in Path(f"/proc/{qemu}/root/dev").iterdir() if path.is_block_device()]


def test_the_gate(box):
    gate = sole(box, "sbx-gate")
    uid = uid_of(gate)
    assert uid not in (0, box.user.uid)
    assert_runs_as(gate, uid, [uid])
    assert_sees_nothing(gate)
    assert_apart(gate, "net")
    assert_filtered(gate, "splice", "kills", [*WAYS_OUT, "openat", "listen", "sendto", "clone", "mprotect"])
    filters = read_filters(gate)
    assert [verdict(filters, "sendmsg", 3, 0, flags) for flags in (0, socket.MSG_FASTOPEN)] == ["allowed", "kills"]
    assert [verdict(filters, "mmap", 0, 1, use) for use in (mmap.PROT_READ, mmap.PROT_EXEC)] == ["allowed", "kills"]


def test_the_broker(box):
    """It runs its owner's commands, so it has the owner's view, and no filter that they would inherit."""
    alice, broker = box.user, sole(box, "sbx-broker")
    assert_runs_as(broker, alice.uid, [alice.gid], alice.groups)
    assert int(status(broker)["CapBnd"][0], 16) == 0
    assert status(broker)["Seccomp_filters"] == status(alice.daemon.pid)["Seccomp_filters"]

    own, others = alice.write("own", "mine"), alice.daemon.user("bob").write("own", "his")
    for path in own, others:
        path.chmod(0o600)
    assert within_reach(broker, [own, others, alice.daemon.state_dir / "sbxd.db"], "-r") == {own}


def test_the_guard(box):
    alice, guard = box.user, sole(box, "sbx-guard")
    assert_runs_as(guard, alice.uid, [alice.gid], alice.groups)
    assert_sees_a_share(guard)
    assert_apart(guard, "user")
    assert Path(f"/proc/{guard}/root/folder").samefile(box.workspace)
    assert_filtered(guard, "openat", "fails", [*WAYS_OUT, "clone", "chroot", "open_by_handle_at"])


def test_virtiofsd(box):
    alice, server = box.user, sole(box, "virtiofsd")
    # QEMU's own virtiofsd starts a thread before it drops the two that it needs in its user namespace.
    assert_runs_as(server, alice.uid, [alice.gid], alice.groups, one_thread_may_keep=CAP_SETPCAP | CAP_SYS_CHROOT)
    assert_apart(server, "user", "mnt", "pid", "net", "ipc", "uts")
    (mount,) = Path(f"/proc/{server}/mountinfo").read_text().splitlines()
    assert mount.split()[4] == "/" and " - fuse sbx-guard " in mount and "nosuid,nodev" in mount

    # That thread also misses the server's own allow-list, and has only the filter that sbx-share hands down.
    threads = of_each_thread(server, read_filters)
    assert [verdict(filters, "execve") for filters in threads].count("kills") >= max(len(threads) - 1, 2)
    for filters in threads:
        assert verdict(filters, "openat") == "allowed"
        for call in "socket", "connect", "io_uring_setup", "ptrace", "mount", "setns", "bpf":
            assert verdict(filters, call) != "allowed", call


def test_the_keeper_of_a_share(box):
    keeper = sole(box, "sbx-share")
    assert_runs_as(keeper, 0, [0], map(int, status(box.user.daemon.pid)["Groups"]))
    assert_sees_a_share(keeper)
    assert_filtered(keeper, "pwrite64", "kills", [*WAYS_OUT, "openat", "clone"])


def test_the_holder_of_the_network(box):
    holder, uid = sole(box, "sbx-net"), uid_of(sole(box, "sbx-gate"))
    assert_runs_as(holder, uid, [uid])
    assert_sees_nothing(holder)
    assert_filtered(holder, "ppoll", "kills", [*WAYS_OUT, "openat", "clone", "sendmsg", "ioctl"])


def test_the_writers_of_logs(box):
    writers = box.user.daemon.processes("sbx-log")
    assert len(writers) == 2
    for writer in writers:
        uid = uid_of(writer)
        assert uid in (uid_of(sole(box, "qemu")), uid_of(sole(box, "sbx-gate")))
        assert_runs_as(writer, uid, [uid])
        assert_sees_nothing(writer)
        assert_filtered(writer, "pwrite64", "kills", [*WAYS_OUT, "openat", "clone"])
