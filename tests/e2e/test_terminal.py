"""The attach screen: what passes between the user's terminal and a guest, and the menu behind Ctrl-].

pexpect stands in for the terminal where the bytes matter, and tmux where the picture or the terminal's replies do.
"""
import contextlib
import fcntl
import hashlib
import io
import os
import secrets
import shlex
import signal
import termios

import pexpect
import pytest

from harness import SBXCTL, TIMEOUT, wait_for

MENU_KEY = "\x1d"
MENU_END = "back to the session"
PROMPT = "host-prompt>"
CHANGE_MODES = r"printf '\033[?1049h\033[?25l\033[?1000h\033[?2004h\033[>1u\033[>4;2m'"
UNDO_MODES = [b"\x1b[?1049l", b"\x1b[?25h", b"\x1b[?1000l", b"\x1b[?2004l", b"\x1b[<99u", b"\x1b[>4m"]
FULL_SCREEN = r"printf '\033[?1049h\033[2J\033[1;1Htop line\033[10;20Hmiddle of the picture'"


@pytest.fixture(autouse=True)
def leave_nothing_running(box):
    yield
    for session in box.show()["sessions"]:
        if session["state"] == "running":
            box.user.ctl("kill", "-s", "KILL", box.name, session["id"], check=False)
            box.user.ctl("wait", box.name, session["id"], check=False)
    for request in requests(box):
        box.user.ctl("deny", request["id"], check=False)


@pytest.fixture
def spawn(box):
    """spawn(script, *options): a session on a terminal, returned once the script has said "ready"."""
    with contextlib.ExitStack() as stack:
        def start(script, *options, box=box, **settings):
            child = box.user.spawn("exec", box.name, *options, "--", "bash", "-c", script, **settings)
            stack.callback(child.close)
            child.expect_exact("ready")
            return child
        yield start


@pytest.fixture
def shell(alice):
    """A shell of the host with job control. It does not repair the terminal after a job, as bash would."""
    program, *words = alice.command(["dash", "-i"])
    child = pexpect.spawn(program, words, env=alice.environment({"PS1": PROMPT}), cwd=str(alice.home), timeout=TIMEOUT)
    child.expect_exact(PROMPT)
    yield child
    child.close()


class Tmux:
    def __init__(self, user):
        self.user = user
        self.socket = user.mkdir() / "tmux"

    def __call__(self, *args, **options):
        return self.user.run(["tmux", "-f", "/dev/null", "-S", self.socket, *args], env={"SHELL": "/bin/sh"},
                             **options).stdout

    def open(self, *args):
        self("new-session", "-d", "-x", "100", "-y", "24", "exec " + shlex.join(map(str, [SBXCTL, *args])))

    def lines(self):
        return self("capture-pane", "-p").splitlines()

    def wait_for_text(self, text):
        return wait_for(lambda: next((lines for lines in [self.lines()] if text in "\n".join(lines)), None))

    def press(self, *keys):
        self("send-keys", *keys)


@pytest.fixture
def tmux(alice):
    server = Tmux(alice)
    server("new-session", "-d", "-s", "idle", "cat")
    yield server
    server("kill-server", check=False)


def finish(child):
    child.expect(pexpect.EOF)
    child.wait()
    return child.exitstatus


def requests(box):
    return box.user.json("requests", box.name)


def newest_session(box):
    return box.show()["sessions"][-1]


def sleeper():
    """A command that no other process has in its command line."""
    return f"sleep 1000.{secrets.randbelow(10**9)}"


def is_alive(box, command):
    return box.user.ctl("exec", box.name, "--", "pgrep", "-xf", command, check=False).returncode == 0


def ask_for(folder, *options):
    return shlex.join(["sbx-agent", "request-folder", str(folder), *options])


def open_menu(child, key=MENU_KEY):
    child.send(key)
    child.expect_exact("sbxctl menu")
    child.expect_exact(MENU_END)
    return child.before


