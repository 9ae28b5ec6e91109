"""Commands in a sandbox: their input, output, status and surroundings, and how they end."""
import hashlib
import os
import secrets
import signal
import subprocess
import threading
import time
from pathlib import Path

import pytest

from harness import TIMEOUT, wait_for

MIB = 1 << 20


def execute(box, *args, **options):
    return box.user.ctl("exec", box.name, *args, **options)


def detach(box, script, *flags):
    return execute(box, "-d", *flags, "--", "bash", "-c", script).stdout.strip()


def begin(box, script, **options):
    """Returns the client once the script has printed its first line."""
    client = box.user.popen("exec", box.name, "--", "bash", "-c", script, **options)
    assert client.stdout.readline()
    return client


def wait(box, session):
    return box.user.ctl("wait", box.name, session, check=False).returncode


def output(box, session):
    return box.user.ctl("output", box.name, session, check=False)


class Sleepers:
    """A script with children that are hard to reach: in the background, in another session, and deaf to signals."""

    def __init__(self, box):
        self.box = box
        self.sleep = f"sleep {10**6 + secrets.randbelow(10**6)}"
        self.script = (f"{self.sleep} & setsid {self.sleep} & (trap '' TERM INT HUP; exec {self.sleep}) & "
                       f"echo started; {self.sleep}")

    def count(self):
        return int(self.box.sh(f"pgrep -cfx '{self.sleep}'", check=False).stdout)


