"""The guard as a file system: that it behaves like the folder, and where it must not. What it hides and protects is in
test_guard_policy.py. The first tests run sbx-guard alone, and the rest share one VM."""
import contextlib
import errno
import os
import re
import signal
import stat
import tempfile
import time
from pathlib import Path

import pytest

from conftest import box_factory, daemon_factory
from guarded import Guarded, settle
from harness import SOURCE, run, wait_for

SHUFFLE = SOURCE / "tests/e2e/shuffle.pl"


def limit(name):
    return int(re.search(rf"X\(GUARD_{name}, (\d+),", (SOURCE / "proto/limits/guard.h").read_text())[1])


@contextlib.contextmanager
def fails(*codes):
    with pytest.raises(OSError) as failure:
        yield
    assert failure.value.errno in codes


def save_by_rename(path, text):
    draft = path.with_name("draft")
    draft.write_text(text)
    os.chown(draft, path.stat().st_uid, path.stat().st_gid)
    draft.rename(path)


def woken(guard):
    return [path for params in guard.sent("file.wake") for path in params["paths"]]


def watch_counter(pid):
    [fd] = [fd.name for fd in Path(f"/proc/{pid}/fd").iterdir() if "inotify" in os.path.realpath(fd)]
    return lambda: Path(f"/proc/{pid}/fdinfo/{fd}").read_text().count("inotify wd:")


def tree(folder):
    return {path.relative_to(folder): (path.lstat().st_mode, os.readlink(path) if path.is_symlink() else
                                       path.is_file() and path.read_bytes()) for path in folder.rglob("*")}


@pytest.fixture
def guard():
    with Guarded() as guard:
        guard.answers["file.destroy"] = {"granted": True}
        yield guard


@pytest.mark.parametrize("seed", range(4))
def test_random_operations_give_what_a_plain_folder_gives(guard, seed):
    plain = guard.folder / "plain"
    plain.mkdir()
    expected = run(["perl", SHUFFLE, str(seed), "4000"], cwd=plain).stdout.splitlines()
    assert {line.split()[1] for line in expected if line.endswith(": ok")} >= {"exchange", "link", "rmdir", "fallocate"}
    assert guard.guest(f"perl {SHUFFLE} {seed} 4000").stdout.splitlines() == expected
    assert tree(guard.real) == tree(plain)


def test_set_id_bits_are_dropped(guard):
    os.close(os.open(guard.seen / "created", os.O_CREAT | os.O_WRONLY, 0o6755))
    os.mknod(guard.seen / "made", 0o6755)
    guard.host("echo > hosts; chmod 6755 hosts")
    guard.guest("touch changed; chmod 6755 changed; echo >> hosts; mkdir folder; chmod 6755 folder")
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in guard.real.iterdir()}
    assert modes == {"created": 0o755, "made": 0o755, "changed": 0o755, "hosts": 0o755, "folder": 0o2755}


def test_a_fifo_can_be_made_and_a_device_cannot(guard):
    os.mkfifo(guard.seen / "fifo")
    with fails(errno.EPERM):
        os.mknod(guard.seen / "null", stat.S_IFCHR, os.makedev(1, 3))
    assert os.listdir(guard.real) == ["fifo"] and (guard.real / "fifo").is_fifo()


def test_a_held_folder_that_the_host_moves_out_or_swaps_for_a_symlink_leads_nowhere(guard):
    guard.host("mkdir -p a/b; echo inside > a/b/file")
    held = os.open(guard.seen / "a/b", os.O_PATH)
    assert os.stat("file", dir_fd=held).st_size == 7
    guard.host("mv a ../outside; ln -s ../outside a")
    for name, flags in [("file", os.O_RDONLY), ("new", os.O_CREAT | os.O_WRONLY)]:
        with fails(errno.ESTALE):
            os.open(name, flags, dir_fd=held)
    assert os.listdir(guard.folder / "outside/b") == ["file"]

    guard.host("rm a; mv ../outside back")
    assert os.listdir(guard.seen / "back/b") == ["file"]
    assert os.stat("file", dir_fd=held).st_size == 7
    os.close(held)


def test_a_file_that_the_host_has_just_replaced_opens_as_the_new_one(guard):
    (guard.real / "file").write_text("0")
    for number in range(5):
        (guard.seen / "file").stat()
        save_by_rename(guard.real / "file", str(number) * (number + 1))
        assert (guard.seen / "file").read_text() == str(number) * (number + 1)


def test_an_open_file_is_judged_by_the_name_that_it_has_now(guard):
    guard.host("echo plain > one; echo plain > two")
    with open(guard.seen / "one", "r+b", buffering=0) as one, open(guard.seen / "two", "r+b", buffering=0) as two:
        guard.host("mv one moved; mv two .env; echo secret > .env")
        assert one.read() == b"plain\n"
        for deleted in (False, True):
            if deleted:
                guard.host("rm moved .env")
            assert one.write(b"more") == 4
            with fails(errno.ENOENT):
                os.pread(two.fileno(), 100, 0)
            with fails(errno.ENOENT):
                two.write(b"more")
            assert os.fstat(two.fileno()).st_size == len("plain\n")


