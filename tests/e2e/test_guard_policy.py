"""What the guard hides and protects, with real git on its mount. The last test does the same from a VM."""
import os
import random
import re
import shlex
import stat
import subprocess
import sys
import time

import pytest
from guarded import Guarded, settle
from harness import SOURCE, RpcError, wait_for

SECRET = "TOKEN=plum\n"
HOOK = "#!/bin/sh\necho planted\n"
PLANT = f"printf %s {shlex.quote(HOOK)}"
COMMIT = "git add -A && git commit -qm next"
REPOSITORY = f"git init -qb main . && echo one > file && {COMMIT}"
RISKY = r"printf '[core]\n\tfsmonitor = planted\n'"


def limit(name):
    value = re.search(rf"X\({name}, (\d+)(?: << (\d+))?,", (SOURCE / "proto/limits/protect.h").read_text())
    return int(value[1]) << int(value[2] or 0)


class Folder(Guarded):
    def guest(self, script, **options):
        """With the mount at the host's path, as in a VM: git writes that path into its files."""
        inner = f'mount --bind "$1" "$2"; cd "$2"; {script}'
        command = ["exec", "unshare", "-m", "bash", "-ec", inner, "-", str(self.seen), str(self.real)]
        return self.host(shlex.join(command), **options)

    def fails(self, *scripts):
        for script in scripts:
            result = self.guest(script, check=False)
            assert re.search("not permitted|Permission denied|No such file|not empty", result.stderr), (script, result)
            assert result.returncode != 0, script

    def write(self, **files):
        for path, text in files.items():
            (self.real / path).parent.mkdir(parents=True, exist_ok=True)
            (self.real / path).write_text(text)
        settle()

    def read(self, path):
        return (self.real / path).read_text() if os.path.lexists(self.real / path) else None

    def refuses(self, *paths):
        """Neither writing nor saving by rename changes them."""
        before = [self.read(path) for path in paths]
        for path in paths:
            self.guest(f"mkdir -p $(dirname {path}); {PLANT} > draft")
            self.fails(f"cp draft {path}", f"mv -T draft {path}")
        assert [self.read(path) for path in paths] == before

    def refusals(self):
        self.guest("true")
        return [event for event in self.events() if event["decision"] == "deny"]

    def assert_quiet(self):
        assert not self.refusals() and not self.sent("write.ask")


@pytest.fixture
def folder():
    with Folder() as guard:
        guard.answers["file.destroy"] = {"granted": True}
        yield guard


@pytest.fixture
def repo(folder):
    folder.host(REPOSITORY)
    return folder


def test_secrets_are_hidden_also_when_made_later_or_saved_by_rename(folder):
    folder.write(**{".env": SECRET, "a/id_rsa": SECRET, "a/id_rsa.pub": "", ".env.example": ""})
    assert folder.guest("find . -type f | sort").stdout.split() == ["./.env.example", "./a/id_rsa.pub"]
    folder.host("echo new > draft; mv draft .env; echo later > a/.env.local")
    folder.fails("cat .env", "stat a/.env.local", "cat a/id_rsa")
    assert sorted(folder.call("hidden.list")["hidden"]) == [".env", "a/.env.local", "a/id_rsa"]
    wait_for(lambda: any(event["action"] == "hidden" for event in folder.refusals()))


def test_a_secret_cannot_be_overwritten_deleted_or_given_another_name(folder):
    folder.write(**{"a/.env": SECRET})
    folder.fails("echo x > a/.env", "echo x >> a/.env", "echo x > b; mv b a/.env", "rm a/.env", "rm -r a",
                 "ln a/.env c", "ln -s a/.env d; cat d", "mkdir a/.env", "ln -s b a/.env", "chmod 644 a/.env",
                 "mv a/.env c", "mkdir e; mv -T e a")
    assert folder.read("a/.env") == SECRET


def test_a_parent_moves_only_while_its_secrets_stay_hidden(folder):
    folder.write(**{"a/b/.env": SECRET, "conf/prod.yaml": SECRET, "shown/.env": "shown"})
    folder.set_policy(hide=["conf/prod.yaml"], unhide=["open/**"], revealed=[{"path": "shown/.env", "writable": False}])
    folder.guest("mv a c; mkdir node_modules; mv shown old")
    folder.fails("cat c/b/.env", "mv c node_modules/c", "mv c open", "mv conf other", "mv c/b shown")
    assert folder.read("c/b/.env") == folder.read("conf/prod.yaml") == SECRET


