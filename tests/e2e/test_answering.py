"""Answering requests from the command line, the attach menu, the dashboard, the desktop and Neovim, with one VM."""
import contextlib
import json
import re
import subprocess
import time

import pytest
from harness import PREFIX, SBXCTL, SOURCE, TIMEOUT, Box, Daemon, wait_for
from places import QUIET_SECONDS, Desktop, Editor
from test_dashboard import Terminal

NASTY = "<b>bold</b> & \x1b[2J\u202e\uffff\nType: rm"


@pytest.fixture(scope="module")
def box():
    """On a daemon that these tests may restart."""
    daemon = Daemon()
    try:
        daemon.start()
        box = Box(daemon.user("alice"))
        box.user.ctl("start", box.name)
        yield box
    finally:
        daemon.destroy()


@pytest.fixture(autouse=True)
def nothing_waits(box):
    yield
    for request in waiting(box):
        box.user.ctl("deny", request["id"], check=False)


@pytest.fixture
def desktop(box):
    with Desktop(box.user) as desktop:
        desktop.open().start_dunst()
        desktop.start_notifier()
        yield desktop


@pytest.fixture
def editor(box):
    with Editor(box.user) as editor:
        yield editor.open()


@pytest.fixture
def terminals(box):
    with contextlib.ExitStack() as stack:
        def make():
            terminal = Terminal(box.user)
            stack.callback(terminal.tmux, "kill-server", check=False)
            return terminal
        yield make


def waiting(box):
    return box.user.json("requests", box.name)


def new_request(box, start):
    before = {request["id"] for request in waiting(box)}
    start()
    return wait_for(lambda: [found for found in waiting(box) if found["id"] not in before])[0]


def ask(box, script, *words):
    return new_request(box, lambda: box.user.ctl("exec", "-d", box.name, "--", "sh", "-c", script, "sh", *words))


def ask_folder(box, *options, folder=None):
    return ask(box, 'sbx-agent request-folder "$@" || exit 1; cd "$(realpath "$1")" || exit 3; touch new || exit 2',
               folder or box.user.mkdir(), *options)


def outcome(box, request):
    """What the guest really got."""
    status = box.user.ctl("wait", box.name, request["session"], check=False).returncode
    return {0: "allow", 1: "deny", 2: "read-only"}[status]


def open_menu(box, terminal):
    terminal.command(f"{SBXCTL} exec {box.name} -- sh -c 'echo attached-$((6 * 7)); exec cat'")
    terminal.see("attached-42")
    terminal.press("C-]")
    terminal.see("sbxctl menu")


def test_each_of_five_places_can_answer_and_the_first_answer_wins(box, desktop, editor, terminals):
    def from_menu():
        menu.press("a")
        menu.see("Press Enter")
        menu.press("Enter")

    def from_dashboard():
        dashboard.press("a", "Enter")

    places = {"command line": lambda: box.user.ctl("approve", id), "dashboard": from_dashboard,
              "desktop": lambda: desktop.press(prompt, "allow"), "editor": lambda: editor.type("A"), "menu": from_menu}
    menu, dashboard = terminals(), terminals()
    open_menu(box, menu)
    dashboard.open(box.workspace)

    for place, answer in places.items():
        request = ask_folder(box, "--rw")
        id = request["id"]
        if "show another request" in wait_for(lambda: re.search(f"show another request|{id} asks", menu.text()))[0]:
            menu.press("Tab")
        menu.see(f"Request {id} asks")
        dashboard.see("request waits")
        dashboard.press("Tab")
        dashboard.see(request["target"], "n deny")
        prompt = desktop.prompt(id)
        desktop.await_count(1)
        editor.command("SbxRequests")
        editor.point_at(id)

        answer()
        assert outcome(box, request) == "allow", place

        desktop.await_count(0)
        menu.see(without=[f"Request {id} asks"])
        dashboard.see(without=["n deny"])
        editor.type("D")
        editor.hear(f"no request '{id}' is waiting")
        editor.type("q")
        assert "is waiting" in box.user.ctl("deny", id, check=False).stderr
        rows = [row for row in box.user.json("log", box.name) if row["target"] == request["target"]]
        assert [row["decision"] for row in rows if row["by"] == "user"] == ["allow"], place
        if "q quit" not in dashboard.text():
            dashboard.press("Escape")
            dashboard.see("q quit")


