"""What a guest can and cannot reach: DNS, spliced connections, bad input, and a gate or an sbxd that is gone."""
import contextlib
import hashlib
import os
import resource
import signal
import socket
import subprocess
import textwrap
import threading
from pathlib import Path

import pytest
from harness import PREFIX, TIMEOUT, run, wait_for

MIB = 1 << 20
CONNECTIONS_MAX = 1024

# For programs that run in the guest.
PRELUDE = r"""
import socket, struct, time
GATEWAY = "198.18.0.1"
socket.setdefaulttimeout(120)

def read_all(sock):
    return b"".join(iter(lambda: sock.recv(1 << 16), b""))

def is_reset(action):
    try:
        action()
    except (ConnectionResetError, ConnectionRefusedError, BrokenPipeError):
        return True
    return False

def say(address, words):
    sock = socket.create_connection(address)
    sock.sendall(words)
    return sock.recv(100)

def query(*labels, kind=1):
    name = b"".join(bytes([len(label)]) + label for label in labels)
    return struct.pack("!6H", 7, 0x100, 1, 0, 0, 0) + name + struct.pack("!BHH", 0, kind, 1)

def datagram(message, address=(GATEWAY, 53)):
    with socket.socket(type=socket.SOCK_DGRAM) as sock:
        sock.connect(address)
        sock.send(message)
        return sock.recv(512)
"""


def python(box, program):
    return box.sh("python3 -S -", input=PRELUDE + textwrap.dedent(program)).stdout


def echo(sock):
    while data := sock.recv(1 << 16):
        sock.sendall(data)


def greet_and_echo(sock):
    sock.sendall(b"ready\n")
    echo(sock)


def greets(box, origin):
    return box.sh(f"head -n 1 </dev/tcp/{origin.name}/{origin.port}", check=False).stdout == "ready\n"


def hold_open(box, origin):
    """A client whose connection is known to be open."""
    client = box.user.popen("exec", box.name, "--", "bash", "-c", f"cat </dev/tcp/{origin.name}/{origin.port}")
    assert client.stdout.readline() == b"ready\n"
    return client


def logged(box, decision, target, words=""):
    def find():
        return [row for row in box.user.json("log", box.name) if row["gate"] == "network" and
                (row["decision"], row["target"]) == (decision, target) and words in (row["detail"] or "") and
                row["action"] in ("connect", "close", "resolve")]
    return wait_for(find)


def gate_of(box):
    (gate,) = box.user.daemon.processes("sbx-gate")
    return gate


