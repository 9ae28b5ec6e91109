"""What the broker dials without a proxy, as whom, and what the administrator's settings change about it."""
import contextlib
import signal
import socket
from pathlib import Path

import pytest

from dialling import fetch, hops, last_denial, reload, statuses
from harness import CLIENTS_CONFIG, RpcError, run, wait_for
from origins import Authority


def sole_broker(daemon):
    pid, = daemon.processes("sbx-broker")
    return pid


@pytest.fixture
def settings(netdaemon):
    """Reloads `netdaemon` with further settings, until the end of the test."""
    yield lambda config: reload(netdaemon, CLIENTS_CONFIG + config)
    reload(netdaemon, CLIENTS_CONFIG)


@pytest.fixture
def site(netbox, origins):
    origin = origins.http()
    netbox.allow(origin.name)
    return origin


def test_only_an_allowed_name_reaches_the_resolver(netbox, netuser, origins, names):
    origin = origins.http()
    assert fetch(netbox, origin.url) == ""

    netuser.ctl("set", netbox.name, "--ask")
    try:
        waiting = netuser.popen("exec", netbox.name, "--", "curl", "-sS", origin.url)
        request, = wait_for(lambda: netuser.json("requests"))
        assert origin.name not in names.queries
        netuser.ctl("deny", request["id"])
        assert waiting.communicate()[0] == b""
    finally:
        netuser.ctl("set", netbox.name, "--no-ask")
    assert origin.name not in names.queries

    netbox.allow(origin.name)
    assert fetch(netbox, origin.url) == "hello\n" and origin.name in names.queries


def test_a_private_address_needs_lan(netbox, netuser, origins):
    origin = origins.http()
    netuser.ctl("allow", netbox.name, origin.name)
    assert fetch(netbox, origin.url) == "" and origin.connections == 0
    denial = last_denial(netbox, origin)
    assert origin.address in denial["detail"] and "--lan" in denial["remedy"]

    netbox.allow(origin.name)
    assert fetch(netbox, origin.url) == "hello\n"


def test_an_address_that_the_host_has_just_gained_needs_lan(netbox, netuser, origins, names, site):
    assert fetch(netbox, site.url) == "hello\n"
    run(["ip", "address", "add", "198.18.1.1/32", "dev", "lo"])
    try:
        names.records["gained.test"] = ["198.18.1.1"]
        origin = origins.http(name="gained.test")
        netuser.ctl("allow", netbox.name, origin.name)
        assert fetch(netbox, origin.url) == "" and origin.connections == 0
        assert "198.18.1.1" in last_denial(netbox, origin)["detail"]
    finally:
        run(["ip", "address", "delete", "198.18.1.1/32", "dev", "lo"])


def test_a_silent_ipv6_address_does_not_hold_up_a_live_ipv4_one(netbox, origins, names):
    with contextlib.ExitStack() as stack:
        # A listener with a full queue drops each SYN, as a broken route does.
        silent = stack.enter_context(socket.create_server(("::1", 0), family=socket.AF_INET6, backlog=0))
        port = silent.getsockname()[1]
        stack.enter_context(socket.create_connection(("::1", port)))
        origin = origins.http(port=port)
        names.records[origin.name].insert(0, "::1")
        assert socket.getaddrinfo(origin.name, port)[0][4][0] == "::1"

        netbox.allow(origin.rule)
        assert fetch(netbox, origin.url) == "hello\n"


def test_the_hosts_loopback_is_reached_only_on_the_allowed_port(netbox, netuser, origins):
    allowed, other = (origins.http(name="127.0.0.1", port=0) for _ in range(2))
    netuser.ctl("allow", netbox.name, f"host.sbx.internal:{allowed.port}")
    assert fetch(netbox, f"http://host.sbx.internal:{allowed.port}") == "hello\n"
    assert fetch(netbox, f"http://host.sbx.internal:{other.port}") == "" and other.connections == 0


def test_the_administrators_deny_wins_and_cuts_open_connections(netbox, netuser, origins, site, settings):
    talker = origins.tcp(lambda sock: (sock.sendall(b"open\n"), sock.recv(1)))
    netbox.allow(talker.rule)
    listening = netuser.popen("exec", netbox.name, "--", "bash", "-c", f"cat </dev/tcp/{talker.name}/{talker.port}")
    assert listening.stdout.readline() == b"open\n"

    settings(f"deny: [{site.name}, {talker.name}]")
    listening.communicate(timeout=60)
    assert fetch(netbox, site.url) == "" and site.connections == 0
    assert "administrator" in last_denial(netbox, site)["detail"]

    settings(f"deny: ['{site.name}:8080']")
    assert fetch(netbox, site.url) == "hello\n"


def test_a_denied_address_is_not_reached_under_a_name(netbox, site, settings):
    settings(f"deny: [{site.address}]")
    assert fetch(netbox, site.url) == "" and site.connections == 0
    assert f"the administrator denies the address {site.address}" in last_denial(netbox, site)["detail"]


def test_a_preset_follows_its_mirror(netbox, netuser, origins, settings):
    mirror = origins.http(port=0)
    netuser.ctl("allow", netbox.name, "@npm")
    assert fetch(netbox, mirror.url) == ""
    settings(f"mirrors: {{npm: '{mirror.url}/repository/npm/'}}")
    assert fetch(netbox, mirror.url) == "hello\n"


