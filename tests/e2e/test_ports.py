"""sbxctl port: servers in a guest on the host's loopback."""
import contextlib
import itertools
import os
import signal
import socket
import struct
import threading

import pytest
from conftest import box_factory
from harness import RpcError, wait_for

# Each connection is served by what its first line asks for.
SERVER = r"""
use IO::Socket::IP;
$SIG{CHLD} = 'IGNORE';
my $listener = IO::Socket::IP->new(LocalHost => $ARGV[0], LocalPort => $ARGV[1], Listen => 512, ReuseAddr => 1,
                                   GetAddrInfoFlags => 0) or die;
exit if fork;
open $_, '>', '/dev/null' for \*STDOUT, \*STDERR;
while (1) {
    my $client = $listener->accept or next;
    if (!fork) {
        my ($line, $data) = ('', '');
        while ($line !~ /\n/) { sysread $client, $line, 1, length $line or exit }
        if ($line =~ /^GET/) { 1 while <$client> =~ /\S/; print $client "HTTP/1.0 200 OK\r\n\r\nport $ARGV[1]" }
        if ($line =~ /^echo/) { print $client $data while sysread $client, $data, 65536 }
        if ($line =~ /^listen/) {
            shutdown $client, 1;
            1 while sysread $client, $data, 65536, length $data;
            open my $file, '>', '/tmp/heard'; print $file $data;
        }
        exit;
    }
}
"""
INPUT, INPUT_END, OUTPUT, EXIT, ERROR, OUTPUT_END = 1, 2, 16, 18, 19, 20
PATIENCE = 120
numbers = itertools.count(21000)


def serve(box, port=3000, address="127.0.0.1"):
    box.user.ctl("exec", box.name, "--", "perl", "-e", SERVER, address, str(port))


def publish(box, port=3000, *options):
    number = next(numbers)
    box.user.ctl("port", box.name, f"{number}:{port}", *options)
    return number


def fetch(user, number, host="127.0.0.1"):
    """The page, or None."""
    result = user.run(["curl", "-sg", "--max-time", PATIENCE, f"http://{host}:{number}/"], check=False)
    assert result.returncode != 28, "the connection was neither served nor refused"
    return result.stdout if result.returncode == 0 else None


def dial(user, number, host="127.0.0.1"):
    """A socket belongs to whoever made it."""
    os.seteuid(user.uid)
    try:
        sock = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    finally:
        os.seteuid(0)
    sock.settimeout(PATIENCE)
    sock.connect((host, number))
    return sock


def echoes(sock):
    sock.sendall(b"x")
    return sock.recv(1) == b"x"


def echo_line(user, number, host="127.0.0.1"):
    sock = dial(user, number, host)
    sock.sendall(b"echo\n")
    assert echoes(sock)
    return sock


def read_all(sock):
    return b"".join(iter(lambda: sock.recv(1 << 20), b""))


def frame(kind, payload=b""):
    return struct.pack(">BI", kind, len(payload)) + payload


def frames(link):
    data = link._buffer + read_all(link.sock)
    while data:
        kind, size = struct.unpack_from(">BI", data)
        yield kind, data[5:5 + size]
        data = data[5 + size:]


@pytest.fixture(scope="module")
def server(alice):
    with box_factory(alice) as make:
        box = make("--no-workspace")
        serve(box)
        yield box


def test_a_port_is_only_on_loopback_and_only_the_owners(server, alice, bob, daemon):
    number = publish(server)
    for host in "127.0.0.1", "[::1]":
        assert fetch(alice, number, host) == "port 3000"
        assert fetch(bob, number, host) is None
    assert fetch(daemon.user("root"), number) is None
    # As Java dials.
    echo_line(alice, number, "::ffff:127.0.0.1").close()

    listening = alice.run(["ss", "-Hltn", f"sport = :{number}"]).stdout
    assert sorted(line.split()[3] for line in listening.splitlines()) == [f"127.0.0.1:{number}", f"[::1]:{number}"]

    rows = {(row["action"], row["decision"]) for row in alice.json("log", server.name)
            if row["target"] == f"port {number}:3000"}
    assert rows == {("publish", "allow"), ("accept", "allow"), ("accept", "deny")}


