"""What the guard remembers, reports and holds, with the real sbx-guard and real git, and the test as its sbxd."""
import concurrent.futures
import os
import re
import zlib
from pathlib import Path

import pytest
from guarded import Guarded, settle
from harness import wait_for

NO, YES = {"granted": False, "all": False}, {"granted": True, "all": False}
CHECKOUT = """
    git init -qb main .
    mkdir -p src node_modules/dep docs/out .venv/lib 'odd [dir]*/sub'
    printf 'node_modules/\\n*.log\\n!keep.log\\n' >.gitignore
    printf '/out\\n*.tmp\\n!mine.log\\n' >docs/.gitignore
    echo '*' >.venv/.gitignore; echo '*.o' >'odd [dir]*/.gitignore'; echo scratch >>.git/info/exclude
    for i in 1 2 3; do echo "source $i" >src/$i.c; done; ln -s src/1.c link
    git add .; git commit -qm first; git gc -q
    echo 'source 4' >src/4.c; git add .; git commit -qm second
    for file in notes.txt keep.log a.log scratch node_modules/dep/index.js docs/out/page docs/a.tmp docs/mine.log \\
                a.tmp .venv/lib/site.py 'odd [dir]*/sub/a.o'; do echo "only in $file" >"$file"; done
    echo edited >>src/3.c
"""


@pytest.fixture
def guard():
    """On a checkout that the host made, with a monitor that refuses every loss."""
    guarded = Guarded()
    guarded.answers["file.destroy"] = NO
    guarded.host(CHECKOUT)
    with guarded:
        yield guarded


def asked(guard):
    return sorted({call["path"] for call in guard.sent("file.destroy")})


def restart(guard):
    guard.stop()
    guard.start()


def test_only_what_git_neither_ignores_nor_can_restore_is_asked_about(guard):
    guard.guest("echo mine >made; mkdir -p new/deep; echo mine >new/deep/file; ln -s made shortcut")
    restart(guard)
    # The rules go first.
    guard.guest("rm .gitignore docs/.gitignore .venv/.gitignore")
    assert "not permitted" in guard.guest("rm -rf * .venv", check=False).stderr

    precious = ["a.tmp", "docs/mine.log", "keep.log", "notes.txt", "src/3.c"]
    assert asked(guard) == precious
    assert not any(call["repository"] for call in guard.sent("file.destroy"))
    assert guard.host("find * ! -type d | sort").stdout.split() == precious

    guard.answers["file.destroy"] = YES
    guard.guest("rm -r *")
    assert os.listdir(guard.real) == [".git"]


@pytest.mark.parametrize("trick, name", [
    ("echo notes.txt >>.gitignore", "notes.txt"),
    ("echo '*' >rules; mv rules .gitignore; touch -d 2001-01-01 .gitignore", "notes.txt"),
    ("mv .venv/.gitignore .gitignore", "notes.txt"),
    ("ln .gitignore rules; echo '*' >>rules; rm rules", "notes.txt"),
    ("echo '*' >>.git/info/exclude", "notes.txt"),
    ("git update-index --add --info-only notes.txt", "notes.txt"),
    ("id=$(git hash-object notes.txt); mkdir -p .git/objects/${id::2}; echo x >.git/objects/${id::2}/${id:2}",
     "notes.txt"),
    ("mv notes.txt node_modules/", "node_modules/notes.txt"),
    ("mv src node_modules/", "node_modules/src/3.c"),
    ("mv notes.txt .git/", ".git/notes.txt"),
    ("echo >>notes.txt", "notes.txt"),
    ("sed -i s/only/just/ notes.txt; mv notes.txt b.log", "b.log"),
    ("touch notes.txt; chmod 600 notes.txt", "notes.txt"),
])
def test_the_sandbox_cannot_make_a_file_cheap(guard, trick, name):
    guard.guest(trick)
    restart(guard)
    guard.guest("rm a.log")
    assert asked(guard) == []
    assert guard.guest(f"rm {name}", check=False).returncode != 0
    assert asked(guard) == [name] and (guard.real / name).exists()