def test_the_broker_is_the_owner_and_closed_to_them(netdaemon, netbox, netuser, site):
    assert fetch(netbox, site.url) == "hello\n"
    pid = sole_broker(netdaemon)
    status = {key: value.split() for key, _, value in
              (line.partition(":") for line in Path(f"/proc/{pid}/status").read_text().splitlines())}
    assert status["Uid"] == [str(netuser.uid)] * 4 and status["Gid"] == [str(netuser.gid)] * 4
    assert sorted(map(int, status["Groups"])) == sorted(netuser.groups)
    assert status["NoNewPrivs"] == ["1"] and status["CapPrm"] == status["CapBnd"] == ["0" * 16]

    for path in (f"/proc/{pid}/environ", netdaemon.state_dir / f"brokers/{netuser.uid}.sock"):
        assert "Permission denied" in netuser.run(["cat", path], check=False).stderr


def test_the_broker_outlives_sbxd_but_not_its_owners_last_sandbox(netdaemon, netbox, netuser, site):
    assert fetch(netbox, site.url) == "hello\n"
    broker = sole_broker(netdaemon)
    netdaemon.restart()
    assert fetch(netbox, site.url) == "hello\n"
    assert netdaemon.processes("sbx-broker") == [broker]

    netuser.ctl("stop", netbox.name)
    wait_for(lambda: not netdaemon.processes("sbx-broker"))


def test_doctor_names_the_hop_that_fails(netdaemon, netuser, origins, ca):
    good = hops(netuser, origins.https().name)
    assert statuses(good) == [("resolver", "ok"), ("origin", "ok"), ("certificate", "ok")]
    assert "--lan" in good["resolver"]["detail"]

    assert statuses(hops(netuser, "nowhere.test")) == [("resolver", "failed")]
    assert statuses(hops(netuser, origins.http().name)) == [("resolver", "ok"), ("origin", "failed")]
    for name, context, words in [
            ("stranger.test", Authority().context("stranger.test"), "unable to get local issuer"),
            ("expired.test", ca.context("expired.test", expired=True), "has expired"),
            ("misnamed.test", ca.context("other.test"), "hostname mismatch")]:
        check = hops(netuser, origins.https(name=name, tls=context).name)["certificate"]
        assert check["status"] == "failed" and words in check["detail"]

    refused = netuser.ctl("doctor", "https://a.test/", check=False)
    assert refused.returncode != 0 and "is not a host" in refused.stdout + refused.stderr


def test_a_broker_that_only_doctor_needed_ends(netdaemon, origins):
    bob = netdaemon.user("bob")
    assert hops(bob, origins.http().rule)["origin"]["status"] == "ok"
    wait_for(lambda: not list(netdaemon.state_dir.glob(f"brokers/{bob.uid}.*")))


@contextlib.contextmanager
def appended(path, line):
    before = Path(path).read_text()
    Path(path).write_text(before + line + "\n")
    try:
        yield
    finally:
        Path(path).write_text(before)


def test_the_hosts_file_counts_and_only_a_single_label_is_searched_for(netuser, origins):
    wiki = origins.http(name="wiki.corp.test")
    origins.http(name="shop.example.corp.test")
    with appended("/etc/resolv.conf", "search corp.test\noptions ndots:5"), \
            appended("/etc/hosts", f"{wiki.address} listed.example"):
        assert socket.gethostbyname("shop.example")
        assert statuses(hops(netuser, "shop.example:80")) == [("resolver", "failed")]
        for name in ("wiki", "listed.example"):
            assert statuses(hops(netuser, f"{name}:80")) == [("resolver", "ok"), ("origin", "ok")]


def test_a_bad_file_leaves_the_old_settings(make_daemon, origins, tmp_path):
    origin = origins.http()
    daemon = make_daemon(f"deny: [{origin.name}]")
    (tmp_path / "cut.pem").write_text(Authority().pem[:300])
    for config, words in [("deny: [a.test/path]", ":1: deny[0]"), ("deny: ['@npm']", "a preset cannot be denied"),
                          ("\nmirrors: {nmp: 'http://a.test'}", ":2: mirrors.nmp"),
                          ("mirrors: {npm: a.test}", "must start with http"),
                          ("proxy: http://me:hunter2@a.test:99999", "a port that is not valid"),
                          (f"ca_files: {tmp_path}/absent.pem", "absent.pem"),
                          (f"ca_files: {tmp_path}/cut.pem", "damaged certificate")]:
        with pytest.raises(RpcError) as refusal:
            reload(daemon, config)
        assert words in refusal.value.message
    assert "hunter2" not in daemon.log()
    assert statuses(hops(daemon.user("alice"), origin.rule)) == [("rules", "failed")]

    daemon.config.write_text("")
    daemon.process.send_signal(signal.SIGHUP)
    wait_for(lambda: "reloaded the settings" in daemon.log())
    assert hops(daemon.user("alice"), origin.rule)["origin"]["status"] == "ok"


def test_only_root_reloads_and_learns_what_needs_a_restart(make_daemon):
    daemon = make_daemon()
    refused = daemon.user("alice").ctl("reload", check=False)
    assert refused.returncode != 0 and "only root" in refused.stderr
    assert reload(daemon, "socket_group: team\ndeny: a.test") == {"needs_restart": ["socket_group"]}
    assert reload(daemon, "") == {"needs_restart": []}


def test_too_many_cas_are_refused(make_daemon, tmp_path):
    authority = Authority()
    (tmp_path / "many.pem").write_text("".join(authority.issue("a" * 60 + ".test").read_text() for _ in range(800)))
    with pytest.raises(RpcError, match="the limit is 400 KiB"):
        reload(make_daemon(), f"ca_files: {tmp_path}/many.pem")