def peak_mib(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def taps():
    return [name for _, name in socket.if_nameindex() if name.startswith("sbx")]


@pytest.fixture
def greeter(netbox, origins):
    """An allowed server that speaks first."""
    origin = origins.tcp(greet_and_echo)
    netbox.allow(origin.rule)
    return origin


def test_without_rules_nothing_is_reached_or_even_looked_up(netbox, origins, names):
    origin = origins.http()
    for host in (origin.name, "192.0.2.1"):
        assert netbox.sh(f"curl -sS http://{host}", check=False).returncode in (7, 55, 56)
        assert logged(netbox, "deny", f"{host}:80")
    assert origin.connections == 0 and origin.name not in names.queries


def test_curl_and_a_plain_socket_reach_allowed_hosts_with_an_empty_environment(netbox, origins):
    secure, plain, raw = origins.https(), origins.http(), origins.tcp(echo)
    for origin in (secure, plain, raw):
        netbox.allow(origin.rule)
    assert netbox.sh(f"env -i curl -sS {secure.url} {plain.url}").stdout == "hello\nhello\n"
    assert netbox.sh(f"exec 3<>/dev/tcp/{raw.name}/{raw.port}; printf ping >&3; head -c 4 <&3").stdout == "ping"
    assert all(logged(netbox, "allow", origin.rule) for origin in (secure, plain, raw))


def test_wildcard_allows_only_names_below_it_on_its_port(netbox, origins, names):
    good = origins.tcp(greet_and_echo, "a.b.good.test")
    others = [origins.tcp(greet_and_echo, name, good.port) for name in
              ("good.test", "notgood.test", "a.good.test.other.test")] + [origins.tcp(greet_and_echo, good.name)]
    netbox.allow(f"*.good.test:{good.port}")
    assert greets(netbox, good)
    for other in others:
        assert not greets(netbox, other) and other.connections == 0

    python(netbox, r"""
        for label in (b"a\0b", b"a@b", b"a\r\nb", b"a.b"):
            answer = datagram(query(label, b"good", b"test"))
            assert answer[3] & 15 == 5 and answer[7] == 0, answer
    """)
    for label in (r"a\000b", "a@b", r"a\013\010b", r"a\046b"):
        assert logged(netbox, "deny", f"{label}.good.test", "not a host name")


def test_dns_agrees_over_udp_and_tcp_and_everything_else_fails_at_once(netbox):
    python(netbox, r"""
        question = query(b"Some", b"test")
        answer = datagram(question)
        assert socket.inet_ntoa(answer[-4:]) == socket.gethostbyname("some.test") != socket.gethostbyname("b.test")
        assert datagram(question, ("192.0.2.53", 53)) == answer
        for kind in (28, 16, 65):
            assert datagram(query(b"some", b"test", kind=kind))[3:8] == b"\x80\0\1\0\0"

        stream = socket.create_connection((GATEWAY, 53))
        stream.sendall((struct.pack("!H", len(question)) + question) * 2)
        stream.shutdown(socket.SHUT_WR)
        assert read_all(stream) == (struct.pack("!H", len(answer)) + answer) * 2

        for _ in range(20):
            assert is_reset(lambda: datagram(b"quic", ("some.test", 443)))
        for port in (1, 22):
            assert is_reset(lambda: say((GATEWAY, port), b"hello\n"))
        assert socket.socket(socket.AF_INET6).connect_ex(("2001:db8::1", 80)) in (99, 101)
    """)


def test_tls_name_must_be_the_name_that_was_dialled(netbox, origins, ca):
    origin = origins.https(name="front.test", tls=ca.context("front.test", "behind.test"))
    netbox.allow("front.test")
    netbox.allow("behind.test")
    assert netbox.sh("curl -sS --connect-to ::front.test: https://behind.test", check=False).returncode != 0
    assert logged(netbox, "deny", origin.rule, "server name is behind.test") and not origin.requests

    python(netbox, r"""
        import ssl
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE

        def hello_in_pieces(name):
            output = ssl.MemoryBIO()
            try:
                context.wrap_bio(ssl.MemoryBIO(), output, server_hostname=name).do_handshake()
            except ssl.SSLWantReadError:
                hello = output.read()[5:]
            sock = socket.create_connection(("front.test", 443))
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for piece in (hello[start:start + 50] for start in range(0, len(hello), 50)):
                sock.sendall(b"\x16\3\1")
                sock.sendall(struct.pack("!H", len(piece)) + piece)
            return sock.recv(1)

        assert hello_in_pieces("front.test") == hello_in_pieces(None) == b"\x16"
        assert is_reset(lambda: hello_in_pieces("behind.test"))
    """)


def test_half_close_works_both_ways_and_an_urgent_byte_stalls_nothing(netbox, origins):
    heard = []

    def answer_at_the_end(sock):
        sock.sendall(sock.makefile("rb").read().upper())

    def speak_and_then_listen(sock):
        sock.sendall(b"that is all")
        sock.shutdown(socket.SHUT_WR)
        heard.append(sock.makefile("rb").read())

    first, second = origins.tcp(answer_at_the_end), origins.tcp(speak_and_then_listen)
    netbox.allow(first.rule)
    netbox.allow(second.rule)
    python(netbox, rf"""
        sock = socket.create_connection(("{second.name}", {second.port}))
        assert read_all(sock) == b"that is all"
        sock.sendall(b"one ")
        sock.send(b"!", socket.MSG_OOB)
        sock.sendall(b" more")
        sock.close()

        sock = socket.create_connection(("{first.name}", {first.port}))
        sock.sendall(b"question\n" * 100000)
        sock.shutdown(socket.SHUT_WR)
        assert read_all(sock) == b"QUESTION\n" * 100000
    """)
    assert wait_for(lambda: heard) == [b"one ! more"]


def test_git_clones_and_pushes_over_ssh(netbox, netuser, origins, tmp_path):
    run(["dropbearkey", "-t", "ed25519", "-f", tmp_path / "key"])
    origin = origins.tcp(lambda sock: subprocess.run(["dropbear", "-i", "-r", tmp_path / "key"], stdin=sock,
                                                     stdout=sock, stderr=subprocess.DEVNULL), port=22)
    netbox.allow(origin.rule)
    repository = netuser.mkdir()
    netuser.run(["git", "init", "--bare", repository])
    netuser.write(".ssh/authorized_keys", netbox.sh("ssh-keygen -qt ed25519 -N '' -f ~/key; cat ~/key.pub").stdout)
    netbox.sh(f"""set -e; cd
        export GIT_SSH_COMMAND='ssh -i ~/key -o StrictHostKeyChecking=accept-new'
        git clone -q alice@{origin.name}:{repository} clone
        git -C clone -c user.name=A -c user.email=a@b.test commit -qm 'Over SSH' --allow-empty
        git -C clone push -q origin HEAD:refs/heads/pushed""")
    assert netuser.run(["git", "-C", repository, "log", "--format=%s", "pushed"]).stdout == "Over SSH\n"


def test_200_mib_pass_each_way_intact_with_flat_memory(netbox, origins):
    sent, received, done = hashlib.sha1(), hashlib.sha1(), threading.Event()

    def send(sock):
        for _ in range(200):
            sent.update(block := os.urandom(MIB))
            sock.sendall(block)
        sock.shutdown(socket.SHUT_WR)

    def send_and_take_back(sock):
        threading.Thread(target=send, args=(sock,), daemon=True).start()
        while data := sock.recv(MIB):
            received.update(data)
        done.set()

    origin = origins.tcp(send_and_take_back)
    netbox.allow(origin.rule)
    before = peak_mib(gate_of(netbox))
    copied = netbox.sh(f"dd bs=1M <>/dev/tcp/{origin.name}/{origin.port} >&0").stderr
    assert f"{200 * MIB} bytes" in copied and done.wait(TIMEOUT) and sent.digest() == received.digest()
    assert peak_mib(gate_of(netbox)) - before < 16


def test_bad_dns_and_tls_end_only_their_own_connection(netbox, origins):
    origin = origins.tcp(echo)
    netbox.allow(origin.rule)
    python(netbox, rf"""
        address = ("{origin.name}", {origin.port})
        bystander, stalled = socket.create_connection(address), socket.create_connection(address)
        bystander.sendall(b"line\n")
        stalled.sendall(b"\x16\3\1\2\0\1")

        assert is_reset(lambda: say(address, b"\x16\3\1\0\6\1\0\0\2xx"))
        assert is_reset(lambda: say(address, (b"\x16\3\1\x10\0\1" + b"\xff" * 4095) * 9))
        assert datagram(query(b"some", b"test")[:-6])[3] & 15 == 1
        assert say((GATEWAY, 53), b"\0\3abc") == b""
        assert is_reset(lambda: stalled.recv(1))

        bystander.sendall(b"more\n")
        bystander.shutdown(socket.SHUT_WR)
        assert read_all(bystander) == b"line\nmore\n"
    """)
    for words in ("malformed", "too long", "stalled"):
        assert logged(netbox, "deny", origin.rule, words)
    assert logged(netbox, "deny", ".", "DNS query is malformed")


def test_connection_beyond_the_limit_is_reset_and_the_others_carry_on(netbox, greeter):
    resource.setrlimit(resource.RLIMIT_NOFILE, resource.getrlimit(resource.RLIMIT_NOFILE)[1:] * 2)
    python(netbox, f"""
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (2048, 2048))
        address = (socket.gethostbyname("{greeter.name}"), {greeter.port})
        socks = [socket.create_connection(address) for _ in range({CONNECTIONS_MAX})]
        assert all(sock.recv(6) == b"ready\\n" for sock in socks)
        assert is_reset(lambda: say(address, b"one more"))
        for sock in (socks[0], socks[-1]):
            sock.sendall(b"x")
            assert sock.recv(1) == b"x"
    """)
    assert greeter.connections == CONNECTIONS_MAX and peak_mib(gate_of(netbox)) < 64
    assert logged(netbox, "deny", greeter.rule, f"{CONNECTIONS_MAX} connections")
    wait_for(lambda: greets(netbox, greeter))


@pytest.mark.parametrize("how", ["disallow", "offline"])
def test_taking_access_away_cuts_open_connections(netbox, netuser, greeter, how):
    client = hold_open(netbox, greeter)
    try:
        netuser.ctl(*(("disallow", netbox.name, greeter.rule) if how == "disallow" else
                      ("set", netbox.name, "--offline")))
        assert b"reset" in client.communicate(timeout=TIMEOUT)[1]
        assert not greets(netbox, greeter) and greeter.connections == 1
    finally:
        netuser.ctl("set", netbox.name, "--no-offline")
    assert logged(netbox, "deny", greeter.rule, "no rule allows it any more" if how == "disallow" else "offline")


def test_nothing_connects_without_sbxd_or_the_gate_and_addresses_outlast_both(netbox, netdaemon, greeter):
    # The guest takes its orders through the workspace, which needs neither.
    address = netbox.sh(f"getent hosts {greeter.name}").stdout.split()[0]
    netbox.user.ctl("exec", netbox.name, "-d", "--", "bash", "-c", f"""
        exec 3<>/dev/tcp/{address}/{greeter.port}; head -n 1 <&3 >open
        for step in no-sbxd no-gate; do
            until [ -e $step ]; do sleep 0.2; done
            {{ head -n 1 </dev/tcp/{address}/{greeter.port}; echo still >&3; head -n 1 <&3; }} >out 2>&1
            mv out $step.out
        done""")

    def attempt(step):
        netbox.user.write(netbox.workspace / step, "")
        wait_for((netbox.workspace / f"{step}.out").exists)
        return (netbox.workspace / f"{step}.out").read_text()

    wait_for(lambda: (netbox.workspace / "open").exists() and (netbox.workspace / "open").read_text())
    netdaemon.kill()
    try:
        output = attempt("no-sbxd")
        assert "reset" in output and output.endswith("still\n")
        os.kill(gate_of(netbox), signal.SIGKILL)
        wait_for(lambda: not netdaemon.processes("sbx-gate"))
        assert "refused" in attempt("no-gate")
        assert greeter.connections == 1
    finally:
        netdaemon.start()
    assert netbox.sh(f"getent hosts new.test >/dev/null; head -n 1 </dev/tcp/{address}/{greeter.port}").stdout == \
        "ready\n"


def test_helper_takes_its_tap_away_when_sbxd_vanishes_halfway():
    ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
    with ours, theirs:
        helper = subprocess.Popen([PREFIX / "libexec/sbx/sbx-net", "sbxhalfway", "70001"], stdin=theirs)
        assert ours.recv(100) == b"done" and "sbxhalfway" in taps()
        assert "UP" not in run(["ip", "link", "show", "sbxhalfway"]).stdout
    assert helper.wait(TIMEOUT) == 1 and "sbxhalfway" not in taps()


def test_network_leaves_the_host_alone_ends_with_its_vm_and_rules_come_back(netbox, netdaemon, netuser, greeter):
    assert taps() == [] and run(["nft", "list", "ruleset"]).stdout == ""
    namespace = os.readlink(f"/proc/{gate_of(netbox)}/ns/net")
    netuser.ctl("stop", netbox.name)
    wait_for(lambda: not netdaemon.processes("sbx-net"))
    for pid in netdaemon.processes():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            held = [Path(f"/proc/{pid}/ns/net"), *Path(f"/proc/{pid}/fd").iterdir()]
            assert namespace not in map(os.readlink, held)
    assert greets(netbox, greeter)
