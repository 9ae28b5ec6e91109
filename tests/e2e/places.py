"""Places where a user answers requests: a desktop, and Neovim."""
import contextlib
import json
import re
import subprocess
import time

from harness import PREFIX, SBXCTL, wait_for

QUIET_SECONDS = 1  # NOTIFY_QUIET_MS
# It starts no services, so a notification server runs only if a test has started it.
BUS_CONFIG = """<busconfig><type>session</type><listen>{address}</listen><policy context="default">
<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>"""
DUNST_CONFIG = """[global]
markup = full
font = DejaVu Sans 10
width = 520
height = 400
dmenu = /bin/grep -F -f {choice}
[urgency_critical]
background = "#222222"
"""
# A server that prints what it is sent. It has no buttons, unless it is given one to press at once on the first prompt.
PLAIN_SERVER = """
import json, sys
from jeepney import DBusAddress, HeaderFields, message_bus, new_method_return, new_signal
from jeepney.io.blocking import open_dbus_connection
bus, presses = open_dbus_connection(), sys.argv[1:]
source = DBusAddress("/org/freedesktop/Notifications", interface="org.freedesktop.Notifications")
bus.send_and_get_reply(message_bus.RequestName("org.freedesktop.Notifications"))
while True:
    call = bus.receive()
    member = call.header.fields.get(HeaderFields.member)
    if member == "GetCapabilities":
        bus.send(new_method_return(call, "as", (["body", "actions"] if sys.argv[1:] else ["body"],)))
    elif member == "Notify":
        print(json.dumps({"body": call.body[4], "actions": call.body[5]}), flush=True)
        bus.send(new_method_return(call, "u", (1,)))
        if presses:
            bus.send(new_signal(source, "ActionInvoked", "us", (1, presses.pop())))
"""


class Programs(contextlib.ExitStack):
    """A user's programs in the background, which end with it."""

    def __init__(self, user):
        super().__init__()
        self.user = user
        self.folder = user.mkdir()
        self.env = {}

    def start(self, name, *argv):
        with (self.folder / name).open("a") as log:
            process = subprocess.Popen(self.user.command(argv), env=self.user.environment(self.env), cwd=self.folder,
                                       stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        self.callback(process.wait)
        self.callback(process.terminate)
        return process

    def log(self, name):
        return (self.folder / name).read_text(errors="replace")

    def run(self, *argv, **options):
        return self.user.run(argv, env=self.env, **options)


class Desktop(Programs):
    """A session bus and an X server of its own."""

    def open(self):
        address = f"unix:path={self.folder}/bus"
        config = self.user.write(self.folder / "bus.conf", BUS_CONFIG.format(address=address))
        self.start("bus.log", "dbus-daemon", "--config-file", config, "--print-address")
        self.start("x.log", "Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-nolisten", "unix", "-noreset",
                   "-screen", "0", "640x480x24")
        display = wait_for(lambda: re.search(r"^(\d+)\n", self.log("x.log"), re.MULTILINE))[1]
        wait_for(lambda: address in self.log("bus.log"))
        self.env = {"DBUS_SESSION_BUS_ADDRESS": address, "DISPLAY": f":{display}"}
        return self

    def ask_bus(self, method, *arguments):
        return self.run("dbus-send", "--print-reply=literal", "--dest=org.freedesktop.DBus", "/",
                        f"org.freedesktop.DBus.{method}", *arguments).stdout

    def has_server(self):
        return "true" in self.ask_bus("NameHasOwner", "string:org.freedesktop.Notifications")

    def start_dunst(self):
        config = self.user.write(self.folder / "dunstrc", DUNST_CONFIG.format(choice=self.folder / "choice"))
        (self.folder / "dunst.log").write_text("")
        self.server = self.start("dunst.log", "stdbuf", "-oL", "dunst", "-print", "-config", config)
        wait_for(self.has_server)

    def start_plain_server(self, *press):
        self.server = self.start("plain.log", "/usr/bin/python3", "-c", PLAIN_SERVER, *press)
        wait_for(self.has_server)

    def stop_server(self):
        self.server.kill()
        wait_for(lambda: not self.has_server())

    def start_notifier(self):
        self.notifier = self.start("notify.log", SBXCTL, "notify")
        wait_for(lambda: "Connected to sbxd" in self.log("notify.log"))

    def prompts(self, text):
        """Each that dunst has been sent with this text: its `id`, `buttons`, and all that dunst says of it."""
        return [{"id": re.search(r"^\tid: (\d+)", block, re.MULTILINE)[1], "text": block,
                 "seen": time.monotonic(), "buttons": set(re.findall(r'^\t\t"(.*)": "', block, re.MULTILINE))}
                for block in re.findall(r"^{\n.*?^}\n", self.log("dunst.log"), re.MULTILINE | re.DOTALL)
                if text in block]

    def prompt(self, text):
        return wait_for(lambda: self.prompts(text))[-1]

    def await_count(self, count):
        wait_for(lambda: int(self.run("dunstctl", "count", "displayed").stdout) == count)

    def press(self, prompt, key, after=QUIET_SECONDS * 1.5):
        """Through dunst's own menu, once the prompt is `after` seconds old."""
        time.sleep(max(0, prompt["seen"] + after - time.monotonic()))
        self.user.write(self.folder / "choice", f"[{prompt['id']},{key}]\n")
        self.run("dunstctl", "context")


class Editor(Programs):
    """A headless Neovim, which finds the plugin where it was installed."""

    def open(self):
        self.env = {"XDG_DATA_DIRS": f"{PREFIX}/share:/usr/share"}
        self.start("nvim.log", "nvim", "--headless", "-u", "NORC", "-i", "NONE", "-n", "--listen", self.folder / "nvim")
        wait_for((self.folder / "nvim").exists)
        wait_for(lambda: self.value("v:vim_did_enter"))
        return self

    def remote(self, *words):
        return self.run("nvim", "--headless", "--clean", "--server", self.folder / "nvim", *words)

    def value(self, expression):
        self.remote("--remote-expr", f"writefile([json_encode({expression})], 'value')")
        return json.loads((self.folder / "value").read_text())

    def type(self, keys):
        self.remote("--remote-send", keys)

    def command(self, line):
        self.type(f"<C-\\><C-N>:{line}<CR>")

    def _await(self, expression, text):
        deadline = time.monotonic() + 60
        while text not in (found := self.value(expression)):
            assert time.monotonic() < deadline, f"wanted {text!r} in:\n{found}\n{self.log('nvim.log')}"
            time.sleep(0.1)
        return found

    def see(self, text):
        return self._await('join(getline(1, "$"), "\\n")', text)

    def hear(self, text):
        return self._await("execute('messages')", text)

    def point_at(self, text):
        self.see(text)
        assert self.value(f"search('{text}')")
