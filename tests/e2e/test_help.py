"""The man pages as man shows them, and completion as bash, zsh and fish do it at a terminal."""
import os
import re
import signal
import socket

import pexpect
import pytest

from harness import PREFIX, SBXD, Box, run

SHARE = PREFIX / "share"
# How each is started and set up. bash with bash-completion, and fish, find the script through XDG_DATA_DIRS.
SHELLS = {
    "bash": (["bash", "--norc"], "PS1='<ready>'; . /usr/share/bash-completion/bash_completion"),
    "bare bash": (["bash", "--norc"], f"PS1='<ready>'; . {SHARE}/bash-completion/completions/sbxctl"),
    "zsh": (["zsh", "-f"], f"PS1='<ready>'; fpath+=({SHARE}/zsh/site-functions); autoload compinit; compinit -D -u"),
    "fish": (["fish", "--private"], "function fish_prompt; echo '<ready>'; end; set fish_autosuggestion_enabled 0"),
}
# What is typed before a Tab, and the last word afterwards.
CASES = [
    ("appr", "approve"),
    ("secret l", "ls"),
    ("run --no-prop", "--no-proposal"),
    ("stop tabb", "tabbed"),
    ("--host= run --label 'a b' --agent cla", "claude"),
    ("run --agent=cla", "--agent=claude"),
    ("allow tabbed @np", "@npm"),
    ("grant tabbed not", "notes of mine"),
    ("run -w no", "north"),
    ("run --workspace=no", "--workspace=north"),
    ("stop not", "not"),
    ("exec tabbed -- tabb", "tabb"),
]


def man(page):
    shown = run(["man", "--warnings=w", "-M", SHARE / "man", page], env={**os.environ, "MANWIDTH": "2000"})
    assert shown.stderr == ""
    return " ".join(shown.stdout.split())


def commands(user):
    return re.findall(r"^  ([a-z-]+(?: [a-z]+)?)  *[A-Z]", user.ctl("help").stdout, re.MULTILINE)


def offered(user, *words, **options):
    kind, *lines = user.ctl("help", "complete", "--", *words, **options).stdout.splitlines()
    return {line.split("\t")[0] for line in lines} if kind == "words" else kind


@pytest.fixture(scope="module")
def tabbed(alice):
    """A stopped sandbox, and a folder to type in."""
    folder = alice.mkdir()
    alice.mkdir(folder / "north")
    alice.write(folder / "notes of mine", "")
    alice.ctl("create", "tabbed", "--no-workspace")
    yield folder
    alice.ctl("rm", "-f", "tabbed")


def test_the_man_page_says_all_that_help_does(alice):
    page = man("sbxctl")
    assert {"run", "ssh-config", "image build"} <= set(commands(alice))
    for command in commands(alice):
        for line in alice.ctl("help", *command.split()).stdout.splitlines():
            assert " ".join(line.replace("`", "").removeprefix("Usage:").removeprefix("Options:").split()) in page
    assert "remote carry" not in page


def test_the_daemons_page_has_its_options_and_paths():
    page, named = man("sbxd"), re.findall(r"--[a-z-]+(?: [A-Z]+)?|/[a-z/.]+", run([SBXD, "--help"]).stdout)
    assert "--config FILE" in named and [word for word in named if word not in page] == []


def test_every_command_and_option_is_offered(alice):
    names = [command.split() for command in commands(alice)]
    assert offered(alice, "") == offered(alice, "help", "") == {name[0] for name in names}
    for name in names:
        assert name[-1] in offered(alice, *name[:-1], "")
        options = re.findall(r"^  (?:-\w,|   ) (--[a-z0-9-]+)", alice.ctl("help", *name).stdout, re.MULTILINE)
        assert offered(alice, *name, "-") == set(options)
    assert offered(alice, "remote", "") == {"open", "close"}


