"""The network gate and the broker, under KVM and under the service's restrictions."""
import shlex

import pytest

NAME = "origin.test"
PORT = 8443
TOKEN = "the-real-token-of-the-lab"
# Says whether a request has the real token, which an echo could not: the gate would mask it.
ORIGIN = f"""
import http.server, ssl
class Handler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = b"known" if self.headers["Authorization"] == "Bearer {TOKEN}" else b"stranger"
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain("/etc/origin.pem", "/root/origin.key")
server = http.server.ThreadingHTTPServer(("127.0.0.1", {PORT}), Handler)
server.socket = context.wrap_socket(server.socket, server_side=True)
print("serving", flush=True)
server.serve_forever()
"""
FETCH = f"curl -sS https://{NAME}:{PORT}/"


@pytest.fixture
def origin(host, box):
    """A TLS server on the lab host's loopback, which sbxd and the guest come to trust through a reload."""
    host.root.sh("openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout origin.key "
                 f"-out /etc/origin.pem -subj /CN={NAME} -addext subjectAltName=DNS:{NAME}; "
                 f"echo 127.0.0.1 {NAME} >>/etc/hosts")
    host.configure(ca_files=["/etc/origin.pem"])
    host.root.sh("systemctl reload sbxd")
    with host.root.spawn(shlex.join(["python3", "-c", ORIGIN])) as server:
        server.expect("serving")
        yield f"{NAME}:{PORT}"
    host.configure()
    host.root.sh("systemctl reload sbxd")


def test_a_rule_and_a_secret_open_a_host_also_after_a_restart(host, alice, box, origin):
    alice.ctl("set", box.name, "--no-ask")  # a first run at a terminal has turned asking on
    assert box.sh(FETCH, check=False).returncode != 0
    alice.ctl("allow", box.name, origin, "--lan")
    assert box.sh(FETCH).stdout == "stranger"
    alice.ctl("disallow", box.name, origin)

    alice.ctl("secret", "set", "LAB_TOKEN", "--sandbox", box.name, "--host", origin, "--lan",
              "--command", f"echo {TOKEN}")
    host.root.sh("systemctl restart sbxd")
    placeholder, answer = box.sh(f'echo $LAB_TOKEN; {FETCH} -H "Authorization: Bearer $LAB_TOKEN"').stdout.split()
    assert answer == "known" and placeholder != TOKEN

    alice.ctl("secret", "rm", "LAB_TOKEN", "--sandbox", box.name)
    assert box.sh(FETCH, check=False).returncode != 0
    decisions = [(row["action"], row["decision"]) for row in alice.json("log") if row["target"] == origin]
    assert {("connect", "deny"), ("connect", "allow"), ("use", "allow")} <= set(decisions)
