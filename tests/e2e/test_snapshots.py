"""Snapshots, going back to them, and clones, also when sbxd is killed or there is no room."""
import os
import signal
import subprocess
import tempfile
from pathlib import Path

import pytest

from conftest import box_factory, daemon_factory
from harness import IMAGES, run, wait_for


def refusal(user, *words):
    result = user.ctl(*words, check=False)
    assert result.returncode == 1, result.stderr
    return result.stderr


def names(box):
    return [snapshot["name"] for snapshot in box.user.json("snapshot", "ls", box.name)]


def guest(user, name, script):
    return user.ctl("exec", name, "--", "bash", "-c", script).stdout


def test_a_running_sandbox_goes_on_after_a_snapshot_and_goes_back_to_it(box, alice, bob):
    box.sh("echo 0 | sudo tee /proc/sys/vm/dirty_writeback_centisecs")
    session = alice.ctl("exec", box.name, "-d", "--", "sleep", "1000").stdout.strip()
    box.sh("echo first | sudo tee /opt/note ~/note shared")
    taken = alice.ctl("snapshot", box.name, "before", "--label", "all is well")
    assert taken.stdout == "before\n" and "does not cover shared folders" in taken.stderr
    assert str(box.workspace) in taken.stderr
    assert [item["state"] for item in box.show()["sessions"] if item["id"] == session] == ["running"]

    box.sh("echo second | sudo tee /opt/note ~/note ~/new shared && sync")
    alice.ctl("pause", box.name)
    assert "is paused" in alice.ctl("snapshot", box.name).stderr and box.show()["state"] == "paused"
    alice.ctl("resume", box.name)
    assert [(item["name"], item["state"], item["flushed"], item["label"]) for item in alice.json("snapshot", "ls")] == [
        ("before", "running", True, "all is well"), ("snap-2", "paused", False, None)]
    assert "all is well" in alice.ctl("show", box.name).stdout and box.show()["snapshot_bytes"] > 0

    assert "no snapshot named 'typo'" in refusal(alice, "restore", "-f", box.name, "typo")
    assert "no snapshot named 'typo'" in refusal(alice, "snapshot", "rm", box.name, "typo")
    assert "no snapshot named 'typo'" in refusal(alice, "clone", box.name, "new", "--snapshot", "typo")
    assert "already has" in refusal(alice, "snapshot", box.name, "before")
    assert "snapshot" in refusal(alice, "snapshot", box.name, "../up")
    assert "running sessions" in refusal(alice, "restore", box.name, "before")
    for words in ("snapshot", box.name), ("restore", box.name), ("clone", box.name, "mine"):
        assert "no sandbox named" in refusal(bob, *words)
    assert "its snapshot before" in refusal(alice, "rm", box.name)

    assert "does not cover shared folders" in alice.ctl("restore", "-f", box.name, "before").stderr
    assert box.show()["state"] == "running"
    assert box.sh("cat /opt/note ~/note shared; test ! -e ~/new").stdout == "first\nfirst\nsecond\n"

    asking = alice.spawn("restore", box.name)
    asking.expect(r"since snap-2.*Go on\?")
    asking.sendline("n")
    asking.expect("left as it is")
    asking.close()
    alice.ctl("snapshot", "rm", box.name, "snap-2")
    assert names(box) == ["before"]
    assert [row["detail"] for row in alice.json("log", box.name) if row["action"] == "restore"] == ["before"]


