"""The administrator's quotas for each user."""
import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from conftest import daemon_factory
from harness import IMAGES, Box, RpcError, run

MIB = 1 << 20
GIB = 1 << 30


def create(user, name, *settings):
    return user.ctl("create", name, "--no-workspace", *settings, check=False)


def refusal(result):
    assert result.returncode in (1, 125) and "only the administrator can raise a quota" in result.stderr, result
    return result.stderr


def used(user):
    return {key: amount["used"] for key, amount in user.json("quota").items()}


def reconfigure(daemon, config):
    daemon.config.write_text(config)
    daemon.user("root").ctl("reload")


def add_image(images, name, core, root_size=None):
    """Core under another name. With a size, its root file is only a hole that large."""
    (images / name).mkdir()
    for part in "kernel", "modules", "root.ext4":
        (images / name / part).symlink_to(IMAGES / core / part)
    if root_size:
        (images / name / "root.ext4").unlink()
        with (images / name / "root.ext4").open("wb") as root:
            root.truncate(root_size)
    return images / name


@pytest.fixture(scope="module")
def core(alice):
    return alice.ctl("image", "build").stdout.strip()


@pytest.fixture(scope="module")
def sbxd(core):
    images = Path(tempfile.mkdtemp(dir=os.environ["SBX_TEST_SCRATCH"]))
    images.chmod(0o755)
    add_image(images, core, core)
    with daemon_factory() as make:
        yield make(image_dir=images)


@pytest.fixture
def configured(sbxd, core):
    """configured(config): `sbxd` with these settings, no sandbox and only the core image."""
    def configure(config=""):
        reconfigure(sbxd, config)
        return sbxd

    yield configure
    for user in map(sbxd.user, ("alice", "bob")):
        for entry in user.json("ls"):
            user.ctl("rm", "-f", entry["name"])
    for image in set(sbxd.image_dir.iterdir()) - {sbxd.image_dir / core}:
        shutil.rmtree(image)


def test_without_quotas_use_is_counted_and_nothing_is_bounded(configured):
    alice = configured().user("alice")
    Box(alice, "--disk", "3G")
    assert alice.json("quota") == {"sandboxes": {"used": 1, "limit": None}, "cpus": {"used": 0, "limit": None},
                                   "memory_bytes": {"used": 0, "limit": None},
                                   "disk_bytes": {"used": 6 * GIB, "limit": None}}
    assert alice.ctl("quota").stdout.splitlines()[1].split()[:3] == ["sandboxes", "1", "none"]


def test_each_user_has_a_number_of_sandboxes_of_their_own(configured):
    daemon = configured("quotas:\n  default: {sandboxes: 1, cpus: 1}\n"
                        "  users: {bob: {sandboxes: 2}, 0: {sandboxes: 0}}")
    alice, bob = daemon.user("alice"), daemon.user("bob")
    assert create(alice, "one").returncode == create(bob, "one").returncode == create(bob, "two").returncode == 0
    assert "your quota of sandboxes is 1" in refusal(create(alice, "two"))
    assert "your quota of sandboxes is 2" in refusal(create(bob, "three"))
    refusal(create(daemon.user("root"), "one"))
    refusal(alice.ctl("run", "--rm", "--no-workspace", "--", "true", check=False))
    refusal(alice.ctl("clone", "one", "two", check=False))
    assert bob.json("quota")["cpus"]["limit"] == 1

    alice.ctl("rm", "-f", "one")
    assert create(alice, "two").returncode == 0 and [entry["name"] for entry in alice.json("ls")] == ["two"]


def test_disks_count_at_their_full_size_and_cannot_grow_past_the_quota(configured):
    alice = configured("quotas: {default: {disk: 10G}}").user("alice")
    assert "12 GiB of disk requested" in refusal(create(alice, "big", "--disk", "6G"))
    one, two = Box(alice, "--disk", "2G"), Box(alice, "--disk", "2G")
    alice.ctl("set", one.name, "--disk", "3G")
    before = two.show()
    refusal(alice.ctl("set", two.name, "--disk", "2049M", "--label", "new", check=False))
    assert two.show() == before and used(alice)["disk_bytes"] == 10 * GIB