def test_ctrl_c_on_a_terminal_ends_the_command_and_its_children(box, spawn):
    command = sleeper()
    child = spawn(f"{{ echo ready; exec {command}; }} | cat")
    # A shell loses a signal that comes just before its exec.
    wait_for(lambda: is_alive(box, command))
    child.sendintr()
    assert finish(child) == 130
    wait_for(lambda: not is_alive(box, command))


def test_ctrl_c_without_a_terminal_passes_input_that_nobody_reads(box):
    command = sleeper()
    with open("/dev/zero") as zeros:
        client = box.user.popen("exec", box.name, "--", "bash", "-c", f"{command} | {{ echo ready; exec cat; }}",
                                stdin=zeros)
    assert client.stdout.readline() == b"ready\n"
    assert is_alive(box, command)
    client.send_signal(signal.SIGINT)
    assert client.wait(TIMEOUT) == 130
    wait_for(lambda: not is_alive(box, command))


def test_ctrl_c_works_while_nobody_reads_the_output(box):
    client = box.user.popen("exec", box.name, "--", "cat", "/dev/zero")
    assert client.stdout.read(1) == b"\0"
    client.send_signal(signal.SIGINT)
    assert client.wait(TIMEOUT) == 130


def test_a_closed_reader_ends_even_a_command_that_ignores_sigpipe(box):
    client = box.user.popen("exec", box.name, "--", "bash", "-c", "trap '' PIPE; yes")
    assert client.stdout.readline() == b"y\n"
    client.stdout.close()
    assert client.wait(TIMEOUT) == 141
    assert client.stderr.read() == b""
    wait_for(lambda: newest_session(box)["state"] == "exited")


def test_shared_streams_stay_blocking(box):
    input_end, feed = os.pipe()
    drain, output_end = os.pipe()
    client = box.user.popen("exec", box.name, "--", "cat", stdin=input_end, stdout=output_end)
    os.write(feed, b"x")
    assert os.read(drain, 1) == b"x"
    assert not any(fcntl.fcntl(fd, fcntl.F_GETFL) & os.O_NONBLOCK for fd in (input_end, output_end))
    for fd in (input_end, feed, output_end, drain):
        os.close(fd)
    assert client.wait(TIMEOUT) == 0


@pytest.mark.parametrize("way, status", [("exit", 3), ("timeout", 124), ("detach", 0), ("TERM", 143), ("HUP", 129),
                                         ("INT", 130)])
def test_the_terminal_is_restored_on_every_way_out(box, shell, way, status):
    before = termios.tcgetattr(shell.child_fd)
    shell.logfile_read = io.BytesIO()
    options = ["--timeout", "8s"] if way == "timeout" else []
    script = f"{CHANGE_MODES}; echo rea''dy; read; exit 3"
    shell.sendline(shlex.join(["sbxctl", "exec", box.name, *options, "--", "bash", "-c", script]))
    shell.expect_exact("\x1b[>4;2m")
    shell.expect_exact("ready")
    assert termios.tcgetattr(shell.child_fd) != before

    if way == "exit":
        shell.send("\r")
    elif way == "detach":
        open_menu(shell)
        shell.send("d")
    elif way != "timeout":
        os.kill(os.tcgetpgrp(shell.child_fd), signal.Signals["SIG" + way])
    shell.expect_exact(PROMPT)
    assert [undo for undo in UNDO_MODES if undo not in shell.logfile_read.getvalue()] == []
    assert termios.tcgetattr(shell.child_fd) == before
    shell.sendline("echo status=$?")
    shell.expect_exact(f"status={status}\r")


def test_suspending_restores_the_terminal_and_resuming_takes_it_again(box, shell):
    before = termios.tcgetattr(shell.child_fd)
    script = f"{CHANGE_MODES}; echo rea''dy; read word; echo got-$word"
    shell.sendline(shlex.join(["sbxctl", "exec", box.name, "--", "bash", "-c", script]))
    shell.expect_exact("ready")
    os.kill(os.tcgetpgrp(shell.child_fd), signal.SIGTSTP)
    shell.expect_exact(PROMPT)
    assert b"\x1b[?1049l" in shell.before
    assert termios.tcgetattr(shell.child_fd) == before

    shell.sendline("fg")
    shell.expect_exact("\x1b[?1049h")
    assert not termios.tcgetattr(shell.child_fd)[3] & termios.ICANON
    shell.send("back\r")
    shell.expect_exact("got-back")


