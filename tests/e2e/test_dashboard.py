"""The dashboard, as a user sees it in tmux. Only the tests that take `guest` need a VM, and they share one."""
import os
import re
import shlex
import signal
import tempfile
import time
from pathlib import Path

import pytest

from harness import SBXCTL, Box, wait_for
from mirror import Mirror

OVERVIEW = "q quit"
PROMPT = "host-prompt>"
CATALOGUE = """\
defaults: {cpus: 1, allow: [wiki.test, old.test]}
secrets:
  LAB_TOKEN: {hosts: [lab.test], description: token for the lab}
profiles:
  web: {tools: [ripgrep], env: {MODE: web}}
"""


class Terminal:
    """A shell in tmux, in which the dashboard runs."""

    def __init__(self, user, **env):
        self.user = user
        self.folder = user.mkdir()
        self.env = {"SHELL": "/bin/sh", "PS1": PROMPT, "XDG_CONFIG_HOME": self.folder / "config", **env}
        self.tmux("new-session", "-d", "-x", "80", "-y", "24", "exec sh")

    def tmux(self, *args, **options):
        return self.user.run(["tmux", "-u", "-f", "/dev/null", "-S", self.folder / "tmux", *args], env=self.env,
                             **options).stdout

    def text(self):
        return self.tmux("capture-pane", "-p")

    def see(self, *texts, without=()):
        """The screen, once it has all of `texts` and none of `without`."""
        deadline = time.monotonic() + 60
        while True:
            screen = self.text()
            if all(text in screen for text in texts) and not any(text in screen for text in without):
                return screen
            assert time.monotonic() < deadline, f"wanted {texts} without {without}:\n{screen}"
            time.sleep(0.05)

    def press(self, *keys):
        self.tmux("send-keys", *keys)

    def type(self, text):
        self.tmux("send-keys", "-l", "--", str(text))

    def paste(self, text):
        self.tmux("set-buffer", "--", text, ";", "paste-buffer", "-p")

    def command(self, line):
        self.type(line + "\r")

    def open(self, cwd=None):
        self.command(f"cd {shlex.quote(str(cwd or self.user.home))}; {SBXCTL}")
        return self.see(OVERVIEW, " running")

    def resize(self, cols, rows):
        self.tmux("resize-window", "-x", str(cols), "-y", str(rows))

    def ask(self, variable):
        return self.tmux("display-message", "-p", f"#{{{variable}}}").strip()

    def dashboard_pid(self):
        shell = self.ask("pane_pid")
        return int(Path(f"/proc/{shell}/task/{shell}/children").read_text())

    def step(self, prompt):
        self.press("Enter")
        return self.see(prompt)

    def move_to(self, title):
        """In the wizard, from the first field of a step with boxes."""
        titles = re.findall(r"^ \[.\] (\S+)", self.text(), re.MULTILINE)
        self.press(*["Up"] * len(titles), *["Down"] * titles.index(title))


@pytest.fixture
def make_terminal():
    made = []

    def make(user, **env):
        made.append(Terminal(user, **env))
        return made[-1]
    yield make
    for terminal in made:
        terminal.tmux("kill-server", check=False)


@pytest.fixture
def ann(make_daemon):
    """A user who has nothing yet."""
    return make_daemon().user("alice")


@pytest.fixture
def terminal(make_terminal, ann):
    return make_terminal(ann)


@pytest.fixture
def guest(make_terminal, box):
    """The dashboard, with the running sandbox selected."""
    terminal = make_terminal(box.user)
    terminal.open(box.workspace)
    terminal.see(f"Writes  {box.workspace}")
    yield terminal
    for request in waiting(box):
        box.user.ctl("deny", request["id"], check=False)


def waiting(box):
    return box.user.json("requests", box.name)


def request(box, *words):
    """Gives the asking session and its request."""
    before = {request["id"] for request in waiting(box)}
    session = box.user.ctl("exec", "-d", box.name, "--", "sbx-agent", *words).stdout.strip()
    return session, wait_for(lambda: [request for request in waiting(box) if request["id"] not in before])[0]


