"""`sbxctl cp`, both ways, also from a guest whose tar sends whatever it likes."""
import hashlib
import io
import os
import secrets
import signal
import tarfile

import pytest

from harness import run, wait_for

ODD = "-odd name\\n: ü\n"


def cp(box, *words, **options):
    """`@` at the start of a word stands for the sandbox."""
    return box.user.ctl("cp", *(f"{box.name}{word[1:]}" if str(word)[0] == "@" else word
                                for word in map(str, words)), **options)


def refusal(box, *words, status=1, **options):
    result = cp(box, *words, check=False, **options)
    assert result.returncode == status, result.stderr
    return result.stderr


def tree(top):
    """All that is below a folder: each path with its mode, and its content or target."""
    found = {}
    for folder, folders, files in os.walk(top):
        for path in (os.path.join(folder, name) for name in folders + files):
            if os.path.islink(path):
                content = os.readlink(path)
            elif os.path.isfile(path):
                with open(path, "rb") as file:
                    content = hashlib.sha256(file.read()).hexdigest(), int(os.stat(path).st_mtime)
            else:
                content = None
            found[os.path.relpath(path, top)] = os.lstat(path).st_mode, content
    return found


def entry(name, kind=tarfile.REGTYPE, link="", mode=0o644, data=b""):
    info = tarfile.TarInfo(name)
    info.type, info.linkname, info.mode, info.size = kind, str(link), mode, len(data)
    return info, data


def archive(*entries):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.GNU_FORMAT) as tar:
        for info, data in entries:
            tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


TOP = entry("./", tarfile.DIRTYPE, mode=0o755)


@pytest.fixture
def fake_tar(box, alice):
    """fake_tar(script, data) gives a folder of the guest for which tar runs that script, with `data` as its input.

    Extracting never ends.
    """
    def prepare(script, data):
        case = alice.mkdir(box.workspace / secrets.token_hex(4))
        alice.write(case / "script", script)
        alice.write(case / "data", data)
        return f"{box.name}:{alice.mkdir(case / 'loot')}"
    box.sh("install /dev/stdin /usr/local/bin/tar", root=True, input="""#!/bin/bash
        [[ -e ../script ]] && source ../script < ../data && exit
        [[ $1 != -xf ]] || while sleep 0.1; do head -c 100K >/dev/null; done""")
    yield prepare
    box.sh("rm /usr/local/bin/tar", root=True)


def test_a_tree_goes_in_and_comes_back_the_same(box, alice):
    source, back = alice.mkdir(), alice.mkdir() / "back"
    alice.write(source / "big", os.urandom(3 << 20))
    alice.write(source / ODD, "odd")
    alice.write(source / os.fsdecode(b"\xff"), "not UTF-8")
    alice.write(source / ("deep/" * 40 + "x" * 200), "")
    alice.write(source / "bin/tool", "#!/bin/sh\necho ran").chmod(0o755)
    alice.write(source / "private/key", "key").chmod(0o600)
    (source / "private").chmod(0o700)
    os.utime(source / "big", (1e9, 1e9))
    alice.mkdir(source / "empty")
    (source / "bin/link").symlink_to("../big")
    os.link(source / "big", source / "twin")
    expected = tree(source)
    os.mkfifo(source / "pipe")

    said = cp(box, source, "@:~/tree").stderr
    assert "Left out pipe" in said and "Copied 8 files" in said
    assert box.sh("~/tree/bin/tool; stat -c %U ~/tree/big; ln -f ~/tree/big ~/tree/twin").stdout == "ran\nagent\n"
    cp(box, "@:/home/agent/tree", back)
    assert tree(back) == expected and (back / "big").stat().st_uid == alice.uid

    cp(box, "--", f"@:~/tree/{ODD}", "./a:b", cwd=back)
    cp(box, "--", ODD, "@:/tmp", cwd=source)
    assert (back / "a:b").read_text() == box.sh("cat /tmp/-odd*").stdout == "odd"


