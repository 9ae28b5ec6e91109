"""The administrator's quotas for each user."""
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import Box, RpcError, run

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


def test_without_quotas_use_is_counted_and_nothing_is_bounded(make_daemon):
    alice = make_daemon().user("alice")
    Box(alice, "--disk", "3G")
    assert alice.json("quota") == {"sandboxes": {"used": 1, "limit": None}, "cpus": {"used": 0, "limit": None},
                                   "memory_bytes": {"used": 0, "limit": None},
                                   "disk_bytes": {"used": 6 * GIB, "limit": None}}
    assert alice.ctl("quota").stdout.splitlines()[1].split()[:3] == ["sandboxes", "1", "none"]


def test_each_user_has_a_number_of_sandboxes_of_their_own(make_daemon):
    daemon = make_daemon("quotas:\n  default: {sandboxes: 1, cpus: 1}\n"
                         "  users: {bob: {sandboxes: 2}, 0: {sandboxes: 0}}")
    alice, bob = daemon.user("alice"), daemon.user("bob")
    assert create(alice, "one").returncode == create(bob, "one").returncode == create(bob, "two").returncode == 0
    assert "your quota of sandboxes is 1" in refusal(create(alice, "two"))
    assert "your quota of sandboxes is 2" in refusal(create(bob, "three"))
    refusal(create(daemon.user("root"), "one"))
    refusal(alice.ctl("run", "--rm", "--no-workspace", "--", "true", check=False))
    assert bob.json("quota")["cpus"]["limit"] == 1

    alice.ctl("rm", "-f", "one")
    assert create(alice, "two").returncode == 0 and [entry["name"] for entry in alice.json("ls")] == ["two"]


def test_disks_count_at_their_full_size_and_cannot_grow_past_the_quota(make_daemon):
    alice = make_daemon("quotas: {default: {disk: 10G}}").user("alice")
    assert "12 GiB of disk requested" in refusal(create(alice, "big", "--disk", "6G"))
    one, two = Box(alice, "--disk", "2G"), Box(alice, "--disk", "2G")
    alice.ctl("set", one.name, "--disk", "3G")
    before = two.show()
    refusal(alice.ctl("set", two.name, "--disk", "2049M", "--label", "new", check=False))
    assert two.show() == before and used(alice)["disk_bytes"] == 10 * GIB


def test_defaults_are_lowered_to_the_quota_and_more_is_refused(make_daemon):
    alice = make_daemon("limits: {cpus: 8}\nquotas: {default: {cpus: 1, memory: 512M, disk: 8G}}").user("alice")
    assert "2 CPUs requested, but your quota is 1" in refusal(create(alice, "box", "--cpus", "2"))
    assert "of memory requested" in refusal(create(alice, "box", "--memory", "513M"))
    assert create(alice, "box").returncode == 0
    shown = alice.json("show", "box")
    assert (shown["cpus"], shown["memory_bytes"], shown["disk_limit_bytes"]) == (1, 512 * MIB, 4 * GIB)
    refusal(alice.ctl("set", "box", "--cpus", "2", check=False))
    refusal(alice.ctl("set", "box", "--memory", "1G", check=False))


@pytest.mark.parametrize("quota", ["sandboxes: 3", "disk: 12G"])
def test_calls_at_the_same_time_cannot_share_the_last_of_a_quota(make_daemon, quota):
    alice = make_daemon(f"quotas: {{default: {{{quota}}}}}").user("alice")

    def attempt(connection):
        with connection:
            try:
                return connection.call("sandbox.create", disk=2 * GIB)["state"]
            except RpcError as error:
                return error.kind

    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(attempt, [alice.rpc() for _ in range(8)]))
    assert outcomes.count("stopped") == len(alice.json("ls")) == 3 and outcomes.count("limit") == 5


def test_only_the_administrator_changes_a_quota_and_a_lower_one_takes_nothing_away(make_daemon):
    daemon = make_daemon("quotas: {default: {sandboxes: 1}}")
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


def test_running_and_paused_sandboxes_share_the_processors_and_memory(make_daemon):
    daemon = make_daemon("quotas: {default: {cpus: 1}}")
    alice = daemon.user("alice")
    boxes = [Box(alice, "--memory", "512M") for _ in range(2)]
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

    alice.ctl("rm", "-f", running.name)
    assert waiting.sh("nproc").stdout == "1\n" and waiting.show()["problem"] is None


@pytest.mark.parametrize("config, words", [
    ("quotas:\n  users:\n    nobody-here: {cpus: 1}", ":3: quotas.users.nobody-here: this host has no such user"),
    ("quotas:\n  users:\n    alice: {cpus: 1}\n    1001: {cpus: 2}", ":4: quotas.users.1001: this user has another"),
    ("quotas:\n  default: {cpu: 1}", ":2: quotas.default.cpu: unknown field"),
    ("quotas:\n  users:\n    bob: {disk: 1G}", ":3: quotas.users.bob.disk: must be at least 4"),
], ids=["unknown-user", "twice", "unknown-key", "too-small"])
def test_a_bad_quota_is_named_with_its_line(make_daemon, config, words):
    result = run(make_daemon(config, start=False).command(), check=False)
    assert result.returncode != 0 and words in result.stderr
