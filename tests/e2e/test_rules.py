"""Giving and taking network rules. Only the last tests need a running VM."""
import pytest
from harness import RpcError
from test_requests import limit

NET_CONFIG = """
deny: [blocked.test, "*.banned.test:443"]
mirrors: {npm: "https://npm.corp.test:8443/registry/"}
"""


@pytest.fixture
def idle(make_netbox):
    """A sandbox that is never started."""
    return make_netbox(start=False)


@pytest.fixture
def fetch(netbox):
    """Whether curl in the shared VM gets an origin's answer."""
    return lambda url: netbox.sh(f"curl -fsS {url}", check=False).stdout == "hello\n"


def rules(box, *keys):
    return [tuple(rule[key] for key in keys) if keys else rule["rule"] for rule in box.show()["rules"]]


def refusal(user, *args):
    result = user.ctl(*args, check=False)
    assert result.returncode == 1, result.stderr
    return result.stderr


def test_a_rule_is_added_and_removed_in_any_spelling(netuser, idle):
    assert rules(idle) == []
    assert "Allowed example.test " in netuser.ctl("allow", idle.name, "Example.TEST.").stderr
    for rule in "example.test", "*.example.test:8443", "[2001:DB8:0::1]:22", "@pypi":
        netuser.ctl("allow", idle.name, rule)
    assert rules(idle) == ["example.test", "*.example.test:8443", "[2001:db8::1]:22", "@pypi"]

    netuser.ctl("disallow", idle.name, "EXAMPLE.test")
    assert "has no rule example.test" in refusal(netuser, "disallow", idle.name, "example.test")
    assert rules(idle) == ["*.example.test:8443", "[2001:db8::1]:22", "@pypi"]
    changes = [(row["action"], row["decision"]) for row in netuser.json("log", idle.name)
               if row["target"] == "example.test"]
    assert changes == [("allow", "allow"), ("disallow", "deny")]


def test_each_setting_can_be_given_and_taken_away(netuser, make_netbox):
    box = make_netbox("--allow", "a.test", "--allow-lan", "b.test:22", "--ask", "--offline", start=False)
    assert rules(box, "rule", "lan") == [("a.test", False), ("b.test:22", True)]
    assert box.show()["ask"] and box.show()["offline"]
    assert "--no-offline" in netuser.ctl("allow", box.name, "c.test").stderr
    assert netuser.ctl("set", box.name, "--ask", "--no-ask", check=False).returncode == 2

    netuser.ctl("set", box.name, "--no-allow", "a.test", "--no-allow", "c.test", "--no-ask", "--no-offline")
    assert rules(box) == ["b.test:22"]
    assert not box.show()["ask"] and not box.show()["offline"]


def test_narrowed_rules_add_up_until_a_whole_one_replaces_them(netuser, idle):
    netuser.ctl("allow", idle.name, "api.test")
    netuser.ctl("allow", idle.name, "api.test", "--method", "get", "--method", "HEAD")
    netuser.ctl("allow", idle.name, "api.test", "--method", "PUT", "--path", "/mine/*", "--lan")
    assert rules(idle, "methods", "paths") == [(["GET", "HEAD"], []), (["PUT"], ["/mine/*"])]
    shown = netuser.ctl("show", idle.name).stdout
    assert "only GET,HEAD\n" in shown and "only PUT /mine/*; also at a private address" in shown

    assert "replaces a narrower rule: only GET,HEAD." in netuser.ctl("allow", idle.name, "api.test").stderr
    assert rules(idle, "methods", "paths", "lan") == [([], [], False)]


def test_disallow_says_when_another_rule_still_allows_the_host(netuser, make_netbox):
    box = make_netbox("--allow", "a.good.test", "--allow", "*.good.test", "--allow", "b.test", start=False)
    assert "through the rule *.good.test" in netuser.ctl("disallow", box.name, "a.good.test").stderr
    assert "still" not in netuser.ctl("disallow", box.name, "b.test").stderr


@pytest.mark.parametrize("words, cause", [
    (["https://a.test/x"], "without a scheme"), (["*"], "no host name"), (["me@a.test"], "no host name"),
    (["a.test\n\x1b[2J"], r"a.test\n\x1b[2J"), (["a.test:65536"], "port"), (["a" * 301], "300"),
    (["@nmp"], "Did you mean @npm?"), (["host.sbx.internal"], "needs a port"),
    (["a.test", "--method", "GET,PUT"], "not an HTTP method"), (["a.test", "--path", "mine"], "Begin with /"),
    (["blocked.test:22"], "administrator"), (["a.banned.test:443"], "administrator")])
def test_a_bad_rule_is_refused_with_its_cause(netuser, idle, words, cause):
    assert cause in refusal(netuser, "allow", idle.name, *words)
    assert rules(idle) == []


def test_settings_with_one_bad_rule_change_nothing(netuser, idle):
    settings = "--allow", "good.test", "--allow", "bad/rule", "--label", "new", "--ask"
    assert "bad/rule" in refusal(netuser, "set", idle.name, *settings)
    assert rules(idle) == [] and not idle.show()["ask"] and not idle.show()["label"]
    assert "bad/rule" in refusal(netuser, "create", "never", "--no-workspace", *settings)
    assert "never" not in [sandbox["name"] for sandbox in netuser.json("ls")]