@pytest.mark.parametrize("button", ["read-only", "deny"])
def test_a_prompt_shows_the_resolved_path_and_escaped_reason_and_its_buttons_work(box, desktop, button):
    folder, link = box.user.mkdir(), box.workspace / button
    link.symlink_to(folder)
    request = ask_folder(box, "--rw", "--reason", NASTY, folder=link)
    prompt = desktop.prompt(request["id"])
    assert f"{box.name} asks to read and write a folder" in prompt["text"]
    assert f"body: '{folder}\n" in prompt["text"]
    assert r'says: "&lt;b&gt;bold&lt;/b&gt; &amp; \x1b[2J\u202e\U0000ffff\nType: rm"' in prompt["text"]
    assert prompt["buttons"] == {"allow", "read-only", "deny"}
    desktop.press(prompt, button)
    assert outcome(box, request) == button


def test_only_a_press_that_the_server_reports_is_an_answer(box, desktop):
    forged, dismissed, pressed = (ask_folder(box, "--rw") for _ in range(3))
    prompts = [desktop.prompt(request["id"]) for request in (forged, dismissed, pressed)]
    desktop.run("dbus-send", "--print-reply", "--dest=org.freedesktop.Notifications", "/org/freedesktop/Notifications",
                "org.freedesktop.Notifications.CloseNotification", f"uint32:{prompts[1]['id']}")
    desktop.await_count(2)
    time.sleep(QUIET_SECONDS * 1.5)  # or they would be refused as too early
    notifier = re.search(r"sbx\.Notify\.\w+", desktop.ask_bus("ListNames"))[0]
    for destination in ([], [f"--dest={notifier}"]):
        desktop.run("dbus-send", "--type=signal", *destination, "/org/freedesktop/Notifications",
                    "org.freedesktop.Notifications.ActionInvoked", f"uint32:{prompts[0]['id']}", "string:allow")

    desktop.press(prompts[2], "allow", after=0)
    assert outcome(box, pressed) == "allow"
    assert [request["id"] for request in waiting(box)] == [forged["id"], dismissed["id"]]
    desktop.await_count(1)
    assert len(desktop.prompts(dismissed["id"])) == 1


def test_what_needs_a_closer_look_can_only_be_denied_and_a_fourth_prompt_waits(box, desktop):
    keys = ask_folder(box, folder=box.user.mkdir(".ssh"))
    long = ask_folder(box, folder=box.user.mkdir("x" * 200))
    missing = ask_folder(box, folder=box.user.home / "missing")
    host = ask(box, "sbx-agent request-network '*.wiki.test'")
    for request, words in ((keys, "--force"), (long, "(cut short)"), (missing, "cannot be approved")):
        prompt = desktop.prompt(request["id"])
        assert prompt["buttons"] == {"deny"} and words in prompt["text"]
    assert not desktop.prompts(host["id"])

    desktop.press(desktop.prompt(keys["id"]), "deny", after=0)
    prompt = desktop.prompt(host["id"])
    assert prompt["buttons"] == {"allow", "deny"} and "every name under that domain" in prompt["text"]
    desktop.press(prompt, "allow")
    assert (outcome(box, keys), outcome(box, host)) == ("deny", "allow")
    desktop.await_count(2)
    desktop.notifier.terminate()
    assert desktop.notifier.wait() == 0
    desktop.await_count(0)


