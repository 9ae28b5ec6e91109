"""A stand-in for a Debian mirror or a proxy, on loopback. It has no packages, so every build from it fails."""
import base64
import http.server
import ssl
import threading
from collections import namedtuple

from harness import run

Request = namedtuple("Request", "target login proxy_login")


def make_certificate(folder):
    """A self-signed certificate for 127.0.0.1, and its key."""
    certificate, key = folder / "certificate.pem", folder / "key.pem"
    run(["openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-days", "2", "-subj", "/CN=sbx test",
         "-addext", "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key])
    return certificate, key


class Handler(http.server.BaseHTTPRequestHandler):
    def login(self, header):
        return base64.b64decode(self.headers.get(header, "").removeprefix("Basic ")).decode()

    def do_GET(self):
        self.server.requests.append(Request(self.path, self.login("Authorization"), self.login("Proxy-Authorization")))
        self.server.answering.wait()
        body = self.server.files.get(self.path)
        self.send_response(200 if body else 404)
        self.send_header("Content-Length", str(len(body or b"")))
        self.end_headers()
        self.wfile.write(body or b"")

    def log_message(self, *args):
        pass


class Mirror(http.server.ThreadingHTTPServer):
    """Serves `files` and notes `requests`. Clear `answering` to keep its clients waiting."""

    def __init__(self, certificate=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*certificate)
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.address = f"127.0.0.1:{self.server_port}"
        self.files = {}
        self.requests = []
        self.answering = threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def handle_error(self, *args):
        """Tests kill clients in mid-request."""

    def __exit__(self, *exception):
        self.answering.set()
        self.shutdown()
        self.server_close()
