"""HTTP through the gate: spliced, plain, and inside TLS that the gate opens. The unit tests have the finer points."""
import base64
import contextlib
import hashlib
import itertools
import re
import secrets
import subprocess
import sys
import threading
from pathlib import Path

import http2_origins
import pytest
from harness import TIMEOUT, wait_for
from http2_origins import Http2Origin
from origins import Authority

# Any rule on methods has the gate open TLS.
OPENED = ("--method", "GET", "--method", "POST", "--method", "PUT")
LARGE = 200 << 20

# For programs in the guest that speak HTTP by hand.
RAW = """
import socket, ssl, sys
context = ssl.create_default_context()
def dial(name, tls):
    sock = socket.create_connection((name, 443 if tls else 80))
    return context.wrap_socket(sock, server_hostname=name) if tls else sock
def rest(sock):
    data = b""
    try:
        while piece := sock.recv(65536):
            data += piece
    except OSError:
        pass
    return data.decode(errors="replace")
"""


def python(box, program, *args):
    return box.user.ctl("exec", box.name, "--", "python3", "-", *args, input=program).stdout


def wait_for_close(box, origin, words):
    def logged():
        return any(row["target"] == origin.rule and words in (row.get("detail") or "")
                   for row in box.user.json("log", box.name, "--denied"))

    wait_for(logged)


def https2(origins, answer):
    name = f"origin-{secrets.token_hex(4)}.test"
    origin = origins.tcp(Http2Origin(answer), name, 443, origins.ca.context(name, alpn=["h2"]))
    origin.url, origin.requests = f"https://{name}", origin.handler.requests
    return origin


def serve(box, origins, kind, answer):
    """An allowed origin that calls answer(path, size of the body) for the pieces of each response."""
    def handler(exchange):
        exchange.reply(answer(exchange.path, sum(map(len, exchange.pieces()))))

    if kind == "http2":
        origin = https2(origins, lambda headers, size: answer(headers[":path"], size))
    else:
        origin = (origins.http if kind == "plain" else origins.https)(handler, stream=True)
    box.allow(origin.rule, *(OPENED if kind in ("opened", "http2") else ()))
    return origin


def hello(path, size):
    return [b"hello\n"]


def test_opened_tls_keeps_the_origins_version_and_its_connection(netbox, origins):
    for kind, version, opened in ("spliced", "1.1", False), ("opened", "1.1", True), ("http2", "2", True):
        origin = serve(netbox, origins, kind, hello)
        result = netbox.sh(f"curl -fsSv -w '%{{http_version}}\\n' {origin.url}/a {origin.url}/b")
        assert result.stdout == f"hello\n{version}\n" * 2
        assert ("issuer: CN=Fixture CA" not in result.stderr) == opened
        assert origin.connections == 1


def test_an_origin_that_cannot_prove_its_name_gets_no_request(netbox, origins, ca):
    for name, context, reason in (("wrong.test", ca.context("other.test"), "hostname mismatch"),
                                  ("old.test", ca.context("old.test", expired=True), "expired"),
                                  ("unknown.test", Authority().context("unknown.test"), "issuer")):
        origin = origins.https(name=name, tls=context)
        netbox.allow(origin.rule, *OPENED)
        assert netbox.sh(f"curl -ksS {origin.url}", check=False).returncode == 35
        wait_for_close(netbox, origin, reason)
        assert origin.requests == []


@pytest.mark.parametrize("kind", ["plain", "opened", "http2"])
def test_a_second_request_cannot_name_another_host(netbox, origins, kind):
    origin = serve(netbox, origins, kind, hello)
    options = "-sS -o /dev/null -w '%{http_code} %{num_connects}\\n'"
    result = netbox.sh(f"curl {options} {origin.url} --next {options} -H 'Host: other.test' {origin.url}", check=False)
    assert result.stdout == "200 1\n421 0\n"
    wait_for_close(netbox, origin, "other.test")
    assert len(origin.requests) == 1


def test_bad_requests_end_only_their_own_connection(netbox, origins):
    plain, opened = (serve(netbox, origins, kind, hello) for kind in ("plain", "opened"))
    output = python(netbox, RAW + r"""
for name, tls in (sys.argv[1], False), (sys.argv[2], True):
    good, host = dial(name, tls), f" HTTP/1.1\r\nHost: {name}\r\n"
    good.sendall(f"GET /{host}".encode())
    for request in (f"POST /{host}Content-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n",
                    f"GET /{host}A: {'a' * 100000}\r\n\r\n",
                    f"GET http://other.test/{host}\r\n",
                    f"CONNECT other.test:80{host}\r\n"):
        with dial(name, tls) as sock:
            sock.sendall(request.encode())
            print(rest(sock)[9:12])
    good.sendall(b"Connection: close\r\n\r\n")
    print(rest(good)[9:12])
""", plain.name, opened.name)
    assert output.split() == ["400", "431", "421", "405", "200"] * 2
    for origin in plain, opened:
        assert len(origin.requests) == 1
        for reason in "Content-Length", "too long", "other.test", "CONNECT":
            wait_for_close(netbox, origin, reason)


