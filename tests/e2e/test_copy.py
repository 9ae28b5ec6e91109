"""Private copies: --copy, --copy-from, diff, apply, and rm's warning. The tests share one VM, and each adds a copy."""
import os
import secrets
import signal
import stat
from pathlib import Path

import pexpect
import pytest
from harness import RpcError, wait_for

BINARY = bytes(range(256)) * 1200
LINES = "".join(f"line {number}\n" for number in range(1, 21))
GIT = "git() { command git -c user.name=Tester -c user.email=t@example.test -c init.defaultBranch=main \"$@\"; }; "


class Project:
    """A folder of the user's, and its copy in a sandbox."""

    def __init__(self, user, script, repository=True):
        self.user = user
        self.path = user.mkdir()
        self.name = None
        user.write(self.path / "text", LINES)
        self.host(("git init -q; git add -A; git commit -qm first; " if repository else "") + script)

    def host(self, script):
        return self.user.run(["bash", "-ec", GIT + script], cwd=self.path).stdout

    def guest(self, script):
        return self.user.ctl("exec", self.name, "--cwd", self.path, "--", "bash", "-ec", GIT + script).stdout

    def ctl(self, command, *args, **options):
        return self.user.ctl(command, self.name, "--only", self.path, *args, **options)

    def refused(self, *args):
        """What a failing `apply` says. It must have changed nothing, in .git either."""
        before = self.state()
        result = self.ctl("apply", *args, check=False)
        assert result.returncode == 1 and self.state() == before, result.stderr
        return result.stderr

    def state(self):
        return {path.relative_to(self.path): (path.lstat().st_mode, os.readlink(path) if path.is_symlink() else
                                              path.is_file() and path.read_bytes()) for path in self.path.rglob("*")}


@pytest.fixture(scope="module")
def main(alice):
    """The workspace of the sandbox that `run --copy` has made. `said` is what that printed."""
    project = Project(alice, """
        echo committed >tracked.env; echo build/ >.gitignore; git add -A; git commit -qm second; git tag -am one v1
        echo s3cret >tracked.env; echo s3cret >.env; git add .env; git stash -q
        echo s3cret | tee tracked.env .env id_rsa notes.private; echo example >.env.example
        git remote add origin https://me:s3cret@forge.test/a.git; git config http.extraHeader 'Authorization: s3cret'
        git config credential.helper '!echo s3cret'; echo s3cret | tee .git/FETCH_HEAD .git/hooks/pre-push
        echo uncommitted >>text; mkdir build empty; echo ignored >build/out; printf '#!/bin/sh\\n' >tool
        chmod 4755 tool; ln -s text link; ln -s .env leak; mkfifo pipe; echo odd >$'caf\\xe9 \\n'
        git init -q nested; git -C nested remote add origin https://s3cret@forge.test/b.git; echo in >nested/file""")
    project.name = project.path.name
    project.before = project.state()
    project.said = alice.ctl("run", "--copy", "--hide", "*.private", "--cpus", "1", "--", "pwd", cwd=project.path)
    yield project
    alice.ctl("rm", "-f", project.name, check=False)


@pytest.fixture
def add(alice, main):
    """add(script, repository=True): another folder, copied into the running sandbox."""
    made = []

    def make(script="", **options):
        project = Project(alice, script, **options)
        project.name = main.name
        project.said = alice.ctl("set", main.name, "--copy-from", project.path)
        made.append(project)
        return project
    yield make
    for project in made:
        alice.ctl("set", main.name, "--no-copy-from", project.path)


