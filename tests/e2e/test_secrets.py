"""Setting, listing and removing secrets, and where their values must never be. No VM is started."""
import base64
import contextlib
import json
import secrets
import signal
import sqlite3
import termios

import pytest
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from harness import RpcError
from test_requests import limit

HOST = "--host", "api.test"
OAUTH = "--oauth", "https://login.test/token", "--client-id", "me"


@pytest.fixture
def user(netuser):
    yield netuser
    with netuser.rpc() as rpc:
        for secret in rpc.call("secret.list"):
            if not secret["sandbox"]:
                rpc.call("secret.remove", name=secret["name"])


def fresh():
    return "value-" + secrets.token_hex(12)


def listed(user, *keys):
    return [tuple(secret[key] for key in keys) for secret in user.json("secret", "ls")]


def refusal(user, *args, status=1, **options):
    result = user.ctl(*args, check=False, **options)
    assert result.returncode == status, result.stderr
    return result.stderr


def stored(daemon, name):
    """What is sealed in the database, opened by an independent implementation with the key file."""
    (path,) = daemon.state_dir.glob("*.db")
    with contextlib.closing(sqlite3.connect(f"file:{path}?mode=ro", uri=True)) as database:
        ((label, sealed),) = database.execute("SELECT id, sealed FROM secrets WHERE name = ?", [name])
    box, key = bytes.fromhex(sealed), (daemon.state_dir / "secrets.key").read_bytes()
    return json.loads(AESGCM(key).decrypt(box[:12], box[12:], label.encode()))


def test_no_value_is_in_a_reply_an_event_a_log_or_a_file(user, make_netbox):
    values = value, own, in_command, refresh_token, client_secret = [fresh() for _ in range(5)]
    box = make_netbox(start=False)
    with user.rpc() as rpc:
        rpc.call("events.subscribe")
        seen = [json.dumps(rpc.call("secret.set", name="PLAIN", value=value, hosts=["api.test"]))]
        results = [user.ctl("secret", "set", "PLAIN", "--sandbox", box.name, input=own),
                   user.ctl("secret", "set", "RUN", *HOST, "--command", f"echo {in_command}"),
                   user.ctl("secret", "set", "LOGIN", *HOST, *OAUTH, input=f"{refresh_token}\n{client_secret}\n"),
                   user.ctl("set", box.name, "--secret", "RUN", "--secret", "LOGIN")]
        results += [user.ctl(*command, *form) for form in ([], ["--json"])
                    for command in (["secret", "ls"], ["show", box.name], ["ls"], ["log"])]
        seen += [json.dumps(rpc.call("secret.list")), json.dumps(rpc.notifications), user.daemon.log()]
    everything = "".join(seen + [result.stdout + result.stderr for result in results]).encode()
    on_disk = b"".join(path.read_bytes() for path in user.daemon.state_dir.rglob("*") if path.is_file())

    assert b"LOGIN" in everything and b"LOGIN" in on_disk
    for text in map(str.encode, values):
        for form in text, text.hex().encode(), base64.b64encode(text):
            assert form not in everything and form not in on_disk


def test_a_value_is_sealed_under_a_key_that_only_root_reads(user):
    value = fresh()
    user.ctl("secret", "set", "MINE", *HOST, input=f"\ufeff {value}\r\n")
    assert stored(user.daemon, "MINE") == {"value": value}
    assert user.run(["cat", user.daemon.state_dir / "secrets.key"], check=False).returncode == 1
    assert (user.daemon.state_dir / "secrets.key").stat().st_mode & 0o777 == 0o600


def test_the_prompt_shows_nothing_and_takes_a_long_edited_value(user):
    value = fresh() * 300
    child = user.spawn("secret", "set", "MINE", *HOST)
    child.expect_exact("Value of MINE")
    child.send(f"wrong\x15{value}é\x7f\r")
    output = child.read()
    assert child.wait() == 0 and value[:16].encode() not in output and b"wrong" not in output
    assert stored(user.daemon, "MINE") == {"value": value}


@pytest.mark.parametrize("keys, outcome", [("half\x03", (None, signal.SIGINT)), ("one\rtwo\r", (1, None)),
                                           ("\r", (1, None))], ids=["ctrl-c", "two-lines", "empty"])
def test_a_failed_prompt_sets_nothing_and_restores_the_terminal(user, keys, outcome):
    child = user.spawn("secret", "set", "MINE", *HOST)
    child.expect_exact("not shown")
    child.send(keys)
    assert b"two" not in child.read()
    assert termios.tcgetattr(child.child_fd)[3] & termios.ECHO
    child.wait()
    assert (child.exitstatus, child.signalstatus) == outcome
    assert listed(user) == []


