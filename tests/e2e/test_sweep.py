"""sbxd is killed at each step of a command. After a restart, what it was making or removing is whole or gone."""
import os
import tempfile
import time
from pathlib import Path

import pytest
from harness import TIMEOUT
from sweep import Sweeper, build_library, command_of, eventually

NAME = "swept"
SMALL = ("--cpus", "1", "--memory", "512M", "--disk", "3G")
DISKS = r"disks/\w+(/root\.qcow2|/home\.qcow2|/ledger-\w+)?"
# A kill that needs a guest costs a boot. Without --slow, only a few such steps get one.
THOROUGH = pytest.mark.parametrize("thorough", [False, pytest.param(True, marks=pytest.mark.slow)])


@pytest.fixture(scope="module")
def library():
    return build_library(Path(tempfile.mkdtemp(dir=os.environ["SBX_TEST_SCRATCH"])))


@pytest.fixture
def sweeper(make_daemon, library):
    return Sweeper(make_daemon(start=False), library)


def assert_covers(steps, *parts):
    """Or the library has lost sight of a kind of step."""
    assert [part for part in parts if not any(part in step for step in steps if step)] == []


def sh(user, script):
    return user.ctl("exec", NAME, "--", "bash", "-c", script).stdout


def of_a_session(steps):
    """The end of the command with which the test has looked into the guest."""
    return steps[-1].endswith("sessions")


def libvirt_is_exposed(steps):
    """It has taken a device's socket from QEMU, and not yet noted that."""
    if "qemu chardev-remove" not in steps[:-1]:
        return False
    time.sleep(0.2)  # a note that has just been let through is being written
    return not any(step.startswith("rename libvirt") for step in steps[steps.index("qemu chardev-remove"):-1])


def test_a_killed_create_leaves_all_of_a_sandbox_or_none(sweeper):
    user = sweeper.user
    create = ("create", NAME, "-w", user.mkdir(), "--mount", user.mkdir(), "--allow", "example.test", "--offline")
    steps = []
    for step in sweeper.sweep(create):
        steps.append(step)
        eventually(lambda: sweeper.query("SELECT name FROM sandboxes WHERE partial"), [])
        if not sweeper.succeeded and not user.json("ls"):
            sweeper.await_nothing()
            user.ctl(*create)
        sweeper.daemon.restart()
        shown = user.json("show", NAME)
        assert (shown["offline"], len(shown["grants"]), len(shown["rules"])) == (True, 2, 1)
        user.ctl("rm", "-f", NAME)
    assert_covers(steps, "spawn sbx-share", "COMMIT", "INTO sandboxes", "INTO networks", "INTO grants")


@THOROUGH
def test_a_killed_start_leaves_a_stopped_sandbox_that_starts(sweeper, thorough):
    user = sweeper.user
    workspace = user.write(user.mkdir() / "note", "shared").parent
    user.ctl("create", NAME, "-w", workspace, *SMALL)

    def needs_guest(steps):
        return any("spawn sbx-share" in step for step in steps) and steps[-1] != "sql REPLACE INTO machines"

    # Each start begins from what the last has left.
    steps = []
    for step in sweeper.sweep(("start", NAME), spare=lambda steps: not thorough and needs_guest(steps)):
        steps.append(step)
        if step:
            assert [(box["name"], box["state"]) for box in user.json("ls")] == [(NAME, "stopped")]
            eventually(lambda: sweeper.strays(DISKS), [])
            assert "machines" not in sweeper.rows()
            assert {disk.stat().st_uid for disk in sweeper.daemon.state_dir.glob("disks/*/*")} <= {0}
    assert_covers(steps, "rename initrd", "spawn qemu-img", "root.qcow", "vm.json", "fork", "rename libvirt/run",
                  "qemu cont", "spawn sbx-gate", "gate.pid", "INTO machines")
    assert sh(user, "cat note && touch ~/file && sudo touch /file") == "shared"

    user.ctl("rm", "-f", NAME)
    sweeper.await_nothing()
    user.ctl("create", NAME, "--no-workspace")


@pytest.mark.slow
def test_a_killed_start_from_a_spare_leaves_a_stopped_sandbox_that_starts(make_daemon, library):
    sweeper = Sweeper(make_daemon(start=False, spare=True), library)
    user, daemon = sweeper.user, sweeper.daemon

    def await_spare():
        with user.rpc() as connection:
            eventually(lambda: connection.call("daemon.status")["spare"] == {"state": "booting"}, False, TIMEOUT)

    def prepare():
        """Only the spare that follows a first start keeps its disks."""
        user.ctl("create", NAME, "--no-workspace", *SMALL)
        await_spare()
        if not any(daemon.state_dir.glob("disks/spare-*/blank.qcow2")):
            user.ctl("run", "--rm", "--no-workspace", *SMALL, "--", "true")
            await_spare()

    def is_no_hand_over(steps):
        """That is from the first rename to the step after the VM's link to its disks has changed."""
        return "rename disks/N/home.qcowN" not in steps or "remove vms/N/disks" in steps[:-2]

    def assert_is_stopped():
        assert [(box["name"], box["state"]) for box in user.json("ls")] == [(NAME, "stopped")]
        eventually(lambda: sweeper.strays(DISKS), [])
        assert "machines" not in sweeper.rows()
        assert {disk.stat().st_uid for disk in daemon.state_dir.glob("disks/*/*")} <= {0}

    steps = []
    for step in sweeper.sweep(("start", NAME), prepare, spare=is_no_hand_over):
        steps.append(step)
        if step:
            assert_is_stopped()
        sh(user, "echo home >~/file && echo root | sudo tee /file")
        user.ctl(*(("rm", "-f") if step else ("stop",)), NAME)
    assert_covers(steps, "home.qcow", "INTO sandboxes", "remove vms/N/disks")
    assert steps.count("rename disks/N/root.qcowN") == 2

    # Now it has disks, and the spare has been given one of them in place of its own.
    await_spare()
    assert sweeper.interrupt(("start", NAME), lambda steps: steps.count("qemu device_add") == 2)
    assert_is_stopped()
    assert sh(user, "cat ~/file /file") == "home\nroot\n"
    user.ctl("rm", "-f", NAME)
    daemon.restart()
    sweeper.await_nothing()