def test_the_tree_and_its_history_arrive_without_secrets(alice, main):
    assert main.said.stdout == f"{main.path}\n"
    hidden = next(line for line in main.said.stderr.splitlines() if line.startswith("Hidden"))
    assert sorted(hidden.partition(": ")[2].split(", ")) == [".env", "id_rsa", "notes.private"]
    assert "go as last committed: tracked.env" in main.said.stderr

    assert main.guest("""
        git log --format=%s v1; git branch --show-current; git remote get-url origin
        tail -qn1 text tracked.env build/out .env.example nested/file caf*
        stat -c %a tool; readlink link; test -d empty; git status -s -- text; git fsck
        grep -rl s3cret . || git cat-file --batch-all-objects --batch | grep -ac s3cret || true
        """).split("\n") == [
        "second", "first", "main", "https://forge.test/a.git", "uncommitted", "committed", "ignored", "example", "in",
        "odd", "755", "text", " M text", "0", ""]
    assert main.state() == main.before
    assert alice.json("show", main.name)["grants"] == []
    assert {"remotes": ["forge.test:443"], "private_read": None}.items() <= alice.json("monitor", main.name).items()


def test_run_finds_the_copy_again_and_never_shares_the_folder(alice, main):
    main.guest("touch mark")
    for options in [], ["--copy"], ["-w", main.path]:
        assert alice.ctl("run", *options, "--", "ls", "mark", cwd=main.path).stdout == "mark\n"
    assert {"path": f"{main.path}/mark", "change": "added"}.items() <= \
        next(row for row in alice.json("diff", ".", cwd=main.path) if row["path"].endswith("/mark")).items()
    assert f"{main.path} (copy)" in alice.ctl("ls").stdout
    assert "cannot both share" in alice.ctl("set", main.name, "-w", main.path, check=False).stderr
    assert "would overlap" in alice.ctl("set", main.name, "--mount", f"{main.path}:rw", check=False).stderr
    assert "would overlap" in alice.ctl("grant", main.name, main.path, "--rw", check=False).stderr
    assert "works on a private copy" in alice.ctl("run", "-n", main.name, "--no-copy", check=False).stderr
    assert not (main.path / "mark").exists()


def test_every_kind_of_change_comes_back_and_then_the_next(alice, add):
    project = add("""mkdir -p old/deep; echo 1 | tee old/deep/file gone script private becomes-folder; chmod 600 private
                     ln -s text link; echo '*.log' >.gitignore; echo '* text eol=crlf' >.gitattributes""",
                  repository=False)
    alice.write(project.path / "bytes", BINARY)
    alice.ctl("exec", project.name, "--", "dd", f"of={project.path}/image", input=BINARY)
    project.guest("""sed -i 's/line 2$/guest/' text; rm -r old gone becomes-folder; chmod +x script; echo 2 >private
        echo file >old; mkdir becomes-folder; printf 'a\\r\\nb' >$'becomes-folder/\\xff "x"'
        ln -sfn script link; touch a.log; git init -q nested; echo in >nested/file""")

    patch = project.ctl("diff", input=b"").stdout
    assert b"\n-line 2\n+guest\n" in patch and b"Binary files /dev/null and b/image differ" in patch
    project.user.run(["git", "apply", "--check", "--exclude=image"], cwd=project.path, input=patch)

    project.host("sed -i 's/line 19/host/' text")
    assert f"merged    {project.path}/text" in project.ctl("apply").stdout
    files = {os.fsencode(path): content for path, (_, content) in project.state().items() if content}
    assert files == {
        b"text": LINES.replace("line 2\n", "guest\n").replace("line 19", "host").encode(), b"image": BINARY,
        b"bytes": BINARY, b"old": b"file\n", b"script": b"1\n", b"private": b"2\n", b"link": "script",
        b'becomes-folder/\xff "x"': b"a\r\nb", b"nested/file": b"in\n", b".gitignore": b"*.log\n",
        b".gitattributes": b"* text eol=crlf\n"}
    assert [stat.S_IMODE((project.path / name).stat().st_mode) for name in ("script", "private")] == [0o755, 0o600]

    project.guest("sed -i 's/guest/again/' text")
    reviewed = project.ctl("diff", "--list")
    assert reviewed.stdout == f"modified  {project.path}/text\n"
    assert "not the ones that you expect" in project.refused("--expect", "0" * 40)
    assert "no git repository" in project.refused("--branch", "work")
    project.ctl("apply", "--expect", reviewed.stderr.split()[-1])
    assert project.host("sed -n '2p;19p' text") == "again\nhost\n"


