"""Small files: a guarded workspace beside a plain one, and a --local folder beside the guest's own disk.

Each place is a git repository in a sandbox of its own, and its last commit has the files of an archive. A pass unpacks
the archive there, searches the files, runs `git status` and deletes them.
"""
import io
import os
import random
import tarfile

from figures import Row, running_daemon, take_turns
from harness import Box

FILES_A_FOLDER = 20
FOLDERS_A_PACKAGE = 5
STEPS = ["unpack", "search", "`git status`", "delete"]
# The pause lets the guest's cache of names run out, so that no step is spared its lookups by being quick. The index
# knows other inodes than the unpacked ones: by size and time alone git finds it fresh, as in a tree that is worked in.
PASS = """set -e; cd {folder}; sync
    timed() {{ sleep 1.1; start=$EPOCHREALTIME; "$@" > ~/output; echo $start $EPOCHREALTIME $(wc -l < ~/output); }}
    timed tar xf ~/tree.tar {part}
    timed grep -rl needle tree
    timed git -c core.checkStat=minimal -c core.trustCtime=false status --porcelain {part}
    timed rm -r tree
    test "$(ls -A)" = .git"""


def archive(files):
    chance, result = random.Random(1), io.BytesIO()
    with tarfile.open(fileobj=result, mode="w") as tar:
        for number in range(files):
            package, folder = divmod(number // FILES_A_FOLDER, FOLDERS_A_PACKAGE)
            content = chance.randbytes(chance.randrange(50, 2000)).hex().encode() + b"\nneedle\n"
            member = tarfile.TarInfo(f"tree/package{package}/lib{folder}/file{number}.js")
            member.size, member.mtime = len(content), 1_700_000_000
            tar.addfile(member, io.BytesIO(content))
    return result.getvalue()


def repository(user, tree, files):
    """An archive of a .git folder that tracks the tree."""
    folder = user.mkdir()
    user.run(["sh", "-ec", """tar x; git init -q; git config core.compression 0; git config gc.auto 0; git add .
        git -c user.name=A -c user.email=a@example.test commit -qm tree; git repack -adq --window=0"""],
             cwd=folder, input=tree)
    assert len(user.run(["git", "ls-files"], cwd=folder).stdout.splitlines()) == files
    return user.run(["tar", "c", ".git"], cwd=folder, input=b"").stdout


class Place:
    """`folder` is on a disk of the guest's. Without one, the place is the workspace."""

    def __init__(self, user, tree, git, files, *settings, folder=None):
        workspace = user.mkdir()
        if not folder:
            user.run(["tar", "x"], cwd=workspace, input=git)
        self.box = Box(user, "-w", workspace, *settings)
        self.box.sh("cat > ~/tree.tar", input=tree)
        self.folder = folder or workspace
        if folder:
            self.box.sh(f"cd {workspace}; mkdir {folder} && tar x -C {folder} && "
                        f"test $(stat -c %d {folder}) = $(stat -c %d ~)", input=git)
        self.files, self.warm = files, False

    def __call__(self):
        """The seconds of each step, by the guest's clock. The first pass, which warms up, takes one package only."""
        part = "tree" if self.warm else "tree/package0"
        files = self.files if self.warm else min(self.files, FILES_A_FOLDER * FOLDERS_A_PACKAGE)
        self.warm = True
        script = f"cd {self.box.workspace}; " + PASS.format(folder=self.folder, part=part)
        steps = [line.split() for line in self.box.sh(script, timeout=3600).stdout.splitlines()]
        assert [int(lines) for _, _, lines in steps] == [0, files, 0, 0], steps
        return [float(end) - float(start) for start, end, _ in steps]


def compare(what, ours, beside, theirs, at_most, rounds):
    mine, others = take_turns(rounds, ours, theirs)
    yield Row(what, "s", list(map(sum, mine)), beside, list(map(sum, others)), at_most=at_most)
    for step, one, other in zip(STEPS, zip(*mine), zip(*others), strict=True):
        yield Row(f"… {step} alone", "s", list(one), beside, list(other))


def measure(files=20000, rounds=3, shared=True, local=True):
    with running_daemon() as daemon:
        alice, tree = daemon.user("alice"), archive(files)
        common = alice, tree, repository(alice, tree, files), files
        if shared:
            guarded, plain = Place(*common, "--guard"), Place(*common, "--no-guard")
            assert len(daemon.processes("sbx-guard")) == 1
            yield from compare(f"Unpack, search, `git status` and delete {files:,} small files, guarded", guarded,
                               "plain virtiofsd", plain, 1.25, rounds)
            guarded.box.remove()
            plain.box.remove()
        if local:
            # Without the setting, a sandbox's sessions have no watcher of local folders to pay for.
            covered, own = Place(*common, "--local", "work", folder="work"), Place(*common, folder="~/work")
            yield from compare("The same in a `--local` folder", covered, "the guest's own disk", own, 1.05, rounds)
            assert os.listdir(covered.box.workspace / "work") == []