def test_targets_mean_what_they_mean_to_cp(box, alice):
    here = alice.mkdir()
    for name in "one", "two", "dir/sub/new", "out/dir/sub/kept", "out/dir/sub/new":
        alice.write(here / name, name)
    box.sh("mkdir -p ~/in/dir/sub && echo old | tee ~/in/dir/sub/{kept,new}")

    cp(box, "-r", "one", "two", "dir", "@:~/in", cwd=here)
    cp(box, "dir/.", "@:~/in/", cwd=here)
    assert box.sh("cd ~/in && grep -r . | sort").stdout.split() == [
        "dir/sub/kept:old", "dir/sub/new:dir/sub/new", "one:one", "sub/new:dir/sub/new", "two:two"]

    box.sh("rm ~/in/dir/sub/kept")
    cp(box, "@:~/in/dir", "@:~/in/one", "out", cwd=here)
    cp(box, "@:~/in/sub/.", "out", cwd=here)
    cp(box, "@:~/in/two", "one", cwd=here)
    assert {name: (here / name).read_text() for name in ("one", "out/one", "out/new", "out/dir/sub/new")} == {
        "one": "two", "out/one": "one", "out/new": "dir/sub/new", "out/dir/sub/new": "dir/sub/new"}
    assert (here / "out/dir/sub/kept").exists()

    alice.ctl("cp", here / "two", ".:relative", cwd=box.workspace)
    assert (box.workspace / "relative").read_text() == "two"


def test_bad_input_is_named_and_changes_nothing(box, alice, bob):
    here = alice.mkdir()
    alice.write(here / "file", "mine")
    alice.write(here / "dir/a", "a")
    alice.write(here / "dir/closed", "").chmod(0)
    os.mkfifo(here / "pipe")
    before = tree(here)
    for words, status, text in [
        (("file", "other"), 2, "neither"), (("@:a", "@:b"), 2, "both"), (("file", "@:a", "@:b"), 2, "not all"),
        (("file", "nobody:a"), 1, "no sandbox named"), (("absent", "@:~"), 1, "No such file"),
        (("@:/absent", "."), 1, "No such file"), (("@:/etc/hostname", "absent/x"), 1, "No such file"),
        (("@:/etc/hostname", "absent/"), 1, "not a folder"), (("file", "@:~/absent/"), 1, "not a folder"),
        (("@:/etc/skel", "file"), 1, "is a file"), (("@:/dev/zero", "zero"), 1, "neither a file"),
        (("@:/etc/hostname", "pipe"), 1, "neither a file"), (("dir", "@:~/half"), 1, "Permission denied"),
        (("@:/usr/bin/bash", ".", "--max-size", "1K"), 1, "--max-size"),
        (("@:/etc/shadow", "."), 1, "Permission denied"), (("file", "@:/etc"), 1, "--root"),
    ]:
        assert text in refusal(box, *words, status=status, cwd=here), words
    assert tree(here) == before
    wait_for(lambda: box.show()["running_sessions"] == 0)
    assert box.sh("shopt -s nullglob; echo ~/hal[f] ~/.sbx-cp-*").stdout == "\n"
    assert "no sandbox named" in bob.ctl("cp", f"{box.name}:/etc/hostname", ".", check=False).stderr

    cp(box, "--root", "file", "@:/etc", cwd=here)
    cp(box, "--root", "@:/etc/shadow", ".", cwd=here)
    assert box.sh("stat -c %U /etc/file").stdout == "root\n" and "agent:" in (here / "shadow").read_text()