def test_a_private_address_has_no_button_and_takes_a_key_of_its_own(box, desktop, terminals, origins):
    origin, dashboard = origins.http(), terminals()
    with box.user.rpc() as rpc:
        rpc.call("sandbox.set", sandbox=box.name, ask=True)
        first = ask(box, f"curl -s {origin.url}")
        rpc.call("request.answer", id=first["id"], decision="allow")
        (second,) = wait_for(lambda: waiting(box))
        assert desktop.prompt(f"approve {second['id']} --lan")["buttons"] == {"deny"}

        dashboard.open(box.workspace)
        dashboard.see("request waits")
        dashboard.press("Tab")
        dashboard.see(origin.address, "l allow a private address")
        dashboard.press("a", "Enter", "l")
        dashboard.see("a once")
        assert waiting(box) == [second] and origin.connections == 0
        dashboard.press("a", "Enter")
        wait_for(lambda: origin.requests)
        rpc.call("sandbox.set", sandbox=box.name, ask=False)


def test_a_desktop_without_buttons_shows_the_command_and_a_new_server_gets_the_prompt_again(box, desktop):
    request = ask_folder(box, "--rw", "--reason", "<b>")
    desktop.prompt(request["id"])
    desktop.stop_server()
    desktop.start_plain_server()
    shown = json.loads(wait_for(lambda: desktop.log("plain.log")))
    assert shown["actions"] == [] and shown["body"].endswith(r'"\x3cb\x3e"')
    assert "has no buttons" in desktop.run(SBXCTL, "doctor", "--notify").stdout
    box.user.ctl(*re.search(r"sbxctl (approve \w+)", shown["body"])[1].split())
    assert outcome(box, request) == "allow"


def test_a_press_on_a_prompt_that_has_just_appeared_approves_nothing(box, desktop):
    desktop.stop_server()
    desktop.start_plain_server("allow")
    request = ask_folder(box)
    wait_for(lambda: "only just appeared" in desktop.log("plain.log"))
    assert waiting(box) == [request]


def test_an_approval_that_fails_is_asked_again_with_the_cause(box, desktop):
    inner = box.user.mkdir(f"{box.user.mkdir()}/inner")
    request = ask_folder(box, folder=inner)
    prompt = desktop.prompt(request["id"])
    box.user.ctl("grant", box.name, inner.parent, "--rw")
    desktop.press(prompt, "allow")
    desktop.press(desktop.prompt("did not take effect"), "deny", after=0)
    assert outcome(box, request) == "deny"


def test_doctor_sends_a_test_prompt(box, desktop):
    doctor = box.user.popen("doctor", "--notify", "--json", env=desktop.env)
    desktop.press(desktop.prompt("A test of sbxctl"), "test", after=0)
    checks = json.loads(doctor.communicate(timeout=TIMEOUT)[0])["checks"]
    assert {check["name"]: check["status"] for check in checks} == {"sbxd": "ok", "notify": "ok", "prompt": "ok"}
    assert "already runs" in desktop.run(SBXCTL, "notify", check=False).stderr

    desktop.notifier.terminate()
    desktop.notifier.wait()
    desktop.stop_server()
    result = desktop.run(SBXCTL, "doctor", "--notify", check=False)
    assert result.returncode == 1 and "no notification server" in result.stdout and "does not run" in result.stdout
    assert "cannot reach the session bus" in box.user.ctl("notify", check=False).stderr
    assert '/bin/sbxctl" notify\n' in (PREFIX / "lib/systemd/user/sbx-notify.service").read_text()


def test_a_tool_call_is_shown_with_its_arguments_everywhere(box, desktop, editor, terminals):
    user = box.user
    script = user.write(user.mkdir() / "server.py", (SOURCE / "tests/e2e/gateway_server.py").read_text())
    user.ctl("mcp", "add", "lab", "--", "/usr/bin/python3", script, "/dev/null")
    user.ctl("mcp", "enable", box.name, "lab")
    agent = user.popen("exec", box.name, "--timeout", TIMEOUT, "--", "sbx-agent", "mcp", stdin=subprocess.PIPE,
                       text=True)

    def send(id, method, **params):
        print(json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}), file=agent.stdin,
              flush=True)

    def call(id):
        return new_request(box, lambda: send(id, "tools/call", name="lab__pid", arguments={"word": "plum"}))["id"]

    def succeeded(id):
        reply = next(message for message in map(json.loads, agent.stdout) if message.get("id") == id)
        return not reply["result"].get("isError")

    send(1, "initialize", protocolVersion="2025-06-18", capabilities={})
    id, shown = call(2), '{"word":"plum"}'
    assert f"asks for the tool lab/pid\n        The agent's arguments: {shown}\n" in user.ctl("requests").stdout
    editor.command("SbxRequests")
    editor.see(shown)
    assert "Approved lab/pid, once." in user.ctl("approve", id).stderr and succeeded(2)

    prompt = desktop.prompt(call(3))
    assert shown in prompt["text"] and prompt["buttons"] == {"allow", "deny"}
    desktop.press(prompt, "allow")
    assert succeeded(3)

    call(4)
    menu = terminals()
    open_menu(box, menu)
    menu.see("asks to call this tool", "lab/pid", shown)
    menu.press("k")
    menu.see("for this sandbox, with any arguments")
    menu.press("Enter")
    assert succeeded(4)
    send(5, "tools/call", name="lab__pid", arguments={})
    assert succeeded(5)
    agent.communicate(timeout=TIMEOUT)