def test_a_killed_vm_gives_125_and_a_restored_terminal(box, spawn):
    child = spawn(f"{CHANGE_MODES}; echo ready; sleep 1000")
    os.kill(box.user.daemon.processes("qemu")[-1], signal.SIGKILL)
    child.expect_exact("sbxctl:")
    assert [undo for undo in UNDO_MODES if undo not in child.before] == []
    assert termios.tcgetattr(child.child_fd)[3] & termios.ICANON
    assert finish(child) == 125
    box.user.ctl("restart", box.name)


def test_the_size_is_right_at_the_start_and_after_a_resize(spawn):
    child = spawn("size=$(stty size); trap 'stty size' WINCH; echo ready $size; while :; do sleep 0.2; done", rows=31,
                  cols=113)
    child.expect_exact(" 31 113")
    child.setwinsize(50, 300)
    child.expect_exact("50 300")


def test_a_large_paste_arrives_whole(spawn):
    text = "".join(f"{n} pâte ✓ \x1b[1m{secrets.token_hex(20)}\r" for n in range(2000)).encode()
    paste = b"\x1b[200~" + text + b"\x1b[201~"
    assert len(paste) > 100_000
    child = spawn(f"stty raw -echo; echo ready; head -c {len(paste)} | sha256sum")
    rest = paste
    while rest:
        rest = rest[os.write(child.child_fd, rest):]
    child.expect_exact(hashlib.sha256(paste).hexdigest())


def test_the_terminals_name_passes_and_nothing_else_does(spawn):
    child = spawn('echo ready "[$TERM $COLORTERM ${PRIVATE-unset}]"',
                  env={"TERM": "screen-256color", "COLORTERM": "truecolor", "PRIVATE": "x"})
    child.expect_exact("[screen-256color truecolor unset]")


def test_an_unknown_terminal_falls_back_to_one_that_works(spawn):
    child = spawn("echo ready; tput clear >/dev/null && echo $TERM works", env={"TERM": "no-such-terminal"})
    child.expect(r"(\S+) works")
    assert child.match[1] != b"no-such-terminal"


def test_attach_shows_the_same_program_after_the_client_was_killed(box, tmux):
    page = box.user.write(box.workspace / "page", "".join(f"line number {n}\n" for n in range(1, 200)))
    tmux.open("exec", box.name, "--", "less", page)
    tmux.wait_for_text("line number 23")
    tmux.press("1", "0", "0", "g")
    before = tmux.wait_for_text("line number 122\n:")
    os.kill(int(tmux("display-message", "-p", "#{pane_pid}")), signal.SIGKILL)

    tmux.open("attach", box.name)
    wait_for(lambda: tmux.lines() == before)
    tmux.press("Down")
    tmux.wait_for_text("line number 123")


@pytest.mark.parametrize("key", [MENU_KEY, "\x1b[93;5u", "\x1b[27;5;93~"], ids=["plain", "kitty", "other-keys"])
def test_the_menu_key_opens_the_menu_and_never_reaches_the_guest(spawn, key):
    child = spawn(r"stty raw -echo; printf '\033[>1u\033[>4;2m'; echo ready; echo got-$(head -c 2 | od -An -c)-")
    child.send("x" + key)
    child.expect_exact("\x1b[<99u")
    child.expect_exact(MENU_END)
    child.send("q")
    child.expect(r"\x1b\[[>=]1(;1)?u")
    child.send("y")
    child.expect_exact("got- x y-")


def test_the_guests_output_waits_while_the_menu_is_open(box, spawn):
    child = spawn("echo ready; until [ -e go ]; do sleep 0.1; done; echo forged; touch printed; sleep 1000")
    open_menu(child)
    box.user.write(box.workspace / "go", "")
    wait_for((box.workspace / "printed").exists)
    assert child.expect_exact([pexpect.TIMEOUT, "forged"], timeout=1) == 0
    child.send("q")
    child.expect_exact("forged")


