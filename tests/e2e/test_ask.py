"""A sandbox asks for the network, by connecting or ahead of time, and its owner answers."""
import re
import subprocess

import pytest
from harness import TIMEOUT, wait_for

NET_CONFIG = "monitor: {refusals: log}\n"  # these tests are refused often, and count the requests
MENU_KEY = "\x1d"
MENU_END = "back to the session"


@pytest.fixture(autouse=True)
def box(netbox):
    """Asks, and has no rules."""
    netbox.user.ctl("set", netbox.name, "--ask", "--no-offline")
    yield netbox
    for request in waiting(netbox):
        netbox.user.ctl("deny", request["id"], check=False)
    for rule in netbox.show()["rules"]:
        netbox.user.ctl("disallow", netbox.name, rule["rule"], *["--always"] * (rule["scope"] == "always"), check=False)


@pytest.fixture
def service(origins):
    """A server on the host's loopback. Unlike the other origins, it needs no --lan."""
    origin = origins.http(name="127.0.0.1", port=0)
    origin.rule = f"host.sbx.internal:{origin.port}"
    origin.url = f"http://{origin.rule}"
    return origin


def waiting(box):
    return box.user.json("requests", box.name)


def question(box):
    (request,) = wait_for(lambda: waiting(box))
    return request


def rules(box):
    return [(rule["rule"], rule["decision"], rule["scope"], rule["lan"]) for rule in box.show()["rules"]]


def begin(box, script, **options):
    return box.user.popen("exec", box.name, "--", "bash", "-c", script, text=True, **options)


def curl(box, origin):
    return begin(box, f"curl -fsS {origin.url}")


def succeeded(client):
    return client.communicate(timeout=TIMEOUT)[0] == "hello\n"


def open_menu(child):
    child.expect_exact("Press Ctrl-]")
    child.send(MENU_KEY)
    child.expect_exact(MENU_END)
    return child.before.decode().partition("sbxctl menu")[2]


def test_a_connection_approved_once_is_asked_about_again(box, service):
    client = curl(box, service)
    request = question(box)
    assert (request["kind"], request["target"], request["held"]) == ("network", service.rule, True)
    assert f"connection to {service.rule} (a service on this machine)" in box.user.ctl("requests").stdout
    assert f"`sbxctl approve {request['id']}`" in client.stderr.readline()
    assert service.connections == 0

    assert f"{service.rule}, once" in box.user.ctl("approve", request["id"]).stderr
    assert succeeded(client) and rules(box) == []
    again = curl(box, service)
    box.user.ctl("deny", question(box)["id"])
    assert not succeeded(again) and service.connections == 1
    decisions = [row["decision"] for row in box.user.json("log", box.name) if row["target"] == service.rule]
    assert decisions[:4] == ["ask", "allow", "allow", "ask"] and set(decisions[4:]) == {"deny"}


@pytest.mark.parametrize("option, scope", [("--keep", "sandbox"), ("--always", "always")])
def test_a_kept_approval_becomes_a_rule(box, service, make_netbox, option, scope):
    client = curl(box, service)
    box.user.ctl("approve", question(box)["id"], option)
    assert succeeded(client) and succeeded(curl(box, service))
    assert rules(box) == [(service.rule, "allow", scope, False)]
    assert rules(make_netbox(start=False)) == (rules(box) if scope == "always" else [])


def test_a_denial_is_remembered_until_it_is_forgotten(box, service):
    client = curl(box, service)
    box.user.ctl("deny", question(box)["id"])
    assert not succeeded(client) and not succeeded(curl(box, service))
    assert box.sh(f"sbx-agent request-network {service.rule}", check=False).returncode == 1
    assert rules(box) == [(service.rule, "deny", "sandbox", False)] and service.connections == 0

    box.user.ctl("disallow", box.name, service.rule)
    client = curl(box, service)
    box.user.ctl("approve", question(box)["id"])
    assert succeeded(client)


