"""The far side of the network's tests: a CA, a name server, and servers on loopback that note what reaches them.

Every name gets an address of its own in 127.0.0.0/8, so ports 80 and 443 are free, and a rule for it needs --lan.
"""
import contextlib
import datetime
import http.server
import ipaddress
import itertools
import os
import secrets
import socket
import socketserver
import ssl
import struct
import tempfile
import threading
from collections import namedtuple
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

# tests/isolate has put this in /etc/resolv.conf.
NAME_SERVER = "127.0.0.53"

Request = namedtuple("Request", "method target headers body")


class Authority:
    """A CA. Its certificate is the text `pem`, and the file `path`, which every account can read."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ca", dir=os.environ["SBX_TEST_SCRATCH"]))
        self.folder.chmod(0o755)
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = f"Fixture CA {secrets.token_hex(4)}"
        usage = x509.KeyUsage(False, False, False, False, False, True, True, False, False)
        self.pem = self._sign(self._name, self._key, 2, (x509.BasicConstraints(True, None), True), (usage, True))
        self.path = self.folder / "ca.pem"
        self.path.write_text(self.pem)

    def _sign(self, subject, key, days, *extensions):
        def name(text):
            return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])

        now = datetime.datetime.now(datetime.timezone.utc)
        builder = x509.CertificateBuilder(name(self._name), name(subject), key.public_key(),
                                          x509.random_serial_number(), now - datetime.timedelta(days=3),
                                          now + datetime.timedelta(days=days))
        for extension, critical in (
                *extensions, (x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False),
                (x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()), False)):
            builder = builder.add_extension(extension, critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM).decode()

    def issue(self, *names, expired=False):
        """A file with a certificate for these names or addresses, and its key."""
        def alternative(name):
            try:
                return x509.IPAddress(ipaddress.ip_address(name))
            except ValueError:
                return x509.DNSName(name)

        key = ec.generate_private_key(ec.SECP256R1())
        certificate = self._sign("Fixture", key, -1 if expired else 2,
                                 (x509.SubjectAlternativeName(map(alternative, names)), False))
        path = self.folder / f"{secrets.token_hex(4)}.pem"
        path.write_bytes(certificate.encode() + key.private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
        return path

    def context(self, *names, alpn=("http/1.1",), expired=False):
        """What a TLS server for these names needs."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self.issue(*names, expired=expired))
        context.set_alpn_protocols(alpn)
        return context

    def install(self, box):
        """Has a guest trust this CA, which it meets wherever the gate splices TLS. Java's store is left alone."""
        box.sh(f"tee /usr/local/share/ca-certificates/{self.folder.name}.crt >>/etc/ssl/certs/ca-certificates.crt",
               root=True, input=self.pem)


class Serving:
    """A socketserver that runs on a thread until the end of its `with`."""

    allow_reuse_address = daemon_threads = True

    def start(self):
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()


class Names(Serving, socketserver.UDPServer):
    """The host's name server. It knows `records`, a list of addresses for each name, and notes `queries`."""

    def __init__(self):
        super().__init__((NAME_SERVER, 53), None)
        self.records = {}
        self.queries = []
        self._addresses = (str(ipaddress.ip_address("127.1.0.1") + n) for n in itertools.count())
        self.start()

    def address(self, name):
        """The name's address, which is made up at its first use."""
        with contextlib.suppress(ValueError):
            return str(ipaddress.ip_address(name))
        if name not in self.records:
            self.records[name] = [next(self._addresses)]
        return next(address for address in self.records[name] if ":" not in address)

    def finish_request(self, request, client):
        query, sock = request
        labels, end = [], 12
        while length := query[end]:
            labels.append(query[end + 1:end + 1 + length].decode())
            end += 1 + length
        name = ".".join(labels).lower()
        self.queries.append(name)
        kind, = struct.unpack_from("!H", query, end + 1)
        packed = [ipaddress.ip_address(address).packed for address in self.records.get(name, ())]
        answers = [struct.pack("!HHHIH", 0xc00c, kind, 1, 0, len(data)) + data
                   for data in packed if len(data) == {1: 4, 28: 16}.get(kind)]
        flags = 0x8580 if name in self.records else 0x8583
        sock.sendto(query[:2] + struct.pack("!5H", flags, 1, len(answers), 0, 0) + query[12:end + 5] +
                    b"".join(answers), client)