def resident_bytes(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")


def test_an_open_silent_input_holds_nothing_up(box):
    for args in (["--", "echo", "hi"], ["-d", "--", "sleep", "1000"]):
        with box.user.popen("exec", box.name, *args, stdin=subprocess.PIPE) as client:
            assert client.wait(TIMEOUT) == 0
            assert client.stdout.read().strip()


def test_closing_the_input_ends_cat(box):
    with box.user.popen("exec", box.name, "--", "cat", stdin=subprocess.PIPE) as client:
        client.stdin.write(b"one\n")
        client.stdin.flush()
        assert client.stdout.readline() == b"one\n"
        assert client.poll() is None
        client.stdin.close()
        assert client.wait(TIMEOUT) == 0


def test_a_command_that_stops_reading_ends_normally(box):
    assert execute(box, "--", "head", "-c", "3", input=b"abc" + bytes(8 * MIB)).stdout == b"abc"


@pytest.mark.parametrize("command, status, message", [
    (["sh", "-c", "exit 7"], 7, ""),
    (["sh", "-c", "kill -KILL $$"], 137, ""),
    (["no-such-program"], 127, "no-such-program"),
    (["/etc/passwd"], 126, "Permission denied"),
])
def test_the_status_is_the_commands(box, command, status, message):
    result = execute(box, "--", *command, check=False)
    assert (result.returncode, result.stdout) == (status, "")
    assert message in result.stderr


def test_arguments_and_both_outputs_pass_unchanged(box):
    words = ["a b", "", "$HOME", "é\n'\"", "--rm"]
    result = execute(box, "--", "sh", "-c", 'printf "%s|" "$@" >/dev/stdout; echo oops >/dev/stderr', "sh", *words)
    assert (result.stdout, result.stderr) == ("|".join(words) + "|", "oops\n")


def test_a_large_stream_reaches_a_slow_reader_intact_with_flat_memory(box, daemon):
    total, sent, received = 256 * MIB, hashlib.sha256(), hashlib.sha256()
    written = [0]

    def write():
        while written[0] < total:
            block = os.urandom(MIB)
            sent.update(block)
            client.stdin.write(block)
            written[0] += MIB
        client.stdin.close()

    def memory():
        guest = int(box.sh("awk '/VmRSS/ {print $2}' /proc/1/status").stdout) * 1024
        return guest + sum(map(resident_bytes, [client.pid, daemon.pid, *daemon.processes("sbx-gate")]))

    with box.user.popen("exec", box.name, "--", "cat", stdin=subprocess.PIPE) as client:
        before = memory()
        writer = threading.Thread(target=write, daemon=True)
        writer.start()
        for _ in range(4):
            # The reader stalls, and meanwhile other commands answer.
            time.sleep(0.5)
            assert memory() < before + 48 * MIB
            for _ in range(32):
                received.update(client.stdout.read(MIB))
        assert written[0] < 128 * MIB + 32 * MIB
        while block := client.stdout.read(MIB):
            received.update(block)
        writer.join()
        assert client.wait(TIMEOUT) == 0
    assert received.digest() == sent.digest()


@pytest.mark.parametrize("flags", [[], ["-t"]], ids=["pipe", "terminal"])
def test_output_just_before_the_exit_is_never_lost(box, flags):
    for size in (1, 4096, 70_000, 1_200_000):
        result = execute(box, *flags, "--", "sh", "-c", f"head -c {size} /dev/zero | tr '\\0' x; printf end")
        assert result.stdout.count("x") == size and "xend" in result.stdout


def test_a_background_child_neither_holds_up_the_end_nor_dies_of_it(box):
    script = "(until [ -e go ]; do sleep 0.2; done; echo late && touch survived) & echo done"
    assert box.sh(script).stdout == "done\n"
    box.user.write(box.workspace / "go", "")
    wait_for((box.workspace / "survived").exists)

    assert "done" in execute(box, "-t", "--", "sh", "-c", "trap '' HUP; sleep 1000 & echo done").stdout


@pytest.mark.parametrize("unread_input", [False, True], ids=["idle", "behind-unread-input"])
def test_an_interrupt_ends_the_command_and_its_children(box, unread_input):
    sleepers = Sleepers(box)
    with open("/dev/zero" if unread_input else "/dev/null") as source, \
            begin(box, sleepers.script, stdin=source) as client:
        wait_for(lambda: sleepers.count() == 4)
        client.send_signal(signal.SIGINT)
        assert client.wait(TIMEOUT) in (130, -signal.SIGINT)
    wait_for(lambda: sleepers.count() == 0)


def test_a_time_out_ends_the_command_and_its_children(box):
    sleepers = Sleepers(box)
    assert execute(box, "--timeout", "2s", "--", "bash", "-c", sleepers.script, check=False).returncode == 124
    assert sleepers.count() == 0
    assert execute(box, "--timeout", "10m", "--", "sh", "-c", "exit 3", check=False).returncode == 3


def test_kill_ends_a_session_and_its_children(box):
    sleepers = Sleepers(box)
    session = detach(box, sleepers.script)
    wait_for(lambda: sleepers.count() == 4)
    box.user.ctl("kill", box.name, session)
    assert wait(box, session) == 143
    assert sleepers.count() == 0


def test_kill_sends_a_chosen_signal(box):
    session = detach(box, "trap 'exit 42' USR1; echo ready; while :; do sleep 0.2; done")
    wait_for(lambda: output(box, session).stdout == "ready\n")
    box.user.ctl("kill", "-s", "USR1", box.name, session)
    assert wait(box, session) == 42


def test_a_detached_session_keeps_its_status_and_newest_output(box):
    session = detach(box, "cat; seq 400000; echo problem >&2; exit 5")
    assert wait(box, session) == 5
    kept = output(box, session)
    assert kept.stderr == "problem\n"
    assert 0.9 * MIB < len(kept.stdout) <= MIB
    assert "".join(f"{n}\n" for n in range(1, 400001)).endswith(kept.stdout)


def test_several_clients_see_one_session(box):
    session = detach(box, "echo early; until [ -e proceed ]; do sleep 0.2; done; echo late; exit 4")
    with box.user.popen("attach", box.name, session) as first, box.user.popen("attach", box.name, session) as second:
        assert first.stdout.readline() == second.stdout.readline() == b"early\n"
        box.user.write(box.workspace / "proceed", "")
        assert first.stdout.read() == second.stdout.read() == b"late\n"
        assert first.wait(TIMEOUT) == second.wait(TIMEOUT) == 4


def test_output_status_and_files_outlast_a_stop(make_box):
    box = make_box()
    ended = detach(box, "echo kept; echo home > ~/file; echo root | sudo tee /opt/file >/dev/null; exit 9")
    assert wait(box, ended) == 9
    running = detach(box, "trap 'echo goodbye; exit 6' TERM; echo ready; while :; do sleep 0.2; done 2>/dev/null")
    wait_for(lambda: output(box, running).stdout == "ready\n")

    box.user.ctl("stop", box.name)
    assert (wait(box, ended), wait(box, running)) == (9, 6)
    starting, started = output(box, ended), output(box, running)
    assert (starting.stdout, started.stdout) == ("kept\n", "ready\ngoodbye\n")
    assert ("weaker boundary" in starting.stderr) == (box.show()["accelerator"] == "emulation")
    assert "weaker boundary" not in started.stderr
    assert box.sh("cat ~/file /opt/file").stdout == "home\nroot\n"


def test_a_sandbox_with_full_disks_restarts_and_can_be_cleaned(make_box):
    box = make_box("--disk", "2G")
    # The file systems grow after the boot.
    wait_for(lambda: min(map(int, box.sh("df -m --output=size / ~").stdout.split()[1:])) > 1800)
    fill = "for size in 256M 4K; do while fallocate -l $size $(mktemp -u {0}/fill.XXXXXX); do :; done; done"
    box.sh(f"{fill.format('/opt')}; {fill.format('/home/agent')}", root=True)
    assert "No space" in box.sh("head -c 1M /dev/zero > /opt/more", root=True, check=False).stderr

    box.user.ctl("restart", box.name)
    session = detach(box, "echo still")
    assert wait(box, session) == 0
    assert output(box, session).stdout == "still\n"
    box.sh("sudo rm /opt/fill.* ~/fill.* && head -c 1M /dev/zero > ~/more && touch in-workspace")
    assert (box.workspace / "in-workspace").exists()


def test_the_environment_is_the_guests_own(box):
    result = execute(box, "--env", "GIVEN=a b", "--", "env", "-0", env={"HOST_SECRET": "hunter2", "LANG": "de_DE"})
    env = dict(entry.split("=", 1) for entry in result.stdout.split("\0") if entry)
    trust = {name for name, value in env.items() if value == "/etc/ssl/certs/ca-certificates.crt"}
    assert set(env) - trust <= {"HOME", "USER", "LOGNAME", "PATH", "SHELL", "PWD", "LANG", "TERM", "GIVEN"}
    assert [env[name] for name in ("HOME", "USER", "SHELL", "LANG", "GIVEN", "PWD")] == \
        ["/home/agent", "agent", "/bin/bash", "C.UTF-8", "a b", str(box.workspace)]


def test_the_user_has_the_owners_ids_and_a_quiet_sudo(box):
    result = box.sh("id -un; id -u; id -g; sudo id -u; stat -c %U ~ ~/.bashrc")
    assert result.stdout.split() == ["agent", str(box.user.uid), str(box.user.gid), "0", "agent", "agent"]
    assert result.stderr == ""
    assert box.sh("id -u; echo $HOME", root=True).stdout.split() == ["0", "/root"]


def test_a_command_inherits_nothing_of_the_agents(box):
    assert execute(box, "--", "ls", "/proc/self/fd").stdout.split() == ["0", "1", "2", "3"]
    assert execute(box, "--", "cat", "/proc/self/oom_score_adj").stdout == "0\n"
    assert execute(box, "--", "grep", "-cE", r"^Sig(Blk|Ign):\s0+$", "/proc/self/status").stdout == "2\n"


def test_sessions_have_separate_mounts_unless_joined(box):
    session = detach(box, "mount -t tmpfs none /mnt && touch /mnt/private && echo ready && sleep 1000", "--root")
    wait_for(lambda: output(box, session).stdout == "ready\n")
    assert box.sh("ls /mnt").stdout == ""
    assert execute(box, "--session", session, "--", "ls", "/mnt").stdout == "private\n"

    box.user.ctl("kill", box.name, session)
    wait(box, session)
    assert execute(box, "--session", session, "--", "true", check=False).returncode == 125


def test_the_sandbox_survives_binary_noise_and_signals_to_its_init(box):
    noise = r"printf '\033[65535b\033[%sm' $(seq -s ';' 200); head -c 300000 /dev/urandom"
    assert wait(box, detach(box, noise, "-t")) == 0
    box.sh("for signal in TERM INT HUP SEGV KILL; do kill -$signal 1; done", root=True)
    assert box.sh("echo alive").stdout == "alive\n"


def test_sbx_agent_is_on_every_path_and_explains_wrong_usage(box):
    assert box.sh("bash -lc 'sbx-agent status' && sudo sbx-agent status").stdout.count(box.name) == 2
    for usage, message in [("request-folder", "PATH"), ("stauts", "status"), ("status --rw", "--rw")]:
        result = box.sh(f"sbx-agent {usage}", check=False)
        assert result.returncode == 2 and message in result.stderr