def test_defaults_are_lowered_to_the_quota_and_more_is_refused(configured):
    alice = configured("limits: {cpus: 8}\nquotas: {default: {cpus: 1, memory: 512M, disk: 8G}}").user("alice")
    assert "2 CPUs requested, but your quota is 1" in refusal(create(alice, "box", "--cpus", "2"))
    assert "of memory requested" in refusal(create(alice, "box", "--memory", "513M"))
    assert create(alice, "box").returncode == 0
    shown = alice.json("show", "box")
    assert (shown["cpus"], shown["memory_bytes"], shown["disk_limit_bytes"]) == (1, 512 * MIB, 4 * GIB)
    refusal(alice.ctl("set", "box", "--cpus", "2", check=False))
    refusal(alice.ctl("set", "box", "--memory", "1G", check=False))


def test_a_lowered_default_leaves_room_for_the_root_disk_of_an_agent(configured, core):
    daemon = configured("quotas: {default: {disk: 24G}}")
    alice = daemon.user("alice")
    add_image(daemon.image_dir, f"{core}.2", core, 16 * GIB)
    halves = Box(alice, "--disk", "12G")
    assert "no room for a root disk" in refusal(alice.ctl("start", halves.name, check=False))
    halves.remove()
    assert Box(alice).show()["disk_limit_bytes"] == 8 * GIB


@pytest.mark.parametrize("quota", ["sandboxes: 3", "disk: 12G"])
def test_calls_at_the_same_time_cannot_share_the_last_of_a_quota(configured, quota):
    alice = configured(f"quotas: {{default: {{{quota}}}}}").user("alice")

    def attempt(connection):
        with connection:
            try:
                return connection.call("sandbox.create", disk=2 * GIB)["state"]
            except RpcError as error:
                return error.kind

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(attempt, [alice.rpc() for _ in range(8)]))
    assert outcomes.count("stopped") == len(alice.json("ls")) == 3 and outcomes.count("limit") == 5


def test_only_the_administrator_changes_a_quota_and_a_lower_one_takes_nothing_away(configured):
    daemon = configured("quotas: {default: {sandboxes: 1}}")
    alice = daemon.user("alice")
    first = Box(alice)
    daemon.config.write_text("quotas: {default: {sandboxes: 2}}")
    assert alice.ctl("reload", check=False).returncode == 1
    refusal(create(alice, "second"))
    daemon.user("root").ctl("reload")
    assert create(alice, "second").returncode == 0

    reconfigure(daemon, "quotas: {default: {sandboxes: 1, disk: 4G, memory: 256M}}")
    alice.ctl("set", first.name, "--label", "still mine")
    assert len(alice.json("ls")) == 2
    refusal(alice.ctl("start", first.name, check=False))