def test_events_arrive_one_by_one_and_silence_ends_only_what_has_not_begun(netbox, origins):
    """The streams stay silent until the stalled connections, which start later, have met the gate's only deadline."""
    go_on = threading.Event()

    def events(path, size):
        yield b"data: first\n"
        go_on.wait(TIMEOUT)
        yield b"data: second\n"

    served = {kind: serve(netbox, origins, kind, events) for kind in ("spliced", "plain", "opened", "http2")}
    script = "".join(f"curl -fsSN {origin.url} & " for origin in served.values()) + "wait"
    with netbox.user.popen("exec", netbox.name, "--", "bash", "-c", script) as streams:
        try:
            assert [streams.stdout.readline() for _ in served] == [b"data: first\n"] * len(served)
            python(netbox, RAW + r"""
head = dial(sys.argv[1], False)
head.sendall(b"GET / HTTP/1.1\r\nHost: ")
hello = ssl.MemoryBIO()
try:
    context.wrap_bio(ssl.MemoryBIO(), hello, server_hostname=sys.argv[2]).do_handshake()
except ssl.SSLWantReadError:
    handshake = socket.create_connection((sys.argv[2], 443))
    handshake.sendall(hello.read())
rest(head), rest(handshake)
""", served["plain"].name, served["opened"].name)
            wait_for_close(netbox, served["plain"], "stalled")
            wait_for_close(netbox, served["opened"], "handshake with the guest stalled")
        finally:
            go_on.set()
        assert streams.communicate(timeout=TIMEOUT) == (b"data: second\n" * len(served), b"")


def websocket_echo(exchange):
    """Speaks first, and then echoes short frames up to the closing one."""
    digest = hashlib.sha1((exchange.headers["Sec-WebSocket-Key"] + "258EAFA5-E914-47DA-95CA-C5AB0DC85B11").encode())
    exchange.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
                         b"Sec-WebSocket-Accept: %b\r\n\r\n\x81\x07welcome" % base64.b64encode(digest.digest()))
    exchange.close_connection = True
    while len(header := exchange.rfile.read(6)) == 6:
        payload = bytes(a ^ b for a, b in zip(exchange.rfile.read(header[1] & 0x7f), itertools.cycle(header[2:])))
        exchange.wfile.write(bytes([header[0], len(payload)]) + payload)
        if header[0] == 0x88:
            break


def test_websockets_work_spliced_plain_and_opened(netbox, origins):
    spliced, plain, opened = origins.https(websocket_echo), origins.http(websocket_echo), origins.https(websocket_echo)
    netbox.allow(spliced.rule)
    netbox.allow(plain.rule)
    netbox.allow(opened.rule, *OPENED)
    output = python(netbox, """
import asyncio, sys
from websockets.asyncio.client import connect
async def talk(url):
    async with connect(url, open_timeout=60, close_timeout=60) as socket:
        print(await socket.recv())
        for word in "one", "two":
            await socket.send(word)
            print(await socket.recv())
    print(socket.close_code)
for url in sys.argv[1:]:
    asyncio.run(talk(url))
""", *(origin.url.replace("http", "ws", 1) for origin in (spliced, plain, opened)))
    assert output.split() == ["welcome", "one", "two", "1000"] * 3


def test_grpc_works_spliced_plain_and_opened(netbox, names, ca):
    with contextlib.ExitStack() as servers:
        targets = []
        for kind in "spliced", "plain", "opened":
            name = f"{kind}.grpc.test"
            identity = "" if kind == "plain" else ca.issue(name)
            command = [sys.executable, http2_origins.__file__, names.address(name), identity]
            server = servers.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            targets.append(f"{name}:{int(server.stdout.readline())}")
            netbox.allow(targets[-1], *(OPENED if kind == "opened" else ()))

        output = python(netbox, """
import grpc, queue, sys
trust = grpc.ssl_channel_credentials(open("/etc/ssl/certs/ca-certificates.crt", "rb").read())
for target in sys.argv[1:]:
    with grpc.insecure_channel(target) if "plain" in target else grpc.secure_channel(target, trust) as channel:
        outbox = queue.Queue()
        chat = channel.stream_stream("/Test/Chat")(iter(outbox.get, None))
        for message in b"one", b"two" * 1000000:
            outbox.put(message)
            print(next(chat) == message.upper())
        outbox.put(None)
        print(len(list(chat)), chat.code().name, dict(chat.trailing_metadata())["farewell"])
        print(channel.unary_unary("/Test/Missing").future(b"").code().name)
""", *targets)
    assert output.split() == ["True", "True", "0", "OK", "bye", "NOT_FOUND"] * 3


def peak_memory(pid):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[1]) << 10


@pytest.mark.parametrize("kind", ["plain", "opened", "http2"])
@pytest.mark.slow
def test_large_bodies_pass_with_flat_memory(netbox, origins, kind):
    def answer(path, size):
        return itertools.repeat(bytes(1 << 16), LARGE >> 16) if path == "/down" else [b"%d\n" % size]

    origin = serve(netbox, origins, kind, answer)
    gate, = netbox.user.daemon.processes("sbx-gate")
    netbox.sh(f"curl -fsS {origin.url}")
    before = peak_memory(gate)
    # Under emulation this cipher is the quickest, and more so without vector instructions.
    curl = "OPENSSL_ia32cap='~0x1200020200000000:0' curl -fsS --tls13-ciphers TLS_CHACHA20_POLY1305_SHA256"
    result = netbox.sh(f"head -c {LARGE} /dev/zero | {curl} -T - {origin.url}/up && "
                       f"{curl} -o /dev/null -w '%{{size_download}}' {origin.url}/down")
    assert result.stdout.split() == [str(LARGE)] * 2
    assert peak_memory(gate) - before < 16 << 20
