"""The gate's confinement, and what happens when a gate, a channel or sbxd itself breaks."""
import json
import os
from pathlib import Path

import pytest
from harness import TIMEOUT, Box, Daemon, wait_for

# Guest root borrows the guest agent's descriptor of the port, which can be opened only once.
BORROW_PORT = r"""
my ($link) = grep { readlink($_) =~ /vport/ } glob("/proc/1/fd/*");
my $fd = syscall(438, syscall(434, 1, 0), 0 + ($link =~ /(\d+)$/)[0], 0);  # pidfd_getfd, pidfd_open
open(my $port, ">&=", $fd) or die "cannot borrow the port: $!";
"""
GARBLE = BORROW_PORT + r"""
select(undef, undef, undef, 0.01) until syswrite($port, "this is no packet" x 100);
"""
FLOOD = BORROW_PORT + r"""
my $block = join("", map { chr(rand(256)) } 1 .. 32768);
until (-e "stop") {
    syswrite($port, $block) or select(undef, undef, undef, 0.01) for 1 .. 50;
}
"""


@pytest.fixture(scope="module")
def daemon():
    """This file's own, since its tests end processes. Only a serial port can be written to behind the agent's back."""
    daemon = Daemon("transport: virtio-serial\n")
    try:
        daemon.start()
        yield daemon
    finally:
        daemon.destroy()


@pytest.fixture(scope="module")
def alice(daemon):
    return daemon.user("alice")


def start_box(user):
    """A running sandbox that knows its gate's uid, which stays the same when the gate is replaced."""
    others = set(user.daemon.processes("sbx-gate"))
    box = Box(user)
    user.ctl("start", box.name)
    (gate,) = set(user.daemon.processes("sbx-gate")) - others
    box.gate_uid = status(gate)["Uid"]
    return box


@pytest.fixture(scope="module")
def box(alice):
    return start_box(alice)


@pytest.fixture(scope="module")
def neighbour(daemon):
    return start_box(daemon.user("bob"))


def status(pid):
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return {name: value.split() for name, _, value in (line.partition(":") for line in lines)}


def peak_mib(pid):
    return int(status(pid)["VmHWM"][0]) / 1024


def gate_of(box):
    (gate,) = [pid for pid in box.user.daemon.processes("sbx-gate") if status(pid)["Uid"] == box.gate_uid]
    return gate


def start_attached(box, script, **options):
    """A client whose command is known to run, and that command's session."""
    client = box.user.popen("exec", box.name, "--", "bash", "-c", "echo started; " + script, **options)
    assert client.stdout.readline() == b"started\n"
    return client, box.show()["sessions"][-1]["id"]


def disconnections(box):
    return [row["detail"] for row in box.user.json("log", box.name) if row["action"] == "disconnect"]


def channels_closed(daemon):
    return sum(log.read_text().count("closed the channel") for log in daemon.state_dir.glob("vms/*/gate.log"))


def test_gate_has_a_uid_of_its_own_and_no_privilege(daemon, box, neighbour):
    gate = status(gate_of(box))
    assert len(set(gate["Uid"] + gate["Gid"])) == 1 and gate["Groups"] == []
    # The writer of its log and the holder of its namespace share it.
    others = set(daemon.processes()) - {gate_of(box), *daemon.processes("sbx-log"), *daemon.processes("sbx-net")}
    assert len(others) >= 4 and gate["Uid"][0] not in {uid for pid in others for uid in status(pid)["Uid"]}
    assert {int(gate[name][0], 16) for name in ("CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb")} == {0}
    assert gate["NoNewPrivs"] == ["1"]
    assert gate["Seccomp"] == ["2"]
    assert int(gate["Seccomp_filters"][0]) == int(status(daemon.pid)["Seccomp_filters"][0]) + 1