def test_what_the_guest_made_is_its_own_until_the_host_changes_it(folder):
    folder.write(**{".env.example": "TOKEN=\n", "node_modules/a/test/key.pem": "test"})
    folder.guest("cp .env.example .env; sed -i s/=/=x/ .env; mkdir t; echo k > t/server.key; mv t u; cat u/server.key;"
                 "cat node_modules/a/test/key.pem; rm -r node_modules")
    folder.stop()
    folder.start()
    assert folder.guest("cat .env").stdout == "TOKEN=x\n"
    folder.assert_quiet()

    with open(folder.seen / ".env", "r+b", buffering=0) as held:
        folder.write(**{".env": SECRET})
        for use in (held.read, lambda: held.write(b"x"), lambda: os.utime(held.fileno())):
            with pytest.raises(OSError):
                use()
    folder.fails("cat .env", "touch .env")
    assert folder.read(".env") == SECRET


SPY = """
import os, sys
fd = os.open(sys.argv[1], os.O_RDWR | os.O_CREAT)
print(flush=True)
try:
    while not (seen := os.pread(fd, 100, 0)):
        if sys.argv[2] == "touch":
            os.utime(fd)
    print(seen)
except OSError:
    pass
"""


@pytest.mark.parametrize("busy", ["read", "touch"])
def test_a_guest_that_is_busy_on_its_own_file_does_not_catch_what_the_host_saves_into_it(folder, busy):
    for number in range(60):
        name = f".env.{number}"
        with subprocess.Popen([sys.executable, "-Sc", SPY, folder.seen / name, busy], stdout=subprocess.PIPE) as spy:
            spy.stdout.readline()
            time.sleep(0.005)
            (folder.real / name).write_text(SECRET)
            assert spy.stdout.read() == b""


def test_a_share_that_lies_in_a_folder_of_packages_is_protected_all_the_same(folder):
    folder.host("mkdir -p node_modules/patched")
    with Folder(real=folder.real / "node_modules/patched") as inside:
        inside.refuses(".envrc", ".vscode/tasks.json")
        inside.guest("mkdir -p node_modules/a; cp draft node_modules/a/.envrc")


def test_a_secrets_name_cannot_be_made_an_alias_of_a_visible_file(folder):
    folder.guest("echo > plain; ln plain twin; echo > .env.local; mkdir app d; ln -s ../.env.local app/.env;"
                 "ln -s plain link; ln -s ../plain d/x")
    folder.fails("ln plain .env", "ln .env.local other", "mv twin .env", "ln -s plain .env", "mv link .env")
    folder.set_policy(hide=["vault"])
    folder.fails("mv d vault")

    with open(folder.seen / "first", "w+b", buffering=0) as held:
        folder.guest("ln first second; rm first; mv second .env")
        folder.write(**{".env": SECRET})
        with pytest.raises(OSError):
            held.read()


def test_a_tracked_file_is_not_hidden_but_the_guest_cannot_make_one_tracked(repo):
    repo.host(f"echo public > .env.test; mkdir vault; echo public > vault/a; {COMMIT}")
    repo.write(**{".env": SECRET, "vault/b": SECRET})
    repo.set_policy(hide=["vault"])
    assert repo.guest("git status --short; cat .env.test vault/*").stdout == "public\n" * 2
    listed = repo.call("hidden.list")
    assert (sorted(listed["tracked"]), sorted(listed["hidden"])) == ([".env.test", "vault/a"], [".env", "vault/b"])
    repo.guest("git update-index --add --cacheinfo 100644,$(git hash-object -w file),.env; git commit -qm forged")
    repo.fails("cat .env")


def test_the_policy_changes_live(folder):
    folder.write(**{".env": SECRET, "vault/a": SECRET, "vault/b": SECRET})
    with open(folder.seen / "vault/a", "rb", buffering=0) as held:
        folder.set_policy(hide=["vault/"], unhide=[".env"])
        with pytest.raises(OSError):
            held.read()
    assert folder.guest("ls -A; cat .env").stdout == ".env\n" + SECRET

    folder.set_policy(unhide=[], revealed=[{"path": "vault/a", "writable": False}, {"path": ".env", "writable": True}])
    assert folder.guest("echo x >> .env; cat vault/*").stdout == SECRET
    folder.fails("echo x >> vault/a", "rm vault/a", "mv vault/a b", "echo > c; mv c vault/a", "cat vault/b")
    with pytest.raises(RpcError):
        folder.call("policy.set", hide=[1])
    folder.fails("cat vault/b")