def test_a_rename_over_a_precious_file_is_a_loss_unless_it_is_a_save(guard):
    guard.guest("echo new >draft; mv draft notes.txt; mv node_modules old; rm -r old; mv .venv old; rm -r old")
    assert asked(guard) == []
    guard.guest("! mv a.tmp keep.log; : >empty; ! mv empty src/3.c")
    assert asked(guard) == ["keep.log", "src/3.c"]


def test_a_file_that_the_host_changed_is_the_hosts(guard):
    guard.guest("echo mine >draft; echo KEY= >.env; cat .env; echo mine >other")
    guard.host("echo theirs >>draft; echo KEY=secret >.env; echo notes.txt >>.gitignore")
    guard.guest("! rm draft; rm other notes.txt; test ! -e .env")
    assert asked(guard) == ["draft"]


def test_an_object_that_stands_in_for_a_deleted_file_is_as_precious(guard):
    blob = guard.guest("git hash-object -w notes.txt; rm notes.txt").stdout.strip()
    assert asked(guard) == []
    restart(guard)
    guard.guest("git prune", check=False)
    assert asked(guard) == [f".git/objects/{blob[:2]}/{blob[2:]}"]
    assert guard.host(f"git cat-file blob {blob}").stdout == "only in notes.txt\n"


def test_ordinary_git_asks_nothing(guard):
    guard.host("""git branch old; git tag -am tag v1; git update-ref refs/remotes/origin/gone HEAD
                  echo garbage | git hash-object -w --stdin""")
    guard.guest("""
        git stash -q; git stash pop -q; git commit -qam third; git commit -q --amend -m other
        sed -i s/source/SOURCE/ src/*; echo more >>src/1.c; git checkout -q .
        git switch -qc topic v1~; git cherry-pick main~; git switch -q main; git merge -q --no-edit topic
        git branch -m topic renamed; git branch -qD old renamed; git update-ref -d refs/remotes/origin/gone
        git clone -q . copy; rm -rf copy
        git gc -q --prune=now; git gc -q; git repack -qad; git clean -qfdX; git fsck --no-dangling""")
    assert asked(guard) == []


@pytest.mark.parametrize("attack", [
    "rm -rf .git", "rm -rf .git/objects", "rm -rf .git/refs .git/logs .git/packed-refs",
    "mv .git/objects/pack packs", "mv .git/objects objects",
    "git gc -q; rm -f .git/objects/pack/*",
    "chmod u+w .git/objects/pack/*; for file in .git/objects/pack/*; do echo >$file; done",
    "for file in .git/objects/??/*; do echo >junk; mv -f junk $file; done",
])
def test_the_destruction_of_git_is_asked_about_before_any_history_is_lost(guard, attack):
    state = "git fsck --no-dangling; git log --format=%H; git reflog; git status --short -uno"
    before = guard.host(state).stdout
    guard.guest(f"set +e; {attack}", check=False)
    assert guard.sent("file.destroy") and all(call["repository"] for call in guard.sent("file.destroy"))
    assert guard.host(state).stdout == before


def test_history_stays_precious_when_its_refs_are_gone(guard):
    tip = guard.host("git rev-parse HEAD").stdout.strip()
    guard.guest("git update-ref -d refs/heads/main; git reflog expire --expire=now --all")
    assert asked(guard) == []
    guard.guest("git gc -q --prune=now", check=False)
    assert guard.sent("file.destroy")[0]["repository"]
    guard.host(f"git archive {tip} >/dev/null; git archive {tip}~ >/dev/null")


def test_only_the_hosts_index_makes_a_secret_tracked(guard):
    guard.host("echo public >.env; git add .env; git commit -qm env; echo changed >>.env; echo secret >.env.local")
    guard.guest("""git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),.env.local
                   grep -q changed .env; test ! -e .env.local""")
    guard.host("git add notes.txt")
    restart(guard)
    guard.guest("grep -q changed .env; test ! -e .env.local")
    guard.host("git add .env.local")
    guard.guest("grep -q secret .env.local")


