"""What the guard costs on small files, beside the plain share. Start it with tests/run --bench.

Two sandboxes differ only in the guard. In its workspace, a git repository, each unpacks an archive, searches it and
deletes it. They take turns, so that both meet the same load. Optional arguments: the numbers of files and rounds.
"""
import io
import os
import random
import statistics
import sys
import tarfile

from figures import conditions, show
from harness import Box, Daemon

TARGET = 1.35
FILES_A_FOLDER = 20
STEPS = ["unpack", "search", "delete"]
# The pause lets the guest's cache of names run out, so that no step is spared its lookups by being quick.
WORKLOAD = """set -e
    timed() { sleep 1.1; start=$EPOCHREALTIME; "$@" > ~/output; echo $start $EPOCHREALTIME; }
    timed tar xf ~/tree.tar
    timed grep -rl needle tree; wc -l < ~/output >&2
    timed rm -r tree"""


def archive(files):
    chance, result = random.Random(1), io.BytesIO()
    with tarfile.open(fileobj=result, mode="w") as tar:
        for number in range(files):
            folder = number // FILES_A_FOLDER
            content = chance.randbytes(chance.randrange(50, 2000)).hex().encode() + b"\nneedle\n"
            member = tarfile.TarInfo(f"tree/package{folder // 5}/lib{folder % 5}/file{number}.js")
            member.size = len(content)
            tar.addfile(member, io.BytesIO(content))
    return result.getvalue()


def prepare(user, option, files):
    workspace = user.mkdir()
    user.run(["git", "init", "-q"], cwd=workspace)
    box = Box(user, "-w", workspace, option)
    box.sh("cat > ~/tree.tar", input=archive(files))
    return box


def work(box, files):
    """The seconds of each step, by the guest's clock."""
    result = box.sh(WORKLOAD)
    assert int(result.stderr) == files and os.listdir(box.workspace) == [".git"]
    return [float(end) - float(start) for start, end in map(str.split, result.stdout.splitlines())]


def measure(daemon, files, rounds):
    boxes = [prepare(daemon.user("alice"), option, files) for option in ("--guard", "--no-guard")]
    assert len(daemon.processes("sbx-guard")) == 1
    times = {box: [] for box in boxes}
    for number in range(1 + rounds):
        for box in boxes[::-1 if number % 2 else 1]:
            times[box].append(work(box, files))
    return [samples[1:] for samples in times.values()]  # the first round warms up


def main(files=3000, rounds=7):
    daemon = Daemon()
    try:
        daemon.start()
        load = os.getloadavg()[0]
        guarded, plain = measure(daemon, files, rounds)
        print(f"{conditions(daemon, load)}, {rounds} rounds of {files} files")
    finally:
        daemon.destroy()

    show("guarded, s", list(map(sum, guarded)), 2)
    show("plain, s", list(map(sum, plain)), 2)
    for index, step in enumerate(STEPS):
        show(f"ratio to {step}", [one[index] / other[index] for one, other in zip(guarded, plain)], 2)
    ratios = [sum(one) / sum(other) for one, other in zip(guarded, plain)]
    show("ratio in each round", ratios, 2)
    if statistics.median(ratios) > TARGET:
        sys.exit(f"That is above the target of {TARGET}.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
