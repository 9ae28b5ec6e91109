"""What joins the guard to sbxd and to the user: settings, single files, requests and lists, with one VM."""
import json
import os
import shlex
import signal

import pytest
from harness import Box, Daemon, wait_for
from places import Desktop, Editor
from test_answering import open_menu, terminals  # noqa: F401

SECRET = "TOKEN=plum\n"


@pytest.fixture(scope="module")
def box():
    """On a daemon that these tests may restart. Git tracks one of its secrets."""
    daemon = Daemon()
    try:
        daemon.start()
        user = daemon.user("alice")
        box = Box(user, "--guard", "--hide", "*.vault")
        for name in (".env", "app/db.vault", ".env.staging", ".env.example", "notes.txt"):
            user.write(box.workspace / name, SECRET)
        user.run(["sh", "-c", "git init -q && git add .env.staging"], cwd=box.workspace)
        user.ctl("monitor", box.name, "probing=log")  # these tests try many hidden files
        user.ctl("start", box.name)
        yield box
    finally:
        daemon.destroy()


@pytest.fixture(autouse=True)
def nothing_waits(box):
    yield
    for request in waiting(box):
        box.user.ctl("deny", request["id"], check=False)


def waiting(box):
    return box.user.json("requests", box.name)


def readable(box, *paths):
    """Those of `paths` that the guest's root can read."""
    script = 'for path; do cat "$path" >/dev/null 2>&1 && echo "$path"; done; true'
    return box.user.ctl("exec", box.name, "--root", "--", "sh", "-c", script, "sh", *paths).stdout.split("\n")[:-1]


def refused_write(box, name, text):
    """The request that a write to a protected file leaves."""
    box.sh(f"printf %s {shlex.quote(text)} > {name}", check=False)
    return wait_for(lambda: [found for found in waiting(box) if found["target"] == f"{box.workspace}/{name}"])[0]


def save(user, path, text):
    """As an editor does it."""
    user.write(f"{path}.new", text).rename(path)


def test_settings_are_checked_stored_and_taken_from_the_catalogue(box):
    user = box.user
    config = user.mkdir()
    user.write(config / "sbx/config.yaml", "profiles: {tight: {guard: true, hide: [a, b], unhide: [.env]}}")
    user.ctl("create", "idle", "--no-workspace", "--profile", "tight", "--unhide", "b", env={"XDG_CONFIG_HOME": config})

    def settings():
        shown = user.json("show", "idle")
        return shown["guard"], shown["hide"], shown["unhide"]

    assert settings() == (True, ["a"], [".env", "b"])
    user.ctl("set", "idle", "--no-guard", "--hide", ".env", "--no-hide", "a", "--no-unhide", "b")
    assert settings() == (False, [".env"], [])
    for words, cause in ((["--guard", "--no-guard"], "contradict"), (["--no-unhide", "c"], "has no --unhide pattern"),
                         (["--guard", "--hide", "../up"], "../up"), (["-w", box.workspace / "notes.txt"], "workspace")):
        assert cause in user.ctl("set", "idle", *words, check=False).stderr
    assert settings() == (False, [".env"], [])
    assert {check["name"]: check["status"] for check in user.json("doctor", check=False)["checks"]}["fuse"] == "ok"


def test_run_show_and_status_list_what_is_hidden_and_warn_of_what_git_tracks(box):
    hidden = [f"{box.workspace}/.env", f"{box.workspace}/app/db.vault"]
    result = box.user.ctl("run", "-n", box.name, "--no-host-config", "--", "sbx-agent", "status", "--json")
    assert sorted(json.loads(result.stdout)["hidden"]) == hidden
    said = next(line for line in result.stderr.splitlines() if "Hidden from the sandbox" in line)
    assert ".env" in said and "app/db.vault" in said and "example" not in said
    assert "can read .env.staging, since what git tracks cannot be hidden" in result.stderr

    files = box.show()["secret_files"]
    assert (sorted(files["hidden"]), files["tracked"]) == (hidden, [f"{box.workspace}/.env.staging"])
    assert hidden[1] in box.user.ctl("show", box.name).stdout


def test_hide_and_unhide_are_in_force_when_set_returns(box):
    names = (".env", "app/db.vault", "notes.txt", ".env.example")
    assert readable(box, *names) == ["notes.txt", ".env.example"]
    box.user.ctl("set", box.name, "--unhide", ".env", "--hide", "notes.txt")
    assert readable(box, *names) == [".env", ".env.example"]
    box.user.ctl("set", box.name, "--no-unhide", ".env", "--no-hide", "notes.txt")
    assert readable(box, *names) == ["notes.txt", ".env.example"]