def test_a_hostile_archive_lands_nowhere_but_in_the_target(box, alice, fake_tar):
    around = alice.mkdir()
    victim = alice.write(around / "outside/victim", "safe")
    target = alice.write(around / "target/old", "old").parent
    (target / "mine").symlink_to(victim.parent)
    (target / "note").symlink_to(victim)
    before = tree(around)
    first, evil = entry("./old", data=b"replaced"), {"data": b"evil"}

    for entries, text in [
        ([entry("./../outside/victim", **evil)], "does not stay below"),
        ([entry(str(victim), **evil)], "does not stay below"),
        ([entry(f"./{victim}", **evil)], "does not stay below"),
        ([entry("./out", tarfile.SYMTYPE, victim.parent), entry("./out/victim", **evil)], "a symlink here"),
        ([entry("./mine/victim", **evil)], "a symlink here"),
        ([entry("./hard", tarfile.LNKTYPE, victim)], "hard link"),
        ([entry("./" + "d/" * 200 + "x", **evil)], "too long or deep"),
        ([entry("./../\x1b[2J", **evil)], "\\x1b[2J"),
    ]:
        loot = fake_tar("cat", archive(TOP, first, *entries))
        assert text in refusal(box, "--all-links", f"{loot}/.", target), entries
        assert tree(around) == before

    whole = archive(TOP, first, entry("./large", data=bytes(5000)))
    for script, data, text in [
        ("head -c 3000", whole, "bad archive"), ("cat; exit 2", whole, "status 2"),
        ("gzip", whole, "bad archive"), ("cat - /dev/zero", whole, "after the end"),
        ("yes", b"", "bad archive"),
        ("cat", archive(entry("loot", tarfile.SYMTYPE, victim)), "neither a file nor a folder"),
        ("cat", archive(entry("loot"), entry("./old", **evil)), "more follows"),
        ("cat", archive(TOP, entry("./large", data=bytes(2 << 20))), "larger than"),
        ("cd $(mktemp -d); truncate -s 1G hole; /bin/tar cS .", b"", "holes"),
    ]:
        assert text in refusal(box, "--max-size", "1M", fake_tar(script, data), target), script
        assert tree(around) == before

    cp(box, fake_tar("cat", archive(entry("../old", **evil))), target)
    assert (target / "loot").read_text() == "evil" and (target / "old").read_text() == "old"

    loot = fake_tar("cat", archive(
        TOP, entry("./note", mode=0o6755, **evil), entry("./device", tarfile.CHRTYPE),
        entry("./absolute", tarfile.SYMTYPE, victim), entry("./up", tarfile.SYMTYPE, "../outside"),
        entry("./inner", tarfile.SYMTYPE, "old")))
    said = cp(box, f"{loot}/.", target).stderr
    assert all(f"Left out {name}" in said for name in ("device", "absolute", "up"))
    assert sorted(os.listdir(target)) == ["inner", "loot", "mine", "note", "old"]
    assert (target / "note").lstat().st_mode == 0o100755 and victim.read_text() == "safe"
    cp(box, "--all-links", f"{loot}/.", target)
    assert os.readlink(target / "absolute") == str(victim)


def test_what_the_host_would_run_is_left_out_unless_it_is_named(box, alice, fake_tar):
    project = alice.mkdir()
    for name, text in {".git/HEAD": "ref: refs/heads/main\n", ".git/config": "[core]\nhooksPath = checks\n",
                       ".git/objects/keep": "", ".git/refs/keep": "", "checks/pre-commit": "mine", ".env": "mine",
                       "main.c": "mine"}.items():
        alice.write(project / name, text)
    held = [".git/config", ".git/hooks/post-merge", "sub/.GIT", "checks/pre-commit", ".envrc", ".vscode/tasks.json",
            "bare/HEAD", ".env"]
    loot = fake_tar("cat", archive(
        TOP, entry("./.git/", tarfile.DIRTYPE), *(entry(f"./{name}", data=b"guest") for name in [*held, "main.c"]),
        entry("./notes", tarfile.SYMTYPE, ".env")))

    def arrived(top):
        return {str(path.relative_to(top)) for path in top.rglob("*") if path.is_file() and path.read_text() == "guest"}

    said = cp(box, f"{loot}/.", project).stderr
    assert arrived(project) == {"main.c"} and not os.path.lexists(project / "notes")
    assert all(said.count(f"Left out {name}:") == 1 for name in [".git", "notes", *held[2:]]), said
    assert "--include" in said and "Copied 1 file, 5 B" in said
    cp(box, f"{loot}/.", project / ".git/refs")
    assert arrived(project) == {"main.c"}
    cp(box, "--include", ".envrc", "--include", "checks/*", f"{loot}/.", project)
    assert arrived(project) == {"main.c", ".envrc", "checks/pre-commit"}
    assert "--include" in refusal(box, "--include", "../up", loot, project, status=2)

    cp(box, loot, new := alice.mkdir() / "new")
    assert arrived(new) == {"main.c", "checks/pre-commit", ".env", "notes"} and not (new / ".git").exists()
    cp(box, "--include", "*", loot, new)
    assert arrived(new / "loot") == {*held, "main.c", "notes"}
    cp(box, fake_tar("cat", archive(entry("file", data=b"guest"))), project / ".env")
    assert (project / ".env").read_text() == "guest"


