"""Pausing, the guest's clock, and what a sandbox takes of its host: processors, memory and disk."""
import contextlib
import ctypes
import os
import signal
import struct
import time
from pathlib import Path

import pytest

from conftest import daemon_factory
from harness import Box, run, wait_for

MIB = 1 << 20
GIB = 1 << 30
CLOCK_SLACK = 5


@pytest.fixture(scope="module")
def sbxd():
    with daemon_factory() as make:
        yield make()


@pytest.fixture(scope="module")
def ann(sbxd):
    return sbxd.user("alice")


@pytest.fixture(scope="module")
def shared(ann):
    return Box(ann, "--memory", "1G", "--disk", "2G")


@pytest.fixture
def box(shared, ann):
    """The one sandbox of `sbxd`, running."""
    ann.ctl("resume", shared.name, check=False)
    ann.ctl("start", shared.name)
    return shared


def listed(box):
    return next(entry for entry in box.user.json("ls") if entry["name"] == box.name)


def two_uses(box):
    """Of two measurements in a row."""
    first = listed(box)["use"]
    return first, wait_for(lambda: (use := listed(box)["use"]) != first and use)


def refusal(user, *words):
    result = user.ctl(*words, check=False)
    assert result.returncode in (1, 125), result
    return result.stderr


@contextlib.contextmanager
def session(box, script):
    number = box.user.ctl("exec", "-d", box.name, "--", "bash", "-c", script).stdout.strip()
    yield number
    box.user.ctl("kill", box.name, number)
    box.user.ctl("wait", box.name, number, check=False)


def ticking(box, folder):
    """A session that keeps a file open, and adds to it."""
    return session(box, f"exec > {folder}/ticks 9<> <(:); while :; do echo tick; read -t 0.05 -u 9; done")


def ticks(folder):
    return (folder / "ticks").stat().st_size if (folder / "ticks").exists() else 0


def stands_still(folder):
    before = ticks(folder)
    time.sleep(0.5)
    return ticks(folder) == before


def goes_on(folder):
    before = ticks(folder)
    return wait_for(lambda: ticks(folder) > before)


def clock_is_right(box):
    before = time.time()
    guest = float(box.sh("date +%s.%N").stdout)
    return before - CLOCK_SLACK < guest < time.time() + CLOCK_SLACK


def put_guest_clock_back(box):
    box.sh("date -s '-1 hour'", root=True)
    assert not clock_is_right(box)


def test_a_paused_sandbox_stands_still_and_then_goes_on_with_the_right_time(box, ann):
    with ticking(box, box.workspace), ann.popen("exec", box.name, "--", "cat", stdin=-1) as attached:
        attached.stdin.write(b"before\n")
        attached.stdin.flush()
        assert attached.stdout.readline() == b"before\n" and goes_on(box.workspace)
        put_guest_clock_back(box)

        ann.ctl("pause", box.name)
        ann.ctl("pause", box.name)
        assert listed(box)["state"] == box.show()["state"] == "paused" and stands_still(box.workspace)
        assert listed(box)["use"]["cpu_percent"] == 0
        wait_for(lambda: (uses := two_uses(box))[0]["cpu_time_ms"] == uses[1]["cpu_time_ms"])
        assert listed(box)["use"]["memory_bytes"] > 50 * MIB
        attached.stdin.write(b"meanwhile\n")
        attached.stdin.flush()

        ann.ctl("resume", box.name)
        ann.ctl("resume", box.name)
        assert box.show()["state"] == "running" and clock_is_right(box) and goes_on(box.workspace)
        assert attached.communicate()[0] == b"meanwhile\n" and attached.returncode == 0
    assert [row["action"] for row in ann.json("log") if row["gate"] == "lifecycle"][-2:] == ["pause", "resume"]


