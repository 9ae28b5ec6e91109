"""New connections a second through the gate, beside squid.

Each connection carries a real TLS ClientHello and a short answer. The handshake goes no further, since the two ends'
cryptography would hide the proxy's cost. Both proxies allow the origin by name, among other names. squid logs a
line for each connection, and sbxd counts equal ones in a row.
"""
import contextlib
import os
import ssl

from figures import Row, running_daemon, take_turns
from harness import SOURCE, Box, run, wait_for
from stand import ORIGIN_ADDRESS, ORIGIN_NAME, PROXY_ADDRESS, Stand, unpacked

SQUID_PORT = 3128
SQUID_CONFIG = """\
http_port {address}:{port}
acl allowed dstdomain -n {names}
acl tls port 443
http_access allow CONNECT tls allowed
http_access deny all
access_log stdio:{folder}/access.log buffer-size=64KB
cache deny all
client_db off
cache_mem 0
cache_log /dev/null
pid_filename none
netdb_filename none
pinger_enable off
shutdown_lifetime 0 seconds
visible_hostname bench
max_filedescriptors 1024
mime_table /dev/null
icon_directory {root}/usr/share/squid/icons
error_directory {root}/usr/share/squid/errors/templates
unlinkd_program /bin/true
logfile_daemon /bin/true
"""


def client_hello():
    sent = ssl.MemoryBIO()
    with contextlib.suppress(ssl.SSLWantReadError):
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).wrap_bio(ssl.MemoryBIO(), sent, False, ORIGIN_NAME).do_handshake()
    return sent.read()


def start_squid(stand, names):
    listed = stand.write("names", "\n".join(names) + "\n")
    config = SQUID_CONFIG.format(address=PROXY_ADDRESS, port=SQUID_PORT, names=f'"{listed}"', folder=stand.folder,
                                 root=os.environ["SBX_TEST_PROXIES"])
    stand.serve([*unpacked("squid"), "-N", "-f", stand.write("squid.conf", config)], PROXY_ADDRESS, SQUID_PORT)


def measure(rounds=11, milliseconds=2000, clients=50, rules=100):
    names = [f"host{number}.bench.test" for number in range(rules - 1)] + [ORIGIN_NAME]
    with running_daemon() as daemon:
        box = Box(daemon.user("alice"))
        with box.user.rpc() as rpc:
            rpc.call("sandbox.set", sandbox=box.name, allow=[{"rule": name, "lan": True} for name in names])
        box.user.ctl("start", box.name)
        with Stand(box) as stand:
            churn, hello = stand.folder / "churn", stand.folder / "hello"
            run(["cc", "-O2", "-o", churn, SOURCE / "tests/bench/churn.c"])
            hello.write_bytes(client_hello())
            stand.serve([churn, "serve", ORIGIN_ADDRESS, "443", hello], ORIGIN_ADDRESS, 443)
            start_squid(stand, names)
            gate_address = stand.gate_address()
            made = {gate_address: 0, PROXY_ADDRESS: 0}

            def rate(address, port, *target):
                summary = stand.run([churn, "dial", address, port, hello, clients, milliseconds, *target])
                count, seconds = summary.split()
                made[address] += int(count)
                return int(count) / float(seconds)

            ours, squid = take_turns(rounds, lambda: rate(gate_address, 443),
                                     lambda: rate(PROXY_ADDRESS, SQUID_PORT, f"{ORIGIN_NAME}:443"))
            assert stand.recorded("network", "connect") == made[gate_address]
            log = stand.folder / "access.log"  # its last lines are still in squid's buffer
            wait_for(lambda: log.read_text().count("TCP_TUNNEL/200") > made[PROXY_ADDRESS] / 2)
    yield Row("New connections, spliced", "/s", ours, "squid", squid, at_least=1)
