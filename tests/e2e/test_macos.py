"""sbxctl for macOS, as far as Linux can tell: it is compiled and linked, and its dialogs meet a stand-in osascript."""
import json
import os
import plistlib
import re
import signal
import struct
import tempfile
import time
from pathlib import Path

import pytest
from client_builds import ClientBuild, MacBuild
from harness import run, wait_for
from places import QUIET_SECONDS, Programs
from test_answering import ask_folder, outcome, waiting

PREFIX = "/Users/ann/R&D tools"
COMPLETIONS = ["share/bash-completion/completions/sbxctl", "share/fish/vendor_completions.d/sbxctl.fish",
               "share/zsh/site-functions/_sbxctl"]
INJECTION = '" & (do shell script "touch pwned") & "\n-e \x1b[2J'
# It reads its options as the real one does, and ends as the test tells it.
OSASCRIPT = """#!/usr/bin/python3
import getopt, json, os, pathlib, sys, time
options, (text, *buttons) = getopt.getopt(sys.argv[1:], "e:il:s:")
mine = pathlib.Path(__file__).with_name(str(os.getpid()))
mine.write_text(json.dumps({"pid": os.getpid(), "options": options, "text": text, "buttons": buttons}))
mine.rename(f"{mine}.shown")
while not os.path.exists(f"{mine}.answer"):
    time.sleep(0.02)
status, words = json.load(open(f"{mine}.answer"))
print(words, file=sys.stderr if status else sys.stdout)
sys.exit(status)
"""
# Those of launchd.plist(5) that the agent may use.
PLIST_KEYS = {"Label": str, "ProgramArguments": list, "EnvironmentVariables": dict, "LimitLoadToSessionType": str,
              "ProcessType": str, "RunAtLoad": bool, "KeepAlive": bool}


def new_folder():
    folder = Path(tempfile.mkdtemp(dir=os.environ["SBX_TEST_SCRATCH"]))
    folder.chmod(0o755)
    return folder


def files_in(prefix):
    return {str(path.relative_to(prefix)) for path in prefix.rglob("*") if path.is_file() and "nvim" not in path.parts}


@pytest.fixture(scope="module")
def mac():
    return MacBuild(new_folder())


@pytest.fixture(scope="module")
def mac_prefix(mac):
    return mac.install(PREFIX)


@pytest.fixture(scope="module")
def client_prefix():
    return ClientBuild(new_folder()).install("/opt/sbx")


class Screen(Programs):
    def __init__(self, user, sbxctl):
        super().__init__(user)
        self.sbxctl = sbxctl
        user.write(self.folder / "osascript", OSASCRIPT).chmod(0o755)
        self.env = {"PATH": f"{self.folder}:/usr/bin"}

    def start_notifier(self):
        self.notifier = self.start("notify.log", self.sbxctl, "notify")
        wait_for(lambda: "Connected to sbxd" in self.log("notify.log"))

    def dialogs(self):
        shown = [json.loads(path.read_text()) for path in self.folder.glob("*.shown")]
        return [dialog for dialog in shown if Path(f"/proc/{dialog['pid']}").exists()]

    def dialog(self, text):
        return wait_for(lambda: [dialog for dialog in self.dialogs() if text in dialog["text"]])[0]

    def end(self, dialog, words, status=0):
        self.user.write(self.folder / "draft", json.dumps([status, words])).rename(
            self.folder / f"{dialog['pid']}.answer")
        wait_for(lambda: dialog not in self.dialogs())

    def press(self, dialog, label):
        assert label in dialog["buttons"]
        time.sleep(0 if label == "Deny" else 2 * QUIET_SECONDS)
        self.end(dialog, label)


@pytest.fixture
def screen(alice, client_prefix):
    with Screen(alice, client_prefix / "bin/sbxctl") as screen:
        yield screen
    for request in alice.json("requests"):
        alice.ctl("deny", request["id"], check=False)


def test_sbxctl_compiles_and_links_for_macos(mac_prefix):
    assert files_in(mac_prefix) == {"bin/sbxctl", "share/sbx/launchd/sbx.notify.plist", *COMPLETIONS}
    program = (mac_prefix / "bin/sbxctl").read_bytes()
    mach_o_64, arm64, executable = 0xfeedfacf, 0x0100000c, 2
    assert struct.unpack_from("<II4xI", program) == (mach_o_64, arm64, executable)
    assert b"/usr/lib/libSystem.B.dylib" in program and b"display dialog" in program
    # The compiler cannot see these.
    assert not re.findall(rb"/proc/[\w/]*|/sys/(?:fs|class|kernel)[\w/]*|xdg-open", program)


def test_a_function_that_macos_lacks_fails_the_link(mac, mac_prefix):
    def link(function):
        source = mac.folder / f"{function}.c"
        source.write_text(f"int {function}(int *); int main(void) {{ return {function}(0); }}")
        return run([mac.compiler, source, *mac.folder.glob("*.tbd"), "-o", mac.folder / "probe"], env=mac.env,
                   check=False)

    assert link("pipe").returncode == 0
    assert re.search("undefined.*_eventfd", link("eventfd").stderr)


@pytest.mark.slow
def test_the_daemon_is_refused_on_macos():
    refused = MacBuild(new_folder()).configure(check=False)
    assert refused.returncode != 0 and "sbxd needs Linux. Build only sbxctl, with -Ddaemon=false." in refused.stdout