def test_what_needs_the_guest_is_refused_during_a_pause_and_changes_nothing(box, ann, sbxd):
    ann.ctl("pause", box.name)
    before = box.show()
    for words in (["exec", box.name, "--", "true"], ["start", box.name], ["grant", box.name, ann.mkdir()],
                  ["grant", box.name, box.workspace], ["set", box.name, "--label", "new", "--mount", ann.mkdir()]):
        message = refusal(ann, *words)
        assert "is paused" in message and "sbxctl resume" in message
    assert "is paused" in refusal(ann, "rm", box.name)
    assert "no sandbox named" in refusal(sbxd.user("bob"), "resume", box.name)
    assert box.show() == before


def test_only_a_running_sandbox_can_be_paused_or_resumed(ann, make_box):
    stopped = make_box(user=ann, start=False)
    for command in "pause", "resume":
        assert "is not running" in refusal(ann, command, stopped.name)
    assert listed(stopped)["use"] is None


@pytest.mark.slow
def test_a_request_outlasts_a_pause(box, ann):
    folder = ann.mkdir()
    asking = ann.ctl("exec", "-d", box.name, "--", "sbx-agent", "request-folder", folder).stdout.strip()
    request = wait_for(lambda: ann.json("requests"))[0]
    ann.ctl("pause", box.name)
    assert "is paused" in refusal(ann, "approve", request["id"])
    ann.ctl("resume", box.name)
    ann.ctl("approve", request["id"])
    ann.ctl("wait", box.name, asking)


@pytest.mark.slow
def test_a_deletion_that_waits_for_an_answer_does_not_hold_up_a_pause(box, ann):
    repository = ann.mkdir(box.workspace / "project")
    ann.write(repository / "file", "work")
    ann.run(["sh", "-c", "git init -q && git add . && git -c user.name=A -c user.email=a@b.test commit -qm one"],
            cwd=repository)
    deleting = ann.ctl("exec", "-d", box.name, "--", "rm", "-rf", "project/.git/objects").stdout.strip()
    assert wait_for(lambda: ann.json("requests"))[0]["kind"] == "monitor"
    ann.ctl("pause", box.name)
    assert ann.json("requests") == [] and box.show()["state"] == "paused"
    ann.ctl("resume", box.name)
    ann.ctl("kill", box.name, deleting)
    wait_for(lambda: [ann.ctl("deny", each["id"], check=False) for each in ann.json("requests")] == []
             and box.show()["running_sessions"] == 0)
    ann.run(["git", "fsck"], cwd=repository)


@pytest.mark.slow
def test_access_can_be_taken_away_during_a_pause_that_outlasts_sbxd(box, ann, sbxd, origins):
    ended = []

    def hold(sock):
        sock.sendall(b"hello\n")
        with contextlib.suppress(OSError):
            sock.recv(1)
        ended.append(True)

    origin = origins.tcp(hold)
    rule = f"{origin.name}:{origin.port}"
    box.allow(rule)
    folder = ann.mkdir()
    ann.ctl("grant", box.name, folder, "--rw")
    with ticking(box, folder), session(box, f"cat < /dev/tcp/{origin.name}/{origin.port} > heard; sleep 1000"):
        wait_for(lambda: (box.workspace / "heard").exists() and (box.workspace / "heard").read_text())
        goes_on(folder)
        ann.ctl("pause", box.name)
        sbxd.kill()
        sbxd.start()
        assert box.show()["state"] == "paused" and stands_still(folder) and not ended

        ann.ctl("disallow", box.name, rule)
        wait_for(lambda: ended)
        ann.ctl("revoke", box.name, folder)
        before = ticks(folder)
        ann.ctl("resume", box.name)
        assert stands_still(folder) and ticks(folder) == before and box.show()["problem"] is None
    assert box.sh(f"echo ok > after; cat after; findmnt {folder} || true").stdout == "ok\n"


@pytest.mark.slow
def test_stopping_a_paused_sandbox_keeps_what_it_had_not_written_yet(box, ann, sbxd):
    box.sh("echo unflushed > ~/note")
    ann.ctl("pause", box.name)
    for gate in sbxd.processes("sbx-gate"):
        os.kill(gate, signal.SIGKILL)
    ann.ctl("stop", box.name)
    assert box.show()["state"] == "stopped" and sbxd.processes("qemu") == []
    assert box.sh("cat ~/note").stdout == "unflushed\n"


