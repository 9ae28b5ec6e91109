"""Creating, starting, changing, stopping and removing sandboxes, also when a VM is stuck."""
import os
import signal

import pytest
from harness import run, wait_for

GIB = 1 << 30


def test_a_sandbox_is_created_stopped_and_keeps_its_disks_until_it_is_removed(make_daemon, make_box):
    daemon = make_daemon()
    alice = daemon.user("alice")
    box = make_box("--memory", "512M", "--cpus", "1", "--disk", "3G", user=alice, start=False)
    assert box.show()["state"] == "stopped" and daemon.processes("qemu") == []

    alice.ctl("start", box.name)
    before = box.show()["disk_bytes"]
    box.sh("head -c 30M /dev/urandom > ~/data && sha256sum ~/data | sudo tee /opt/sum")
    alice.ctl("stop", box.name)
    shown = box.show()
    assert shown["state"] == "stopped" and shown["problem"] is None
    assert before + (30 << 20) <= shown["disk_bytes"] < GIB
    assert daemon.processes("qemu") == daemon.processes("virtiofsd") == daemon.processes("sbx-gate") == []

    assert box.sh("sha256sum -c /opt/sum >/dev/null && nproc").stdout == "1\n"
    alice.ctl("set", box.name, "--memory", "1G", "--disk", "6G", "--env", "COLOUR=green", "--label", "mine")
    assert box.show()["restart_needed"] and box.sh("echo $COLOUR").stdout == "green\n"
    assert "only grow" in alice.ctl("set", box.name, "--disk", "2G", check=False).stderr
    alice.ctl("restart", box.name)
    assert not box.show()["restart_needed"]
    assert int(box.sh("free -b | awk '/Mem/ { print $2 }'").stdout) > 0.8 * GIB
    wait_for(lambda: all(int(size) > 5 * GIB for size in box.sh("df -B1 --output=size / ~").stdout.split()[1:]))

    alice.ctl("rm", "-f", box.name)
    assert alice.json("ls") == [] and box.workspace.exists()
    wait_for(lambda: daemon.processes() == [daemon.pid])
    wait_for(lambda: [*(daemon.state_dir / "disks").iterdir(), *(daemon.state_dir / "vms").iterdir()] == [])


def test_a_start_that_is_cut_short_leaves_nothing_behind(make_daemon, make_box):
    daemon = make_daemon()
    alice = daemon.user("alice")
    box = make_box(user=alice, start=False)

    starter = alice.popen("start", box.name)
    os.kill(wait_for(lambda: daemon.processes("sbx-gate") and daemon.processes("qemu"))[0], signal.SIGSTOP)
    alice.ctl("stop", box.name)
    assert starter.communicate(timeout=60) and starter.returncode == 1
    assert box.show()["state"] == "stopped"
    wait_for(lambda: daemon.processes() == [daemon.pid])
    assert box.sh("echo up").stdout == "up\n"


@pytest.mark.slow
def test_a_frozen_vm_holds_up_nobody_and_loses_its_folders_when_told(daemon, alice, make_box):
    folder = alice.mkdir()
    others = daemon.processes()
    box = make_box("--no-workspace", "--mount", f"{folder}:rw")
    (qemu,) = set(daemon.processes("qemu")) - set(others)
    assert set(daemon.processes("virtiofsd")) - set(others)

    os.kill(qemu, signal.SIGSTOP)
    stuck = alice.popen("grant", box.name, alice.mkdir())
    wait_for(lambda: len(box.show()["grants"]) == 2)
    for grant in box.show()["grants"]:
        alice.ctl("revoke", box.name, grant["path"], timeout=45)
    assert not set(daemon.processes("virtiofsd")) - set(others)

    alice.ctl("rm", "-f", box.name)
    assert qemu not in daemon.processes("qemu")
    assert stuck.communicate(timeout=60) and stuck.returncode == 1


@pytest.mark.slow
def test_a_stop_while_the_link_is_being_repaired_loses_no_writes(daemon, alice, make_box):
    others = set(daemon.processes())
    box = make_box("--no-workspace")
    (qemu,), (gate,) = (set(daemon.processes(name)) - others for name in ("qemu", "sbx-gate"))
    box.sh("echo 0 | sudo tee /proc/sys/vm/dirty_writeback_centisecs && echo unflushed > ~/note")

    os.kill(qemu, signal.SIGSTOP)
    os.kill(gate, signal.SIGKILL)
    wait_for(lambda: "disconnect" in [row["action"] for row in alice.json("log", box.name)])
    stopper = alice.popen("stop", box.name)
    wait_for(lambda: box.show()["state"] != "running")
    os.kill(qemu, signal.SIGCONT)
    assert stopper.communicate(timeout=120) and stopper.returncode == 0
    assert box.sh("cat ~/note").stdout == "unflushed\n"


def test_an_idle_sandbox_stops_and_a_busy_one_does_not(make_daemon, make_box):
    alice = make_daemon("idle_timeout: 2s").user("alice")
    box = make_box(user=alice, start=False)
    assert box.sh("sleep 5; echo still here").stdout == "still here\n"
    wait_for(lambda: box.show()["state"] == "stopped")
    assert [(row["action"], row["by"]) for row in alice.json("log")][-1] == ("stop", "timeout")


def test_a_change_with_one_bad_part_changes_nothing(alice, make_box):
    box = make_box(start=False)
    before = box.show()
    result = alice.ctl("set", box.name, "--label", "new", "--mount", alice.mkdir(), "--mount", alice.home / "nowhere",
                       check=False)
    assert result.returncode == 1 and "nowhere" in result.stderr
    assert box.show() == before
    assert "already have" in alice.ctl("create", box.name, "--no-workspace", check=False).stderr


def test_a_second_daemon_takes_neither_the_state_nor_the_socket(make_daemon):
    daemon = make_daemon()
    assert "another sbxd" in run(daemon.command(), check=False).stderr
    assert "listening" in run([*daemon.command(), "--state-dir", daemon.folder / "other"], check=False).stderr
    assert daemon.user("alice").json("ls") == []
