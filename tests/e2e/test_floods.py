"""While alice's clients or her guest flood sbxd, its memory stays bounded and bob's commands still work.

Memory is measured on the plain programs. test_channel.py floods the channel with garbage.
"""
import contextlib
import json
import os
import re
import resource
import select
import socket
import subprocess
from pathlib import Path

import pytest
from harness import PLAIN_SBXD, TIMEOUT, Box, Connection, Daemon, wait_for

MIB = 1 << 20
CLIENTS = 500
LOG_BYTES = 256 << 10


@pytest.fixture(scope="module", autouse=True)
def many_descriptors():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, before[1:] * 2)
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.fixture(scope="module")
def sbxd():
    daemon = Daemon(program=PLAIN_SBXD)
    try:
        daemon.start()
        yield daemon
    finally:
        daemon.destroy()


def start_box(user):
    box = Box(user, "--no-workspace")
    user.ctl("start", box.name)
    return box


@pytest.fixture(scope="module")
def neighbour(sbxd):
    return start_box(sbxd.user("bob"))


@pytest.fixture(scope="module")
def flooder(sbxd):
    return start_box(sbxd.user("alice"))


def assert_served(box):
    assert [listed["name"] for listed in box.user.json("ls")] == [box.name]
    assert box.sh("echo fine").stdout == "fine\n"


def memory_mib(pid, kind):
    return int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) / 1024


@contextlib.contextmanager
def grows_less_than(mib, *pids):
    """Bounds the peak of each process's resident memory, over what it has now."""
    for pid in pids:
        Path(f"/proc/{pid}/clear_refs").write_text("5")  # forgets earlier peaks
    before = [memory_mib(pid, "VmRSS") for pid in pids]
    yield
    growth = [round(memory_mib(pid, "VmHWM") - start) for pid, start in zip(pids, before)]
    assert max(growth) < mib, growth


@contextlib.contextmanager
def connections(user, count):
    """Like user.rpc() many times, without a fork for each."""
    with contextlib.ExitStack() as stack:
        clients = [stack.enter_context(Connection(socket.socket(socket.AF_UNIX))) for _ in range(count)]
        os.setegid(user.daemon.socket.stat().st_gid)
        os.seteuid(user.uid)
        try:
            for client in clients:
                client.sock.connect(str(user.daemon.socket))
                client.sock.settimeout(TIMEOUT)
        finally:
            os.seteuid(0)
            os.setegid(0)
        yield clients


def line(method, **params):
    return json.dumps({"jsonrpc": "2.0", "id": 1, "method": method, "params": params}).encode() + b"\n"


def send_to_each(clients, data):
    for client in clients:
        with contextlib.suppress(ConnectionError):
            client.send(data)


def count_closed(clients):
    watch = select.poll()
    for client in clients:
        watch.register(client.sock, select.POLLHUP)
    return len(watch.poll(0))


def test_500_clients_at_once_are_all_answered(sbxd, flooder, neighbour):
    with grows_less_than(48, sbxd.pid), connections(flooder.user, CLIENTS) as clients:
        for _ in range(2):
            send_to_each(clients, line("sandbox.get", sandbox=flooder.name))
            assert_served(neighbour)
            assert [client.read()["result"]["name"] for client in clients] == [flooder.name] * CLIENTS


def test_a_user_with_too_many_connections_is_refused_and_nobody_else(sbxd, flooder, neighbour):
    with grows_less_than(16, sbxd.pid), connections(flooder.user, 1024):
        assert "1024 connections" in flooder.user.ctl("ls", check=False).stderr
        assert_served(neighbour)
    wait_for(lambda: flooder.user.ctl("ls", check=False).returncode == 0)


def test_500_clients_that_never_end_their_message(sbxd, flooder, neighbour):
    with grows_less_than(128, sbxd.pid), connections(flooder.user, CLIENTS) as clients:
        send_to_each(clients, b" " * (MIB - 1))
        wait_for(lambda: count_closed(clients) >= CLIENTS - 64)
        assert_served(neighbour)
        assert_served(flooder)


def test_clients_that_never_read_their_answers(sbxd, flooder, neighbour):
    """An answer repeats its call's id, so each of these is large and costs little work."""
    call = json.dumps({"jsonrpc": "2.0", "id": "x" * (MIB - 100), "method": "hello"}).encode() + b"\n"
    with grows_less_than(128, sbxd.pid), connections(flooder.user, 200) as clients:
        for half in clients[:100], clients[100:]:
            send_to_each(half, call)
            assert_served(neighbour)
        wait_for(lambda: count_closed(clients) >= 100)
        assert_served(flooder)


def test_clients_that_never_read_their_events_are_dropped(sbxd, flooder, neighbour):
    with grows_less_than(16, sbxd.pid), connections(flooder.user, 4) as (reader, *deaf):
        for client in reader, *deaf:
            client.call("events.subscribe")
        for change in range(10_000):
            reader.call("sandbox.set", sandbox=flooder.name, label=f"{change:200}")
            if change % 1000 == 0:
                assert_served(neighbour)
            if count_closed(deaf) == len(deaf):
                break
        assert count_closed(deaf) == len(deaf) and len(reader.notifications) >= change


def test_only_the_connections_that_hold_the_most_are_closed(alice):
    """On the sanitized sbxd."""
    batch = json.dumps([json.loads(line("rpc.discover"))] * 8).encode() + b"\n"
    with connections(alice, 100) as (modest, *greedy):
        modest.send(line("hello")[:10])
        send_to_each(greedy[:4], batch)
        send_to_each(greedy[4:60], b" " * (MIB - 1))
        assert alice.ctl("ls") and count_closed(greedy[4:]) <= 8
        send_to_each(greedy[60:], b" " * (MIB - 1))
        wait_for(lambda: count_closed(greedy) >= 30)
        modest.send(line("hello")[10:])
        assert modest.read()["result"]["version"] == 1


