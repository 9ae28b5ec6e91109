"""A company's upstream proxy, which alone can resolve outside names."""
import base64
import contextlib
import hashlib
import secrets
import select
import socket
import struct
import urllib.parse

import pytest

from dialling import fetch, hops, last_denial, reload, statuses
from harness import CLIENTS_CONFIG
from origins import Authority

PASSWORD = "p@ss:w/rd%41"
LOGIN = "build:" + urllib.parse.quote(PASSWORD, safe="")
BASIC = base64.b64encode(f"build:{PASSWORD}".encode()).decode()


def read_head(sock):
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        if not (byte := sock.recv(1)):
            raise ConnectionError
        head += byte
    return head.decode()


def copy_both_ways(one, other):
    peers = {one: other, other: one}
    while peers:
        for sock in select.select(list(peers), [], [])[0]:
            if data := sock.recv(1 << 16):
                peers[sock].sendall(data)
            else:
                socket.socket.shutdown(peers.pop(sock), socket.SHUT_WR)


class Proxy:
    """Wants a login, and notes each request line in `seen`. Like Squid, it refuses CONNECT to port 80."""

    def __init__(self, origins, scheme="http"):
        self.origins = origins
        self.outside = {}
        self.seen = []
        self.server = origins.tcp(self.socks if scheme == "socks5h" else self.serve, tls=scheme == "https")
        self.url = f"{scheme}://{LOGIN}@{self.server.rule}"

    def hide(self, origin):
        """Takes the origin's name out of the host's DNS."""
        self.outside[origin.name], = self.origins.names.records.pop(origin.name)
        return origin

    def dial(self, host, port):
        with contextlib.suppress(KeyError, OSError):
            return socket.create_connection((self.outside[host], int(port)))

    def serve(self, sock):
        head = read_head(sock)
        method, target, _ = head.split(None, 2)
        self.seen.append(f"{method} {target}")
        url = urllib.parse.urlsplit(target if method != "CONNECT" else "//" + target)
        if f"Proxy-Authorization: Basic {BASIC}\r\n" not in head:
            status = "407 Login\r\nProxy-Authenticate: Basic realm=company"
        elif url.hostname == "blocked.test" or (method, url.port) == ("CONNECT", 80):
            status = "403 Forbidden"
        elif origin := self.dial(url.hostname, url.port or 80):
            with origin:
                return self.tunnel(sock, origin, url.port) if method == "CONNECT" else self.forward(sock, origin, head)
        else:
            status = "503 Unavailable"
        page = f"Content-Type: text/html\r\nContent-Length: {len(head)}\r\n\r\n{head}"
        sock.sendall(f"HTTP/1.1 {status}\r\n{page}".encode())

    def tunnel(self, sock, origin, port):
        # A server that speaks first has its words sent in one piece with the answer.
        greeting = origin.recv(100) if port == 25 else b""
        sock.sendall(b"HTTP/1.1 200 Connection established\r\n\r\n" + greeting)
        copy_both_ways(sock, origin)

    def forward(self, sock, origin, head):
        origin.sendall(head.encode())
        copy_both_ways(sock, origin)

    def socks(self, sock):
        read = sock.makefile("rb", buffering=0).read
        read(read(2)[1])
        sock.sendall(b"\5\2")
        login = read(read(2)[1]), read(read(1)[0])
        sock.sendall(b"\1\0" if login == (b"build", PASSWORD.encode()) else b"\1\1")
        if len(request := read(5)) == 5:
            host, (port,) = read(request[4]).decode(), struct.unpack("!H", read(2))
            self.seen.append(f"CONNECT {host}:{port}")
            with self.dial(host, port) as origin:
                sock.sendall(b"\5\0\0\1" + bytes(6))
                copy_both_ways(sock, origin)


@pytest.fixture
def settings(netdaemon):
    yield lambda config: reload(netdaemon, CLIENTS_CONFIG + config)
    reload(netdaemon, CLIENTS_CONFIG)


@pytest.fixture
def proxy(origins, settings):
    made = Proxy(origins)
    settings(f"proxy: {made.url}")
    return made