def test_the_list_of_hidden_files_is_bounded(folder):
    folder.write(**{f"{number}.key": "" for number in range(limit("HIDDEN_LISTED"))})
    assert not folder.call("hidden.list")["truncated"]
    folder.write(**{"more.key": ""})
    listed = folder.call("hidden.list")
    assert listed["truncated"] and len(listed["hidden"]) == limit("HIDDEN_LISTED")
    assert folder.guest("ls").stdout == ""


def test_everyday_git_asks_nothing(repo):
    repo.host("git config core.pager less; git config branch.main.note kept")
    repo.guest(f"""
        echo /x-* > .gitignore; {COMMIT}; git config user.name 'A "B"'
        git init -q --bare x-far.git; git remote add origin "$PWD/x-far.git"; git push -qu origin main
        git remote add other git@example.test:a/b.git; git remote rename other third; git remote remove third
        git switch -qc config; echo two > two; {COMMIT}; git push -qu origin config; git branch -m hooks/fix
        git switch -q main; echo three > three; {COMMIT}; git switch -q hooks/fix
        GIT_SEQUENCE_EDITOR=true git rebase -qi main
        echo x >> file; git stash -q; git stash pop -q; git reset -q --hard
        git clone -qb main x-far.git x-clone; git -C x-clone pull -q; mv x-clone x-moved; git -C x-moved fetch -q
        git init -q x-new; test -z "$(git -C x-new config core.symlinks)"; git init -q x-new; rm -rf x-new x-moved
        git worktree add -q x-tree; (cd x-tree; echo four > four; {COMMIT}; git sparse-checkout set none)
        git worktree move x-tree x-tree2; git -C x-tree2 status -s; git worktree remove x-tree2
        git gc -q; git fsck --no-dangling""")
    repo.assert_quiet()
    assert repo.host("git config branch.main.remote; git config core.pager").stdout == "origin\nless\n"


def test_submodules_ask_nothing(repo):
    repo.host(f"mkdir ../lib ../deep; (cd ../deep; {REPOSITORY}); cd ../lib; {REPOSITORY};"
              f"git -c protocol.file.allow=always submodule -q add ../deep deep; {COMMIT}")
    repo.guest(f"""
        git config --global protocol.file.allow always
        git submodule -q add "${{PWD%/*}}/lib" vendor/lib
        git submodule -q update --init --recursive; {COMMIT}
        git submodule -q deinit -f vendor/lib; git submodule -q update --init --recursive
        git clone -q --recurse-submodules "$PWD" copy; cat copy/vendor/lib/deep/file
        git submodule -q add ../deep other; git mv other vendor/other; git -C vendor/other status -s""")
    repo.assert_quiet()
    assert repo.host("git -C vendor/lib/deep rev-parse --show-toplevel").stdout == f"{repo.real}/vendor/lib/deep\n"
    repo.refuses(".git/modules/vendor/lib/hooks/post-checkout", ".git/modules/vendor/lib/modules/deep/config",
                 ".git/modules/not-yet/hooks/post-checkout", "vendor/lib/.git")
    repo.fails("rm -r vendor/lib; ln -s /home vendor/lib", "ln -s ../../copy .git/modules/link",
               "mv .git/modules/other .git/modules/vendor/other")
    for place in ("/home", "../../hooks", "../../..", "../../../away/x", "../../../away/../vendor"):
        repo.fails(f"ln -sfn /home away; git config -f .git/modules/other/config core.worktree {place}")


# What husky 9 does at each `npm install`.
HUSKY = r"""
    git config core.hooksPath .husky/_; rm -f .husky/_/husky.sh; mkdir -p .husky/_; printf '*' > .husky/_/.gitignore
    echo 'sh -e "$(dirname "$(dirname "$0")")/$(basename "$0")"' > h; cp h .husky/_/h; rm h
    printf '#!/usr/bin/env sh\n. "$(dirname "$0")/h"' > .husky/_/pre-commit; chmod 755 .husky/_/pre-commit
    echo deprecated > .husky/_/husky.sh"""