def test_running_and_paused_sandboxes_count_and_so_does_what_they_leave_on_disk(configured, core):
    daemon = configured("quotas: {default: {cpus: 1}}")
    alice = daemon.user("alice")
    boxes = [Box(alice, "--no-workspace", "--memory", "512M", "--disk", "2G") for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        starts = list(pool.map(lambda box: alice.ctl("start", box.name, check=False), boxes))
    assert sorted(start.returncode for start in starts) == [0, 1] and len(daemon.processes("qemu")) == 1
    running, waiting = boxes if starts[0].returncode == 0 else reversed(boxes)
    assert "your quota of 1 has 0 left" in refusal(waiting.sh("true", check=False))
    assert "your quota of 1 has 0 left" in refusal(alice.ctl("image", "build", "--package", "sl", check=False))

    reconfigure(daemon, "quotas: {default: {memory: 800M}}")
    alice.ctl("set", running.name, "--memory", "256M")
    alice.ctl("pause", running.name)
    daemon.restart()
    assert (used(alice)["cpus"], used(alice)["memory_bytes"]) == (1, 512 * MIB)
    assert used(daemon.user("bob"))["cpus"] == 0
    assert "of memory requested" in refusal(alice.ctl("start", waiting.name, check=False))

    alice.ctl("stop", running.name)
    assert (used(alice)["cpus"], used(alice)["memory_bytes"]) == (0, 0)
    waiting.remove()
    check_snapshots_and_large_roots(running, core)


def check_snapshots_and_large_roots(box, core):
    """Needs a stopped sandbox with disks of 2 GiB, and boots nothing."""
    alice, daemon = box.user, box.user.daemon
    size = alice.json("snapshot", box.name)["disk_bytes"]
    assert 0 < size <= used(alice)["disk_bytes"] - 4 * GIB < size + MIB
    alice.ctl("clone", box.name, "twin")
    names = box.name, "twin"

    add_image(daemon.image_dir, f"{core}.2", core, 6 * GIB)
    reconfigure(daemon, "quotas: {default: {disk: 13G}}")
    alice.ctl("reset", "-f", "--root", box.name)
    assert used(alice)["disk_bytes"] // GIB == 12
    assert "no room for a root disk" in refusal(alice.ctl("reset", "-f", "--root", "twin", check=False))

    reconfigure(daemon, "")
    alice.ctl("reset", "-f", "--root", "twin")
    add_image(daemon.image_dir, f"{core}.3", core)
    for name in names:
        alice.ctl("snapshot", name, "large")
        alice.ctl("reset", "-f", "--root", name)
    reconfigure(daemon, "quotas: {default: {disk: 13G}}")
    with ThreadPoolExecutor(2) as pool:
        restores = list(pool.map(lambda name: alice.ctl("restore", "-f", name, "large", check=False), names))
    assert sorted(restore.returncode for restore in restores) == [0, 1]
    assert used(alice)["disk_bytes"] // GIB == 12


def test_an_own_image_counts_for_its_user_alone(configured, core):
    daemon = configured("quotas: {default: {disk: 4G}}")
    alice, bob = daemon.user("alice"), daemon.user("bob")
    for name in "own-1", "tools-1":
        (add_image(daemon.image_dir, name, core) / "details.json").write_text(json.dumps({"requester": alice.uid}))
    parts = [IMAGES / core / name for name in ("root.ext4", "kernel")]
    assert used(alice)["disk_bytes"] == sum(part.stat().st_blocks * 512 for part in parts)
    refusal(create(alice, "box"))
    assert create(bob, "box").returncode == 0
    alice.ctl("image", "rm", "own-1")
    assert create(alice, "box").returncode == 0


@pytest.mark.slow
def test_a_build_cannot_outgrow_the_quota(configured, core):
    daemon = configured()
    alice = daemon.user("alice")
    [parent] = alice.json("image", "ls")
    reconfigure(daemon, f"defaults: {{cpus: 1}}\nquotas: {{default: {{disk: {4 * GIB + parent['disk_bytes'] + MIB}}}}}")
    Box(alice, "--disk", "2G")
    script = alice.write("ballast.sh", "df -BG --output=size /; yes $(seq 99) | head -c 400M >/opt/ballast\n")
    message = refusal(alice.ctl("image", "build", "--setup-script", script, check=False))
    assert "of disk requested" in message and " 3G\n" in message
    assert alice.json("image", "ls") == [parent] and used(alice)["disk_bytes"] == 4 * GIB


def test_a_name_without_an_account_stops_nothing_and_holds_once_there_is_one(make_daemon):
    config = "quotas: {users: {latecomer: {sandboxes: 0}}}"
    daemon = make_daemon(config, start=False)
    root, bob = daemon.user("root"), daemon.user("bob")
    # This daemon alone sees a list of accounts that the test can change.
    accounts = daemon.folder / "passwd"
    accounts.write_text(Path("/etc/passwd").read_text())
    command = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"', accounts,
               *daemon.command()]
    daemon.command = lambda: command
    daemon.start()

    assert "quotas.users.latecomer: this host has no such user" in daemon.log()
    assert "quotas.users.latecomer" in root.ctl("doctor", check=False).stdout
    reconfigure(daemon, config)
    daemon.config.write_text(config.replace("latecomer", "mistyped"))
    assert "quotas.users.mistyped: this host has no such user" in root.ctl("reload", check=False).stderr
    assert bob.json("quota")["sandboxes"]["limit"] is None

    accounts.write_text(accounts.read_text().replace("\nbob:", "\nlatecomer:"))
    assert "your quota of sandboxes is 0" in refusal(create(bob, "box"))


@pytest.mark.parametrize("config, words", [
    ("quotas:\n  users:\n    alice: {cpus: 1}\n    1001: {cpus: 2}", ":4: quotas.users.1001: this user has another"),
    ("quotas:\n  default: {cpu: 1}", ":2: quotas.default.cpu: unknown field"),
    ("quotas:\n  users:\n    bob: {disk: 1G}", ":3: quotas.users.bob.disk: must be at least 4"),
], ids=["twice", "unknown-key", "too-small"])
def test_a_bad_quota_is_named_with_its_line(make_daemon, config, words):
    result = run(make_daemon(config, start=False).command(), check=False)
    assert result.returncode != 0 and words in result.stderr