def test_detaching_leaves_the_session_running(box, spawn):
    child = spawn("echo ready; read word; echo got-$word; exit 5")
    open_menu(child)
    child.send("d")
    child.expect_exact(f"sbxctl attach {box.name} {newest_session(box)['id']}")
    assert finish(child) == 0

    again = box.user.spawn("attach", box.name)
    again.expect_exact("ready")
    again.send("more\r")
    again.expect_exact("got-more")
    assert finish(again) == 5


ESCAPES = (r"printf 'a\033]52;c;aGk=\007b\033]52;c;?\007c\033Ptmux;\033\033]52;c;?\007\033\\d\033[21te\302\235"
           r"1337;File=:aGk=\007f\033[31mg\n'")


@pytest.mark.parametrize("options", [[], ["-T"]], ids=["terminal", "pipes"])
def test_clipboard_and_pass_through_sequences_do_not_reach_a_terminal(box, spawn, options):
    child = spawn(f"echo ready; {ESCAPES}", *options)
    child.expect_exact("abcdef\x1b[31mg")
    assert finish(child) == 0

    replay = box.user.spawn("output", box.name, newest_session(box)["id"])
    replay.expect_exact("abcdef\x1b[31mg")
    assert finish(replay) == 0


def test_a_pipe_gets_every_byte(box):
    assert b"a\x1b]52;c;aGk=\x07b" in box.sh(ESCAPES, input=b"").stdout


def test_the_clipboard_option_allows_writing_but_not_reading(spawn):
    spawn(f"echo ready; {ESCAPES}", "--clipboard").expect_exact("a\x1b]52;c;aGk=\x07bcdef")


@pytest.mark.parametrize("keys, result, kept", [("a\r", "read-write", False), ("r\r", "read-only", False),
                                                ("k\r", "read-write", True), ("rk\r", "read-only", True),
                                                ("n", "denied", False)])
def test_a_request_rings_and_is_answered_in_the_menu(box, spawn, keys, result, kept):
    folder = box.user.mkdir()
    child = spawn(f"echo ready; if ! {ask_for(folder, '--rw', '--reason', 'to read the spec')}; then echo =denied; "
                  f"elif touch {folder}/new; then echo =read-write; else echo =read-only; fi; read")
    child.expect_exact("Press Ctrl-]")
    child.expect_exact("\a")
    menu = open_menu(child)
    assert bytes(folder) in menu and b"The agent says:\r\n  | to read the spec" in menu
    child.send(keys)
    child.expect(r"=(denied|read-write|read-only)")
    assert child.match[1].decode() == result
    assert (folder / "new").exists() == (result == "read-write")
    assert any(grant["path"] == str(folder) and grant["kept"] for grant in box.show()["grants"]) == kept


def test_the_notice_shows_over_a_full_screen_program_and_goes_with_its_request(box, tmux):
    folder = box.user.mkdir()
    tmux.open("exec", box.name, "--", "bash", "-c", f"{FULL_SCREEN}; {ask_for(folder)} &>/dev/null; sleep 1000")
    lines = tmux.wait_for_text("Ctrl-]")
    assert str(folder) in lines[0] and "middle of the picture" in lines[9]

    tmux.press("C-]")
    assert "middle of the picture" not in "".join(tmux.wait_for_text(MENU_END))
    tmux.press("Escape")
    wait_for(lambda: "Ctrl-]" in (lines := tmux.lines())[0] and "middle of the picture" in lines[9])

    box.user.ctl("deny", requests(box)[0]["id"])
    wait_for(lambda: tmux.lines()[0] == "top line")