def test_a_conflict_changes_nothing_and_says_why(alice, add):
    outside = alice.mkdir()
    project = add("echo 1 | tee a b fine")
    project.guest("sed -i 's/line 2$/guest/' text; echo 2 | tee a new fine; rm b; mkdir out; touch out/file")
    project.host(f"sed -i 's/line 2$/host/' text; rm a; echo 3 | tee b new; ln -s {outside} out")
    said = project.refused()
    for words in ("text: the same lines", "a: changed in the sandbox, but deleted", "b: deleted in the sandbox, but",
                  "new: added both", "4 files are in conflict"):
        assert words in said

    others = [word for name in ("text", "a", "b", "new") for word in ("--exclude", name)]
    assert "out/file lies below what is a file or a symlink" in project.refused(*others)
    project.ctl("apply", *others, "--exclude", "out")
    assert project.host("cat fine new") == "2\n3\n" and not list(outside.iterdir())


def test_hidden_and_protected_files_come_back_only_when_named(alice, add):
    project = add("echo mine >.env; git config core.hooksPath checks; mkdir bin; touch bin/lint; "
                  "ln -s ../../bin/lint .git/hooks/pre-push")
    held = [".env", ".envrc", ".vscode/tasks.json", "bin/lint", "checks/pre-commit", "passwords"]
    project.guest("""mkdir .vscode checks; echo x | tee .env .envrc .vscode/tasks.json checks/pre-commit bin/lint
        echo x >.git/hooks/post-merge; git config core.fsmonitor true; ln -s /etc/passwd passwords
        printf '\\033]52;c;x\\a\\n' >fine""")
    terminal = alice.spawn("diff", project.name, "--only", project.path)
    shown = terminal.read()
    assert b"+\\x1b]52" in shown and b"\033]" not in shown and b"holds back" in shown

    assert "/.envrc is protected" in project.refused("--branch", "work")
    before = project.state()
    said = project.ctl("apply").stderr
    assert all(f"Held back: {project.path}/{name} " in said for name in held)
    assert {path for path, entry in project.state().items() if before.get(path) != entry} == {Path("fine")}

    assert ".env: added both" in project.refused("--include", ".env")
    project.ctl("apply", "--include", ".envrc")
    assert project.host("cat .env .envrc") == "mine\nx\n"


def test_nothing_lands_in_a_git_folder_by_another_name_or_in_a_nested_repositorys_hooks(add):
    project = add("""git init -q --bare .bare; echo 'gitdir: ./.bare' >.git; git init -q --bare sub/deploy
                     git init -q inner; git -C inner config core.hooksPath checks""", repository=False)
    held = [".bare/config", ".bare/hooks/post-commit", "sub/deploy/hooks/update", "inner/checks/pre-commit"]
    project.guest(f"mkdir inner/checks; echo x | tee -a {' '.join(held)} sub/fine inner/fine")
    before = project.state()
    said = project.ctl("apply").stderr
    assert all(f"Held back: {project.path}/{name} " in said for name in held)
    assert {str(path) for path, entry in project.state().items() if before.get(path) != entry} == \
        {"sub/fine", "inner/fine"}


def test_a_guest_that_lies_about_how_a_file_began_cannot_slip_a_line_past_diff(alice, add):
    project = add(repository=False)
    copy = next(copy for copy in alice.json("show", project.name)["copies"] if copy["path"] == str(project.path))
    project.guest(f"""state=~/.sbx-copies/{copy["id"]}; echo unseen >>text
        export GIT_INDEX_FILE=$state/forged GIT_DIR=$state/git GIT_WORK_TREE=.
        git add text; git write-tree >$state/base; echo shown >>text""")
    reviewed = project.ctl("diff")
    assert "\n+unseen\n+shown\n" in reviewed.stdout
    project.ctl("apply", "--expect", reviewed.stderr.split()[-1])
    assert project.host("cat text") == LINES + "unseen\nshown\n"