def test_rules_and_their_parts_end_at_the_stated_limits(netuser, idle):
    paths = [word for n in range(limit("RULE_PARTS")) for word in ("--path", f"/{n}")]
    assert str(limit("RULE_PARTS")) in refusal(netuser, "allow", idle.name, "a.test", *paths, "--path", "/more")
    netuser.ctl("allow", idle.name, "a.test", *paths)

    with netuser.rpc() as rpc:
        rpc.call("sandbox.set", sandbox=idle.name, allow=[{"rule": f"h{n}.test"} for n in range(limit("RULES") - 1)])
    assert f"at most {limit('RULES')} rules" in refusal(netuser, "allow", idle.name, "over.test")
    netuser.ctl("disallow", idle.name, "a.test")
    netuser.ctl("allow", idle.name, "over.test")
    assert len(rules(idle)) == limit("RULES")


def test_a_rule_for_always_is_in_every_sandbox_of_its_owner_alone(netdaemon, netuser, idle, make_netbox):
    netuser.ctl("allow", idle.name, "shared.test", "--always")
    later, bobs = make_netbox(start=False), make_netbox(user=netdaemon.user("bob"), start=False)
    idle.remove()
    assert rules(later, "rule", "scope") == [("shared.test", "always")]
    assert rules(bobs) == []
    assert "has no rule" in refusal(bobs.user, "disallow", bobs.name, "shared.test", "--always")

    assert "--always" in refusal(netuser, "disallow", later.name, "shared.test")
    netuser.ctl("disallow", later.name, "shared.test", "--always")
    assert rules(later) == []


def test_another_user_cannot_see_or_change_the_rules(netdaemon, netuser, idle):
    netuser.ctl("allow", idle.name, "mine.test")
    with netdaemon.user("bob").rpc() as rpc:
        for method, params in (("rule.list", {}), ("rule.add", {"rule": "his.test", "always": True}),
                               ("rule.remove", {"rule": "mine.test"}), ("sandbox.set", {"ask": True})):
            with pytest.raises(RpcError) as refused:
                rpc.call(method, sandbox=idle.name, **params)
            assert refused.value.kind == "not_found"
    assert rules(idle) == ["mine.test"]


def test_rules_and_settings_outlast_the_daemon(make_daemon, make_box):
    daemon = make_daemon()
    box = make_box("--ask", "--offline", "--allow-lan", "a.test", user=daemon.user("alice"), start=False)
    box.user.ctl("allow", box.name, "b.test", "--method", "GET", "--path", "/x", "--always")
    before = box.show()
    daemon.kill()
    daemon.start()
    assert box.show() == before and len(before["rules"]) == 2


def test_presets_are_listed_with_the_configured_mirror(netuser):
    presets = {preset["name"]: preset["hosts"] for preset in netuser.json("presets")}
    assert set(presets) == {"@apt", "@npm", "@pypi", "@cargo", "@go", "@maven", "@docker", "@github", "@vscode",
                            "@jetbrains"}
    assert [name for name, hosts in presets.items() if "npm.corp.test:8443" in hosts] == ["@npm"]
    assert "api.github.com" in netuser.ctl("presets").stdout


@pytest.mark.slow
def test_a_preset_reaches_its_private_mirror_and_follows_a_reload(netdaemon, netbox, origins, fetch):
    old, new = origins.https(name="npm.corp.test", port=8443), origins.https()
    assert not fetch(old.url)
    netbox.user.ctl("allow", netbox.name, "@npm")
    assert fetch(old.url) and not fetch(new.url)

    netdaemon.config.write_text(netdaemon.config.read_text().replace(old.url, new.url))
    assert "root" in refusal(netbox.user, "reload")
    netdaemon.user("root").ctl("reload")
    assert fetch(new.url) and not fetch(old.url)
    assert (old.connections, new.connections) == (1, 1)


def test_the_administrators_denial_wins_over_a_wildcard(netbox, origins, fetch):
    secure, plain = origins.https(name="a.banned.test"), origins.http(name="a.banned.test")
    netbox.allow("*.banned.test")
    assert fetch(plain.url) and not fetch(secure.url)
    assert secure.connections == 0
    row = netbox.user.json("log", netbox.name, "--denied")[-1]
    assert (row["target"], row["by"], row["remedy"]) == (secure.rule, "administrator", None)


def test_a_rule_for_always_reaches_a_running_sandbox_at_once(netuser, idle, origins, fetch):
    origin = origins.http()
    netuser.ctl("allow", idle.name, origin.name, "--lan", "--always")
    assert fetch(origin.url)
    netuser.ctl("disallow", idle.name, origin.name, "--always")
    assert not fetch(origin.url) and origin.connections == 1


def test_offline_overrides_rules_and_a_secrets_hosts(netuser, netbox, origins, fetch):
    allowed, bound = origins.http(), origins.https()
    netbox.allow(allowed.name)
    netbox.give_secret("MY_TOKEN", "the-value-of-the-token", bound.name)
    assert fetch(allowed.url) and fetch(bound.url)

    netuser.ctl("set", netbox.name, "--offline")
    assert not fetch(allowed.url) and not fetch(bound.url)
    assert (allowed.connections, bound.connections) == (1, 1)
    assert f"To allow it: sbxctl set {netbox.name} --no-offline" in netuser.ctl("log", netbox.name, "--denied").stdout

    netuser.ctl("set", netbox.name, "--no-offline")
    assert fetch(bound.url)
    netuser.ctl("set", netbox.name, "--no-secret", "MY_TOKEN")
    assert fetch(allowed.url) and not fetch(bound.url)