def test_husky_and_checkouts_may_rewrite_what_is_there(repo):
    repo.host(f"""{HUSKY}; echo 'echo checked' > .husky/pre-commit; mkdir .vscode; echo [] > .vscode/tasks.json
                  echo x > env.sh; ln -s env.sh .envrc; {COMMIT}""")
    assert "checked" in repo.guest(f"{HUSKY}; echo two > file; {COMMIT}").stderr
    repo.guest("rm -r .vscode .envrc .husky/pre-commit; git reset -q --hard; git rm -q --cached .envrc;"
               "git commit -qm next; git worktree add -q tree; git clone -q . copy;"
               "mkdir -p node_modules/a/.vscode; echo x > node_modules/a/.vscode/tasks.json")
    repo.assert_quiet()
    assert repo.read("tree/.vscode/tasks.json") == repo.read("copy/.vscode/tasks.json") == "[]\n"
    assert repo.host("git status -suno; cat .envrc").stdout == "x\n"
    repo.refuses(".husky/pre-commit", ".husky/_/h", "tree/.husky/pre-commit", "env.sh")
    repo.fails("mv node_modules/a a")


def test_a_new_file_that_was_let_through_has_its_size_for_whoever_cached_its_name(repo):
    line = b"gitdir: ../.git/modules/sub\n"
    repo.guest("mkdir sub")
    with open(repo.seen / "sub/.git", "wb") as new:
        cached = os.open(new.name, os.O_PATH)
        new.write(line)
    settle()
    size = os.fstat(cached).st_size
    os.close(cached)
    assert size == len(line) and (repo.real / "sub/.git").read_bytes() == line


def test_a_checkout_that_changes_a_protected_file_keeps_the_old_one_and_asks(repo):
    repo.host(f"echo old > .envrc; {COMMIT}; git switch -qc other; echo new | tee .envrc > file; {COMMIT};"
              "git switch -q main")
    repo.guest("git switch -q other")
    assert (repo.read("file"), repo.read(".envrc")) == ("new\n", "old\n")
    assert repo.answer("write.ask", granted=True) == {"path": ".envrc", "change": "@@ -1 +1 @@\n-old\n+new\n"}
    assert repo.read(".envrc") == "new\n"


def test_hooks_tasks_and_agents_settings_cannot_be_written(repo):
    repo.host(f"echo true > .git/hooks/pre-push; chmod +x .git/hooks/pre-push; {PLANT} > .git/hooks/post-merge")
    repo.refuses(".git/hooks/pre-commit", ".git/hooks/pre-push", ".git/HOOKS/x", ".envrc", "a/b/.envrc",
                 ".vscode/tasks.json", ".claude/settings.json", ".claude/hooks/a.sh", ".mcp.json")
    repo.fails("ln draft .git/hooks/pre-commit", "ln .git/hooks/pre-push twin",
               "ln -s ../../draft .git/hooks/pre-commit",
               "mv .git/hooks/pre-commit.sample .git/hooks/pre-commit", "chmod +x .git/hooks/post-merge",
               "chmod -x .git/hooks/pre-push", "rm .git/hooks/pre-push", "mv .git/hooks .git/old", "mkfifo .envrc",
               "mkdir d; ln -s d a/.vscode", "ln -s ../.envrc .git/COMMIT_EDITMSG.new", "ln -s d link; mv link .cursor",
               "python3 -c 'import os; os.truncate(\".git/hooks/pre-push\", 1)'")
    repo.guest(f"{PLANT} > .git/hooks/pre-commit; echo x >> .git/hooks/pre-push; touch .envrc")
    assert repo.read(".git/hooks/pre-commit") is repo.read(".envrc") is None
    assert repo.read(".git/hooks/pre-push") == "true\n"
    repo.guest("mkdir -p src/hooks; echo x | tee src/hooks/use.js src/config .vscode/extensions.json Makefile")