def test_a_clone_has_the_disks_and_the_access_but_an_identity_of_its_own(box, alice):
    folder = alice.write(alice.mkdir() / "spec", "granted").parent
    alice.ctl("secret", "set", "SHARED_TOKEN", "--host", "one.test", input="shared")
    alice.ctl("secret", "set", "OWN_TOKEN", "--host", "two.test", input="worth more")
    alice.ctl("secret", "set", "OWN_TOKEN", "--sandbox", box.name, input="own")
    alice.ctl("set", box.name, "--mount", folder, "--allow", "docs.test", "--env", "COLOUR=green", "--hide", "*.priv",
              "--secret", "SHARED_TOKEN")
    alice.ctl("mcp", "add", "tracker", "--url", "https://tracker.test/mcp")
    alice.ctl("mcp", "enable", box.name, "tracker", "--deny", "delete")
    alice.ctl("monitor", box.name, "upload=deny")
    box.sh("echo mine > ~/work; sudo ssh-keygen -qN '' -t ed25519 -f /etc/ssh/ssh_host_ed25519_key;"
           "echo 0123456789abcdef0123456789abcdef | sudo tee /etc/machine-id")
    facts = "cat /etc/machine-id; echo; cat /etc/ssh/ssh_host_ed25519_key.pub; cat /usr/local/share/ca-*/sbx* | md5sum"
    original = box.sh(facts).stdout.split("\n")

    try:
        said = alice.ctl("clone", box.name, "twin", "--label", "the twin").stderr
        assert "not copied" in said and "OWN_TOKEN stays" in said
        assert "already have" in refusal(alice, "clone", box.name, "twin")
        twin, source = alice.json("show", "twin"), box.show()
        assert (twin["state"], twin["cloned_from"], twin["label"]) == ("stopped", box.name, "the twin")
        assert twin["snapshots"] == twin["sessions"] == [] and not twin["ephemeral"]
        for key in "workspace", "env", "hide", "cpus", "image", "servers":
            assert twin[key] == source[key]
        assert {grant["path"]: grant["writable"] for grant in twin["grants"]} == {
            str(box.workspace): True, str(folder): False}
        assert {rule["rule"] for rule in twin["rules"]} == {"docs.test", "one.test"}
        assert alice.json("mcp", "ls", "twin")[0]["sandbox_policy"]["deny"] == ["delete"]
        assert alice.json("monitor", "twin")["rules"] == alice.json("monitor", box.name)["rules"]
        assert alice.json("show", ".", cwd=box.workspace)["name"] == box.name

        assert guest(alice, "twin", f"hostname; cat ~/work {folder}/spec; echo twin > ~/work") == "twin\nmine\ngranted"
        empty, key, authority, _ = guest(alice, "twin", facts).split("\n")
        assert empty == "" and key.startswith("ssh-ed25519") and key.split()[1] not in original[2]
        assert authority != original[3]
        assert alice.ctl("output", "twin", "1").stdout == "twin\nmine\ngranted"
        assert box.sh("cat ~/work").stdout == "mine\n" and box.sh(facts).stdout.split("\n") == original
    finally:
        alice.ctl("rm", "-f", "twin", check=False)

    assert "nowhere" in refusal(alice, "clone", box.name, "twin", "-w", alice.home / "nowhere")
    assert [item["name"] for item in alice.json("ls")] == [box.name]


def test_a_sandbox_that_never_ran_can_be_cloned_but_has_nothing_to_snapshot(alice, make_box):
    box = make_box("--memory", "512M", start=False)
    assert "never started" in refusal(alice, "snapshot", box.name)
    assert "has no snapshot" in refusal(alice, "restore", box.name)
    alice.ctl("clone", box.name, "blank", "--no-workspace")
    blank = alice.json("show", "blank")
    alice.ctl("rm", "-f", "blank")
    assert (blank["image"], blank["memory_bytes"], blank["grants"]) == (None, 512 << 20, [])


class Bench:
    """A sandbox whose sbxd has its disks on a small file system. Once it is stopped no test boots it again, so a mark
    at the end of each disk file can tell the disks apart."""

    def __init__(self, daemon, box):
        self.daemon, self.box, self.user = daemon, box, box.user
        self.all = daemon.state_dir / "disks"
        (self.disks,) = self.all.iterdir()

    def mark(self, text):
        for name in "root.qcow2", "home.qcow2":
            with (self.disks / name).open("ab") as disk:
                disk.write(text.ljust(16).encode())

    def marks(self, folder=None):
        return {((folder or self.disks) / name).read_bytes()[-16:].decode().strip()
                for name in ("root.qcow2", "home.qcow2")}

    def files(self):
        return sorted(path for path in self.all.rglob("*") if path.is_file())

    def resize(self, size):
        run(["mount", "-o", f"remount,size={size}", self.all])

    def inject(self, fault):
        tracer = subprocess.Popen(["strace", "-f", "-o", "/dev/null", f"--inject={fault}", "-p", str(self.daemon.pid)],
                                  stderr=subprocess.PIPE)
        assert b"attached" in tracer.stderr.readline()
        return tracer

    def kill_at(self, call, nth, *words):
        """Runs a command, and kills sbxd as one of its threads begins its nth such system call."""
        tracer = self.inject(f"{call}:signal=KILL:when={nth}")
        assert "closed the connection" in refusal(self.user, *words)
        assert self.daemon.process.wait(60) == -signal.SIGKILL
        tracer.communicate(timeout=60)
        self.daemon.start()


