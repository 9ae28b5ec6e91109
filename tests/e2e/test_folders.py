"""The folder gate: what a shared folder can do, and where it ends."""
import contextlib
import os
import re
import shlex
import signal
import sqlite3
import stat
import subprocess
from pathlib import Path

import pytest

from harness import SOURCE, Daemon, RpcError, run, wait_for

GRANTS = int(re.search(r"X\(GRANTS, (\d+),", (SOURCE / "proto/limits.h").read_text())[1])
TEAM = 2100


def q(path):
    return shlex.quote(str(path))


def works(box, script, **options):
    status = box.sh(script, check=False, **options).returncode
    assert status != 125, "the sandbox itself failed"
    return status == 0


def granted(box):
    return {Path(grant["path"]): grant["writable"] for grant in box.show()["grants"]}


def call(box, method, **params):
    with box.user.rpc() as rpc:
        return rpc.call(method, **params)


def refusal(box, path, **params):
    before = granted(box)
    with pytest.raises(RpcError) as refused:
        call(box, "grant.add", sandbox=box.name, path=str(path), **params)
    assert granted(box) == before
    return refused.value


def symlink(user, link, target):
    user.run(["ln", "-s", target, link])
    return link


@contextlib.contextmanager
def background(box, script):
    with box.user.popen("exec", box.name, "--", "bash", "-c", script) as process:
        try:
            yield process
        finally:
            for session in box.show()["sessions"]:
                if session["state"] == "running":
                    box.user.ctl("kill", box.name, session["id"], check=False)
            process.kill()


@pytest.fixture(scope="module")
def daemon():
    """These tests count a daemon's processes and restart it, so they have one to themselves."""
    with contextlib.ExitStack() as stack:
        daemon = Daemon()
        stack.callback(daemon.destroy)
        daemon.start()
        yield daemon


@pytest.fixture(scope="module")
def alice(daemon):
    return daemon.user("alice")


@pytest.fixture(scope="module")
def bob(daemon):
    return daemon.user("bob")


@pytest.fixture
def grant(box):
    """Grants a folder to the module's sandbox, which is back to its workspace after the test."""
    def add(path, *options):
        box.user.ctl("grant", box.name, path, *options)
        return path

    yield add
    for path in sorted(granted(box).keys() - {box.workspace}, reverse=True):
        box.user.ctl("revoke", box.name, path)


def server_of(daemon, folder):
    """The file server of the share in which the folder is the server's root, or else the guard's."""
    def shares(name, place):
        for pid in daemon.processes(name):
            with contextlib.suppress(OSError):
                if not place or Path(f"/proc/{pid}/{place}").samefile(folder):
                    yield os.readlink(f"/proc/{pid}/ns/pid"), pid
    [(share, _)] = [*shares("sbx-guard", "root/folder"), *shares("virtiofsd", "root")]
    return dict(shares("virtiofsd", None))[share]


def test_the_owner_owns_what_the_guest_makes(box, alice):
    box.sh("""set -e
        mkdir repo; cd repo; git init -q
        echo 'echo ran' > tool; chmod 750 tool; ln -s tool link; ./tool
        git add .; git -c user.name=A -c user.email=a@example.test commit -qm first
        sudo mkdir by-root; sudo touch by-root/file
        sudo setpriv --reuid 1002 --regid 2002 --clear-groups test -e by-root/file""")
    repo = box.workspace / "repo"
    assert {(path.lstat().st_uid, path.lstat().st_gid) for path in repo.rglob("*")} == {(alice.uid, alice.gid)}
    assert (repo / "by-root/file").exists()
    assert stat.S_IMODE((repo / "tool").stat().st_mode) == 0o750
    assert alice.run(["git", "log", "--format=%s"], cwd=repo).stdout == "first\n"