def test_sharing_lets_others_in_until_it_is_taken_back(server, alice, bob):
    number = publish(server, 3000, "--shared")
    assert fetch(bob, number) == "port 3000"
    with echo_line(bob, number) as line:
        alice.ctl("port", server.name, f"{number}:3000")
        with pytest.raises(ConnectionResetError):
            line.recv(1)
    assert fetch(bob, number) is None
    assert fetch(alice, number) == "port 3000"


def test_removing_a_port_cuts_its_connections_and_no_others(server, alice):
    going, staying = publish(server), publish(server)
    with echo_line(alice, going) as cut, echo_line(alice, staying) as kept:
        alice.ctl("port", server.name, "--rm", str(going))
        with pytest.raises(ConnectionResetError):
            cut.recv(1)
        assert echoes(kept)
    with pytest.raises(ConnectionRefusedError):
        dial(alice, going)

    listed = alice.json("port", server.name)
    assert listed == server.show()["ports"]
    assert going not in [port["host_port"] for port in listed]
    assert {"host_port": staying, "port": 3000, "shared": False, "remote": False, "problem": None} in listed
    assert f"localhost:{staying}" in alice.ctl("show", server.name).stdout


def test_a_server_may_start_later_and_on_either_loopback(server, alice):
    number = next(numbers)
    alice.ctl("port", server.name, str(number))
    assert fetch(alice, number) is None
    serve(server, number, "::1")
    assert fetch(alice, number) == f"port {number}"


def test_a_large_stream_arrives_whole_and_each_direction_ends_by_itself(server, alice):
    number = publish(server)
    data = os.urandom(12 << 20)
    with echo_line(alice, number) as line:
        sender = threading.Thread(target=lambda: (line.sendall(data), line.shutdown(socket.SHUT_WR)))
        sender.start()
        assert fetch(alice, number) == "port 3000", "a connection that is not read holds up no other"
        whole = read_all(line) == data
        sender.join()
    assert whole

    with dial(alice, number) as line:
        line.sendall(b"listen\n")
        assert line.recv(1) == b""
        line.sendall(b"after the server's end")
    wait_for(lambda: server.sh("cat /tmp/heard", check=False).stdout == "after the server's end")


@pytest.mark.slow
def test_connections_past_the_limit_wait_their_turn(server, alice):
    number = publish(server)
    with contextlib.ExitStack() as stack:
        lines = [stack.enter_context(echo_line(alice, number)) for _ in range(120)]
        late = stack.enter_context(dial(alice, number))
        late.sendall(b"echo\nx")
        assert server.sh("echo still").stdout == "still\n"
        late.settimeout(1)
        with pytest.raises(TimeoutError):
            late.recv(1)
        lines[0].close()
        late.settimeout(PATIENCE)
        assert late.recv(1) == b"x"


def test_a_pause_holds_connections_and_refuses_new_ones(server, alice):
    number = publish(server)
    with echo_line(alice, number) as line:
        alice.ctl("pause", server.name)
        try:
            assert fetch(alice, number) is None
        finally:
            alice.ctl("resume", server.name)
        assert echoes(line)
    assert fetch(alice, number) == "port 3000"


def test_a_client_can_bring_connections_to_a_remote_port(server, alice, bob):
    spec = {"sandbox": server.name, "host_port": next(numbers), "port": 3000, "remote": True}
    with alice.rpc() as control:
        with pytest.raises(RpcError, match="has no port"):
            control.call("port.connect", **spec)
        control.call("port.add", **spec)
        with pytest.raises(ConnectionRefusedError):
            dial(alice, spec["host_port"])
        with bob.rpc() as link, pytest.raises(RpcError, match="no sandbox"):
            link.call("port.connect", **spec)

        with alice.rpc() as link:
            link.call("port.connect", **spec)
            link.send(frame(INPUT, b"echo\nhello") + frame(INPUT_END))
            assert list(frames(link)) == [(OUTPUT, b"hello"), (OUTPUT_END, b""), (EXIT, b"{}")]

        with alice.rpc() as link:
            link.call("port.connect", **spec)
            control.call("port.remove", sandbox=server.name, host_port=spec["host_port"])
            assert list(frames(link)) == []
        control.call("port.wait", **spec)

        control.call("port.add", **{**spec, "port": 9})
        with alice.rpc() as link:
            link.call("port.connect", **{**spec, "port": 9})
            [(kind, payload)] = frames(link)
        assert kind == ERROR and b"nothing listens on port 9" in payload