def test_neovim_lists_sandboxes_and_opens_a_terminal(box, editor):
    editor.command("SbxList")
    assert re.search(rf"{box.name} +running +{box.workspace}", editor.see(box.name))
    editor.point_at(box.name)
    editor.type("<CR>")
    editor.see("agent@")
    editor.type(r"iprintf '\033]2;taken\007in-%s\n' $(whoami)<CR>")
    editor.see("in-agent")
    assert editor.value("get(b:, 'term_title', '')") != "taken"

    session = editor.value("bufname()").split("/")[-1]
    editor.command("bwipeout!")
    editor.command(f"SbxTerminal {box.name} {session}")
    editor.see("in-agent")
    editor.command("resize 5 | doautocmd VimResized")
    editor.type("istty size; exit 5<CR>")
    assert "\n5 80\n" in editor.see("[exited with 5]")

    editor.command("SbxTerminal nowhere")
    editor.hear("'nowhere'")


def test_neovim_announces_escapes_and_denies(box, editor):
    editor.command("SbxWatch")
    request = ask_folder(box, "--reason", NASTY)
    editor.hear(f"{box.name} has a folder request")
    editor.command("SbxRequests")
    editor.see(f"asks for the read-only folder {request['target']}")
    editor.see(r'says: "<b>bold</b> & \x1b[2J\u202e')
    editor.command(f"SbxApprove {request['id']} --kep")
    editor.hear("unknown option --kep")
    editor.point_at("The agent says")
    editor.type("D")
    assert outcome(box, request) == "deny"


def test_the_client_on_the_protocol_page_works(box):
    program = re.search(r"```python\n(.*?)```", (SOURCE / "docs/protocol.md").read_text(), re.DOTALL)[1]
    earlier = ask_folder(box, "--rw", "--reason", NASTY)
    client = subprocess.Popen(box.user.command(["/usr/bin/python3", "-u", "-c", program]), env=box.user.environment(),
                              cwd="/", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1)
    try:
        assert ascii(NASTY) in client.stdout.readline()
        print("y", file=client.stdin)
        assert outcome(box, earlier) == "allow"
        later = ask_folder(box)
        assert later["target"] in client.stdout.readline()
        print("n", file=client.stdin)
        assert outcome(box, later) == "deny"
    finally:
        client.kill()
        client.communicate()


def test_prompts_come_back_after_a_restart_of_sbxd_and_go_when_they_expire(box, desktop):
    daemon = box.user.daemon
    request = ask_folder(box, "--rw")
    desktop.prompt(request["id"])
    daemon.stop()
    desktop.await_count(0)
    daemon.start()
    desktop.press(desktop.prompt(wait_for(lambda: waiting(box))[0]["id"]), "allow")
    assert outcome(box, request) == "allow"

    daemon.config.write_text("request_timeout: 3s\n")
    daemon.user("root").ctl("reload")
    try:
        folder = box.user.mkdir()
        assert box.sh(f"sbx-agent request-folder {folder}", check=False).returncode == 1
        assert desktop.prompts(str(folder))
        desktop.await_count(0)
    finally:
        daemon.config.write_text("")
        daemon.user("root").ctl("reload")