@pytest.mark.parametrize("scheme", ["http", "https", "socks5h"])
def test_the_proxy_gets_the_exact_name_and_port_unresolved(netbox, netuser, origins, names, settings, scheme):
    proxy = Proxy(origins, scheme)
    settings(f"proxy: {proxy.url}")
    body = secrets.token_bytes(3 << 20)
    origin = proxy.hide(origins.https(lambda exchange: exchange.reply(body), port=8443))
    assert fetch(netbox, origin.url) == "" and proxy.seen == []

    netuser.ctl("allow", netbox.name, origin.rule)
    assert netbox.sh(f"curl -sS {origin.url} | sha256sum").stdout.split()[0] == hashlib.sha256(body).hexdigest()
    assert proxy.seen == [f"CONNECT {origin.rule}"] and origin.name not in names.queries


def test_a_proxy_that_opens_tls_is_trusted_once_its_ca_is_named(netbox, netuser, origins, proxy, settings):
    company = Authority()
    spliced, opened = (proxy.hide(origins.https(name=name, tls=company.context(name)))
                       for name in ("spliced.outside.test", "opened.outside.test"))
    netuser.ctl("allow", netbox.name, spliced.name)
    netuser.ctl("allow", netbox.name, opened.name, "--method", "GET")
    assert "hello" not in fetch(netbox, f"{spliced.url} {opened.url}")
    assert "Fixture CA" in hops(netuser, opened.name)["certificate"]["detail"]

    settings(f"proxy: {proxy.url}\nca_files: {company.path}")
    assert fetch(netbox, f"--retry 30 --retry-delay 1 --retry-all-errors {spliced.url} {opened.url}") == "hello\n" * 2


def test_bytes_that_come_with_the_proxys_answer_are_not_lost(netbox, netuser, origins, proxy):
    origin = proxy.hide(origins.tcp(lambda sock: sock.sendall(b"220 ready\n"), port=25))
    netuser.ctl("allow", netbox.name, origin.rule)
    assert netbox.sh(f"cat </dev/tcp/{origin.name}/25").stdout == "220 ready\n"


def test_plain_http_passes_a_proxy_that_refuses_connect_for_it(netbox, netuser, origins, proxy):
    origin = proxy.hide(origins.http(lambda exchange: exchange.reply(iter([b"got ", exchange.body]))))
    netuser.ctl("allow", netbox.name, origin.name)
    assert fetch(netbox, f"-d words {origin.url}/one {origin.url}/two") == "got words" * 2
    assert [request.target for request in origin.requests] == [f"{origin.url}/one", f"{origin.url}/two"]

    # The fixture's error page quotes the request, login and all.
    netuser.ctl("allow", netbox.name, "blocked.test")
    page = fetch(netbox, "-i http://blocked.test")
    assert page.startswith("HTTP/1.1 403") and BASIC not in page


def test_no_proxy_and_the_hosts_loopback_go_direct(netbox, netuser, origins, proxy, settings):
    inside, local = origins.http(name="wiki.inside.test"), origins.http(name="127.0.0.1", port=0)
    settings(f"proxy: {proxy.url}\nno_proxy: [.inside.test]")
    netuser.ctl("allow", netbox.name, inside.name)
    assert fetch(netbox, inside.url) == "" and inside.connections == 0

    netbox.allow(inside.name)
    netuser.ctl("allow", netbox.name, f"host.sbx.internal:{local.port}")
    assert fetch(netbox, f"{inside.url} http://host.sbx.internal:{local.port}") == "hello\n" * 2
    assert proxy.seen == []


def test_a_private_address_needs_lan_through_the_proxy_too(netbox, netuser, origins, proxy):
    origin = origins.http(port=8080)
    proxy.outside["172.20.3.4"] = origin.address
    netuser.ctl("allow", netbox.name, "172.20.3.4:8080")
    assert fetch(netbox, "http://172.20.3.4:8080") == "" and proxy.seen == []
    netbox.allow("172.20.3.4:8080")
    assert fetch(netbox, "http://172.20.3.4:8080") == "hello\n"