def test_a_private_address_is_a_second_question_that_needs_lan(box, origins, names):
    origin = origins.https()
    client = curl(box, origin)
    first = question(box)
    assert first["address"] is None and origin.name not in names.queries
    box.user.ctl("approve", first["id"])

    second = question(box)
    assert (second["target"], second["address"], second["needs_lan"]) == (origin.rule, origin.address, True)
    shown = box.user.ctl("requests").stdout
    assert origin.address in shown and "--lan" in shown
    refused = box.user.ctl("approve", second["id"], "--force", check=False)
    assert refused.returncode == 1 and "--lan" in refused.stderr and "--force" not in refused.stderr
    assert waiting(box) == [second] and origin.connections == 0
    box.user.ctl("approve", second["id"], "--lan")
    assert succeeded(client) and rules(box) == []


def test_keeping_a_private_address_does_not_widen_a_narrowed_rule(box, origins):
    origin = origins.http()
    box.user.ctl("allow", box.name, origin.rule, "--method", "GET")
    box.user.ctl("allow", box.name, origin.rule, "--method", "PUT")
    client = curl(box, origin)
    box.user.ctl("approve", question(box)["id"], "--lan", "--keep")
    assert succeeded(client)
    box.sh(f"for method in PUT DELETE; do curl -sS -X $method {origin.url}; done")
    assert [request.method for request in origin.requests] == ["GET", "PUT"]


def test_a_private_address_approved_once_goes_with_its_rule(box, origins):
    def greet_and_wait(connection):
        connection.sendall(b"hello\n")
        connection.recv(1)

    origin = origins.tcp(greet_and_wait)
    box.user.ctl("allow", box.name, origin.rule)
    client = begin(box, f"cat </dev/tcp/{origin.name}/{origin.port}")
    box.user.ctl("approve", question(box)["id"], "--lan")
    assert client.stdout.readline() == "hello\n"
    box.user.ctl("disallow", box.name, origin.rule)
    assert "reset" in client.communicate(timeout=TIMEOUT)[1]


def test_a_new_rule_answers_the_requests_that_it_covers(box, origins):
    covered, other = origins.http(name="a.covered.test"), origins.http()
    clients = [curl(box, covered), begin(box, "sbx-agent request-network b.covered.test >&2 && echo hello")]
    left = curl(box, other)
    wait_for(lambda: len(waiting(box)) == 3)
    box.allow("*.covered.test")
    assert all(map(succeeded, clients))
    assert question(box)["target"] == other.rule
    box.user.ctl("deny", question(box)["id"])
    assert not succeeded(left)


def test_a_connection_that_gives_up_withdraws_its_request(box, service):
    client = begin(box, f"curl -fsS {service.url} & read; kill $!", stdin=subprocess.PIPE)
    request = question(box)
    client.communicate("\n", timeout=TIMEOUT)
    wait_for(lambda: not waiting(box))
    assert box.user.ctl("approve", request["id"], "--keep", check=False).returncode == 1
    assert rules(box) == [] and service.connections == 0


def test_only_the_owner_answers_and_offline_overrides_the_answer(box, service):
    client = curl(box, service)
    request = question(box)
    bob = box.user.daemon.user("bob")
    assert bob.json("requests") == [] and bob.ctl("approve", request["id"], "--always", check=False).returncode == 1
    assert box.user.ctl("approve", request["id"], "--ro", check=False).returncode == 1
    assert waiting(box) == [request]

    box.user.ctl("set", box.name, "--offline")
    box.user.ctl("approve", request["id"], check=False)
    assert not succeeded(client) and not succeeded(curl(box, service)) and service.connections == 0