def test_a_port_in_use_is_refused(make_box, alice, bob):
    first, second, foreign = make_box(start=False), make_box(start=False), make_box(user=bob, start=False)

    def refusal(box, number):
        result = box.user.ctl("port", box.name, f"{number}:80", check=False)
        assert result.returncode == 1 and box.show()["ports"] == []
        return result.stderr

    for family, address in (socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1"):
        number = next(numbers)
        with socket.create_server((address, number), family=family):
            assert f"port {number} is in use by another program" in refusal(second, number)

    alice.ctl("port", first.name, str(number))
    assert f"in use by your sandbox '{first.name}'" in refusal(second, number)
    assert first.name not in refusal(foreign, number)
    assert fetch(alice, number) is None and first.show()["state"] == "stopped"

    first.remove()
    bob.ctl("port", foreign.name, str(number))


def test_only_root_can_take_a_privileged_port(make_box, alice, daemon):
    box = make_box(start=False)
    assert "privileged" in alice.ctl("port", box.name, "1023:80", check=False).stderr
    assert box.show()["ports"] == []
    alice.ctl("port", box.name, "1024:80")
    root = daemon.user("root")
    root.ctl("port", make_box("--no-workspace", user=root, start=False).name, "1023:80")


def test_bad_input_is_named(make_box, alice):
    box = make_box(start=False)
    for word in "0", "65536", "http", "80:", ":80", "1:2:3", "0.0.0.0:8080:80", "+8080", "":
        result = alice.ctl("port", box.name, word, check=False)
        assert result.returncode == 2 and f"'{word}' is not a port" in result.stderr
    for words in ["--rm"], ["--shared"], ["8080", "--rm", "--shared"]:
        assert alice.ctl("port", box.name, *words, check=False).returncode == 2
    assert "has no port 8080" in alice.ctl("port", box.name, "--rm", "8080", check=False).stderr

    with alice.rpc() as link:
        for _ in range(32):
            link.call("port.add", sandbox=box.name, port=next(numbers))
    assert "can have 32 ports" in alice.ctl("port", box.name, str(next(numbers)), check=False).stderr


def test_a_stored_port_that_was_taken_meanwhile_comes_back(daemon, make_box):
    box = make_box(start=False)
    number = publish(box)
    daemon.stop()
    with socket.create_server(("127.0.0.1", number)):
        daemon.start()
        assert "in use" in box.show()["ports"][0]["problem"]
    wait_for(lambda: box.show()["ports"][0]["problem"] is None)
    with contextlib.suppress(ConnectionResetError):  # not refused; but the sandbox is stopped, so sbxd hangs up
        dial(box.user, number).close()


def test_a_port_outlasts_restarts_of_sbxd_the_gate_and_the_sandbox(server, alice, daemon):
    number = publish(server)
    with echo_line(alice, number) as line:
        daemon.kill()
        assert echoes(line)
        daemon.start()
        assert fetch(alice, number) == "port 3000"
        assert echoes(line)

        [gate] = daemon.processes("sbx-gate")
        os.kill(gate, signal.SIGKILL)
        with pytest.raises(ConnectionResetError):
            line.recv(1)
    assert wait_for(lambda: fetch(alice, number)) == "port 3000"

    with echo_line(alice, number) as line:
        alice.ctl("restart", server.name)
        with contextlib.suppress(ConnectionResetError):
            assert line.recv(1) == b""
    serve(server)
    assert fetch(alice, number) == "port 3000"