def status(box, session):
    return box.user.ctl("wait", box.name, session, check=False).returncode


def folders(sandbox):
    return {grant["path"]: grant["writable"] for grant in sandbox["grants"]}


def rules(sandbox):
    return {rule["rule"]: rule for rule in sandbox["rules"]}


def test_it_needs_a_terminal_that_it_can_draw_on_and_a_daemon(alice):
    piped = alice.ctl("ui", check=False)
    assert piped.returncode == 2 and "needs a terminal" in piped.stderr
    for env, complaint in [({"TERM": "dumb"}, "terminal 'dumb'"), ({"TERM": "nonesuch"}, "terminal 'nonesuch'"),
                           ({"SBX_SOCKET": alice.home / "absent"}, "cannot reach sbxd")]:
        child = alice.spawn("ui", env=env, encoding="utf-8")
        assert complaint in child.read()
        assert child.wait() == 1 and child.getecho()


def test_every_way_out_restores_the_terminal(terminal):
    terminal.command("before=$(stty -g)")

    def check(mark):
        terminal.see(PROMPT, without=[OVERVIEW])
        terminal.command(f'[ "$(stty -g)" = "$before" ] && echo restored-"{mark}"')
        terminal.see(f"restored-{mark}")
        assert (terminal.ask("alternate_on"), terminal.ask("cursor_flag")) == ("0", "1")

    assert "None yet" in terminal.open()
    terminal.press("C-z")
    check("suspended")
    terminal.command("fg")
    terminal.see(OVERVIEW, "None yet")
    terminal.press("q")
    check("quit")
    for number in (signal.SIGTERM, signal.SIGUSR1):
        terminal.open()
        os.kill(terminal.dashboard_pid(), number)
        check(number.name)


def test_it_shows_what_each_sandbox_can_reach_at_any_size(ann, terminal):
    work, docs, odd = ann.mkdir(), ann.mkdir(), ann.mkdir("\x1b[2Jodd\u202e")
    ann.ctl("create", "alpha", "-w", work, "--mount", docs, "--mount", odd, "--allow", "wiki.test", "--label", "日本")
    ann.ctl("secret", "set", "LAB_TOKEN", "--sandbox", "alpha", "--host", "lab.test", input="hunter2")
    ann.ctl("create", "gamma", "--no-workspace")
    with ann.rpc() as rpc:
        for server, sandbox in [("tracker", "alpha"), ("calendar", "gamma")]:
            rpc.call("mcp.add", name=server, command=["/bin/cat"])
            rpc.call("mcp.enable", name=server, sandbox=sandbox)
    many = [ann.mkdir() for _ in range(30)]
    ann.ctl("create", "beta", "--no-workspace", "--allow", "last.test", *(f"--mount={path}:rw" for path in many))
    terminal.open()
    screen = terminal.see(f"Writes  {work}", str(docs), r"\x1b[2Jodd\u202e", "wiki.test", "Secrets LAB_TOKEN", "日本",
                          "MCP     tracker\n")
    assert re.search(r"alpha +stopped +0 B", screen) and "hunter2" not in screen

    terminal.press("Down")
    terminal.see("more lines; i shows all", "Reads   no other host folder", "Network last.test", "Secrets none")
    terminal.press("i")
    terminal.see(str(many[0]), without=[str(many[-1])])
    terminal.press("End")
    terminal.see(str(many[-1]))
    terminal.press("q")

    terminal.resize(140, 70)
    lines = terminal.see(*map(str, many), OVERVIEW, without=["more lines"]).splitlines()
    assert OVERVIEW in lines[69] and len(lines[1]) == 140
    terminal.resize(40, 10)
    terminal.see("The dashboard needs 60 columns")
    terminal.press("Up")
    terminal.resize(60, 16)
    terminal.see("Writes", "Reads", "Network last.test", "Secrets", OVERVIEW)

    ann.ctl("disallow", "beta", "last.test")
    terminal.see("Network no rules")