def test_commits_stay_commits_and_a_branch_only_moves_forward(add):
    project = add("git commit -q --allow-empty -m tip; git rev-parse HEAD >.git/shallow; echo mine | tee -a text draft")
    work = "git status -s; git rev-parse HEAD; cat text"
    before = project.host(work)
    ids = project.guest("""head -c 300 /dev/urandom >bytes; ln -s text link; git add bytes link; git commit -qm one
        chmod +x bytes; git commit -qm two bytes; echo 1 >loose; git rev-parse HEAD HEAD^""")
    assert "is checked out" in project.refused("--branch", "main")
    assert "2 new commits" in project.ctl("apply", "--branch", "work").stderr
    assert project.host("git rev-parse work^ work^^") == ids
    assert project.host("git diff --name-only main work") == "bytes\nlink\nloose\n"
    assert project.host(work) == before

    first = project.host("git rev-parse work")
    head = project.guest("echo 2 >loose; git add loose; git commit -qm three; git rev-parse HEAD")
    project.ctl("apply", "--branch", "work")
    assert project.host("git fsck --strict --no-dangling; git rev-parse work^1 work^2; git show work:loose") == \
        first + head + "2\n"

    project.host("git merge -q work; git branch other $(git commit-tree -p main~ -m mine main^{tree})")
    project.guest("echo 3 >loose")
    assert "has commits that the sandbox has not" in project.refused("--branch", "other")
    assert project.ctl("apply").stdout == f"modified  {project.path}/loose\n"
    assert project.host("cat loose") == "3\n"

    project.guest("""inner=$(printf '100755 blob %s\\tconfig\\n' $(git rev-parse HEAD:loose) | git mktree)
        bad=$(git commit-tree -p HEAD -m bad $(printf '040000 tree %s\\t.Git\\n' $inner | git mktree))
        git update-ref HEAD $(git commit-tree -p $bad -m clean HEAD^{tree})""")
    assert "'.Git' would be in .git" in project.refused("--branch", "new")


def test_several_copies_are_applied_together_or_not_at_all(alice, main, add):
    library = add()
    library.guest(f"echo guest >text; echo both >{main.path}/both")
    library.host("echo host >text")
    assert "conflict" in alice.ctl("apply", main.name, check=False).stderr
    assert not (main.path / "both").exists()
    library.host("git checkout -q text")
    alice.ctl("apply", main.name)
    assert main.host("cat both") + library.host("cat text") == "both\nguest\n"


def test_bad_input_makes_no_sandbox(alice):
    folder = alice.mkdir()
    inner = alice.mkdir(folder / "inner")
    for options, words in [
            (["--copy-from", folder / "none"], "No such file"), (["-w", alice.home, "--copy"], "home folder"),
            (["--copy", "--copy-from", inner], "would overlap"), (["--copy-from", inner], "would overlap"),
            (["--copy", "--no-workspace"], "contradict"), (["-w", "/etc", "--copy"], "system folder")]:
        assert words in alice.ctl("create", "bad", *options, cwd=folder, check=False).stderr
    assert "bad" not in [sandbox["name"] for sandbox in alice.json("ls")]


def test_sbxd_takes_a_path_that_is_not_on_its_machine(alice):
    name = "far-" + secrets.token_hex(4)
    with alice.rpc() as rpc:
        made = rpc.call("sandbox.create", ephemeral=True, copies=[{"path": f"/Users/me/{name}", "workspace": True}])
        assert (made["name"], made["workspace"], made["grants"]) == (name, f"/Users/me/{name}", [])
        with pytest.raises(RpcError, match="has not arrived"):
            rpc.call("session.start", sandbox=name)