def signal_a_jump_of_time(sbxd):
    """Makes sbxd's timer on the wall clock ready, as the kernel does after a sleep. No clock is touched."""
    libc = ctypes.CDLL(None, use_errno=True)
    pidfd_getfd = 438
    infos = {int(path.name): path.read_text() for path in Path(f"/proc/{sbxd.pid}/fdinfo").iterdir()}
    [timer] = [fd for fd, info in infos.items() if "clockid: 0" in info]
    assert "settime flags: 03" in infos[timer], "absolute, and cancelled by a jump"
    pidfd = os.pidfd_open(sbxd.pid)
    copy = libc.syscall(pidfd_getfd, pidfd, timer, 0)
    assert libc.timerfd_settime(copy, 0, struct.pack("4q", 0, 0, 0, 1), None) == 0
    os.close(copy)
    os.close(pidfd)


def test_the_guests_clock_is_set_each_time_that_the_host_wakes(box, sbxd):
    for _ in range(2):
        put_guest_clock_back(box)
        signal_a_jump_of_time(sbxd)
        wait_for(lambda: clock_is_right(box))


def test_ls_shows_the_use_of_a_processor(box, ann):
    with session(box, "while :; do :; done"):
        first, second = two_uses(box)
        assert first["cpu_percent"] is not None
        assert second["cpu_percent"] == (second["cpu_time_ms"] - first["cpu_time_ms"]) * 100 // second["cpu_span_ms"]
        wait_for(lambda: listed(box)["use"]["cpu_percent"] >= 10)
        titles, row = (line.split() for line in ann.ctl("ls").stdout.splitlines())
        assert titles[:5] == ["NAME", "STATE", "CPU", "MEMORY", "DISK"]
        assert row[2].endswith("%") and row[4] == "MiB"
    assert box.sh("nproc").stdout == "1\n"


def test_memory_that_the_guest_frees_goes_back_to_the_host(box):
    def taken():
        return listed(box)["use"]["memory_bytes"]

    box.sh("head -c 250M /dev/zero > /dev/shm/ballast")
    full = taken()
    assert 250 * MIB < full
    box.sh("rm /dev/shm/ballast")
    wait_for(lambda: taken() < full - 170 * MIB, 120)


def test_deleted_data_shrinks_the_hosts_file(box):
    before = box.show()["disk_bytes"]
    box.sh("head -c 12M /dev/urandom > ~/data; cp ~/data /var/tmp; sync")
    assert box.show()["disk_bytes"] > before + 20 * MIB
    box.sh("rm ~/data /var/tmp/data; sync")
    wait_for(lambda: box.show()["disk_bytes"] < before + 8 * MIB)


def test_full_disks_can_be_cleaned_and_grown_while_the_sandbox_runs(box, ann):
    def sizes():
        return [int(size) for size in box.sh("df -B1 --output=size / ~").stdout.split()[1:]]

    wait_for(lambda: min(sizes()) > 1.8 * GIB)
    fill = "for size in 4G 4K; do while fallocate -l $size {0}/fill.$RANDOM$RANDOM; do :; done; done"
    box.sh("head -c 8M /dev/zero > ~/junk")
    for folder in "/opt", "/home/agent":
        box.sh(fill.format(folder), root=True)
        assert "No space" in box.sh(f"head -c 1M /dev/zero > {folder}/more", root=True, check=False).stderr

    ann.ctl("exec", box.name, "--", "rm", "/home/agent/junk")
    box.sh("sync; head -c 1M /dev/zero > ~/small")
    box.sh(fill.format("/home/agent"), root=True)

    ann.ctl("set", box.name, "--disk", "3G")
    assert not box.show()["restart_needed"]
    wait_for(lambda: min(sizes()) > 2.7 * GIB)
    box.sh("head -c 5M /dev/zero | tee /opt/more /home/agent/more >/dev/null", root=True)

    ann.ctl("pause", box.name)
    ann.ctl("set", box.name, "--disk", "4G")
    ann.ctl("resume", box.name)
    wait_for(lambda: min(sizes()) > 3.6 * GIB)
    box.sh("sudo rm /opt/fill.* ~/fill.*")