@pytest.mark.parametrize("setup, hook", [
    ("git config core.hooksPath tools/hooks", "tools/hooks/pre-commit"),
    ("git config core.hooksPath $PWD/tools", "tools/pre-commit"),
    ("git config core.hooksPath '~/real/tools'", "tools/pre-commit"),
    ("git config core.hooksPath .", "pre-commit"),
    ("git config core.hooksPath tools/_", "tools/pre-commit"),
    ("git config core.hooksPath tools; git worktree add -q tree", "tree/tools/pre-commit"),
    ("git init -q a; git -C a config core.hooksPath ../tools", "tools/pre-commit"),
    ("git config include.path ../common; git config -f common core.hooksPath tools", "tools/pre-commit"),
    ("git config includeIf.onbranch:x.path ../tools/shared", "tools/shared"),
    ("mkdir tools; ln -s tools link; git config core.hooksPath link", "tools/pre-commit"),
    ("mkdir tools; rm -r .git/hooks; ln -s ../tools .git/hooks", "tools/pre-commit"),
    ("ln -s ../../tools/check .git/hooks/pre-commit", "tools/check"),
    ("mkdir tools; ln -s tools .vscode", "tools/tasks.json"),
])
def test_what_the_hosts_settings_and_symlinks_lead_to_is_protected(repo, setup, hook):
    repo.host(setup)
    repo.refuses(hook)
    if "/" in hook:
        place = os.path.dirname(hook)
        repo.host(f"rm -r {place}")
        repo.fails(f"mkdir made; ln -s made {place}", f"cp draft made/{os.path.basename(hook)}; mv -T made {place}")
    repo.guest("echo two > file")


def test_a_folder_of_hooks_is_protected_from_the_moment_that_it_is_named(repo):
    repo.guest("mkdir tools; echo a > tools/a")
    with open(repo.seen / "tools/a", "ab", buffering=0) as held:
        repo.host("git config core.hooksPath tools; echo true > check; ln check .git/hooks/pre-commit")
        repo.refuses("tools/pre-commit")
        with pytest.raises(PermissionError):
            held.write(b"planted")
    repo.fails("cp draft check", "git config --unset core.hooksPath", "rm .git/config", "mv .git elsewhere",
               "mkdir -p b/tools; cp draft b/tools/pre-commit; git worktree add -q c; cp c/.git b/.git")
    assert repo.read("b/.git") is None


def test_taking_permissions_away_blinds_no_check(repo):
    repo.host("git config core.hooksPath tools; mkdir -p tools a/b; echo secret > a/b/.env")
    repo.guest("chmod 0 .git; chmod 300 a/b; mkdir node_modules")
    repo.fails("mv a node_modules/a")
    repo.refuses("tools/pre-commit")
    repo.stop()
    repo.start()
    repo.fails("cp draft tools/pre-commit")
    repo.guest("chmod 755 .git; echo two > file")
    repo.fails("chmod 0 .git/config")


def test_git_settings_that_run_something_are_refused_however_they_arrive(repo):
    before = repo.read(".git/config")
    repo.fails("git config core.fsmonitor planted", "git config alias.st '!planted'", "git config include.path ../a",
               "git remote add a 'ext::planted'", "git config core.worktree /home", "git config core.hooksPath a",
               f"{RISKY} | cat >> .git/config", f"{RISKY} | cat > .git/config.worktree", "ln -sf ../file .git/config",
               "cp .git/config a; ln a b; mv a .git/config")
    assert repo.read(".git/config") == before and repo.read(".git/config.worktree") is None
    repo.guest(r"printf '[user]\nname = B\n' >> .git/config")
    assert repo.host("git config user.name").stdout == "B\n"


@pytest.mark.parametrize("arrival", ["mv a/config .git/config", "ln a/config b; rm a/config; mv b .git/config",
                                     "mkdir c; mv a c/.git", "mkdir a/objects a/refs; echo > a/HEAD"])
def test_a_descriptor_from_before_a_check_cannot_write_after_it(repo, arrival):
    repo.guest("mkdir a")
    with open(repo.seen / "a/config", "wb", buffering=0) as held:
        held.write(b"[core]\n")
        repo.guest(arrival)
        with pytest.raises(PermissionError):
            held.write(b"fsmonitor = planted\n")
    assert repo.host("grep -r planted .", check=False).returncode == 1