def test_names_come_from_sbxd_and_the_catalogue_and_are_the_users_own(alice, bob, tabbed):
    config = alice.mkdir()
    alice.write(config / "sbx/config.yaml", "profiles: {web: {cpus: 1}}")
    alice.ctl("secret", "set", "TAB_TOKEN", "--host", "tab.test", input="a-value-of-some-length")
    try:
        assert offered(alice, "secret", "rm", "TAB") == offered(alice, "run", "--no-secret", "TAB") == {"TAB_TOKEN"}
    finally:
        alice.ctl("secret", "rm", "TAB_TOKEN")
    assert offered(alice, "run", "--profile", "", env={"XDG_CONFIG_HOME": config}) == {"web"}
    assert offered(alice, "run", "--tool", "no") == {"node"}
    assert {"ls", "rm", "tabbed"} <= offered(alice, "snapshot", "")
    assert offered(alice, "rm", "-f", "tabb") == {"tabbed"}
    assert offered(alice, "--socket", alice.daemon.socket, "rm", "tabb", env={"SBX_SOCKET": "/absent"}) == {"tabbed"}
    assert offered(bob, "rm", "tabb") == offered(alice, "create", "tabb") == set()
    assert offered(alice, "cp", "a", "b", "") == offered(alice, "run", "--mount", "") == "files"


def test_requests_sessions_and_snapshots_are_offered(alice):
    box = Box(alice)
    try:
        session = alice.ctl("exec", box.name, "-d", "--", "sbx-agent", "request-folder", alice.mkdir()).stdout.strip()
        [request] = alice.json("requests", box.name, "--wait")
        assert str(request["id"]) in offered(alice, "approve", "")
        assert session in offered(alice, "attach", ".", "", cwd=box.workspace)
        alice.ctl("snapshot", box.name, "early")
        assert offered(alice, "restore", "-f", box.name, "") == {"early"}
    finally:
        box.remove()


@pytest.mark.parametrize("words", [["nonsense", ""], ["ls", "--nonsense", ""], ["ls", ""], ["stop", "tabbed", ""],
                                   ["ls", "--json="], ["exec", "tabbed", "ls", "-"], ["exec", "tabbed", "--", "-"],
                                   ["--socket", "/nonexistent", "stop", ""], ["run", "--cpus", "-"]])
def test_nothing_is_offered_where_nothing_fits(alice, tabbed, words):
    assert offered(alice, *words) == set()


def test_a_tab_logs_in_nowhere(alice, tabbed):
    folder = alice.mkdir()
    alice.write(folder / "ssh", f"#!/bin/sh\ntouch {folder}/called\n").chmod(0o755)
    env = {"PATH": f"{folder}:/usr/bin"}
    assert offered(alice, "--host", "server.test", "stop", "", env=env) == set()
    assert offered(alice, "stop", "", env={**env, "SBX_HOST": "server.test"}) == set()
    assert offered(alice, "appr", env={**env, "SBX_HOST": "server.test"}) == {"approve"}
    assert not (folder / "called").exists()


def test_a_tab_gives_up_on_a_silent_sbxd(alice):
    path = alice.mkdir() / "silent"
    with socket.socket(socket.AF_UNIX) as silent:
        silent.bind(str(path))
        path.chmod(0o666)
        silent.listen()
        result = alice.ctl("help", "complete", "--", "stop", "", env={"SBX_SOCKET": path}, check=False, timeout=60)
    assert (result.returncode, result.stdout) == (1, "")


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_in_the_real_shell(alice, tabbed, shell):
    argv, set_up = SHELLS[shell]
    program, *words = alice.command(argv)
    env = alice.environment({"XDG_DATA_DIRS": f"{SHARE}:/usr/share", "HOME": alice.mkdir(), "TERM": "xterm"})
    # Or fish would begin to read every man page.
    alice.mkdir(f"{env['HOME']}/.local/share/fish/generated_completions")
    terminal = pexpect.spawn(program, words, env=env, cwd=str(tabbed), dimensions=(24, 200), timeout=120,
                             encoding="utf-8")
    try:
        terminal.send(f"{set_up}; echo set-up=o''k\r")
        terminal.expect("set-up=ok")
        made = []
        for typed, _ in CASES:
            terminal.expect("<ready>")
            # After the Tab, Ctrl-A turns the line into one that prints its words.
            terminal.send(f"sbxctl {typed}\t\x01printf '{{%s}}' \x05 END\r")
            terminal.expect(r"\{([^{}]*?)/?\}\{END\}")
            made.append((typed, terminal.match[1]))
        assert made == CASES
    finally:
        terminal.kill(signal.SIGKILL)
        terminal.close()