def test_the_launchd_agent_is_a_valid_plist_that_keeps_notify_running(mac_prefix):
    (path,) = (mac_prefix / "share/sbx/launchd").iterdir()
    agent = plistlib.loads(path.read_bytes(), fmt=plistlib.FMT_XML)
    assert {key: type(value) for key, value in agent.items()} == PLIST_KEYS
    assert path.name == agent["Label"] + ".plist" and not path.stat().st_mode & 0o022
    assert agent["ProgramArguments"] == [f"{PREFIX}/bin/sbxctl", "notify"]
    assert agent["RunAtLoad"] and agent["KeepAlive"] and agent["LimitLoadToSessionType"] == "Aqua"
    assert agent["EnvironmentVariables"] == {"SBX_HOST": ""}


def test_the_client_alone_needs_no_library_of_linux(box, client_prefix):
    sbxctl = client_prefix / "bin/sbxctl"
    assert files_in(client_prefix) == {"bin/sbxctl", "lib/systemd/user/sbx-notify.service",
                                       "share/man/man1/sbxctl.1", *COMPLETIONS}
    needed = set(re.findall(r"NEEDED.*\[lib([a-z]+)", run(["readelf", "-d", sbxctl]).stdout))
    assert {"c"} < needed <= {"archive", "c", "crypto", "event", "git", "jansson", "ncursesw", "tinfo", "yaml"}
    echoed = box.user.run([sbxctl, "exec", box.name, "--", "cat"], input="hello", env={"SBX_HOST": ""})
    assert echoed.stdout == "hello"


def test_a_dialog_gets_its_text_as_data_and_each_button_works(box, screen):
    screen.start_notifier()
    scripts = set()
    for label in ("Allow", "Read-only", "Deny"):
        request = ask_folder(box, "--rw", "--reason", label + INJECTION)
        dialog = screen.dialog(request["id"])
        assert dialog["text"].startswith(f"{box.name} asks to read and write a folder\n\n{request['target']}\n")
        assert dialog["text"].endswith(label + r'" \x26 (do shell script "touch pwned") \x26 "\n-e \x1b[2J"')
        assert dialog["buttons"] == ["Deny", "Read-only", "Allow"]
        ((option, script),) = dialog["options"]
        assert option == "-e"
        scripts.add(script)
        screen.press(dialog, label)
        assert outcome(box, request) == label.lower()
    (script,) = scripts
    assert "pwned" not in script and "default button" not in script


@pytest.mark.slow
def test_one_dialog_shows_at_a_time_and_only_its_own_buttons_answer(box, screen):
    screen.start_notifier()
    keys = ask_folder(box, folder=box.user.mkdir(".ssh"))
    dismissed, killed, elsewhere, last = (ask_folder(box) for _ in range(4))
    dialog = screen.dialog(keys["id"])
    assert screen.dialogs() == [dialog] and dialog["buttons"] == ["Dismiss", "Deny"]
    time.sleep(2 * QUIET_SECONDS)
    screen.end(dialog, "Allow")

    dialog = screen.dialog(dismissed["id"])
    assert dialog["buttons"] == ["Dismiss", "Deny", "Allow"]
    screen.end(dialog, "")
    os.kill(screen.dialog(killed["id"])["pid"], signal.SIGTERM)
    screen.dialog(elsewhere["id"])
    box.user.ctl("deny", elsewhere["id"])
    dialog = screen.dialog(last["id"])
    assert screen.dialogs() == [dialog]
    assert [request["id"] for request in waiting(box)] == [request["id"] for request in (keys, dismissed, killed, last)]

    screen.notifier.terminate()
    assert screen.notifier.wait() == 0 and not screen.dialogs()


@pytest.mark.slow
def test_a_press_on_a_dialog_that_has_just_appeared_is_asked_again(box, screen):
    request = ask_folder(box)
    screen.user.write(screen.folder / "osascript", '#!/bin/sh\nmv "$0.next" "$0"; echo Allow\n')
    screen.user.write(screen.folder / "osascript.next", OSASCRIPT).chmod(0o755)
    screen.start_notifier()
    screen.press(screen.dialog("This had only just appeared"), "Allow")
    assert outcome(box, request) == "read-only"


def test_a_failing_osascript_answers_nothing_and_ends_notify_with_its_words(box, screen):
    screen.start_notifier()
    request = ask_folder(box)
    screen.end(screen.dialog(request["id"]), "No user interaction allowed. (-1713)", status=1)
    assert screen.notifier.wait() == 1 and "exited with 1: No user interaction" in screen.log("notify.log")
    assert [found["id"] for found in waiting(box)] == [request["id"]]


@pytest.mark.slow
def test_doctor_tries_a_dialog_and_a_second_notifier_is_refused(screen):
    screen.start_notifier()
    assert "already runs" in screen.run(screen.sbxctl, "notify", check=False).stderr
    doctor = screen.start("doctor.log", screen.sbxctl, "doctor", "--notify")
    screen.end(screen.dialog("A test of sbxctl"), "It works")
    assert doctor.wait() == 0
    assert "`sbxctl notify` runs" in screen.log("doctor.log") and "its button works" in screen.log("doctor.log")

    screen.notifier.kill()
    screen.notifier.wait()
    (screen.folder / "osascript").unlink()
    report = screen.run(screen.sbxctl, "doctor", "--notify", check=False)
    assert report.returncode == 1 and "does not run" in report.stdout and "cannot run osascript" in report.stdout
