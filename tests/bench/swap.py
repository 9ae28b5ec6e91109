"""Requests a second with a secret swapped in, beside mitmproxy and haproxy.

Each proxy opens the client's TLS, puts the real value in place of the placeholder, and passes the request on over TLS
whose certificate it verifies. The origin answers 401 to anything but the real value. Connections are kept alive.
"""
import json
import re
import secrets

from figures import Row, running_daemon, take_turns
from harness import Box, wait_for
from origins import Authority
from stand import ORIGIN_ADDRESS, ORIGIN_NAME, PROXY_ADDRESS, Stand, unpacked

HAPROXY_PORT, MITMPROXY_PORT = 8443, 8444
ANSWER = json.dumps({"items": [{"id": number, "title": "A short line of text"} for number in range(24)]})  # 1 KB

NGINX_CONFIG = """\
daemon off;
master_process off;
pid {folder}/nginx.pid;
events {{}}
http {{
    access_log off;
    keepalive_requests 1000000000;
    client_body_temp_path {folder}; proxy_temp_path {folder}; fastcgi_temp_path {folder};
    uwsgi_temp_path {folder}; scgi_temp_path {folder};
    server {{
        listen {origin}:443 ssl;
        ssl_protocols TLSv1.3;
        ssl_certificate {certificate};
        ssl_certificate_key {certificate};
        default_type application/json;
        if ($http_authorization != "Bearer {value}") {{ return 401; }}
        return 200 '{answer}';
    }}
}}
"""
HAPROXY_CONFIG = """\
global
    maxconn 1000
listen swap
    mode http
    timeout client 60s
    timeout connect 60s
    timeout server 60s
    bind {proxy}:{haproxy_port} ssl crt {certificate}
    acl placeholder req.fhdr(authorization) -m str "Bearer {placeholder}"
    http-request set-header Authorization "Bearer {value}" if placeholder
    server origin {origin}:443 ssl verify required ca-file {ca} verifyhost {name}
"""
MITMPROXY_SCRIPT = """\
def requestheaders(flow):
    if flow.request.headers.get("authorization") == "Bearer {placeholder}":
        flow.request.headers["authorization"] = "Bearer {value}"
"""


def start_servers(stand, ca, value, placeholder):
    certificate = ca.issue(ORIGIN_NAME)

    def write(name, template):
        return stand.write(name, template.format(
            folder=stand.folder, name=ORIGIN_NAME, origin=ORIGIN_ADDRESS, proxy=PROXY_ADDRESS, ca=ca.path,
            certificate=certificate, haproxy_port=HAPROXY_PORT, value=value, placeholder=placeholder, answer=ANSWER))

    stand.serve([*unpacked("nginx"), "-e", "stderr", "-c", write("nginx.conf", NGINX_CONFIG)], ORIGIN_ADDRESS, 443)
    stand.serve([*unpacked("haproxy"), "-db", "-f", write("haproxy.cfg", HAPROXY_CONFIG)], PROXY_ADDRESS, HAPROXY_PORT)
    stand.serve([*unpacked("mitmdump"), "--quiet", "--mode", f"reverse:https://{ORIGIN_NAME}",
                 "--listen-host", PROXY_ADDRESS, "--listen-port", str(MITMPROXY_PORT), "--certs", certificate,
                 "--set", f"confdir={stand.folder}", "--set", f"ssl_verify_upstream_trusted_ca={ca.path}",
                 "--scripts", write("swap.py", MITMPROXY_SCRIPT)], PROXY_ADDRESS, MITMPROXY_PORT)


def load(stand, address, port, placeholder, clients, milliseconds):
    """The requests that were answered in that time. It starts once the handshakes are over."""
    summary = stand.run([*unpacked("h2load"), "--h1", f"--clients={clients}", f"--duration={milliseconds}ms",
                         "--warm-up-time=500ms", f"--header=Authorization: Bearer {placeholder}",
                         f"--connect-to={address}:{port}", f"https://{ORIGIN_NAME}/v1/items"])
    answered = re.search(r"(\d+) succeeded, 0 failed, 0 errored, 0 timeout\n.* 2xx, 0 3xx, 0 4xx, 0 5xx", summary)
    assert answered and int(answered[1]) > 0, summary
    return int(answered[1])


def measure(rounds=9, milliseconds=2000, clients=16):
    ca, value = Authority(), "key-" + secrets.token_hex(20)
    with running_daemon(env={"SSL_CERT_FILE": str(ca.path)}) as daemon:
        box = Box(daemon.user("alice"))
        box.give_secret("BENCH_TOKEN", value, ORIGIN_NAME)
        placeholder = box.sh("printenv BENCH_TOKEN").stdout.strip()
        assert placeholder != value
        with Stand(box) as stand:
            start_servers(stand, ca, value, placeholder)
            gate_address = stand.gate_address()

            def way(address, port):
                return lambda: load(stand, address, port, placeholder, clients, milliseconds) * 1000 / milliseconds

            ours, mitmproxy, haproxy = take_turns(rounds, way(gate_address, 443), way(PROXY_ADDRESS, MITMPROXY_PORT),
                                                  way(PROXY_ADDRESS, HAPROXY_PORT))
            wait_for(lambda: stand.recorded("credential", "use") >= sum(ours) * milliseconds / 1000)
    yield Row("Requests with a secret swapped in", "/s", ours, "mitmproxy", mitmproxy, at_least=10)
    yield Row("The same", "/s", ours, "haproxy", haproxy, at_least=0.6)
