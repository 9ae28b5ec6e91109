"""The spare VM. The tests share one sbxd, and each leaves it to boot the next spare."""
import os
import signal
import time

import pytest
from conftest import box_factory, daemon_factory
from harness import TIMEOUT, wait_for


@pytest.fixture(scope="module")
def sbxd():
    with daemon_factory() as make:
        yield make(spare=True)


@pytest.fixture(scope="module")
def alice(sbxd):
    return sbxd.user("alice")


@pytest.fixture(scope="module")
def first(alice):
    """A stopped sandbox, whose cold start has ordered the first spare."""
    assert state(alice.daemon) is None
    with box_factory(alice) as make:
        box = make()
        box.sh("echo home >~/mine; echo root | sudo tee /mine")
        alice.ctl("stop", box.name)
        yield box


def state(daemon):
    with daemon.user("bob").rpc() as connection:
        spare = connection.call("daemon.status")["spare"]
    assert spare is None or list(spare) == ["state"]
    return spare and spare["state"]


def ready_spare(daemon):
    """The pid of its QEMU, once no other runs."""
    wait_for(lambda: state(daemon) == "ready" and len(daemon.processes("qemu-system")) == 1, TIMEOUT)
    return daemon.processes("qemu-system")[0]


def order_spare(box):
    box.user.ctl("start", box.name)
    box.user.ctl("stop", box.name)


def disks_of(qemu):
    """The folders of the disks that it has open."""
    links = [os.readlink(f"/proc/{qemu}/fd/{fd}") for fd in os.listdir(f"/proc/{qemu}/fd")]
    return {os.path.basename(os.path.dirname(link)) for link in links if ".qcow2" in link}


def assert_nothing_is_left(daemon):
    wait_for(lambda: not daemon.processes("qemu-system") and not daemon.processes("sbx-gate"))
    wait_for(lambda: not [*daemon.state_dir.glob("vms/*"), *daemon.state_dir.glob("disks/spare-*")])


def configure(daemon, text):
    daemon.config.write_text(text)
    daemon.user("root").ctl("reload")


def test_a_new_sandbox_gets_the_spare_with_its_own_identity_and_nobody_gets_it_again(sbxd, first, make_box):
    seen = []
    for user in sbxd.user("bob"), sbxd.user("alice"):
        qemu = ready_spare(sbxd)
        assert {"name": "spare", "status": "ok", "detail": "ready", "hint": ""} in \
            user.json("doctor", check=False)["checks"]
        before = time.time()
        box = make_box(user=user)
        assert not any(folder.startswith("spare-") for folder in disks_of(qemu))

        name, uid, now, *unique = box.sh("""hostname; id -u agent; date +%s.%N; cat /proc/sys/kernel/random/boot_id
            head -c 16 /dev/urandom | base64; ls -d ~/trace /var/tmp/trace 2>/dev/null
            touch ~/trace /var/tmp/trace; echo written >file""").stdout.split()
        assert (name, int(uid), len(unique)) == (box.name, user.uid, 2)
        assert before - 2 < float(now) < time.time() + 2
        assert ("start", "allow") in [(row["action"], row["decision"]) for row in user.json("log", box.name)]
        seen += unique
        box.sh("openssl verify -no-CApath -no-CAstore -CAfile $SSL_CERT_FILE "
               "/usr/local/share/ca-certificates/sbx-*.crt")

        box.remove()
        assert (box.workspace / "file").read_text() == "written\n"
        wait_for(lambda: qemu not in sbxd.processes("qemu-system"))
    assert len(set(seen)) == 4


def test_disks_that_came_with_a_spare_grow_and_last(sbxd, alice, first, make_box):
    ready_spare(sbxd)
    box = make_box()
    box.sh("echo kept >~/file; echo kept | sudo tee /file")
    alice.ctl("set", box.name, "--disk", "24G")
    wait_for(lambda: all(int(size) > 22 << 30 for size in box.sh("df -B1 --output=size / ~").stdout.split()[1:]))
    alice.ctl("stop", box.name)

    # This start finds the next spare still booting, and waits for it.
    qemu, = wait_for(lambda: sbxd.processes("qemu-system"), TIMEOUT)
    assert box.sh("cat ~/file /file").stdout == "kept\nkept\n"
    assert not any(folder.startswith("spare-") for folder in disks_of(qemu))