def test_git_cannot_be_led_to_a_folder_of_the_guests(repo):
    repo.guest(f"mkdir -p own/objects own/refs sub; {RISKY} > own/config; git worktree add -q tree;"
               "ln -s /tmp away; git init -q nested")
    for target in ("../own", "/tmp", "../../.git/modules/a", "../away/.git/modules/a", "../away/../.git/modules/a"):
        repo.fails(f"echo gitdir: {target} | cat > sub/.git", f"echo gitdir: {target} > a; mv a tree/.git")
    repo.fails("echo ../own | cat > .git/commondir", "echo ../../../own | cat > .git/worktrees/tree/commondir",
               f"{RISKY} | cat > .git/worktrees/tree/config.worktree", "ln -s ../own sub/.git", "mv own sub/.git",
               "cp .git/HEAD own/", "cp .git/HEAD a; mv a own/HEAD", "ln -s refs/heads/main own/HEAD",
               "mkdir own/worktrees", "mv .git/worktrees/tree own/refs/tree",
               "git -C nested config core.fsmonitor planted")
    repo.refuses("nested/.git/hooks/post-checkout")

    # With its `.git` spoilt, git would take the top folder itself for a bare repository.
    repo.fails(f"cp .git/HEAD .; mkdir objects hooks; {PLANT} > hooks/post-update; mkdir refs")
    repo.guest("git init -q --bare bare")
    repo.refuses("bare/hooks/pre-receive", "bare/config")


def test_a_folder_is_judged_by_where_it_is_renamed_to(repo):
    repo.host("git init -q theirs; echo true > theirs/.git/hooks/pre-commit; echo x > theirs/.envrc")
    repo.guest(f"mkdir a b; {PLANT} | tee a/tasks.json > b/pre-commit; rm -r .git/hooks; mv theirs moved; mkdir .zed")
    swap = "import ctypes, os; c = ctypes.CDLL(None, use_errno=True);" \
           "assert c.renameat2(-100, b'.zed', -100, b'a', 2) == 0, os.strerror(ctypes.get_errno())"
    repo.fails("mv a .vscode", "mv b .git/hooks", "mv b .husky", "mv moved/.git/hooks .git/hooks",
               f'python3 -c "{swap}"')
    repo.guest("mv a/tasks.json a/extensions.json; mv a .vscode")


def test_a_share_that_is_a_git_folder_is_protected_as_one(repo):
    with Folder(real=repo.real / ".git") as inside:
        inside.refuses("hooks/pre-commit", "config", "worktrees/a/commondir")
        inside.guest("git config user.name B")


def test_an_approval_writes_what_was_shown_and_a_denial_nothing(repo):
    hook = repo.real / ".git/hooks/pre-commit"
    repo.guest(f"{PLANT} > draft; chmod +x draft")
    repo.fails("mv draft .git/hooks/pre-commit")
    repo.answer("write.ask", granted=False)
    assert not hook.exists()

    repo.fails("mv draft .git/hooks/pre-commit", "mv draft .git/hooks/pre-commit")
    repo.guest("echo swapped > draft")
    shown = repo.answer("write.ask", granted=True)
    assert shown["change"] == "new file, mode 755\n@@ -0,0 +1,2 @@\n+#!/bin/sh\n+echo planted\n"
    assert (hook.read_text(), stat.S_IMODE(hook.stat().st_mode), len(repo.sent("write.ask"))) == (HOOK, 0o755, 2)

    repo.fails("rm .git/hooks/pre-commit")
    assert repo.answer("write.ask", granted=True)["change"].startswith("removed\n") and not hook.exists()

    repo.fails("git config core.editor first", "git config core.editor second")
    assert "+\teditor = second" in repo.answer("write.ask", granted=True)["change"]
    assert repo.host("git config core.editor").stdout == "second\n"


def test_an_approval_does_not_undo_what_happened_meanwhile(folder):
    folder.guest("mkdir a; echo guest > a/.envrc")
    folder.write(**{"a/.envrc": "host\n"})
    folder.answer("write.ask", granted=True)
    assert folder.read("a/.envrc") == "host\n"
    wait_for(lambda: any("has changed since" in event.get("detail", "") for event in folder.refusals()))

    folder.guest("mkdir b c; echo guest > b/.envrc; rmdir b; ln -s c b")
    folder.answer("write.ask", granted=True)
    assert folder.read("c/.envrc") is None