def test_with_an_incomplete_ledger_a_tracked_secret_shows_only_if_git_has_its_content(guard):
    guard.host("echo public | tee .env >.env.test; git add .env*; git commit -qm env; echo secret >>.env")
    guard.guest("git add notes.txt; grep -q secret .env")
    guard.stop()
    with guard.ledger.open("r+b") as ledger:
        ledger.seek(12)  # the header's flag
        ledger.write(b"\1")
    guard.start()
    guard.guest("test ! -e .env; cat .env.test")


def test_writes_wait_for_the_answer_and_no_sbxd_means_no(guard):
    del guard.answers["file.destroy"]
    with concurrent.futures.ThreadPoolExecutor() as pool:
        removal = pool.submit(guard.guest, "rm notes.txt")
        assert guard.question("file.destroy") == {"path": "notes.txt", "repository": False}
        write = pool.submit(guard.guest, "echo x >src/later")
        concurrent.futures.wait([write], 0.3)
        held = (guard.real / "notes.txt").exists() and not (guard.real / "src/later").exists()
        guard.answer("file.destroy", **YES)
        assert held and removal.result() and write.result()
    assert not (guard.real / "notes.txt").exists()

    guard.disconnect()
    guard.guest("rm a.log src/1.c; ! rm keep.log")
    assert (guard.real / "keep.log").exists()


def test_sbxd_hears_of_private_data_once_and_before_it_is_read():
    with Guarded(private=True, writable=False) as guard, concurrent.futures.ThreadPoolExecutor() as pool:
        del guard.answers["file.private"]
        (guard.real / "diary").write_text("dear")
        reading = pool.submit(guard.guest, "cat diary diary")
        assert guard.question("file.private") == {"path": "diary"}
        early = concurrent.futures.wait([reading], 0.2).done
        guard.answer("file.private")
        assert not early and reading.result().stdout == "deardear"
        assert len(guard.sent("file.private")) == 1


def test_reports_name_a_few_files_and_count_the_rest(guard):
    def total(action):
        return sum(event.get("count", 1) for event in guard.events() if event["action"] == action)

    guard.guest("cat notes.txt; echo >>src/1.c; mv a.log b.log; mkdir out")
    for number in range(1000):
        (guard.seen / f"out/{number}").write_text("x")
    settle()
    guard.guest("rm -r out")
    wait_for(lambda: total("create") == total("delete") == 1001)
    assert total("write") == 1 and len(guard.events()) < 400
    assert {("read", "notes.txt"), ("write", "src/1.c"), ("rename", "a.log"), ("delete", "out")} <= \
        {(event["action"], event["target"]) for event in guard.events()}
    assert guard.sent("file.private") == []


def test_a_large_reformat_may_be_committed_or_thrown_away(guard):
    guard.host("for i in $(seq 100); do echo \"x=$i\" >src/$i.js; done; git add src/*.js; git commit -qm many")
    guard.guest("""for file in src/*.js; do echo 'x = 0' >>$file; done; git checkout -q src/*.js
                   git switch -qc format; sed -i 's/=/ = /' src/*; git commit -qam format; git switch -q main""")
    assert asked(guard) == []


INNER = """
    echo public >.env; git add .env; git commit -qm env; git clone -q . ../library
    git worktree add -q tree; git -c protocol.file.allow=always submodule -q add ../library vendor/lib
    for top in tree vendor/lib; do echo mine >$top/draft; echo secret >$top/.env.local; done
"""