def test_the_log_starts_at_its_end_and_outlasts_a_restart(ann, terminal):
    with ann.rpc() as rpc:
        rpc.call("sandbox.create", name="busy")
        for batch in range(6):
            hosts = [f"h{batch}-{i}.test" for i in range(100)]
            rpc.call("sandbox.set", sandbox="busy", allow=[{"rule": host} for host in hosts])
            rpc.call("sandbox.set", sandbox="busy", remove_allow=hosts)
    assert len(ann.json("log")) > 1200
    terminal.open()
    terminal.see("h5-99.test")
    terminal.press("l")
    terminal.see("h5-99.test", "of 500")
    terminal.press("d")
    terminal.see("only what was denied", without=[" allow "])
    terminal.press("q")

    ann.daemon.stop()
    terminal.see("Out of date")
    ann.daemon.start()
    ann.ctl("create", "later", "--no-workspace")
    screen = terminal.see("2 sandboxes", "lifecycle create", without=["Out of date"])
    assert screen.count("h5-99.test") == 1


def test_the_wizard_creates_a_sandbox_from_the_catalogue(ann, terminal):
    ann.write(terminal.folder / "config/sbx/config.yaml", CATALOGUE)
    work, docs = ann.mkdir(), ann.mkdir()
    terminal.open(work)
    terminal.press("n")
    terminal.see("What is it called?")
    terminal.type("my shop")
    terminal.step("'my shop' is not a name")
    terminal.press("C-u", "shop", "Tab", "for tests", "Tab", "Right")
    terminal.see("< web >")

    terminal.step("Which agents")
    terminal.move_to("claude")
    terminal.press("Space")
    assert "[x] ripgrep" in terminal.step("Which toolsets")
    terminal.move_to("node")
    terminal.type("22")

    assert "token for the lab. Sent only to lab.test" in terminal.step("Which secrets")
    terminal.paste("hunter2-lab\n")
    terminal.move_to("ANTHROPIC_API_KEY")
    terminal.type("hunter2-key")
    assert "hunter2" not in terminal.see("[x] LAB_TOKEN", "[x] ANTHROPIC_API_KEY")

    assert str(work) in terminal.step("Which folders")
    terminal.press("Down", f"{docs}-absent")
    terminal.step("Which hosts")
    terminal.press("Space", "Down", "Down", "Down", "C-u")
    terminal.step("How large")
    terminal.press("Down", "768M")
    assert "hunter2" not in terminal.step("Is this right?")
    terminal.press("Space")

    terminal.step("Failed")
    assert ann.json("ls") == []
    terminal.press("BTab", "BTab", "BTab", "Down", *["BSpace"] * len("-absent"), "Enter", "Enter", "Enter", "Enter")
    terminal.see("Created shop.")

    shop = ann.json("show", "shop")
    assert (shop["label"], shop["state"], shop["cpus"], shop["memory_bytes"]) == ("for tests", "stopped", 1, 768 << 20)
    assert (shop["agents"], sorted(shop["tools"])) == (["claude"], ["node@22", "ripgrep"])
    assert (shop["env"], shop["ask"], folders(shop)) == ({"MODE": "web"}, True, {str(work): True, str(docs): False})
    assert {secret["name"] for secret in shop["secrets"] if secret["set"]} == {"LAB_TOKEN", "ANTHROPIC_API_KEY"}
    assert {"wiki.test", "lab.test"} <= set(rules(shop)) and "old.test" not in rules(shop)