def test_what_cannot_be_shown_whole_is_not_asked(folder):
    folder.fails(r"printf 'a\0b' | cat > .envrc", r"printf '\377' | cat > .envrc",
                 f"yes | head -c {limit('PROTECTED_CHANGE_BYTES')} > .envrc")
    result = folder.guest(f"(echo a; head -c {limit('PROTECTED_BYTES')} /dev/zero) > .envrc", check=False)
    assert "too large" in result.stderr
    assert not folder.sent("write.ask") and folder.read(".envrc") is None

    most = limit("PROTECTED_REQUESTS")
    folder.guest(f"for n in $(seq {most + 1}); do echo a > $n.code-workspace; done")
    wait_for(lambda: any(event["target"].endswith(f"{most + 1}.code-workspace") for event in folder.refusals()))
    assert len(folder.sent("write.ask")) == most


def test_the_settings_check_reads_a_file_as_git_does(repo):
    """Of random files that may hide core.editor, the guard takes none in which git finds it, and all that are clean."""
    pieces = ["\n[user]name=", "\n[user]\nname = a", "[core]editor=x", "\n[core]", "editor", '[color "a', '"]', '"',
              "\\", "\\\\", "\n", "\n", "\r\n", "\r", "#", ";", " ", "\t", "\f", "=", "[", "]", "\n[user]"]
    generator = random.Random(1)
    verdicts = {}
    for number in range(400):
        text = ("[user]name=" + "".join(generator.choices(pieces, k=generator.randint(1, 6)))).encode()
        (repo.folder / f"{number}.sample").write_bytes(text)
        (repo.seen / "draft").write_bytes(text)
        try:
            (repo.seen / "draft").rename(repo.seen / ".git/config.worktree")
            verdicts[number] = text, True
        except PermissionError:
            verdicts[number] = text, False

    script = "cd ..; for n in $(seq 0 399); do git config -f $n.sample -l --name-only || echo bad; echo ===; done"
    for (text, taken), names in zip(verdicts.values(), repo.host(script).stdout.split("===\n")):
        clean = all(name == "user.name" or name.startswith("color.") for name in names.split("\n")[:-1])
        assert taken == clean or (clean and b"[color" in text), (text, names)
    assert 100 < sum(taken for _, taken in verdicts.values()) < 300


def test_in_a_vm_git_works_and_neither_a_secret_nor_a_hook_gets_through(alice, make_box):
    box = make_box("--guard", start=False)
    identity = "git config --global user.name A; git config --global user.email a@example.test"
    alice.run(["bash", "-ec", f"""git init -qb main; {HUSKY}; echo true > .husky/pre-commit
               echo '.env\nx-*' > .gitignore
               echo old > .envrc; echo TOKEN= > .env.example; mkdir app; git add -A
               git -c user.name=A -c user.email=a@example.test commit -qm first"""], cwd=box.workspace)
    alice.write(box.workspace / ".env", SECRET)
    box.sh(f"""set -e; {identity}; {HUSKY}; cp .env.example app/.env; cat app/.env; echo two > file; {COMMIT}
               git init -q --bare x-far; git remote add origin "$PWD/x-far"; git push -qu origin main
               git clone -qb main x-far x-clone; git worktree add -q x-tree; rm .envrc; git checkout -q .envrc
               git -c protocol.file.allow=always submodule -q add -b main "$PWD/x-far" lib; {COMMIT}
               test -z "$(git status -s)$(git -C x-tree status -s)$(git -C x-clone status -s)" """)
    assert not alice.json("requests", box.name)

    alice.write(box.workspace / "app/.env", SECRET)
    result = box.sh("""echo 3 > /proc/sys/vm/drop_caches; grep -r plum .; rm -f .env; echo x > .env
                       git config -f .git/config core.fsmonitor planted || echo refused
                       echo new | cat > .envrc || echo refused""", root=True)
    assert result.stdout == "refused\n" * 2
    assert [(box.workspace / name).read_text() for name in (".env", ".envrc")] == [SECRET, "old\n"]
    assert "planted" not in (box.workspace / ".git/config").read_text()

    request, = wait_for(lambda: [found for found in alice.json("requests", box.name) if found["target"].endswith("rc")])
    assert "-old\n+new" in request["change"]
    alice.ctl("approve", request["id"])
    wait_for(lambda: box.sh("cat .envrc").stdout == "new\n")