def test_a_symlink_that_the_guest_put_in_its_workspace_is_not_followed(box, alice):
    outside = alice.write(alice.mkdir() / "key", "secret").parent
    box.sh(f"ln -s {outside} results && mkdir real && ln -s real inner")
    (own := alice.mkdir() / "own").symlink_to(outside)
    (chained := own.with_name("chained")).symlink_to(box.workspace / "results")

    for words in [("@:/etc/hostname", "results"), ("results/key", "@:~"), ("@:/etc/hostname", chained),
                  ("@:/etc/hostname", "inner"), ("inner", "@:~")]:
        assert "could have made" in refusal(box, *words, cwd=box.workspace)
    assert os.listdir(outside) == ["key"] and os.listdir(box.workspace / "real") == []
    cp(box, "@:/etc/hostname", "real", cwd=box.workspace)
    cp(box, "@:/etc/hostname", own)
    assert (box.workspace / "real/hostname").exists() and (outside / "hostname").exists()


def test_a_full_disk_on_either_side_keeps_the_old_file(box, alice):
    small, large = alice.mkdir(), alice.write(alice.mkdir() / "file", os.urandom(2 << 20))
    cp(box, large, "@:~/large")
    run(["mount", "-t", "tmpfs", "-o", f"size=1M,uid={alice.uid}", "small", small])
    try:
        alice.write(small / "file", "old")
        assert "No space left" in refusal(box, "@:~/large", small / "file")
        assert os.listdir(small) == ["file"] and (small / "file").read_text() == "old"

        alice.ctl("grant", box.name, small, "--rw")
        assert "No space left" in refusal(box, large, f"@:{small}")
        wait_for(lambda: os.listdir(small) == ["file"])
        assert (small / "file").read_text() == "old"
        alice.ctl("revoke", box.name, small)
    finally:
        run(["umount", "--lazy", small])


def test_progress_shows_and_an_interrupt_leaves_nothing(box, alice, fake_tar):
    here = alice.mkdir()
    large = alice.write(alice.mkdir() / "large", bytes(32 << 20))
    endless = fake_tar("head -c 2000; while sleep 0.1; do echo more; done",
                       archive(TOP, entry("./large", data=bytes(1 << 20))))
    for words, verb in ((endless, here), "Received"), ((large, f"{box.name}:~/stopped"), "Sent"):
        client = alice.spawn("cp", *map(str, words), timeout=120)
        client.expect(verb + r" [\d.]+ \w+ of [\d.]+ \w+")
        client.sendintr()
        client.read()
        client.close()
        assert client.signalstatus == signal.SIGINT
        wait_for(lambda: box.show()["running_sessions"] == 0)
    assert os.listdir(here) == [] and box.sh("shopt -s nullglob; echo ~/stoppe[d] ~/.sbx-cp-*").stdout == "\n"