def test_an_agent_gets_a_hidden_file_for_its_session_and_no_more_than_was_approved(box):
    assert "Granted" in box.sh("sbx-agent request-folder notes.txt --rw").stdout  # it has that one already
    script = "sbx-agent request-folder .env --rw && cat .env && ! echo x >> .env && ! sudo sh -c 'umount .env; >.env'"
    agent = box.user.popen("exec", box.name, "--", "sh", "-c", script, text=True)
    request, = wait_for(lambda: waiting(box))
    assert f"asks for the hidden file {box.workspace}/.env (read-write)" in box.user.ctl("requests").stdout
    box.user.ctl("approve", request["id"], "--ro")
    assert agent.communicate()[0].endswith(SECRET) and agent.returncode == 0
    assert (box.workspace / ".env").read_text() == SECRET
    wait_for(lambda: len(box.show()["grants"]) == 1)
    assert not readable(box, ".env")


def test_a_pattern_with_a_path_also_hides_in_a_grant_above_or_below(box):
    user, outer = box.user, box.user.mkdir()
    middle = outer / "app [1]"
    for name in ("prod.yaml", "dev.yaml"):
        user.write(middle / "config" / name, SECRET)
    user.ctl("set", box.name, "--hide", "config/prod.yaml")
    user.ctl("grant", box.name, middle)
    for other in (outer, middle / "config"):
        user.ctl("grant", box.name, other)
        found = box.sh(f"""findmnt -lnt virtiofs -o TARGET | grep -vF {box.workspace} |
                           while read -r top; do find "$top" -name '*.yaml' -printf '%f\\n'; done""", root=True)
        assert set(found.stdout.split()) == {"dev.yaml"}
        assert readable(box, middle / "config/prod.yaml", middle / "config/dev.yaml") == [f"{middle}/config/dev.yaml"]
        user.ctl("revoke", box.name, other)
    user.ctl("revoke", box.name, middle)
    user.ctl("set", box.name, "--no-hide", "config/prod.yaml")


def test_a_large_switch_of_branch_in_a_linked_worktree_asks_nothing(box):
    user, top = box.user, box.user.mkdir()
    user.run(["bash", "-ec", """git init -qb main main; cd main; git config user.name A; git config user.email a@b.test
              git commit -q --allow-empty -m first; git worktree add -q ../tree; cd ../tree
              for i in $(seq 60); do echo $i >$i.md; done; git add .; git commit -qm pages
              echo mine >draft"""], cwd=top)
    for folder in ("tree", "main/.git"):
        user.ctl("grant", box.name, top / folder, "--rw")
    user.ctl("monitor", box.name, "deletion=deny")
    box.sh(f"cd {top}/tree && git switch -q --detach main && git gc -q")
    assert sorted(os.listdir(top / "tree")) == [".git", "draft"]
    assert box.sh(f"rm -rf {top}/main/.git/objects", check=False).returncode != 0
    user.run(["git", "archive", "-o", "/dev/null", "tree"], cwd=top / "main")
    user.ctl("monitor", box.name, "deletion=default", "--reset")
    for folder in ("tree", "main/.git"):
        user.ctl("revoke", box.name, top / folder)


def test_a_symlink_does_not_turn_a_grant_into_one_of_a_hidden_file(box):
    box.sh("ln -s .env harmless.txt")
    assert "symlink" in box.user.ctl("grant", box.name, box.workspace / "harmless.txt", check=False).stderr
    assert not readable(box, ".env", "harmless.txt")


def test_a_single_file_is_all_that_its_grant_exposes_and_follows_a_save(box):
    user, folder = box.user, box.user.mkdir()
    file = user.write(folder / "spec é.txt", "one\n")
    user.write(folder / "neighbour", "private\n")
    path = shlex.quote(str(file))
    user.ctl("grant", box.name, file, "--rw")
    script = f"cat {path}; echo two >> {path}; ls -A {folder}; ! sed -i s/one/none/ {path}"
    assert box.sh(script).stdout == f"one\n{file.name}\n"
    script = "cd /run/sbx/shares/; cd $(dirname */spec*) && ls -A && ! cat neighbour && ! touch new"
    assert box.sh(script, root=True).stdout == f"{file.name}\n"
    assert file.read_text() == "one\ntwo\n"
    save(user, file, "three, and longer\n")
    wait_for(lambda: box.sh(f"cat {path}").stdout == "three, and longer\n")
    user.ctl("revoke", box.name, file)
    assert box.sh(f"ls -d {folder}", check=False).returncode != 0

    netrc = user.write(".netrc", "")
    assert "--force" in user.ctl("grant", box.name, netrc, check=False).stderr
    netrc.unlink()


