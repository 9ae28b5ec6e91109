"""The spare VM, which the other cases turn off. Under nested emulation a guest does not boot in time beside another, so
each sandbox here is stopped as soon as it has answered."""
import time

import pytest

from harness import wait_for
from lab import TIMEOUT

QEMU = "qemu-system-x86"
PAUSE_SECONDS = 15  # by which the spare's clock falls behind
SLACK_SECONDS = 8  # for the host's time to reach the guest


@pytest.fixture
def with_spare(host, alice):
    for sandbox in alice.json("ls"):
        alice.ctl("stop", sandbox["name"])
    wait_for(lambda: host.pids(QEMU) == [])
    host.configure(spare=True)
    host.root.ctl("reload")
    yield
    host.configure()
    host.root.ctl("reload")
    for name in "cold", "warm":
        alice.ctl("rm", "-f", name, check=False)
    wait_for(lambda: host.pids(QEMU) == [], TIMEOUT)


def spare_state(host):
    [check] = (check for check in host.alice.json("doctor", check=False)["checks"] if check["name"] == "spare")
    return check["detail"]


def paused_spare(host):
    """The pid of its QEMU. Asks seldom, since each question takes the host's one processor from the boot."""
    deadline = time.monotonic() + TIMEOUT
    while (state := spare_state(host)) == "booting":
        assert time.monotonic() < deadline
        time.sleep(10)
    assert state == "ready"
    [qemu] = host.pids(QEMU)
    files = open_files(host, qemu)
    assert "anon_inode:kvm-vcpu:0" in files and "/dev/vhost-vsock" in files and "/disks/spare-" in files
    return qemu


def open_files(host, qemu):
    return host.root.sh(f"readlink /proc/{qemu}/fd/*", check=False).stdout


def assert_is_taken(host, qemu):
    files = open_files(host, qemu)
    assert "/root.qcow2" in files and "/home.qcow2" in files and "/disks/spare-" not in files


def test_a_new_sandbox_and_a_stopped_one_each_take_a_spare(host, alice, with_spare):
    """The spare that follows a first start keeps its disks: the new sandbox renames them, the other has them traded."""
    alice.sh("mkdir cold warm; echo shared >cold/note; echo lent >warm/note; "
             "sbxctl create cold -w cold && sbxctl create warm -w warm")
    alice.sh("sbxctl exec cold -- sh -c 'echo kept >~/mine' && sbxctl stop cold")

    qemu = paused_spare(host)
    time.sleep(PAUSE_SECONDS)
    # The host's kernel dates the file, right after the guest has read its own clock.
    seen = alice.ctl("exec", "warm", "--", "bash", "-c", "echo $HOSTNAME $(<note); echo $EPOCHSECONDS >now").stdout
    assert_is_taken(host, qemu)
    alice.ctl("rm", "-f", "warm")
    assert seen == "warm lent\n"
    guests_time, hosts_time = map(int, alice.sh("cat warm/now; stat -c %Y warm/now").stdout.split())
    assert abs(guests_time - hosts_time) <= SLACK_SECONDS

    qemu = paused_spare(host)
    assert alice.ctl("exec", "cold", "--", "bash", "-c", "echo $HOSTNAME $(<note) $(<~/mine)").stdout == \
        "cold shared kept\n"
    assert_is_taken(host, qemu)