def test_guest_root_has_only_the_owners_rights(box, alice, bob, grant):
    folder = alice.mkdir()
    for name, gid, mode in [("private", bob.gid, 0o660), ("of-the-team", TEAM, 0o660)]:
        bob.write(folder / name, name)
        os.chown(folder / name, bob.uid, gid)
        (folder / name).chmod(mode)
    alice.write(folder / "own", "")
    grant(folder, "--rw")

    assert box.sh(f"cat {folder}/of-the-team").stdout == "of-the-team"
    for forbidden in ["cat private", "chmod 666 private", "chown 0 own", "chown 1002 own", "mknod disk b 254 0"]:
        assert not works(box, f"cd {folder} && {forbidden}", root=True), forbidden
    assert (folder / "own").stat().st_uid == alice.uid
    assert not (folder / "disk").exists()


def test_the_file_server_is_the_owner_and_sees_only_its_folder(daemon, box, alice):
    server = Path(f"/proc/{server_of(daemon, box.workspace)}")
    status = {name: value.split() for name, value in re.findall(r"(\w+):(.*)", (server / "status").read_text())}
    assert set(status["Uid"]) == {str(alice.uid)} and set(status["Gid"]) == {str(alice.gid)}
    assert str(TEAM) in status["Groups"]
    assert int(status["CapPrm"][0], 16) == 0
    [mount] = (server / "mountinfo").read_text().splitlines()
    assert {"nosuid", "nodev"} <= set(mount.split()[5].split(","))
    assert (server / "ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    # Looking into a process takes the same right as tracing it.
    assert alice.run(["ls", "/proc/self/root/"]).stdout
    assert "Permission denied" in alice.run(["ls", f"{server}/root/"], check=False).stderr


def test_a_sandbox_of_roots_has_no_rights_over_the_files_of_others(daemon, make_box, bob):
    box = make_box(user=daemon.user("root"))
    bob.write(box.workspace / "bobs", "secret").chmod(0o600)
    box.sh("echo made > file")
    assert (box.workspace / "file").read_text() == "made\n"
    assert not works(box, "cat bobs", root=True)


@pytest.mark.parametrize("name", ["two words", "a,b=c:d;'e\"$(f)&<g>\\h#%s", "-ünï cödé 日本語"],
                         ids=["space", "punctuation", "unicode"])
def test_unusual_names_work(box, alice, grant, name):
    folder = grant(alice.mkdir(alice.mkdir() / name), "--rw")
    box.sh(f"echo hello > {q(folder / name)}")
    assert (folder / name).read_text() == "hello\n"


def test_a_mount_that_fails_is_an_error_and_leaves_nothing(daemon, box, alice, grant):
    # In the guest, a file is in the way.
    parent = alice.mkdir(Path(os.environ["SBX_TEST_SCRATCH"]) / "blocked")
    folder = alice.mkdir(parent / "folder")
    servers = daemon.processes("virtiofsd")
    box.sh(f"mkdir -p {parent.parent} && touch {parent}", root=True)
    failed = alice.ctl("grant", box.name, folder, "--rw", check=False)
    assert failed.returncode == 1 and str(folder) in failed.stderr
    assert folder not in granted(box)
    wait_for(lambda: daemon.processes("virtiofsd") == servers)

    box.sh(f"rm {parent}", root=True)
    grant(folder, "--rw")
    box.sh(f"touch {folder}/arrives")
    alice.ctl("revoke", box.name, folder)
    assert not works(box, f"touch {folder}/swallowed")
    assert os.listdir(folder) == ["arrives"]


def test_a_path_that_is_no_folder_is_refused_with_the_reason(box, alice):
    parent = alice.mkdir()
    assert "does not exist" in refusal(box, parent / "absent").message
    os.mkfifo(parent / "pipe")
    assert "not a folder or a regular file" in refusal(box, parent / "pipe").message
    assert "symbolic links" in refusal(box, symlink(alice, parent / "loop", "loop")).message
    assert "/proc" in refusal(box, f"/proc/self/root{parent}").message
    os.mkdir(os.fsencode(parent) + b"/\xff")
    assert "UTF-8" in refusal(box, symlink(alice, parent / "bytes", os.fsdecode(b"\xff"))).message


def test_the_guest_sees_each_kind_of_host_edit(box, alice):
    file = alice.write(box.workspace / "edited", "first")

    def append():
        with file.open("a") as end:
            end.write(" and more")

    for edit in [lambda: None,
                 lambda: file.write_text("grown " * 5000),
                 lambda: file.write_text("short"),
                 lambda: file.write_text("SHORT"),
                 append,
                 lambda: alice.write(box.workspace / "draft", "renamed over").rename(file)]:
        edit()
        # Two seconds is the promise: the guest may trust its cache for one.
        assert box.sh("sleep 2; cat edited").stdout == file.read_text()


@pytest.mark.timeout(1000)
@pytest.mark.slow
def test_a_walk_of_100000_files_loses_none(box, alice, grant):
    tree = alice.mkdir()
    for number in range(5000):
        folder = tree / f"{number // 100}/{number}"
        folder.mkdir(parents=True)
        for name in range(20):
            os.mknod(folder / str(name), 0o644)
    grant(tree)
    walked = box.sh(f"for round in 1 2; do find {tree} -type f -size 0 | wc -l; done", timeout=900)
    assert (walked.stdout.split(), walked.stderr) == (["100000", "100000"], "")


@pytest.mark.slow
def test_an_idle_guests_agent_sleeps_and_still_notices_a_walk(box, alice, grant):
    tree = alice.mkdir()
    for number in range(10000):
        (tree / str(number // 20)).mkdir(exist_ok=True)
        os.mknod(tree / f"{number // 20}/{number}", 0o644)
    grant(tree)
    wait_for(lambda: works(box, 'count() { grep ctxt /proc/1/status; }; test "$(count)" = "$(sleep 3; count)"'))
    # In the same session, so that only the walk can wake the agent.
    box.sh(f"""sleep 3; find {tree} -size +0 -type f
        until read count _ < /sys/kernel/slab/fuse_inode/objects && ((count < 8000)); do sleep 1; done""",
           root=True, timeout=300)


def lend_programs(user, *programs):
    """Copies host programs with their libraries to a new folder, since the image has no compiler and no network."""
    folder = user.mkdir()
    libraries = set(re.findall(r"(/\S+) \(0x", run(["ldd", *programs]).stdout))
    user.run(["cp", "-L", *programs, *libraries, folder])
    return folder, f"{folder}/ld-linux-x86-64.so.2 --library-path {folder} {folder}"


def test_sqlite_in_wal_mode_survives_two_writers(box, alice, grant):
    # The index of a write-ahead log is a shared, writable mapping, and the only way for one writer to see the other.
    tools, lent = lend_programs(alice, "/usr/bin/sqlite3")
    grant(tools)
    result = box.sh(f"""set -e
        sql() {{ {lent}/sqlite3 -bail -cmd '.timeout 120000' data.db "$@"; }}
        sql 'pragma journal_mode = wal; create table t (writer, n)'
        write() {{ for n in $(seq 200); do echo "insert into t values ($1, $n);"; done | sql; }}
        write 1 & first=$!
        write 2; wait $first
        sql 'pragma integrity_check'""")
    assert result.stdout.split() == ["wal", "ok"]
    with contextlib.closing(sqlite3.connect(box.workspace / "data.db")) as database:
        assert database.execute("pragma integrity_check").fetchall() == [("ok",)]
        assert database.execute("select writer, count(*) from t group by 1").fetchall() == [(1, 200), (2, 200)]


def test_a_store_through_a_shared_mapping_reaches_the_host(box, alice):
    file = alice.write(box.workspace / "mapped", b"." * 4096)
    # mmap(2) for reading and writing, shared; read(2) from standard input into it; msync(2).
    box.sh("""perl -e 'open F, "+<", "mapped" or die; $at = syscall 9, 0, 4096, 3, 1, fileno F, 0; $at > 0 or die $!;
                       syscall(0, 0, $at, 6) == 6 or die $!; syscall(26, $at, 4096, 4) == 0 or die $!' <<< stored""")
    assert file.read_bytes() == b"stored".ljust(4096, b".")


def test_read_only_holds_after_guest_root_remounts(box, alice, grant):
    folder = alice.mkdir()
    alice.write(folder / "file", "kept")
    inner = alice.mkdir(folder / "inner")
    run(["mount", "-t", "tmpfs", "-o", f"uid={alice.uid},gid={alice.gid}", "inner", inner])
    try:
        grant(folder)
        attempts = ["echo x > file", "touch new", "rm file", "chmod 777 file", "mv file moved", "touch inner/new"]
        # mount(2) with MS_REMOUNT and no MS_RDONLY frees both the file system and this mount of it.
        result = box.sh(f"""set -e
            perl -e 'syscall(165, 0, $ARGV[0], 0, 32, 0) == 0 or die $!' {folder}; cd {folder}
            findmnt -no OPTIONS . | cut -d, -f1; cat file
            {"; ".join(f"if {attempt}; then exit 9; fi" for attempt in attempts)}""", root=True)
        assert result.stdout == "rw\nkept"
        assert result.stderr.count("Read-only file system") == len(attempts)
        assert sorted(os.listdir(folder)) == ["file", "inner"] and not os.listdir(inner)

        grant(folder, "--rw")
        box.sh(f"touch {folder}/new {folder}/inner/new")
        assert (folder / "new").exists() and (inner / "new").exists()
    finally:
        run(["umount", "--lazy", inner])


def test_a_symlink_out_of_a_grant_exposes_nothing(box, alice, grant):
    parent = alice.mkdir()
    secret = alice.write(parent / "secret", "secret")
    folder = alice.write(parent / "folder/file", "shared").parent
    for name, target in [("inside", "file"), ("absolute", secret), ("relative", "../secret"), ("up", "..")]:
        symlink(alice, folder / name, target)
    grant(folder)
    result = box.sh(f"cd {folder}; cat inside absolute relative up/secret ../secret", root=True, check=False)
    assert result.stdout == "shared"


def test_a_folder_swapped_for_a_symlink_before_approval_grants_nothing_new(box, alice):
    asked = alice.write(alice.mkdir() / "asked/file", "harmless").parent
    other = alice.write(alice.mkdir() / "file", "secret").parent
    with background(box, f"sbx-agent request-folder {asked} >&2; cat {asked}/file {other}/file") as session:
        [request] = wait_for(lambda: call(box, "request.list", sandbox=box.name))
        asked.rename(asked.with_name("moved"))
        symlink(alice, asked, other)
        alice.ctl("approve", request["id"])
        assert session.communicate(timeout=180)[0] == b"harmless"
    wait_for(lambda: granted(box).keys() == {box.workspace})


def test_a_folder_swapped_for_a_symlink_before_a_restart_grants_nothing_new(make_box, alice):
    folder = alice.write(alice.mkdir() / "parent/folder/file", "harmless").parent
    other = alice.write(alice.mkdir() / "folder/file", "secret").parent
    box = make_box("--mount", folder, start=False)

    moved = folder.parent.rename(folder.parent.with_name("moved"))
    symlink(alice, folder.parent, other.parent)
    result = box.sh(f"cat {folder}/file {other}/file", check=False)
    assert result.returncode == 125 and "symlink" in result.stderr and not result.stdout

    folder.parent.unlink()
    moved.rename(folder.parent)
    assert box.sh(f"cat {folder}/file").stdout == "harmless"


def test_a_symlink_that_the_guest_planted_widens_no_later_grant(box, alice, grant):
    secret = alice.write(alice.mkdir() / "file", "secret").parent
    box.sh(f"ln -s {secret} docs")
    assert "symlink" in refusal(box, box.workspace / "docs").message
    assert not works(box, f"cat {secret}/file")

    # The same link is followed where no sandbox could have made it.
    grant(symlink(alice, alice.mkdir() / "docs", secret))
    assert secret in granted(box)
    assert box.sh(f"cat {secret}/file").stdout == "secret"


def test_a_writable_grant_nests_in_a_read_only_one_in_either_order(box, alice, grant):
    for inner_first in (True, False):
        outer = alice.mkdir()
        inner = alice.mkdir(outer / "deep/inner")
        for path, *options in [(inner, "--rw"), (outer,)][::1 if inner_first else -1]:
            grant(path, *options)
        box.sh(f"touch {inner}/one && ! touch {outer}/never")
        if inner_first:
            alice.ctl("revoke", box.name, outer)
            box.sh(f"touch {inner}/two")
        else:
            alice.ctl("revoke", box.name, inner)
            box.sh(f"test -e {inner}/one && ! touch {inner}/two")
        assert sorted(os.listdir(inner)) == (["one", "two"] if inner_first else ["one"])
        assert os.listdir(outer) == ["deep"]


def test_a_read_only_grant_inside_a_writable_one_is_refused(box, alice):
    assert str(box.workspace) in refusal(box, alice.mkdir(box.workspace / "inside")).message


def test_system_folders_are_never_shared(daemon, box, alice):
    disguised = symlink(alice, alice.mkdir() / "notes", "/etc")
    for path in ["/", "/proc", "/sys/kernel", "/dev", "/run", "/etc", "/usr", disguised, daemon.state_dir,
                 daemon.image_dir]:
        assert refusal(box, path, force=True).kind == "denied", path


def test_a_home_and_its_keys_need_force(box, alice, grant):
    keys = alice.write(".ssh/id", "key").parent
    for path in [alice.home, keys, alice.mkdir(".config"), symlink(alice, alice.mkdir() / "notes", keys)]:
        assert refusal(box, path).kind == "needs_force", path
    assert not works(box, f"cat {keys}/id")
    grant(keys, "--force")
    assert box.sh(f"cat {keys}/id").stdout == "key"


@pytest.mark.slow
def test_fifty_rounds_of_grant_and_revoke_leak_nothing(daemon, box, alice):
    def devices_and_mounts():
        return box.sh("ls /sys/bus/pci/devices | wc -l; grep -c virtiofs /proc/1/mountinfo /proc/self/mountinfo",
                      root=True).stdout

    def host_side():
        children = [pid for task in Path(f"/proc/{daemon.pid}/task").iterdir() for pid in read_children(task)]
        return (daemon.processes("virtiofsd"), daemon.processes("sbx-share"), len(children),
                len(list(daemon.state_dir.glob("vms/*/shares/*"))), Path("/proc/self/mountinfo").read_text())

    def read_children(task):
        with contextlib.suppress(OSError):
            return (task / "children").read_text().split()
        return []

    def descriptors():
        return len(os.listdir(f"/proc/{daemon.pid}/fd"))

    folder = alice.write(alice.mkdir() / "file", "there").parent
    guest_before, host_before, descriptors_before = devices_and_mounts(), host_side(), descriptors()
    with alice.rpc() as rpc:
        for number in range(50):
            rpc.call("grant.add", sandbox=box.name, path=str(folder))
            if number % 7 == 0:
                assert box.sh(f"cat {folder}/file").stdout == "there"
            rpc.call("grant.remove", sandbox=box.name, path=str(folder))
    wait_for(lambda: devices_and_mounts() == guest_before)
    wait_for(lambda: host_side() == host_before)
    wait_for(lambda: descriptors() <= descriptors_before)


@pytest.mark.slow
def test_every_grant_up_to_the_limit_is_live_and_one_more_is_refused(make_box, alice):
    assert GRANTS > 48
    box = make_box()
    parent = alice.mkdir()
    *folders, extra = [alice.write(parent / f"{number:02}/file", f"{number} ").parent for number in range(GRANTS)]
    for folder in folders:
        call(box, "grant.add", sandbox=box.name, path=str(folder))
    assert box.sh(f"cat {parent}/*/file").stdout.split() == [str(number) for number in range(GRANTS - 1)]

    refused = refusal(box, extra)
    assert refused.kind == "limit" and str(GRANTS) in refused.message
    alice.ctl("revoke", box.name, folders[0])
    alice.ctl("grant", box.name, extra)
    assert box.sh(f"cat {parent}/*/file").stdout.split() == [str(number) for number in range(1, GRANTS)]


def test_revoke_stops_a_writer_with_an_open_file(box, alice, grant):
    folder = grant(alice.mkdir(), "--rw")
    file = alice.write(folder / "file", "")
    # It tells of each failed write through the workspace, which stays.
    writer = f"exec 3>> {file}; while :; do echo line >&3 || echo >> failures; sleep 0.02; done 2> /dev/null"
    failures = alice.write(box.workspace / "failures", "")
    with background(box, writer):
        wait_for(lambda: file.stat().st_size > 20)
        alice.ctl("revoke", box.name, folder)
        size, failed = file.stat().st_size, failures.stat().st_size
        wait_for(lambda: failures.stat().st_size > failed + 10)
        assert file.stat().st_size == size


def test_folders_come_and_go_after_sbxd_has_restarted(daemon, box, alice, grant):
    earlier, later = grant(alice.mkdir(), "--rw"), alice.mkdir()
    daemon.restart()
    grant(later, "--rw")
    box.sh(f"touch {earlier}/file {later}/file")
    alice.ctl("revoke", box.name, earlier)
    assert not works(box, f"touch {earlier}/late")
    assert os.listdir(earlier) == os.listdir(later) == ["file"]


def test_revoke_needs_nothing_from_a_frozen_vm(daemon, box, alice, grant):
    folder = grant(alice.mkdir(), "--rw")
    box.sh(f"touch {folder}/before")
    server = server_of(daemon, folder)

    [qemu] = daemon.processes("qemu")
    os.kill(qemu, signal.SIGSTOP)
    try:
        alice.ctl("revoke", box.name, folder)
        assert server not in daemon.processes("virtiofsd")
    finally:
        os.kill(qemu, signal.SIGCONT)
    assert not works(box, f"touch {folder}/after")
    assert os.listdir(folder) == ["before"]


def test_a_guest_that_ejects_a_device_as_it_is_revoked_does_no_harm(daemon, box, alice, grant):
    def slots():
        return set(box.sh("grep -lx 1 /sys/bus/pci/slots/*/adapter").stdout.split())

    before = slots()
    folder = grant(alice.mkdir(), "--rw")
    [adapter] = slots() - before
    eject = f"echo ready; read; echo 0 >{Path(adapter).with_name('power')}; echo ejected"
    with alice.popen("exec", box.name, "--root", "--", "bash", "-c", eject, stdin=subprocess.PIPE) as guest, \
            alice.rpc() as rpc:
        assert guest.stdout.readline() == b"ready\n"
        # So that libvirt hears of it only as the revoke arrives.
        os.kill(daemon.pid, signal.SIGSTOP)
        try:
            os.write(guest.stdin.fileno(), b"\n")
            assert guest.stdout.readline() == b"ejected\n"
        finally:
            os.kill(daemon.pid, signal.SIGCONT)
        rpc.call("grant.remove", sandbox=box.name, path=str(folder))
    assert not works(box, f"touch {folder}/after")
    assert works(box, f"touch {grant(alice.mkdir(), '--rw')}/later")