def test_gate_sees_no_files_and_only_its_guests_network(daemon, box):
    gate = Path(f"/proc/{gate_of(box)}")
    for namespace in ("mnt", "net", "ipc", "uts"):
        assert os.readlink(gate / "ns" / namespace) != os.readlink(f"/proc/{daemon.pid}/ns/{namespace}")
    assert os.listdir(gate / "root") == [] and os.listdir(gate / "cwd") == []
    (mount,) = (gate / "mountinfo").read_text().splitlines()
    assert "ro" in mount.split()[5].split(",")
    devices = sorted(line.split(":")[0].strip() for line in (gate / "net/dev").read_text().splitlines()[2:])
    assert [name[:3] for name in devices if name == "lo" or name.startswith("sbx")] == ["lo", "sbx"]
    for fd in (gate / "fd").iterdir():
        assert os.readlink(fd).startswith(("socket:", "pipe:", "anon_inode:", "/dev/null"))


def test_session_and_waiting_request_survive_a_restart_of_sbxd(daemon, alice, box):
    folder = alice.write(alice.mkdir() / "spec", "the spec\n").parent
    client, _ = start_attached(box, f"""
        sbx-agent request-folder {folder} --reason patient >/dev/null 2>&1 &
        until [ -e sbxd-is-away ]; do sleep 0.1; done; echo alone
        wait $! && cat {folder}/spec""")
    wait_for(lambda: alice.json("requests"))
    gate = gate_of(box)

    daemon.kill()
    try:
        alice.write(box.workspace / "sbxd-is-away", "")
        assert client.stdout.readline() == b"alone\n"
    finally:
        daemon.start()

    (request,) = wait_for(lambda: alice.json("requests"))
    assert (request["target"], request["reason"]) == (str(folder), "patient")
    alice.ctl("approve", request["id"])
    assert client.communicate(timeout=TIMEOUT)[0] == b"the spec\n"
    assert client.returncode == 0 and gate_of(box) == gate


def test_garbled_channel_is_closed_with_a_reason_and_comes_back(alice, box, neighbour):
    gate = gate_of(box)
    bystander, _ = start_attached(neighbour, "until [ -e done ]; do sleep 0.1; done")
    result = alice.ctl("exec", box.name, "--root", "--", "bash", "-c", 'echo $$; perl -e "$0"; sleep 600', GARBLE,
                       check=False)
    assert result.returncode == 125, result.stderr
    wait_for(lambda: any("garbled" in reason for reason in disconnections(box)))

    wait_for(lambda: box.sh("true", check=False).returncode == 0)
    assert gate_of(box) == gate
    assert [session["state"] for session in box.show()["sessions"]].count("running") == 1
    neighbour.sh("touch done")
    assert bystander.wait(TIMEOUT) == 0 and disconnections(neighbour) == []


def test_flood_of_calls_is_slowed_down_and_all_are_answered(daemon, alice, box):
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "sandbox.status"})
    script = r"""
        use IO::Socket::UNIX;
        my $agent = IO::Socket::UNIX->new("/run/sbx/agent.sock") or die $!;
        for (1 .. 6) { print $agent "$ARGV[0]\n" x 50; print scalar(<$agent>) for 1 .. 50 }"""
    before = disconnections(box)
    answers = alice.ctl("exec", box.name, "--", "perl", "-e", script, call).stdout.splitlines()
    assert [json.loads(answer)["result"]["name"] for answer in answers] == [box.name] * 300
    assert disconnections(box) == before


def test_flooding_guest_is_cut_off_while_the_rest_carry_on_in_bounded_memory(daemon, alice, box, neighbour):
    gate, sbxd_before = gate_of(box), peak_mib(daemon.pid)
    gate_before = peak_mib(gate)
    closed_before = channels_closed(daemon)
    alice.ctl("exec", box.name, "-d", "--root", "--", "perl", "-e", FLOOD, check=False)  # its answer may be garbled

    def cut_off_again_and_again():
        assert neighbour.sh("echo fine").stdout == "fine\n" and neighbour.user.json("ls")
        return channels_closed(daemon) >= closed_before + 4

    try:
        wait_for(cut_off_again_and_again, TIMEOUT)
    finally:
        alice.write(box.workspace / "stop", "")
    assert gate_of(box) == gate
    assert peak_mib(gate) < gate_before + 16 and peak_mib(daemon.pid) < sbxd_before + 16
    wait_for(lambda: box.sh("true", check=False).returncode == 0, TIMEOUT)
    assert disconnections(box) and disconnections(neighbour) == []
    alice.ctl("log", "--verify")