def add_image(folder, name, core):
    (folder / name).mkdir()
    for part in "root.ext4", "kernel", "modules":
        (folder / name / part).symlink_to(IMAGES / core / part)


@pytest.fixture(scope="module")
def running_bench(alice):
    core = alice.ctl("image", "build").stdout.strip()
    images = Path(tempfile.mkdtemp(dir=os.environ["SBX_TEST_SCRATCH"]))
    images.chmod(0o755)
    add_image(images, core, core)
    with daemon_factory() as make:
        daemon = make(start=False, image_dir=images)
        disks = daemon.state_dir / "disks"
        disks.mkdir(parents=True)
        run(["mount", "-t", "tmpfs", "-o", "size=1G,mode=711", "disks", disks])
        try:
            daemon.start()
            with box_factory(daemon.user("alice")) as make_box:
                yield Bench(daemon, make_box("--no-workspace", "--disk", "2G"))
        finally:
            run(["umount", "--lazy", disks])


@pytest.fixture
def bench(running_bench):
    """With one snapshot, `good`, and other disks since."""
    bench, name = running_bench, running_bench.box.name
    bench.user.ctl("stop", name)
    for snapshot in names(bench.box):
        bench.user.ctl("snapshot", "rm", name, snapshot)
    bench.mark("good")
    bench.user.ctl("snapshot", name, "good")
    bench.mark("later")
    return bench


def test_a_guest_goes_on_when_its_snapshot_fails_or_sbxd_is_killed_during_it(running_bench):
    bench, box = running_bench, running_bench.box
    boot = box.sh("cat /proc/sys/kernel/random/boot_id").stdout
    files = bench.files()
    bench.resize("200M")
    assert "no space left" in refusal(bench.user, "snapshot", box.name)
    bench.resize("1G")
    bench.kill_at("copy_file_range", 1, "snapshot", box.name)
    assert box.sh("cat /proc/sys/kernel/random/boot_id").stdout == boot
    assert names(box) == [] and bench.files() == files


@pytest.mark.slow
def test_a_kill_of_sbxd_leaves_a_snapshot_or_clone_whole_or_gone(bench):
    files, name = bench.files(), bench.box.name
    for call, nth, words in [("rename", 2, ("snapshot", name, "half")), ("copy_file_range", 2, ("clone", name, "half")),
                             ("symlinkat", 1, ("clone", name, "half"))]:
        bench.kill_at(call, nth, *words)
        wait_for(lambda: [item["name"] for item in bench.user.json("ls")] == [name])
        assert names(bench.box) == ["good"] and bench.files() == files and bench.marks() == {"later"}

    bench.user.ctl("clone", name, "half", "--snapshot", "good")
    bench.daemon.restart()
    (clone,) = set(bench.all.iterdir()) - {bench.disks}
    assert bench.marks(clone) == {"good"} and not bench.user.json("show", "half")["ephemeral"]
    bench.user.ctl("rm", "-f", "half")

    bench.kill_at("unlink", 2, "snapshot", "rm", name, "good")
    assert names(bench.box) == [] and len(bench.files()) == 2


@pytest.mark.parametrize("call, nth, outcome", [
    ("rename", 6, "good"),
    *(pytest.param(*case, marks=pytest.mark.slow)
      for case in [("copy_file_range", 2, "later"), ("rename", 2, "later"), ("rename", 4, "good")])])
def test_a_kill_of_sbxd_in_a_restore_leaves_both_disks_old_or_both_new(bench, call, nth, outcome):
    files = bench.files()
    bench.kill_at(call, nth, "restore", bench.box.name)
    wait_for(lambda: bench.files() == files)
    assert bench.marks() == {outcome}
    bench.user.ctl("restore", bench.box.name)
    assert bench.marks() == {"good"}


@pytest.mark.slow
def test_a_copy_ends_when_its_client_goes_or_its_sandbox_is_stopped(bench):
    files, name = bench.files(), bench.box.name
    tracer = bench.inject("copy_file_range:delay_enter=2s")
    try:
        for interrupt in lambda client: client.kill(), lambda client: bench.user.ctl("stop", name):
            client = bench.user.popen("snapshot", name)
            wait_for(lambda: len(bench.files()) > len(files))
            interrupt(client)
            assert client.communicate(timeout=60) and client.returncode != 0
            wait_for(lambda: len(list((bench.disks / "snapshots").iterdir())) == 1)
    finally:
        tracer.terminate()
        tracer.communicate(timeout=60)
    assert bench.files() == files