def with_catalogue(user, text):
    folder = user.mkdir()
    user.write(folder / "sbx/config.yaml", text)
    return {"XDG_CONFIG_HOME": folder}


def test_copy_in_a_settings_file_holds_only_for_a_new_sandbox_with_a_workspace(alice):
    folder, env = alice.mkdir(), with_catalogue(alice, "defaults: {copy: true}\nprofiles: {safe: {copy: true}}\n")
    for option, workspace in ("--no-workspace", None), ("--no-copy", str(folder)):
        name = alice.ctl("create", ".", option, cwd=folder, env=env).stdout.strip()
        said = alice.ctl("set", name, "--profile", "safe", cwd=alice.mkdir(), env=env).stderr
        assert ("still shares its workspace" in said) == bool(workspace)
        assert {"workspace": workspace, "copies": []}.items() <= alice.json("show", name).items()
        alice.ctl("rm", "-f", name)


def run_temporary(project, script, *options, env=None):
    terminal = project.user.spawn("run", "--rm", "--no-proposal", "--cpus", "1", *options, "--", "bash", "-c", script,
                                  cwd=project.path, env=env, encoding="utf-8", timeout=180)
    terminal.expect_exact("holds unapplied work")
    terminal.expect_exact("[y/N]")
    assert project.host("ls -A") == "text\n"
    terminal.sendline("y")
    return terminal


def test_a_temporary_sandbox_offers_to_apply_and_then_goes(alice):
    project = Project(alice, "", repository=False)
    terminal = run_temporary(project, "echo 1 >new; exit 7", env=with_catalogue(alice, "defaults: {copy: true}\n"))
    terminal.expect(pexpect.EOF)
    assert terminal.wait() == 7 and project.host("cat new") == "1\n"
    assert project.path.name not in [sandbox["name"] for sandbox in alice.json("ls")]


def test_a_temporary_copy_outlasts_its_client_and_sbxd_and_no_guest_holds_up_its_removal(make_daemon):
    daemon = make_daemon()
    user = daemon.user("alice")
    project = Project(user, "", repository=False)
    project.name = project.path.name
    terminal = run_temporary(project, "echo 1 | tee new .envrc", "--copy", "--no-tty")
    terminal.expect_exact("holds unapplied work: 1 changed file")
    terminal.expect_exact("[y/N]")
    terminal.sendintr()
    terminal.expect(pexpect.EOF)
    terminal.close()
    assert terminal.signalstatus == signal.SIGINT

    with user.rpc() as rpc:
        rpc.call("sandbox.create", name="plain", ephemeral=True)
        daemon.restart()
    wait_for(lambda: [sandbox["name"] for sandbox in user.json("ls")] == [project.name])
    project.ctl("apply", "--include", ".envrc")
    assert project.host("cat new .envrc") == "1\n1\n"

    project.guest("cd ~/.sbx-copies/*; rm saved; mkfifo saved")
    said = user.ctl("rm", "-f", project.name).stderr
    assert "It was not checked" in said and "in time" in said and user.json("ls") == []


def test_rm_warns_of_unapplied_work_which_outlasts_a_stop(alice, main):
    assert "unapplied" not in alice.ctl("rm", main.name, check=False).stderr
    main.guest("echo 1 >late; git add late; git commit -qm late")
    alice.ctl("stop", main.name)
    said = alice.ctl("rm", main.name, check=False).stderr
    assert f"{main.path} holds unapplied work: 1 changed file and 1 commit" in said and "was not removed" in said
    assert alice.json("show", main.name)["state"] == "stopped"
    assert main.guest("cat late") == "1\n"
    assert "unapplied work" in alice.ctl("rm", "-f", main.name).stderr  # a slow guest is not waited for
    assert not (main.path / "late").exists()
