"""The memory that an idle sandbox adds on the host, and the CPU that sbxd and its helpers use while nothing happens.

Each round has a new sbxd. Each sandbox has written to its guarded workspace, a git repository, and has made a
connection, so that every helper is there and has done its job once.
"""
import collections
import time

from figures import Row, running_daemon
from harness import Box
from origins import Authority, Names, Origins
from usage import cpu_ms, own, pss, turns

QUIET_SECONDS = 1.5  # sbxd has given back the memory that it freed
SETTLE_SECONDS = 6  # the audit log's counts and the guard's summary are closed by then
TARGET_MIB = 8


def use_once(user, origin):
    workspace = user.mkdir()
    user.run(["git", "init", "-q", workspace])
    box = Box(user, "-w", workspace)
    box.allow(origin.name)
    box.sh(f"curl -fsS -o fetched http://{origin.name}/")
    assert (workspace / "fetched").read_text() == "hello\n"


def memory(daemon):
    """MiB of our programs, of virtiofsd and of QEMU, and of our programs without their code."""
    return [pss(*daemon.processes(name)) for name in ("sbx", "virtiofsd", "qemu")] + [own(*daemon.processes("sbx"))]


def idle_use(daemon, seconds):
    """Milliseconds of CPU time, and wake-ups, each in a second."""
    pids = daemon.processes("sbx")
    cpu, before = cpu_ms(*pids), turns(*pids)
    time.sleep(seconds)
    wake_ups = sum(count - before.get(thread, 0) for thread, count in turns(*pids).items())
    return (cpu_ms(*pids) - cpu) / seconds, wake_ups / seconds


def one_round(origin, further, seconds):
    with running_daemon() as daemon:
        user = daemon.user("alice")
        user.ctl("ls")
        time.sleep(QUIET_SECONDS)
        empty, rest_empty = memory(daemon), idle_use(daemon, seconds)

        use_once(user, origin)
        time.sleep(SETTLE_SECONDS)
        assert all(daemon.processes(name) for name in ("sbx-gate", "sbx-guard", "sbx-broker"))
        first, rest = memory(daemon), idle_use(daemon, seconds)

        for _ in range(further):
            use_once(user, origin)
        time.sleep(QUIET_SECONDS)
        each = [(now - then) / further for now, then in zip(memory(daemon), first)]

    return {"empty": empty[0], "first": first[0] - empty[0], "further": each[0], "virtiofsd": each[1], "qemu": each[2],
            "first own": first[3] - empty[3],
            "cpu empty": rest_empty[0], "wake-ups empty": rest_empty[1], "cpu": rest[0], "wake-ups": rest[1]}


def measure(rounds=3, further=2, seconds=3):
    samples = collections.defaultdict(list)
    with Names() as names, Origins(names, Authority()) as origins:
        origin = origins.http()
        for _ in range(rounds):
            for key, value in one_round(origin, further, seconds).items():
                samples[key].append(value)

    yield Row("Memory of `sbxd` without a sandbox", "MiB", samples["empty"])
    yield Row("Memory that our processes add for the first idle sandbox", "MiB", samples["first"], at_most=TARGET_MIB)
    yield Row("The part of that which is not the code of programs and libraries", "MiB", samples["first own"])
    yield Row("Memory that they add for each further one", "MiB", samples["further"], at_most=TARGET_MIB)
    yield Row("Its virtiofsd", "MiB", samples["virtiofsd"])
    yield Row("Its QEMU, with the guest's memory", "MiB", samples["qemu"])
    yield Row("CPU time of `sbxd` without a sandbox", "ms/s", samples["cpu empty"], at_most=0)
    yield Row("Its wake-ups", "a second", samples["wake-ups empty"], at_most=0)
    yield Row("CPU time of `sbxd` and its helpers with an idle sandbox", "ms/s", samples["cpu"], at_most=0)
    yield Row("Their wake-ups", "a second", samples["wake-ups"], at_most=0)