def test_a_rule_asked_for_ahead_of_time_ends_with_its_session(box, service):
    box.user.ctl("set", box.name, "--no-ask")
    client = begin(box, f"sbx-agent request-network {service.rule} --reason $'the \\e[2Jdocs' >&2 && "
                        f"curl -fsS {service.url}; read", stdin=subprocess.PIPE)
    request = question(box)
    assert (request["target"], request["held"]) == (service.rule, False)
    assert r'The agent says: "the \x1b[2Jdocs"' in box.user.ctl("requests").stdout
    box.user.ctl("approve", request["id"])
    assert client.stdout.readline() == "hello\n"
    assert rules(box) == [(service.rule, "allow", "session", False)]

    client.communicate("\n", timeout=TIMEOUT)
    wait_for(lambda: rules(box) == [])
    assert not succeeded(curl(box, service)) and service.connections == 1


def test_a_kept_preset_outlasts_the_session_and_is_not_asked_for_twice(box):
    client = begin(box, "sbx-agent request-network @pypi >&2 && echo hello")
    box.user.ctl("approve", question(box)["id"], "--keep")
    assert succeeded(client)
    box.sh("sbx-agent request-network @pypi")
    assert rules(box) == [("@pypi", "allow", "sandbox", False)]
    assert "Did you mean @cargo?" in box.sh("sbx-agent request-network @crago", check=False).stderr


@pytest.mark.parametrize("keys, words, outcome", [
    ("a", "once", []), ("k", "for this sandbox", [("allow", "sandbox")]),
    ("ke", "for all your sandboxes", [("allow", "always")]), ("n", None, [("deny", "sandbox")])])
def test_the_menu_answers_a_held_connection(box, service, keys, words, outcome):
    child = box.user.spawn("exec", box.name, "--", "bash", "-c", f"curl -fs {service.url} || echo refused")
    menu = open_menu(child)
    assert f"  | {service.rule}\r\n" in menu and "[a] once" in menu and "a service on this machine" in menu
    child.send(keys)
    if words:
        child.expect_exact(f"Press Enter to allow it {words}.")
        assert service.connections == 0
        child.send("\r")
    assert child.expect_exact(["refused", "hello"]) == bool(words)
    assert [rule[1:3] for rule in rules(box)] == outcome
    child.close()


def test_the_menu_needs_a_key_of_its_own_for_a_private_address(box, origins):
    origin = origins.http()
    box.user.ctl("allow", box.name, origin.name)
    child = box.user.spawn("exec", box.name, "--", "curl", "-fs", origin.url)
    menu = open_menu(child)
    assert f"private address {origin.address}" in menu and "[a]" not in menu
    child.send("a\rk\re\rl\rlk")
    child.expect_exact("Press Enter to allow it for this sandbox, at a private address.")
    assert len(waiting(box)) == 1 and origin.connections == 0
    child.send("\r")
    child.expect_exact("hello")
    assert (origin.rule, "allow", "sandbox", True) in rules(box)
    child.close()


def remedy_in_status(box, origin):
    return re.findall(rf"sbxctl allow .*{origin.rule}.*", box.sh("sbx-agent status").stdout)


def remedy_in_log(box, origin):
    return re.findall(rf"To allow it: (.*{origin.rule}.*)", box.user.ctl("log", box.name, "--denied").stdout)


@pytest.mark.parametrize("remedies", [remedy_in_status, remedy_in_log])
def test_the_command_shown_for_a_refusal_allows_it(box, origins, remedies):
    origin = origins.https()
    box.user.ctl("set", box.name, "--no-ask")

    def refused_until_remedied(request, ending):
        assert not succeeded(begin(box, f"curl -fsS {request}"))
        command = wait_for(lambda: [found for found in remedies(box, origin) if found.endswith(ending)])[0]
        box.user.run(["sh", "-c", command])

    refused_until_remedied(origin.url, origin.rule)
    refused_until_remedied(origin.url, "--lan")
    assert succeeded(curl(box, origin))

    box.allow(origin.name, "--method", "GET")
    refused_until_remedied(f"-X PUT {origin.url}/a/b?c=d", "--method PUT --path /a/b")
    assert succeeded(begin(box, f"curl -fsS -X PUT {origin.url}/a/b?c=d; curl -fsS -X PUT {origin.url}/a/c"))
    assert [request.target for request in origin.requests] == ["/", "/a/b?c=d"]