def test_a_sandbox_stops_when_idle_but_not_while_it_is_paused_or_has_a_port(box, ann, sbxd):
    ann.ctl("pause", box.name)
    sbxd.config.write_text("idle_timeout: 300ms")
    sbxd.user("root").ctl("reload")
    time.sleep(1)
    assert box.show()["state"] == "paused"
    ann.ctl("port", box.name, "23000")
    ann.ctl("resume", box.name)
    time.sleep(1)
    assert box.show()["state"] == "running"
    ann.ctl("port", box.name, "--rm", "23000")
    wait_for(lambda: box.show()["state"] == "stopped")
    assert [(row["action"], row["by"]) for row in ann.json("log")][-2:] == [("unpublish", "user"), ("stop", "timeout")]
    sbxd.config.write_text("")
    sbxd.user("root").ctl("reload")


@pytest.fixture
def cramped(make_daemon):
    """An sbxd whose whole state is on a small file system, in the tests' own mount namespace."""
    daemon = make_daemon(start=False)
    daemon.state_dir.mkdir(exist_ok=True)
    probes = daemon.state_dir.rename(daemon.folder / "probes")
    daemon.state_dir.mkdir()
    run(["mount", "-t", "tmpfs", "-o", "size=160M,mode=755", "cramped", daemon.state_dir])
    try:
        run(["cp", "-a", f"{probes}/.", daemon.state_dir])
        daemon.start()
        yield daemon
    finally:
        run(["umount", "--lazy", daemon.state_dir])


def fill_up(daemon):
    assert os.path.ismount(daemon.state_dir)
    filler = daemon.state_dir / "filler"
    assert "No space" in run(["dd", "if=/dev/zero", f"of={filler}", "bs=1M", "count=200"], check=False).stderr
    return filler


def test_a_full_host_disk_gives_clear_errors_and_damages_nothing(cramped):
    ann = cramped.user("alice")
    box, unstarted, spare = (Box(ann, "--no-workspace") for _ in range(3))
    box.sh("head -c 2M /dev/urandom > ~/data; sha256sum ~/data > ~/sum; sync")
    with ann.popen("exec", box.name, "--", "bash", "-c", "echo ready; read; dd if=/dev/zero of=~/big bs=1M count=20 "
                   "conv=fsync", stdin=-1) as writer:
        assert writer.stdout.readline() == b"ready\n"
        filler = fill_up(cramped)
        assert b"Input/output error" in writer.communicate(b"\n")[1] and writer.returncode == 1
    assert "the host's disk is full" in box.show()["problem"] and "disk is full" in ann.ctl("ls").stderr

    for words in ["create", "new", "--no-workspace"], ["set", box.name, "--label", "new"], ["start", unstarted.name]:
        assert "space" in refusal(ann, *words)
    ann.ctl("pause", box.name)
    ann.ctl("stop", box.name)
    assert "the host's disk is full" in refusal(ann, "start", box.name)
    assert cramped.processes("qemu") == []

    filler.unlink()
    cramped.restart()
    assert {entry["name"]: (entry["state"], entry["label"]) for entry in ann.json("ls")} == \
        {each.name: ("stopped", None) for each in (box, unstarted, spare)}
    box.sh("sha256sum -c ~/sum && head -c 5M /dev/zero > ~/more && sync ~/more")
    assert box.show()["problem"] is None
    ann.ctl("log", "--verify")

    fill_up(cramped)
    ann.ctl("rm", "-f", box.name)
    assert box.name not in ann.ctl("ls").stdout