def test_a_call_that_swells_when_it_is_parsed_is_refused(alice):
    with alice.rpc() as client:
        client.send(line("agent.check", agent="a", definition=[{}] * 340_000).replace(b" ", b""))
        assert "more than 64 MiB of memory" in client.read()["error"]["message"]
        assert client.call("hello")["version"] == 1


def flood(flooder, neighbour, script):
    """Runs Perl as guest root. It goes on until more() is false, which it is only after bob has been served."""
    prelude = r"""
        use IO::Socket; use IO::Select; $| = 1;
        my $input = IO::Select->new(\*STDIN);
        sub more { !$input->can_read(0) }
        alarm 300;
    """
    daemon = flooder.user.daemon
    with grows_less_than(32, *daemon.processes("sbx")):
        client = flooder.user.popen("exec", flooder.name, "--root", "--", "perl", "-e", prelude + script,
                                    stdin=subprocess.PIPE, text=True)
        try:
            assert client.stdout.readline() == "flooding\n"
            for _ in range(3):
                assert_served(neighbour)
        finally:
            output, errors = client.communicate(timeout=TIMEOUT)
        assert client.returncode == 0, errors
    assert_served(flooder)
    return output


def test_a_guest_that_floods_its_channel_with_calls(flooder, neighbour):
    output = flood(flooder, neighbour, r"""
        my @agents = map { IO::Socket::UNIX->new("/run/sbx/agent.sock") or die $! } 1 .. 8;
        my $answered;
        for (my $round = 0; $round < 2 || more(); $round++) {
            print $_ qq({"jsonrpc": "2.0", "id": 1, "method": "sandbox.status"}\n) x 12 for @agents;
            print "flooding\n" unless $round;
            for my $agent (@agents) { <$agent> =~ /"result"/ and $answered++ for 1 .. 12 }
        }
        print $answered;""")
    assert int(output) >= 2 * 8 * 12


def test_a_guest_that_floods_its_console(sbxd, flooder, neighbour):
    flood(flooder, neighbour, r"""
        open(my $console, ">", "/dev/ttyS0") or die $!;
        print "flooding\n";
        for (my $sent = 0; $sent < 300 || more(); $sent++) { print $console "noise " x 170, "\n" }
        print $console "the last words\n";
        close $console;""")
    logs = list(sbxd.state_dir.glob("vms/*/console.log"))
    wait_for(lambda: any(b"the last words" in log.read_bytes() for log in logs))
    assert max(log.stat().st_size for log in logs) <= LOG_BYTES


def test_qemus_own_log_is_emptied_each_time_that_it_grows_too_large(sbxd, flooder):
    record = next(sbxd.state_dir.glob("vms/*/vm.json"))
    (log,) = sbxd.state_dir.glob(f"libvirt/log/qemu/*{record.parent.name}.log")
    for _ in range(2):
        with log.open("ab") as file:
            file.write(bytes(LOG_BYTES + 1))
        wait_for(lambda: log.stat().st_size <= LOG_BYTES)


def test_a_guest_that_floods_requests(flooder, neighbour):
    output = flood(flooder, neighbour, r"""
        my $agent = IO::Socket::UNIX->new("/run/sbx/agent.sock") or die $!;
        my ($asked, $reason) = (0, "please " x 140);
        sub ask {
            $asked++;
            my $what = $asked % 2 ? qq("folder.request", "params": {"path": "/srv/$asked")
                                  : qq("network.request", "params": {"rule": "h$asked.test");
            print $agent qq({"jsonrpc": "2.0", "id": $asked, "method": $what, "reason": "$reason"}}\n);
        }
        ask() for 1 .. 80;
        print "flooding\n";
        while ($asked < 400 || more()) { <$agent> // die "no answer"; ask() }
        print $asked;""")
    rows = [row for row in flooder.user.json("log", flooder.name) if row["gate"] in ("folder", "network")]
    assert int(output) >= 400 and 0 < len(rows) < 200
    assert len(flooder.user.json("requests")) <= 16 and neighbour.user.json("requests") == []


def network_rows(box):
    return [row for row in box.user.json("log", box.name) if row["gate"] == "network"]


def test_a_guest_that_floods_dns(flooder, neighbour):
    """With new names, of which one in four is refused and so reported to sbxd."""
    rows_before = len(network_rows(flooder))
    output = flood(flooder, neighbour, r"""
        my $server = IO::Socket::INET->new(PeerAddr => "198.18.0.1:53", Proto => "udp", Blocking => 0) or die $!;
        my ($sent, %answers) = 0;
        print "flooding\n";
        while ($sent < 20000 || more()) {
            for (1 .. 100) {
                my @labels = (++$sent % 4 ? "n$sent" : "bad name $sent", ("x" x 60) x 3, "test");
                send($server, pack("n6 (C/a)5 x n2", $sent % 65536, 256, 1, 0, 0, 0, @labels, 1, 1), 0);
            }
            $answers{unpack("x3 C", $_) & 15}++ while defined recv($server, $_, 512, 0);
        }
        print "@answers{0, 5}";""")
    resolved, refused = map(int, output.split())
    assert resolved > 1000 and refused > 100
    assert 0 < len(network_rows(flooder)) - rows_before < 1000
    flooder.user.ctl("log", "--verify")