def test_a_request_that_was_already_waiting_is_announced_and_shown_escaped(box):
    folder = box.user.mkdir("odd\x1b[31m\n\u202edir")
    reason = "\x1b[2J\r\n  [a] harmless\u202e" + " " * 100 + "end"
    box.user.ctl("exec", "-d", box.name, "--", "sbx-agent", "request-folder", folder, "--reason", reason)
    wait_for(lambda: requests(box))

    child = box.user.spawn("exec", box.name, "--", "sleep", "1000", cols=120)
    child.expect_exact("Ctrl-]")
    notice = child.readline()
    menu = open_menu(child)
    assert rb"odd\x1b[31m\n\u202edir" in notice and rb"odd\x1b[31m\n\u202edir" in menu
    quoted = menu.split(b"The agent says:\r\n")[1].split(b"Request ")[0].splitlines()
    assert quoted[0].startswith(rb"  | \x1b[2J\r\n  [a] harmless\u202e")
    assert len(quoted) == 2 and quoted[1].startswith(b"  | ")


def test_keys_that_were_pending_and_late_replies_answer_nothing(box, spawn):
    folder = box.user.mkdir()
    child = spawn(f"echo ready; {ask_for(folder)}; echo status=$?; read")
    child.expect_exact("Press Ctrl-]")
    open_menu(child, MENU_KEY + "a\r\x1b]11;rgb:")
    child.send("aaaa/dddd/aaaa\x1b\\\x1b[0n\x1b[?1;2$y\x1b[Mark\x1bP>|dark\x1b\\\r")
    child.send("k")
    child.expect_exact("Press Enter to grant it")
    assert len(requests(box)) == 1
    child.send("\r")
    child.expect_exact("status=0")


def test_a_request_that_is_swapped_under_the_menu_is_not_approved(box, spawn):
    bait, wanted = box.user.mkdir(), box.user.mkdir()
    child = spawn(f"echo ready; {ask_for(bait)} & until [ -e swap ]; do sleep 0.1; done; kill $!; {ask_for(wanted)}")
    child.expect_exact("Press Ctrl-]")
    assert bytes(bait) in open_menu(child)
    box.user.write(box.workspace / "swap", "")
    child.expect_exact("[Tab] show another request")
    child.send("a\r\t")
    child.expect_exact(str(wanted))
    assert [request["target"] for request in requests(box)] == [str(wanted)]


def test_a_guest_that_floods_a_real_terminal_with_queries_answers_nothing(box, tmux):
    folder = box.user.mkdir()
    flood = (r"stty raw -echo; cat </dev/tty >/dev/null & "
             r"while :; do printf '\033[5n\033[c\033[>q\033]11;?\007a\r'; done")
    tmux.open("exec", box.name, "--", "bash", "-c", f"{ask_for(folder)} & {flood}")
    request = wait_for(lambda: requests(box))[0]
    for _ in range(3):
        wait_for(lambda: "a" in tmux.lines() or "Ctrl-]" in "".join(tmux.lines()))
        tmux.press("C-]")
        assert request["id"] in "".join(tmux.wait_for_text("[a] approve"))
        tmux.press("q")
    assert requests(box) == [request]


def test_a_folder_that_needs_force_cannot_be_approved_in_the_menu(box, spawn):
    child = spawn(f"echo ready; {ask_for(box.user.mkdir('.ssh'))}; echo status=$?; read")
    child.expect_exact("Press Ctrl-]")
    assert b"--force" in open_menu(child)
    child.send("a\rn")
    child.expect_exact("status=1")


def test_a_session_without_a_terminal_names_the_command_that_approves(box):
    client = box.user.popen("exec", box.name, "--", "bash", "-c", ask_for(box.user.mkdir()) + " 2>/dev/null")
    line = client.stderr.readline().decode()
    request = requests(box)[0]
    assert f"`sbxctl approve {request['id']}`" in line
    box.user.ctl("approve", request["id"])
    assert client.wait(TIMEOUT) == 0


def test_the_screen_and_its_notices_outlast_a_restart_of_the_daemon(box, spawn):
    child = spawn(f"echo ready; read word; echo got-$word; {ask_for(box.user.mkdir())}; echo status=$?; read")
    box.user.daemon.stop()
    try:
        child.send("alone\r")
        child.expect_exact("got-alone")
    finally:
        box.user.daemon.start()
    child.expect_exact("Press Ctrl-]")
    open_menu(child)
    child.send("a\r")
    child.expect_exact("status=0")