def test_a_killed_grant_or_revoke_leaves_a_folder_shared_or_not_as_listed(sweeper):
    user, daemon = sweeper.user, sweeper.daemon
    folder = user.write(user.mkdir() / "note", "shared\n").parent
    user.ctl("create", NAME, "--no-workspace", *SMALL)
    look = f"ls /sys/bus/pci/devices; grep -c {folder} /proc/mounts; cat {folder}/note; true"

    def traces():
        return daemon.processes("virtiofsd"), [*daemon.state_dir.glob("vms/*/shares/*")]

    def helpers():
        return {pid: command_of(pid) for pid in daemon.processes() if pid != daemon.pid}

    def is_granted():
        """Also checks that the host and the guest agree."""
        grants = user.json("show", NAME)["grants"]
        assert sweeper.rows()["grants"] == len(grants)
        if grants:
            assert grants[0]["live"] and sh(user, look).endswith("\n1\nshared\n")
            assert [row["action"] for row in user.json("log") if row["gate"] == "folder"][-1] == "grant"
        else:
            eventually(lambda: (helpers(), traces(), sh(user, look)), bare)
        return bool(grants)

    view = sh(user, look)
    bare = helpers(), traces(), view
    grant, revoke = ("grant", NAME, folder), ("revoke", NAME, folder)
    steps = []
    for step in sweeper.sweep(grant, spare=of_a_session):
        steps.append(step)
        if is_granted():
            user.ctl(*revoke)
        else:
            assert not sweeper.succeeded
    assert_covers(steps, "spawn sbx-share serve", "server.pid", "qemu device_add", "rename libvirt/run", "INTO grants")

    steps = []
    for step in sweeper.sweep(revoke, prepare=lambda: user.ctl(*grant), spare=of_a_session):
        steps.append(step)
        assert not (is_granted() and sweeper.succeeded)
    assert_covers(steps, "FROM grants", "qemu device_del")

    user.ctl(*grant)
    boot = sh(user, "cat /proc/sys/kernel/random/boot_id")
    assert sweeper.interrupt(revoke, libvirt_is_exposed, finished=lambda: False)
    assert not is_granted()
    user.ctl(*grant)
    assert is_granted() and sh(user, "cat /proc/sys/kernel/random/boot_id") == boot
    user.ctl("rm", "-f", NAME)
    sweeper.await_nothing()


def test_a_killed_removal_is_finished_by_the_next_sbxd(sweeper):
    user = sweeper.user
    user.ctl("create", "model", "-w", user.mkdir(), "--allow", "example.test", *SMALL)
    assert sweeper.interrupt(("start", "model"), lambda steps: steps[-1].startswith("mkdir vms"))
    eventually(lambda: sweeper.strays(DISKS), [])

    def everything():
        return [box["name"] for box in user.json("ls")], sweeper.rows(), sweeper.files()

    def prepare():
        if everything() == without:
            user.ctl("clone", "model", NAME)
            user.ctl("snapshot", NAME)

    without, steps = everything(), []
    for step in sweeper.sweep(("rm", "-f", NAME), prepare):
        steps.append(step)
        if len(steps) == 1:
            shown = user.json("show", NAME)
            assert (shown["state"], len(shown["snapshots"])) == ("stopped", 1)
        else:
            eventually(everything, without)
    assert_covers(steps, "root.qcow", "snapshots", "FROM sandboxes")


@THOROUGH
def test_a_killed_stop_or_removal_of_a_running_sandbox_is_finished_and_loses_no_writes(sweeper, thorough):
    user = sweeper.user

    def prepare():
        user.ctl("create", NAME, "-w", user.mkdir(), *SMALL, check=False)
        user.ctl("start", NAME)

    def after_shutdown(steps):
        return steps[-1] == "signal" and steps.count("signal") == 1

    prepare()
    sh(user, "echo 0 | sudo tee /proc/sys/vm/dirty_writeback_centisecs && echo unflushed > ~/note")
    assert sweeper.interrupt(("stop", NAME), after_shutdown)
    eventually(lambda: [(box["state"], box["problem"]) for box in user.json("ls")], [("stopped", None)])
    eventually(lambda: sweeper.strays(DISKS), [])
    assert sh(user, "cat ~/note") == "unflushed\n"

    if not thorough:
        assert sweeper.interrupt(("rm", "-f", NAME), after_shutdown)
        sweeper.await_nothing()
        return
    # Before its first step, nothing has happened.
    for _ in sweeper.sweep(("rm", "-f", NAME), prepare, lambda: not sweeper.strays(), lambda steps: len(steps) == 1):
        sweeper.await_nothing()