def test_inode_numbers_are_the_hosts_and_never_shared_by_two_known_files(guard):
    (guard.seen / "kept").touch()
    assert (guard.seen / "kept").stat().st_ino == (guard.real / "kept").stat().st_ino

    # As virtiofsd does, hold files that are gone. The host is free to use their numbers again.
    pins, numbers = [], set()
    for _ in range(50):
        (guard.seen / "brief").touch()
        pins.append(os.open(guard.seen / "brief", os.O_PATH))
        numbers.add(os.fstat(pins[-1]).st_ino)
        assert os.fstat(pins[-1]).st_ino % 2**32 == (guard.real / "brief").stat().st_ino % 2**32
        (guard.seen / "brief").unlink()
    assert len(numbers) == 50
    for pin in pins:
        os.close(pin)


def test_a_long_walk_loses_nothing_and_leaves_few_descriptors_and_watches():
    count = limit("WATCHES") // 4 + 500
    with tempfile.TemporaryDirectory(dir="/run") as in_memory, Guarded(in_memory) as guard:
        for number in range(count):
            (guard.real / f"top/{number}").mkdir(parents=True)
        descriptors, watches = len(os.listdir(f"/proc/{guard.process.pid}/fd")), watch_counter(guard.process.pid)
        assert sorted(map(int, os.listdir(guard.seen / "top"))) == list(range(count))
        wait_for(lambda: watches() < count / 2)
        wait_for(lambda: len(os.listdir(f"/proc/{guard.process.pid}/fd")) <= descriptors)
        assert len(os.listdir(guard.seen / "top")) == count


def test_a_path_may_be_as_long_as_the_limit_and_no_longer(guard):
    folder, left = os.open(guard.seen, os.O_PATH), limit("PATH_BYTES")
    while left > 250:
        os.mkdir("d" * 199, dir_fd=folder)
        above, folder, left = folder, os.open("d" * 199, os.O_PATH, dir_fd=folder), left - 200
        os.close(above)
    os.mknod("f" * left, dir_fd=folder)
    with fails(errno.ENAMETOOLONG):
        os.mknod("f" * (left + 1), dir_fd=folder)
    os.close(folder)
    guard.host("test $(find -type f | wc -l) = 1; rm -r d*")


def test_a_single_file_share_shows_that_file_alone_under_one_inode():
    with Guarded(file="notes") as guard:
        guard.host("echo first > notes; echo secret > other; mkdir folder")
        assert os.listdir(guard.seen) == ["notes"]
        for forbidden in ["cat other", "ls folder", "touch new", "echo > other", "mv notes other", "ln notes new",
                          "rm notes", "chmod 777 .", "mkdir new"]:
            assert guard.guest(forbidden, check=False).returncode != 0, forbidden

        pin = os.open(guard.seen / "notes", os.O_PATH)
        number, mounted = os.fstat(pin).st_ino, Path(f"/proc/self/fd/{pin}")
        save_by_rename(guard.real / "notes", "second, and longer")
        assert (mounted.read_text(), os.fstat(pin).st_ino, os.fstat(pin).st_size) == ("second, and longer", number, 18)
        mounted.write_text("the guest's")
        assert (guard.real / "notes").read_text() == "the guest's"

        for swap in ["rm notes", "ln -s other notes"]:
            guard.host(swap)
            with fails(errno.ENOENT):
                mounted.read_text()
        guard.host("rm notes; echo back > notes")
        assert mounted.read_text() == "back\n"
        os.close(pin)
        assert sorted(os.listdir(guard.real)) == ["folder", "notes", "other"]
        wait_for(lambda: woken(guard))
        assert set(woken(guard)) == {"notes"}


def test_only_the_hosts_saves_of_visible_files_are_passed_on(guard):
    guard.guest("mkdir -p own/deep src; echo a > own/deep/a; mv own/deep/a own/b; chmod 700 own/b; rm -r own")
    guard.host("echo secret > src/.env; echo a > src/saved")
    wait_for(lambda: woken(guard))
    assert set(woken(guard)) == {"src/saved"}

    # The guest never knew this name, so it learns only that the folder has changed.
    guard.host("rm src/.env")
    wait_for(lambda: "src" in woken(guard))
    assert set(woken(guard)) == {"src/saved", "src"}


def test_a_guard_that_has_ended_serves_nothing(guard):
    with open(guard.seen / "file", "wb", buffering=0) as file:
        file.write(b"before")
        guard.stop()
        with fails(errno.ENOTCONN):
            file.write(b"after")
        with contextlib.suppress(OSError):
            file.close()
    assert (guard.real / "file").read_bytes() == b"before"


@pytest.fixture(scope="module")
def box():
    with daemon_factory() as make_daemon, box_factory(make_daemon().user("alice")) as make_box:
        box = make_box("--guard")
        box.started = time.monotonic()
        yield box


def guard_of(box):
    def serves(pid):
        with contextlib.suppress(OSError):
            return Path(f"/proc/{pid}/root/folder").samefile(box.workspace)
    [pid] = filter(serves, box.user.daemon.processes("sbx-guard"))
    return pid