def test_the_wizard_changes_only_what_was_edited(ann, terminal):
    work, docs, data = ann.mkdir(), ann.mkdir(), ann.mkdir()
    ann.ctl("create", "shop", "-w", work, "--mount", docs, "--mount", data, "--env", "A=1", "--label", "old")
    ann.ctl("allow", "shop", "api.test", "--method", "GET")
    before = ann.json("show", "shop")
    terminal.open()
    terminal.press("e")
    terminal.see("Edit shop")
    terminal.press("C-u", "dropped", "Escape")
    terminal.see("Esc again")
    terminal.press("Escape")
    terminal.see(OVERVIEW)
    assert ann.json("show", "shop") == before

    terminal.press("e")
    terminal.see("Edit shop")
    terminal.press("er", "Enter", "Enter", "Enter", "Enter", "Down", "BSpace", "w", "Down", "C-u", "Enter", "Enter")
    terminal.step("Is this right?")
    terminal.step("Changed shop.")
    after = ann.json("show", "shop")
    assert (after["label"], folders(after)) == ("older", {str(work): True, str(docs): True})
    assert {key for key in before if before[key] != after[key]} == {"label", "grants"}


def test_a_catalogue_that_a_sandbox_can_write_is_shown_and_accepted_first(ann, terminal):
    catalogue = ann.write(terminal.folder / "config/sbx/config.yaml", CATALOGUE)
    ann.ctl("create", "writer", "-w", catalogue.parent)
    terminal.open()
    for answer, outcome in [("n", ["may have written", OVERVIEW]), ("y", ["What is it called?", "Esc cancel"])]:
        terminal.press("n")
        terminal.see("wiki.test", "Accept these settings? [y/N]")
        terminal.command(answer)
        terminal.see(*outcome)


def test_the_wizard_streams_the_build_and_shows_why_it_failed(make_daemon, make_terminal):
    images = Path(tempfile.mkdtemp(dir=os.environ["SBX_TEST_SCRATCH"]))
    images.chmod(0o755)
    with Mirror() as mirror:
        mirror.answering.clear()
        user = make_daemon(f"mirror: http://{mirror.address}/debian", image_dir=images).user("alice")
        terminal = make_terminal(user)
        terminal.open()
        terminal.press("n")
        terminal.see("What is it called?")
        terminal.press("first", *["Enter"] * 8)
        terminal.see("Starting first", "Reading the package lists", without=["Failed"])

        terminal.press("q")
        assert re.search(r"first +starting", terminal.see(OVERVIEW, "starting"))
        terminal.press("q")
        terminal.see("Quit?", "n stay")
        terminal.press("n", "o")
        mirror.answering.set()
        terminal.see("Failed", "cannot build the core image")


def test_removing_says_what_is_lost_and_takes_no_key_typed_ahead(ann, terminal):
    box = Box(ann)
    terminal.open()
    terminal.see(f"Writes  {box.workspace}")
    terminal.press("d", "y")
    terminal.see("its home disk", "are kept", str(box.workspace), "y remove it")
    assert len(ann.json("ls")) == 1
    terminal.press("y")
    terminal.see(f"Removed {box.name}.", "None yet")
    assert ann.json("ls") == [] and box.workspace.exists()


def test_a_request_takes_only_keys_typed_after_it_was_shown(guest, box):
    folder = box.user.mkdir()
    session, asked = request(box, "request-folder", folder, "--rw", "--reason", "specs\n\x1b[2Jplease\u202e")
    guest.see("1 request waits", f"{box.name} asks for the folder {folder} (read-write)")
    guest.press("Tab", "a", "Enter")
    guest.see(f"| {folder}", r"| specs\n\x1b[2Jplease\u202e", "a approve", without=["Press Enter"])
    guest.paste("a\rn")
    guest.type("\x1b[0n\x1b]11;rgb:aaaa/aaaa/aaaa\x1b\\\r")
    guest.press("r", "k")
    guest.see("Press Enter to grant it read-only, to every session until revoked.")
    assert [request["id"] for request in waiting(box)] == [asked["id"]]

    guest.press("Enter")
    guest.see(f"Approved request {asked['id']}.", f"Reads   {folder}", "None is waiting")
    assert status(box, session) == 0 and folders(box.show())[str(folder)] is False
    box.user.ctl("revoke", box.name, folder)