def test_a_root_disk_that_was_set_aside_does_not_come_back_over_a_restored_one(bench):
    image = bench.box.show()["image"]
    built = (bench.daemon.image_dir / image / "root.ext4").stat().st_mtime_ns // 10**6
    (kept := bench.disks / f"kept-{image}@{built}.qcow2").write_text("set aside")
    bench.user.ctl("restore", bench.box.name)
    assert bench.marks() == {"good"} and not kept.exists()


def test_a_full_disk_or_a_quota_is_named_and_costs_nothing(bench):
    files, name, user = bench.files(), bench.box.name, bench.user
    bench.resize("200M")
    for words in ("snapshot", name), ("restore", name), ("clone", name, "new"):
        assert "no space left on the host's disk" in refusal(user, *words)
    bench.resize("1G")

    used = user.json("quota")["disk_bytes"]["used"]
    try:
        bench.daemon.config.write_text(f"quotas: {{default: {{disk: {used + 4096}}}}}")
        bench.daemon.user("root").ctl("reload")
        for words in ("snapshot", name), ("clone", name, "new"):
            assert "your quota" in refusal(user, *words)
        assert bench.files() == files and bench.marks() == {"later"} and len(user.json("ls")) == 1
        user.ctl("restore", name)
        assert bench.marks() == {"good"}
        user.ctl("snapshot", "rm", name, "good")
        user.ctl("snapshot", name)
    finally:
        bench.daemon.config.write_text("")
        bench.daemon.user("root").ctl("reload")


def test_disks_are_copied_as_bytes_and_a_damaged_snapshot_can_only_be_removed(bench):
    name, root = bench.box.name, bench.disks / "root.qcow2"
    (good,) = (bench.disks / "snapshots").iterdir()
    assert good.stat().st_mode & 0o77 == 0
    root.write_bytes(b"QFI\xff" + b"\xff" * 5000)
    os.truncate(root, 1 << 20)
    garbage = root.read_bytes()
    bench.user.ctl("snapshot", name, "garbage")
    bench.user.ctl("restore", name, "good")
    bench.user.ctl("restore", name, "garbage")
    assert root.read_bytes() == garbage and root.stat().st_blocks * 512 < len(garbage)

    root.unlink()
    assert bench.box.show()["state"] == "missing" and "are missing" in refusal(bench.user, "snapshot", name)
    bench.user.ctl("restore", name, "good")
    (good / "details.json").write_text("{")
    assert "is damaged" in refusal(bench.user, "restore", name, good.name) and bench.marks() == {"good"}
    bench.user.ctl("snapshot", "rm", name, good.name)
    assert names(bench.box) == ["garbage"]


@pytest.mark.slow
def test_the_number_of_snapshots_is_limited(bench):
    with bench.user.rpc() as rpc:
        limit = next(row["value"] for row in rpc.call("rpc.discover")["x-limits"] if row["name"] == "SNAPSHOTS")
        for _ in range(limit - 1):
            rpc.call("snapshot.create", sandbox=bench.box.name)
    assert f"at most {limit}" in refusal(bench.user, "snapshot", bench.box.name)
    assert names(bench.box) == ["good", *(f"snap-{number}" for number in range(2, limit + 1))]


@pytest.mark.slow
def test_a_snapshot_keeps_its_image_and_brings_back_its_choice_of_tools(bench, make_daemon):
    name, user, images = bench.box.name, bench.user, bench.daemon.image_dir
    old = bench.box.show()["image"]
    add_image(images, new := old.split(".")[0] + ".99", old)
    user.ctl("reset", "--root", name)
    user.ctl("set", name, "--tool", "ripgrep", "--allow", "docs.test")
    assert bench.box.show()["image"] == new

    assert f"the snapshot 'good' of your sandbox '{name}'" in refusal(user, "image", "rm", old)
    assert "another user's snapshot" in refusal(bench.daemon.user("root"), "image", "rm", old)
    assert "in use" in refusal(make_daemon(image_dir=images).user("root"), "image", "rm", old)

    user.ctl("restore", name)
    shown = bench.box.show()
    assert (shown["image"], shown["tools"], shown["image_outdated"], len(shown["rules"])) == (old, [], False, 1)
    user.ctl("reset", "--root", name)
    user.ctl("snapshot", "rm", name, "good")
    user.ctl("image", "rm", old)