def test_the_guard_is_the_owner_under_seccomp_and_alone_holds_the_folder(box):
    alice, guard = box.user, Path(f"/proc/{guard_of(box)}")
    for thread in (guard / "task").iterdir():
        status = {name: value.split() for name, value in re.findall(r"(\w+):(.*)", (thread / "status").read_text())}
        assert set(status["Uid"]) == {str(alice.uid)} and set(status["Gid"]) == {str(alice.gid)}
        assert int(status["CapPrm"][0], 16) == 0 and status["Seccomp"] == ["2"]
    assert set(os.listdir(guard / "root")) <= {"folder", "lib", "lib64", "proc", "usr"}
    assert (guard / "ns/net").readlink() != Path("/proc/self/ns/net").readlink()
    assert "Permission denied" in alice.run(["ls", f"{guard}/root/"], check=False).stderr

    [server], [parent] = alice.daemon.processes("virtiofsd"), alice.daemon.processes("sbx-share")
    [mount] = Path(f"/proc/{server}/mountinfo").read_text().splitlines()
    assert " - fuse sbx-guard " in mount
    for pid in (server, parent):
        held = [str(fd.readlink()) for fd in Path(f"/proc/{pid}/fd").iterdir()]
        assert not [name for name in held if "/dev/fuse" in name or "ledger" in name]


def test_random_operations_in_a_guest_give_what_its_own_disk_gives(box):
    box.sh("""set -e; cat > ~/shuffle.pl
        for folder in ~/plain guarded; do (mkdir $folder; cd $folder; perl ~/shuffle.pl 7 1200 > ~/${PWD##*/}.out); done
        test $(wc -l < ~/plain.out) -gt 800; diff ~/plain.out ~/guarded.out
        touch tool; sudo chmod 6755 tool""", input=SHUFFLE.read_text())
    assert stat.S_IMODE((box.workspace / "tool").stat().st_mode) == 0o755


# Prints each event of IN_MODIFY or IN_CLOSE_WRITE in a folder, with what the file then holds.
WATCH = r"""$| = 1; $fd = syscall 253; syscall(254, $fd, $ARGV[0], 2 | 8) > 0 or die $!; open Q, "<&=$fd";
    print "ready\n";
    while (sysread Q, $queue, 4096) {
        while ($queue) {
            ($mask, $size) = unpack "x4 L x4 L", $queue;
            $name = unpack "x16 Z*", substr $queue, 0, 16 + $size, "";
            exit if $name eq "last";
            $text = $name && open(F, "$ARGV[0]/$name") ? <F> : "-"; close F;
            print $mask & 2 ? "modify" : "close", " $name $text\n" if $name ne "draft";
        }
    }"""


def test_a_save_on_the_host_wakes_a_watcher_in_the_guest_without_echo(box):
    file = box.user.write(box.workspace / "watched/file", "first")
    settle()
    with box.user.spawn("exec", box.name, "--", "perl", "-e", WATCH, "watched", encoding="utf-8", timeout=20) as guest:
        guest.expect("ready")
        for save, text in [(Path.write_text, "in place"), (save_by_rename, "by rename, and longer")]:
            started = time.monotonic()
            save(file, text)
            saved = file.stat()
            guest.expect_exact(f"modify file {text}")
            print(f"woken after {time.monotonic() - started:.2f} s")
            guest.expect_exact(f"close file {text}")
            assert (file.stat().st_mtime_ns, file.stat().st_ctime_ns) == (saved.st_mtime_ns, saved.st_ctime_ns)

        box.user.write(file.with_name("new"), "made")
        guest.expect_exact("close new made")
        file.unlink()
        guest.expect_exact("modify  -")
        time.sleep(1)  # an echo would come round several times
        box.user.write(file.with_name("last"), "")
        assert len(guest.read().split("modify")) <= 2
    assert box.user.ctl("diff", box.name).stdout.count("watched") == 0


def test_a_granted_file_follows_a_save_by_rename_at_once(box):
    file = box.user.write(box.user.mkdir() / "notes", "first")
    box.user.write(file.with_name("other"), "secret")
    box.user.ctl("grant", box.name, file, "--rw")
    assert box.sh(f"cat {file}; ls -A {file.parent}").stdout == "firstnotes\n"
    save_by_rename(file, "second, and longer")
    assert box.sh(f"cat {file}; echo ' and more' >> {file}").stdout == "second, and longer"
    assert file.read_text() == "second, and longer and more\n"
    box.user.ctl("revoke", box.name, file)


def test_the_share_ends_with_its_guard_and_comes_back_guarded(box):
    box.user.write(box.workspace / ".env", "secret")
    box.user.write(box.workspace / "visible", "there")
    [server] = box.user.daemon.processes("virtiofsd")
    wait_for(lambda: time.monotonic() > box.started + 6)  # a share that ends at once is not made again
    os.kill(guard_of(box), signal.SIGKILL)
    wait_for(lambda: server not in box.user.daemon.processes("virtiofsd"))
    wait_for(lambda: box.sh(f"cd {box.workspace}; cat visible .env", check=False).stdout == "there")