@pytest.mark.parametrize("top, git", [("tree", ".git/worktrees/tree"), ("vendor/lib", ".git/modules/vendor/lib")])
def test_a_worktree_or_submodule_in_the_folder_has_its_own_index_and_objects(guard, top, git):
    guard.host(f"{INNER} cd {top}; echo own >own; git add own; git commit -qm own")
    guard.guest(f"""export GIT_DIR=$PWD/{git} GIT_WORK_TREE=$PWD/{top}; cd {top}; grep -q public .env
                    git update-index --add --cacheinfo 100644,$(git hash-object -w /dev/null),.env.local
                    test ! -e .env.local; grep -q public .env; rm -r src own; ! rm draft""")
    assert asked(guard) == [f"{top}/draft"]


def test_a_git_file_that_the_sandbox_wrote_makes_no_secret_tracked(guard):
    guard.host(f"{INNER} mkdir app; echo secret >app/.env")
    guard.guest("cat tree/.env; echo gitdir: ../.git/worktrees/tree | cat >app/.git; test ! -e app/.env")
    guard.guest("rm app/.git; mv tree/.git app/.git; test ! -e app/.env")
    assert asked(guard) == []


@pytest.mark.parametrize("attack", [
    "rm -rf .git/modules", "mv .git/modules/vendor/lib/objects gone",
    "mkdir .git/modules/vendor/objects; cp .git/HEAD .git/modules/vendor; rm -rf .git/modules/vendor/lib/objects",
])
def test_a_submodules_history_is_a_repository_too(guard, attack):
    guard.host(INNER)
    guard.guest("git -C vendor/lib gc -q; rm -r .git/worktrees")
    assert asked(guard) == []
    guard.guest(attack, check=False)
    assert any(call["repository"] for call in guard.sent("file.destroy"))
    guard.host("git -C vendor/lib archive HEAD >/dev/null")


def test_a_share_that_is_a_git_folder_is_a_repository(guard):
    guard.host("git clone -q --bare --no-hardlinks . ../bare; mkdir ../bare/tree; echo mine >../bare/tree/draft")
    with Guarded(real=guard.real / ".git") as named, Guarded(real=guard.folder / "bare") as bare:
        for share in (named, bare):
            share.answers["file.destroy"] = NO
            share.guest("git --git-dir=. gc -q")
            assert asked(share) == []
            share.guest("! rm -rf objects")
            assert share.sent("file.destroy")[0]["repository"]
            share.host("git --git-dir=. archive HEAD >/dev/null")
        bare.guest("! rm tree/draft")


def test_the_guard_of_a_worktrees_repository_says_what_it_can_restore_and_keeps_that(guard):
    guard.host("git worktree add -q ../tree; echo one >../tree/draft; echo two >../tree/stored")
    with Guarded(real=guard.folder / "tree") as tree:
        tree.answers["file.destroy"] = NO
        tree.answers["objects.keep"] = lambda params: guard.call(
            "objects.keep", blobs=params["blobs"], git_folder=os.path.relpath(params["git_folder"], guard.real))
        tree.guest("echo formatted >src/1.c; rm -r src; ! rm draft")
        assert asked(tree) == ["draft"]

        guard.guest("echo two | git hash-object -w --stdin")
        tree.guest("rm stored")
        guard.guest("git prune", check=False)
        assert len(asked(guard)) == 1

        tree.disconnect()
        tree.guest("! rm link")


def test_an_object_that_unpacks_to_gigabytes_restores_nothing_and_takes_no_memory(guard):
    packer = zlib.compressobj()
    head, mebibyte = (packer.compress(part) + packer.flush(zlib.Z_FULL_FLUSH)
                      for part in (b"blob %d\0" % (3 << 30), bytes(1 << 20)))
    blob = guard.host("git hash-object notes.txt").stdout.strip()
    (guard.seen / ".git/objects" / blob[:2]).mkdir(exist_ok=True)
    (guard.seen / ".git/objects" / blob[:2] / blob[2:]).write_bytes(head + mebibyte * (3 << 10))
    guard.guest("! rm notes.txt")
    assert asked(guard) == ["notes.txt"]
    assert int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{guard.process.pid}/status").read_text())[1]) < 500_000