def test_a_stopped_sandbox_gets_the_spare_with_its_own_disks_alone(sbxd, alice, first):
    qemu = ready_spare(sbxd)
    assert first.sh("cat ~/mine /mine; ls /sys/block | grep -c vd").stdout == "home\nroot\n2\n"
    folder, = disks_of(qemu)
    assert not folder.startswith("spare-")
    alice.ctl("stop", first.name)


def test_a_quota_holds_for_a_claim_and_the_spare_counts_for_nobody(sbxd, alice, first):
    qemu = ready_spare(sbxd)
    assert alice.json("quota")["cpus"]["used"] == 0
    configure(sbxd, "quotas: {default: {memory: 1G}}")
    assert "quota" in alice.ctl("start", first.name, check=False).stderr
    configure(sbxd, "")
    assert ready_spare(sbxd) == qemu


def test_a_spare_that_dies_is_not_replaced_and_the_next_start_is_cold(sbxd, first):
    os.kill(ready_spare(sbxd), signal.SIGKILL)
    wait_for(lambda: state(sbxd) is None)
    assert_nothing_is_left(sbxd)
    assert state(sbxd) is None
    order_spare(first)


def test_a_spare_goes_when_it_has_been_idle_for_long(sbxd, first):
    ready_spare(sbxd)
    configure(sbxd, "spare_timeout: 1s")
    assert_nothing_is_left(sbxd)
    assert state(sbxd) is None
    configure(sbxd, "")


@pytest.mark.slow
def test_a_start_of_another_size_replaces_the_spare(sbxd, alice, first, make_box):
    order_spare(first)
    qemu = ready_spare(sbxd)
    box = make_box("--memory", "512M")
    assert int(box.sh("awk '/MemTotal/ { print $2 }' /proc/meminfo").stdout) < 512 << 10
    alice.ctl("stop", box.name)
    assert (smaller := ready_spare(sbxd)) != qemu
    box.sh("true")
    assert not any(folder.startswith("spare-") for folder in disks_of(smaller))


@pytest.mark.slow
def test_a_spare_of_a_users_own_image_runs_systemd(sbxd, alice, make_box):
    settings = "--tool", "docker", "--tool", "systemd", "--package", "postgresql", "--init", "systemd"
    box = make_box(*settings)
    alice.ctl("restart", box.name)
    alice.ctl("stop", box.name)
    ids = set()
    for _ in "the spare has no disks", "it has":
        qemu = ready_spare(sbxd)
        box = make_box(*settings)
        init, machine_id = box.sh("cat /proc/1/comm /etc/machine-id").stdout.split()
        assert init == "systemd" and not any(folder.startswith("spare-") for folder in disks_of(qemu))
        assert (sbxd.image_dir / box.show()["image"]).stat().st_uid == 0
        ids.add(machine_id)
        box.remove()
    assert len(ids) == 2


@pytest.mark.slow
def test_no_spare_outlasts_its_sbxd_or_its_setting(sbxd, first):
    order_spare(first)
    ready_spare(sbxd)
    sbxd.kill()
    sbxd.start()
    assert_nothing_is_left(sbxd)

    order_spare(first)
    wait_for(lambda: list(sbxd.state_dir.glob("disks/spare-*")))
    sbxd.stop()
    assert_nothing_is_left(sbxd)
    sbxd.start()

    order_spare(first)
    ready_spare(sbxd)
    configure(sbxd, "spare: false")
    assert_nothing_is_left(sbxd)
    order_spare(first)
    assert state(sbxd) is None
    configure(sbxd, "")


@pytest.mark.slow
def test_a_spare_gives_up_the_last_uids(make_daemon, make_box):
    daemon = make_daemon("uid_range: {count: 4}", spare=True)
    alice = daemon.user("alice")
    make_box(user=alice)
    wait_for(lambda: state(daemon) == "ready", TIMEOUT)
    make_box("--memory", "512M", user=alice).sh("true")
    wait_for(lambda: state(daemon) is None)