def test_oauth_takes_its_two_secrets_from_a_pipe_or_two_prompts(user):
    common = {"token_url": OAUTH[1], "client_id": "me", "refresh_token": "refresh"}
    user.ctl("secret", "set", "LOGIN", *HOST, *OAUTH, "--scope", "a b", input="refresh\r\nclient\r\n")
    assert stored(user.daemon, "LOGIN") == {"oauth": {**common, "client_secret": "client", "scope": "a b"}}

    child = user.spawn("secret", "set", "LOGIN", *OAUTH)
    for prompt, keys in ("Refresh token", "refresh\r"), ("Client secret", "\r"):
        child.expect_exact(prompt)
        child.send(keys)
    child.read()
    assert child.wait() == 0 and stored(user.daemon, "LOGIN") == {"oauth": common}


@pytest.mark.parametrize("words", [["MINE", "hunter2"], ["MINE=hunter2"], ["MINE", "--value=hunter2"], ["sk-hunter2"]])
def test_a_value_on_the_command_line_is_refused_and_not_repeated(user, words):
    assert "hunter2" not in refusal(user, "secret", "set", *words, *HOST, status=2, input="other")
    assert listed(user) == []


@pytest.mark.parametrize("value, cause", [
    (b"", "empty"), (b" \n", "empty"), (b"hunter2\nX-More: 1", "line break"), (b"hunter2\x1b", "control"),
    (b"hunter2\0more", "not text"), (b"hunter2\xff", "not text"), (b"hunter2" * 3000, "16384"),
    (b"hunter2" * 100000, "16384")], ids=range(8))
def test_a_bad_value_is_refused_unquoted_and_the_old_one_stays(user, value, cause):
    user.ctl("secret", "set", "MINE", *HOST, input="old")
    message = refusal(user, "secret", "set", "MINE", input=value).decode()
    assert cause in message and "hunter2" not in message
    assert stored(user.daemon, "MINE") == {"value": "old"}


@pytest.mark.parametrize("words, status, cause", [
    (["MINE"], 1, "--host"), (["MINE", "--host", "https://api.test"], 1, "without a scheme"),
    (["MINE", *HOST, "--ttl", "1m"], 2, "needs --command"), (["MINE", "--command", "true", "--ttl", "soon"], 2, "soon"),
    (["MINE", *HOST, *OAUTH[:2]], 2, "needs --client-id"), (["MINE", *OAUTH, "--command", "true"], 2, "contradict"),
    (["MINE", *HOST, "--oauth", "http://login.test", "--client-id", "me"], 1, "https://"),
    (["MINE", *HOST, "--sandbox", "absent"], 1, "absent"), (["AWS_SECRET_ACCESS_KEY"], 1, "AccessKeyId")])
def test_a_bad_definition_is_refused_with_its_cause(user, words, status, cause):
    assert cause in refusal(user, "secret", "set", *words, status=status, input="{}")
    assert listed(user) == []


def test_a_new_value_keeps_the_hosts_but_new_hosts_keep_no_flags(user):
    user.ctl("secret", "set", "GH_TOKEN", input=fresh())
    assert "api.github.com" in user.json("secret", "ls")[0]["hosts"]
    keys = "source", "hosts", "lan", "issued_tokens"
    user.ctl("secret", "set", "GH_TOKEN", "--host", "Git.test:8443", "--lan", "--issued-tokens", input=fresh())
    user.ctl("secret", "set", "GH_TOKEN", "--command", "true", "--ttl", "1h", "--no-issued-tokens")
    assert listed(user, *keys) == [("command", ["git.test:8443"], True, False)]
    user.ctl("secret", "set", "GH_TOKEN", *HOST, input=fresh())
    assert listed(user, *keys) == [("value", ["api.test"], False, False)]


def test_a_secrets_hosts_come_and_go_with_it(user, make_netbox):
    box = make_netbox(start=False)
    assert "sbxctl secret set MINE" in refusal(user, "set", box.name, "--secret", "MINE")
    user.ctl("secret", "set", "MINE", *HOST, input=fresh())
    assert box.show()["rules"] == []

    user.ctl("set", box.name, "--secret", "MINE")
    assert [(rule["rule"], rule["secret"]) for rule in box.show()["rules"]] == [("api.test", "MINE")]
    assert "with the secret MINE" in user.ctl("show", box.name).stdout
    assert listed(user, "used_by") == [([box.name],)]
    assert "Those of a secret" in refusal(user, "disallow", box.name, "api.test")

    user.ctl("secret", "rm", "MINE")
    assert box.show()["rules"] == [] and box.show()["secrets"] == [{"name": "MINE", "set": False, "own": False}]
    user.ctl("set", box.name, "--no-secret", "MINE")
    assert box.show()["secrets"] == []


