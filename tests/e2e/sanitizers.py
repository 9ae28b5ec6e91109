"""Hears the sanitizers of sbxd, the gates and the brokers. tests/sanitizer/checker.c is the other end."""
import contextlib
import re
import socket
import subprocess
from pathlib import Path

FOLDER = Path("/run/sbx-sanitizer")
FAULT = re.compile(r"ERROR: \w+Sanitizer|runtime error:|CHECK failed|encountered a fatal error")
BARE_FRAME = re.compile(r"(?m)^(\s+#\d+ 0x\w+) +\((/\S+)\+(0x\w+)\)")
heard = {}  # how much of each report


def look_for_leaks(pid):
    """Returns whether the process has looked. A plain one cannot, nor one that is stopped or traced."""
    with contextlib.suppress(FileNotFoundError, ProcessLookupError, ConnectionError), \
            socket.socket(socket.AF_UNIX) as checker:
        if not re.search(r"State:\t[Tt]|TracerPid:\t[1-9]", Path(f"/proc/{pid}/status").read_text()):
            checker.settimeout(120)
            checker.connect(str(FOLDER / f"{pid}.sock"))
            return checker.recv(1) == b""
    return False


def name_frame(frame):
    place = subprocess.run(["addr2line", "-fpe", frame[2], frame[3]], capture_output=True, text=True).stdout.strip()
    return frame[0] if not place or place.startswith("??") else f"{frame[1]} in {place}"


def take_reports():
    """What the sanitizers have found since the last call, or an empty text."""
    found = []
    for path in FOLDER.glob("*.report"):
        pid = path.suffixes[-2][1:]
        ended = not Path("/proc", pid).exists()
        text = path.read_bytes().rstrip(b"\0").decode(errors="replace")
        if FAULT.search(news := text[heard.get(path, 0):]):
            found.append(f"{path.stem}:\n{BARE_FRAME.sub(name_frame, news)}")
            heard[path] = len(text)
        if ended:
            path.unlink()
            heard.pop(path, None)
    return "\n".join(found)