def test_a_wrong_password_is_logged_as_such_and_never_shown(netdaemon, netbox, netuser, origins, proxy, settings):
    origin = proxy.hide(origins.https())
    netuser.ctl("allow", netbox.name, origin.name)
    settings(f"proxy: http://build:hunter2@{proxy.server.rule}")
    assert fetch(netbox, origin.url) == ""
    assert "refuses the login" in last_denial(netbox, origin)["detail"]
    assert "hunter2" not in netuser.ctl("log").stdout + netdaemon.log() + str(hops(netuser, origin.name))


def test_a_token_is_refreshed_through_the_proxy(netbox, netuser, origins, proxy):
    issuer = proxy.hide(origins.https(lambda exchange: exchange.reply('{"access_token": "fresh-token"}')))
    api = proxy.hide(origins.https())
    netuser.ctl("secret", "set", "API_TOKEN", "--sandbox", netbox.name, "--host", api.name, "--oauth",
                f"{issuer.url}/token", "--client-id", "tool", input="old-token")
    assert fetch(netbox, f'-H "Authorization: Bearer $API_TOKEN" {api.url}') == "hello\n"
    assert api.requests[0].headers["Authorization"] == "Bearer fresh-token"
    assert f"CONNECT {issuer.rule}" in proxy.seen


def test_doctor_names_the_hop_that_fails(netuser, origins, proxy, settings):
    order = ["resolver", "proxy connection", "proxy login", "CONNECT", "origin", "certificate"]

    def fails_at(hop):
        return [(name, "ok") for name in order[:order.index(hop)]] + [(hop, "failed")]

    good = proxy.hide(origins.https()).name
    stranger = proxy.hide(origins.https(name="stranger.outside.test", tls=Authority().context("stranger.outside.test")))
    assert statuses(hops(netuser, good)) == [(name, "ok") for name in order]
    assert statuses(hops(netuser, stranger.name)) == fails_at("certificate")
    assert statuses(hops(netuser, "nowhere.test")) == fails_at("origin")
    assert statuses(hops(netuser, "blocked.test")) == fails_at("CONNECT")

    babbler = origins.tcp(lambda sock: sock.sendall(b"SSH-2.0-not-a-proxy\r\n"))
    socks = Proxy(origins, "socks5h").server
    untrusted = origins.tcp(proxy.serve, name="tls-proxy.test", tls=Authority().context("tls-proxy.test"))
    for url, hop in [(f"http://{proxy.server.rule}", "proxy login"), (f"socks5h://a:b@{socks.rule}", "proxy login"),
                     (f"http://{babbler.rule}", "CONNECT"), (f"https://{untrusted.rule}", "proxy connection"),
                     (f"http://{proxy.server.name}:1", "proxy connection"), ("http://nowhere.test:3128", "resolver")]:
        settings(f"proxy: {url}")
        assert statuses(hops(netuser, good)) == fails_at(hop), url


def test_a_proxy_that_wants_digest_gets_it(netuser, origins, settings):
    def md5(*parts):
        return hashlib.md5(":".join(parts).encode()).hexdigest()

    def serve(sock):
        proof = md5(md5("build", "company", PASSWORD), "once", md5("CONNECT", "outside.test:80"))
        challenge = b'407 Login\r\nProxy-Authenticate: Digest realm="company", nonce="once"\r\nConnection: close'
        sock.sendall(b"HTTP/1.1 %b\r\n\r\n" % (b"200 OK" if proof in read_head(sock) else challenge))

    settings(f"proxy: http://{LOGIN}@{origins.tcp(serve).rule}")
    assert statuses(hops(netuser, "outside.test:80"))[-1] == ("origin", "ok")


def test_the_environments_proxy_is_the_default_and_doctor_checks_it(make_daemon, origins):
    proxy = Proxy(origins)
    user = make_daemon(env={"https_proxy": proxy.url}).user("alice")
    checks = {check["name"]: check for check in user.json("doctor", check=False)["checks"]}
    assert checks["proxy connection"]["detail"] == f"http://{proxy.server.rule}" and proxy.seen == []