def test_a_sandboxs_own_value_never_falls_back_and_goes_with_the_sandbox(user, make_netbox):
    user.ctl("secret", "set", "MINE", *HOST, input=fresh())
    box = make_netbox("--secret", "MINE", start=False)
    user.ctl("secret", "set", "MINE", "--sandbox", ".", cwd=box.workspace, input=fresh())
    assert listed(user, "sandbox", "hosts", "used_by") == [(None, ["api.test"], []),
                                                           (box.name, ["api.test"], [box.name])]
    user.ctl("secret", "rm", "MINE", "--sandbox", box.name)
    assert box.show()["secrets"] == []

    box.give_secret("OWN", fresh(), "api.test")
    assert "its own value of the secret OWN" in refusal(user, "rm", box.name)
    box.remove()
    assert listed(user, "name", "sandbox") == [("MINE", None)]


def test_only_its_own_aws_key_gives_and_takes_a_sandboxs_aws_secret(user, make_netbox):
    user.ctl("secret", "set", "AWS_SECRET_ACCESS_KEY", input=fresh())
    box = make_netbox(start=False)
    for name in "AWS_ACCESS_KEY_ID", "AWS_SESSION_TOKEN":
        user.ctl("secret", "set", name, "--sandbox", box.name, input=fresh())
    assert box.show()["secrets"] == []

    user.ctl("secret", "set", "AWS_SECRET_ACCESS_KEY", "--sandbox", box.name, input=fresh())
    user.ctl("secret", "rm", "AWS_SESSION_TOKEN", "--sandbox", box.name)
    assert box.show()["secrets"] == [{"name": "AWS_SECRET_ACCESS_KEY", "set": True, "own": True}]
    user.ctl("secret", "rm", "AWS_SECRET_ACCESS_KEY", "--sandbox", box.name)
    assert box.show()["secrets"] == []
    box.remove()


def test_a_secret_for_every_sandbox_is_logged_without_one(user):
    user.ctl("secret", "set", "LOGGED", *HOST, input=fresh())
    user.ctl("secret", "rm", "LOGGED")
    rows = [row for row in user.json("log") if row["target"] == "LOGGED"]
    assert [(row["sandbox"], row["gate"], row["action"]) for row in rows] == [(None, "credential", "set"),
                                                                              (None, "credential", "remove")]
    assert user.ctl("log").stdout.splitlines()[-1].split()[2:5] == ["-", "credential", "deny"]
    user.ctl("log", "--verify")


def test_another_user_cannot_see_use_or_change_a_secret(user, make_netbox):
    bob = user.daemon.user("bob")
    user.ctl("secret", "set", "ALICES", *HOST, input="hers")
    hers, his = make_netbox("--secret", "ALICES", start=False), make_netbox(user=bob, start=False)
    assert listed(bob) == [] and "ALICES" not in bob.ctl("log").stdout
    assert "no secret ALICES" in refusal(bob, "set", his.name, "--secret", "ALICES")
    assert "no secret ALICES" in refusal(bob, "secret", "rm", "ALICES")
    refusal(bob, "secret", "set", "ALICES", *HOST, "--sandbox", hers.name, input="his")
    assert stored(user.daemon, "ALICES") == {"value": "hers"}


def test_secrets_end_at_the_stated_limits(user, make_netbox):
    names = [f"S{n}" for n in range(limit("SECRETS"))]
    box = make_netbox(start=False)
    with user.rpc() as rpc:
        for name in names:
            rpc.call("secret.set", name=name, value="v", hosts=["api.test"])
        rpc.call("sandbox.set", sandbox=box.name, secrets=names[:limit("SANDBOX_SECRETS")])
        with pytest.raises(RpcError, match="hosts"):
            rpc.call("secret.set", name="S0", value="v", hosts=[f"h{n}.test" for n in range(limit("SECRET_HOSTS") + 1)])
    assert "secret rm" in refusal(user, "secret", "set", "OVER", *HOST, input="v")
    assert "at most" in refusal(user, "set", box.name, "--secret", names[-1])
    user.ctl("secret", "set", "S0", input="v" * 16384)

    user.ctl("secret", "rm", names[-1])
    assert "at most" in refusal(user, "secret", "set", "OWN", *HOST, "--sandbox", box.name, input="v")
    assert ("OWN",) not in listed(user, "name")


def test_secrets_outlast_the_daemon_and_a_lost_key_loses_only_their_values(make_daemon):
    daemon = make_daemon()
    alice, key = daemon.user("alice"), daemon.state_dir / "secrets.key"
    alice.ctl("secret", "set", "MINE", *HOST, input="first")
    before = alice.json("secret", "ls")
    daemon.kill()
    daemon.start()
    assert alice.json("secret", "ls") == before and stored(daemon, "MINE") == {"value": "first"}

    daemon.stop()
    key.write_bytes(key.read_bytes()[:9])
    with pytest.raises(AssertionError, match="secrets.key is damaged"):
        daemon.start()
    key.unlink()
    daemon.start()
    assert listed(alice, "name", "hosts", "readable") == [("MINE", ["api.test"], False)]
    assert "set it again" in alice.ctl("secret", "ls").stdout
    alice.ctl("secret", "set", "MINE", input="second")
    assert listed(alice, "readable") == [(True,)] and stored(daemon, "MINE") == {"value": "second"}