class Exchange(http.server.BaseHTTPRequestHandler):
    """What an HTTP origin's handler gets: a request that has been read, with `command`, `path`, `headers` and `body`.

    It answers with reply(), or writes to `wfile` itself.
    """

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def __getattr__(self, name):
        if name.startswith("do_"):
            return self._answer
        raise AttributeError(name)

    def pieces(self):
        """The body as it arrives, for an origin made with stream=True."""
        if self.headers.get("Transfer-Encoding", "").lower() != "chunked":
            yield from self._read(int(self.headers.get("Content-Length", 0)))
            return
        while size := int(self._line().split(b";")[0], 16):
            yield from self._read(size)
            self._line()
        while self._line().strip():
            pass

    def _line(self):
        if not (line := self.rfile.readline()):
            raise ConnectionError("the body was cut short")
        return line

    def _read(self, left):
        while left:
            if not (piece := self.rfile.read1(min(left, 1 << 20))):
                raise ConnectionError("the body was cut short")
            left -= len(piece)
            yield piece

    def _answer(self):
        self.body = None if self.server.stream else b"".join(self.pieces())
        self.server.requests.append(Request(self.command, self.path, self.headers, self.body))
        self.server.handler(self)

    def reply(self, body="", status=200, headers=None):
        """Text or bytes go with a length. Any other iterable of bytes goes in chunks, each as it is made."""
        body = body.encode() if isinstance(body, str) else body
        whole = isinstance(body, bytes)
        self.send_response(status)
        framing = {"Content-Length": len(body)} if whole else {"Transfer-Encoding": "chunked"}
        for name, value in {**framing, **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "HEAD":
            return
        if whole:
            self.wfile.write(body)
            return
        for piece in itertools.chain(filter(None, body), [b""]):
            self.wfile.write(b"%x\r\n%b\r\n" % (len(piece), piece))

    def log_message(self, *args):
        pass


class Origin(Serving, socketserver.ThreadingTCPServer):
    """A TCP server that counts its `connections`, and calls handler(socket) for each on a thread of its own."""

    request_queue_size = 1024

    def __init__(self, name, address, port, handler, context):
        super().__init__((address, port), None)
        self.name = name
        self.address, self.port = self.server_address
        self.rule = f"{name}:{self.port}"
        self.handler = handler
        self.context = context
        self.connections = 0

    def verify_request(self, *args):
        self.connections += 1
        return True

    def finish_request(self, sock, client):
        # Tests cut connections at any point.
        with contextlib.suppress(OSError):
            sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if not self.context:
                return self.converse(sock, client)
            with self.context.wrap_socket(sock, server_side=True) as secure:
                self.converse(secure, client)

    def converse(self, sock, client):
        self.handler(sock)


class HttpOrigin(Origin):
    """An HTTP/1.1 server at `url` that notes `requests`, and calls handler(Exchange) for each."""

    def __init__(self, *args, stream):
        super().__init__(*args)
        self.stream = stream
        self.requests = []
        scheme, usual_port = ("https", 443) if self.context else ("http", 80)
        self.url = f"{scheme}://{self.name if self.port == usual_port else self.rule}"

    def converse(self, sock, client):
        Exchange(sock, client, self)


class Origins(contextlib.ExitStack):
    """Starts servers, and stops them all at its end. Without a name, a server gets a new one. Port 0 is any port.

    `tls` is true for a certificate from the fixture CA, or an SSLContext.
    """

    def __init__(self, names, ca):
        super().__init__()
        self.names = names
        self.ca = ca

    def _start(self, kind, name, port, handler, tls, **options):
        name = name or f"origin-{secrets.token_hex(4)}.test"
        context = self.ca.context(name) if tls is True else tls
        origin = kind(name, self.names.address(name), port, handler, context, **options)
        origin.start()
        return self.enter_context(origin)

    def tcp(self, handler, name=None, port=0, tls=False):
        return self._start(Origin, name, port, handler, tls)

    def http(self, handler=None, name=None, port=80, tls=False, stream=False):
        return self._start(HttpOrigin, name, port, handler or (lambda exchange: exchange.reply("hello\n")), tls,
                           stream=stream)

    def https(self, handler=None, name=None, port=443, tls=True, stream=False):
        return self.http(handler, name, port, tls, stream)