def test_a_protected_write_is_shown_everywhere_and_only_whole_can_be_approved(box, terminals):  # noqa: F811
    user, target = box.user, box.workspace / ".envrc"
    text = "echo first \x1b[2J\u202e\n" + "".join(f"filler {number}\n" for number in range(14)) + "echo last\n"
    first, last = r"+echo first \x1b[2J\u202e", "+echo last"
    request = refused_write(box, ".envrc", text)
    listing = user.ctl("requests").stdout
    assert f"change of the protected file {target}" in listing and f"| {first}\n" in listing and last in listing
    assert "once" in user.ctl("approve", request["id"], "--keep", check=False).stderr

    with Editor(user) as editor:
        editor.open().command("SbxRequests")
        editor.see(r"\x1b[2J\u202e")
        editor.see(last)
    dashboard = terminals()
    dashboard.open(box.workspace)
    dashboard.see("request waits")
    dashboard.press("Tab")
    dashboard.see(first, "read on", without=["a approve"])

    menu = terminals()
    open_menu(box, menu)
    menu.see(first, "[Space] read on", without=[last, "[a] approve"])
    menu.press("a", "Enter", "Space")
    menu.see(last, "[a] approve")
    assert waiting(box) and not target.exists()
    menu.press("a")
    menu.see("Press Enter to allow it once")
    menu.press("Enter")
    wait_for(lambda: target.exists() and target.read_text() == text)
    rows = [row for row in user.json("log", box.name) if row["gate"] == "file" and row["target"] == str(target)]
    assert {("ask", "agent"), ("allow", "user")} <= {(row["decision"], row["by"]) for row in rows}
    target.unlink()


def test_a_desktop_prompt_allows_only_a_change_that_it_shows_whole(box):
    hooks = box.workspace / ".git/hooks"
    with Desktop(box.user) as desktop:
        desktop.open().start_dunst()
        desktop.start_notifier()
        long = desktop.prompt(refused_write(box, ".git/hooks/pre-push", "#" * 300 + "\n")["id"])
        assert long["buttons"] == {"deny"} and "(cut short)" in long["text"]
        short = desktop.prompt(refused_write(box, ".git/hooks/pre-commit", "make <lint>\n")["id"])
        assert "+make &lt;lint&gt;" in short["text"]
        desktop.press(long, "deny", after=0)
        desktop.press(short, "allow")
        wait_for((hooks / "pre-commit").exists)
    assert not waiting(box) and not (hooks / "pre-push").exists()


def test_a_guard_outlives_sbxd_with_its_questions_and_reports(box):
    user, daemon = box.user, box.user.daemon
    user.ctl("grant", box.name, box.workspace / "app/db.vault")
    guards = daemon.processes("sbx-guard")
    refused_write(box, ".envrc", "echo later\n")
    user.ctl("exec", "-d", box.name, "--", "sh", "-c", "until [ -e go ]; do sleep 0.1; done; cat .env > copied; >went")
    daemon.stop()
    user.write(box.workspace / "go", "")
    wait_for((box.workspace / "went").exists)
    daemon.start()

    assert (box.workspace / "copied").read_text() == "" and daemon.processes("sbx-guard") == guards
    user.ctl("approve", wait_for(lambda: waiting(box))[0]["id"])
    wait_for((box.workspace / ".envrc").exists)
    assert readable(box, ".env", "app/db.vault") == ["app/db.vault"]
    user.ctl("revoke", box.name, box.workspace / "app/db.vault")
    assert not readable(box, "app/db.vault")
    wait_for(lambda: any((row["gate"], row["target"]) == ("file", f"{box.workspace}/.env") and row["by"] == "guard"
                         for row in user.json("log", box.name, "--denied")))


def test_a_guard_that_dies_is_replaced_by_another_and_never_by_a_plain_share(box):
    old, = box.user.daemon.processes("sbx-guard")
    os.kill(old, signal.SIGKILL)
    wait_for(lambda: any(row["action"] == "disconnect" and row["gate"] == "folder"
                         for row in box.user.json("log", box.name)))
    box.user.ctl("grant", box.name, box.workspace, "--rw")
    assert readable(box, ".env", "notes.txt") == ["notes.txt"]


def test_a_change_that_fails_leaves_the_old_grant(box):
    other = box.user.mkdir()
    box.sh(f"chattr -i {other.parent}; touch {other}; chattr +i {other.parent}", root=True)
    assert "is a file in the guest" in box.user.ctl("set", box.name, "-w", other, check=False).stderr
    assert box.show()["workspace"] == str(box.workspace)
    assert readable(box, "notes.txt") == ["notes.txt"]


def test_turning_the_guard_off_waits_for_a_restart_and_says_so(box):
    assert f"until `sbxctl restart {box.name}`" in box.user.ctl("set", box.name, "--no-guard").stderr
    assert box.show()["restart_needed"] and not readable(box, ".env")
    file = box.user.write(box.user.mkdir() / "kept", "")
    box.user.ctl("grant", box.name, file)
    box.user.ctl("restart", box.name)
    assert readable(box, ".env", file) == [".env", str(file)]
    assert not box.show()["restart_needed"]