def test_no_request_takes_the_place_of_one_that_was_answered_elsewhere(guest, box):
    _, first = request(box, "request-network", "first.test")
    session, _ = request(box, "request-network", "second.test")
    guest.see("2 requests wait")
    guest.press("Tab")
    guest.see("| first.test", "k this sandbox")
    guest.press("k")
    guest.see("Press Enter")
    box.user.ctl("deny", first["id"])
    guest.see("no longer waiting", "Tab show another")
    guest.press("Enter", "k", "Enter", "Tab")
    guest.see("| second.test", "n deny")
    assert [request["target"] for request in waiting(box)] == ["second.test"]
    guest.press("n")
    assert status(box, session) == 1


def test_a_request_is_approved_only_after_it_was_shown_to_its_end(guest, box):
    session, _ = request(box, "request-network", "long.test", "--reason", "\x01" * 500 + "the end")
    guest.see("1 request waits")
    guest.press("Tab")
    guest.see("Space read on", without=["the end"])
    guest.press("e", "Enter", "Space")
    guest.see("the end", "k this sandbox")
    assert len(waiting(box)) == 1
    guest.press("k", "Enter")
    assert status(box, session) == 0 and rules(box.show())["long.test"]["scope"] == "sandbox"


def test_a_folder_with_keys_cannot_be_approved_here(guest, box):
    session, asked = request(box, "request-folder", box.user.mkdir(".ssh"))
    guest.see("1 request waits")
    guest.press("Tab")
    guest.see(f"sbxctl approve {asked['id']} --force", "n deny", without=["a approve"])
    guest.press("a", "Enter", "n")
    guest.see(f"Denied request {asked['id']}.")
    assert status(box, session) == 1


def test_attach_hands_over_the_terminal_and_comes_back(guest, box):
    assert re.search(rf"{box.name} +running +[0-9.]+ [KMG]iB", guest.text())
    guest.press("Enter")
    guest.see("agent@", without=[OVERVIEW])
    guest.resize(100, 30)
    guest.command('word=kept; until [ "$(stty size)" = "30 100" ]; do sleep 0.1; done; echo sized-$word')
    guest.see("sized-kept")
    guest.press("C-]")
    guest.see("[d] detach")
    guest.press("d")
    assert OVERVIEW in guest.see(f"Back from {box.name}.", "Session ", OVERVIEW).splitlines()[29]

    guest.press("Enter")
    guest.see("sized-kept", without=[OVERVIEW])
    guest.command("echo still-$word")
    guest.see("still-kept")
    guest.command("exit 7")
    guest.see("ended with status 7", OVERVIEW)


def test_a_sandbox_is_paused_and_resumed(guest, box):
    guest.press("p")
    guest.see("1 paused", "p lets it go on", f"Paused {box.name}.")
    assert box.show()["state"] == "paused"
    guest.press("d")
    guest.see(f"{box.name} is paused. Stop it first")
    guest.press("p")
    guest.see(f"Resumed {box.name}.", without=["paused"])
    assert box.sh("echo on").stdout == "on\n"


def test_it_asks_before_it_stops_a_sandbox_or_replaces_its_root_disk(guest, box):
    session = box.user.ctl("exec", "-d", box.name, "--", "sleep", "1000").stdout.strip()
    guest.press("i")
    guest.see("sleep 1000")
    guest.press("q", "d")
    guest.see("Stop it first")
    guest.press("x")
    guest.see(f"session {session}: sleep 1000", "y stop it")
    guest.press("y")
    guest.see(f"Stopped {box.name}.")

    box.user.ctl("set", box.name, "--tool", "ripgrep")
    guest.press("s")
    guest.see("Replace the root disk?", "n keep it")
    guest.press("n")
    guest.see(OVERVIEW, "a new root disk")
    assert (box.show()["state"], box.show()["image_outdated"]) == ("stopped", True)


def test_ports_show_as_they_come_and_go(ann, terminal):
    ann.ctl("create", "web", "--no-workspace")
    terminal.open()
    ann.ctl("port", "web", "23080:80", "--shared")
    terminal.see("Ports   23080:80 (shared)")
    ann.ctl("port", "web", "--rm", "23080")
    terminal.see("Size", without=["Ports"])
