"""`sbxctl login`, against a fixture issuer under the real one's names."""
import contextlib
import json
import socket
import subprocess
from urllib.parse import parse_qsl, urlsplit

import pytest

from conftest import box_factory, daemon_factory
from harness import TIMEOUT
from issuer import ACCOUNT, Issuer
from models import Anthropic, OpenAI


@pytest.fixture(scope="module")
def account(ca):
    with daemon_factory() as make:
        yield make(env={"SSL_CERT_FILE": str(ca.path)}).user("alice")


@pytest.fixture
def user(account):
    yield account
    for secret in account.json("secret", "ls"):
        account.ctl("secret", "rm", secret["name"])


def issuer_of(user, origins, agent):
    with user.rpc() as rpc:
        return Issuer(origins, next(each["issuer"] for each in rpc.call("agent.list") if each["name"] == agent))


def log_in(user, ca, agent):
    """With a browser that follows the issuer's redirect."""
    browser = user.write(user.mkdir() / "browser", f'#!/bin/sh\nexec curl -L --cacert {ca.path} "$1"\n')
    browser.chmod(0o755)
    return user.ctl("login", agent, "--lan", env={"BROWSER": browser})


@contextlib.contextmanager
def waiting_login(user, *args, **options):
    """The running command, with the address that it printed as `url`."""
    with user.popen("login", *args, stdin=subprocess.PIPE, text=True, **options) as login:
        try:
            login.url = next(line.strip() for line in login.stderr if line.startswith("https://"))
            yield login
        finally:
            login.kill()


def finish(login, pasted=""):
    complaint = login.communicate(pasted, TIMEOUT)[1]
    return login.returncode, complaint


def shown_code(address):
    return "{code}#{state}".format(**dict(parse_qsl(urlsplit(address).query)))


def guarded(issuer, handler):
    return lambda exchange: handler(exchange) if issuer.accepts(exchange) else exchange.reply("{}", 401)


def chatgpt(exchange):
    """Codex asks where its account lives, and compresses what it then sends."""
    if exchange.path.endswith("/accounts/check"):
        exchange.reply(json.dumps({"accounts": [{"id": ACCOUNT, "workspace_backend_origin": "https://chatgpt.com",
                                                 "account_routing_override": "NO_CONSTRAINT"}]}))
    elif exchange.command == "POST" and exchange.path.endswith("/responses"):
        OpenAI().answer(exchange, None, "Subscribed.", "only")
    else:
        exchange.reply("{}", 426 if "Upgrade" in exchange.headers else 404)


@pytest.mark.slow
def test_claude_works_on_one_sign_in_across_expiries_and_a_restart(user, origins, ca):
    issuer = issuer_of(user, origins, "claude")
    origins.https(guarded(issuer, Anthropic("Subscribed.")), Anthropic.HOST)
    issuer.life = 2
    said = log_in(user, ca, "claude").stderr

    with box_factory(user) as make:
        box = make("--agent", "claude")

        def status():
            return box.sh('curl -so /dev/null -w "%{http_code}" -H "Authorization: Bearer $CLAUDE_CODE_OAUTH_TOKEN" '
                          f"https://{Anthropic.HOST}/", check=False).stdout

        issuer.await_expiry()
        assert status() == "404"
        user.daemon.restart()
        issuer.await_expiry()
        issuer.life = 3600
        assert "Subscribed." in user.ctl("run", "claude", "-n", box.name, "--", "-p", "hello").stdout
        assert issuer.grants == ["authorization_code", "refresh_token", "refresh_token"]

        seen = said + box.sh("env; grep -rsa '' ~").stdout + user.daemon.log() + json.dumps(user.json("log"))
        stored = b"".join(path.read_bytes() for path in user.daemon.state_dir.glob("sbxd.db*"))
        assert "CLAUDE_CODE_OAUTH_TOKEN=sk-ant-oat01-" in seen
        assert not [token for token in issuer.issued if token in seen or token.encode() in stored]

        user.ctl("logout", "claude")
        assert status() == "000"
    assert "not signed in" in user.ctl("logout", "claude", check=False).stderr


@pytest.mark.slow
def test_codex_completes_a_turn_for_its_account(user, origins, ca):
    issuer = issuer_of(user, origins, "codex")
    api = origins.https(guarded(issuer, chatgpt), "chatgpt.com")
    log_in(user, ca, "codex")
    for name in "GEMINI_API_KEY", "ANTHROPIC_API_KEY":
        user.ctl("secret", "set", name, "--lan", input="fixture-key")

    with box_factory(user) as make:
        box = make("--agent", "codex", "--agent", "gemini", "--agent", "opencode")
        turn = user.ctl("run", "codex", "-n", box.name, "--", "exec", "--skip-git-repo-check", "hello")
        assert "Subscribed." in turn.stdout
        kept = box.sh("cat ~/.codex/auth.json").stdout
    turns = [request for request in api.requests if request.target.endswith("/responses")]
    assert {request.headers["ChatGPT-Account-ID"] for request in turns} == {ACCOUNT}
    assert issuer.grants == ["authorization_code"]
    assert not [token for token in issuer.issued if token in kept]


def test_without_a_browser_the_shown_code_is_pasted(user, origins):
    issuer = issuer_of(user, origins, "claude")
    with waiting_login(user, "claude") as login:
        address = issuer.authorize(login.url)
        assert address.startswith(issuer.login["paste_redirect_uri"])
        assert finish(login, f" {shown_code(address)}\r\n")[0] == 0
    assert [(secret["name"], secret["source"], secret["hosts"]) for secret in user.json("secret", "ls")] == \
        [("CLAUDE_CODE_OAUTH_TOKEN", "oauth", ["api.anthropic.com"])]


def test_a_terminal_lets_a_wrong_paste_be_tried_again(user, origins):
    issuer = issuer_of(user, origins, "claude")
    with user.spawn("login", "claude", encoding="utf-8") as login:
        login.expect(r"(https://\S+)\r")
        code = shown_code(issuer.authorize(login.match[1]))
        login.sendline(code + "x")
        login.expect("not from this sign-in")
        login.sendline(code)
        login.expect("Signed in")


@pytest.mark.parametrize("pasted, words", [("", "input ended"), ("wrong", "refused the code with status 400"),
                                           ("code#another", "not from this sign-in"), ("x" * 20000, "longer than")],
                         ids=["nothing", "code", "state", "size"])
def test_a_failed_sign_in_keeps_the_earlier_one(user, origins, ca, pasted, words):
    issuer_of(user, origins, "claude")
    log_in(user, ca, "claude")
    before = user.json("secret", "ls")
    with waiting_login(user, "claude", "--paste") as login:
        status, complaint = finish(login, pasted)
    assert status == 1 and words in complaint
    assert user.json("secret", "ls") == before


def test_only_the_users_own_browser_with_the_right_state_is_heard(user, origins):
    def visit(visitor, address):
        return visitor.run(["curl", "-so", "/dev/null", "-w", "%{http_code}", address]).stdout

    issuer = issuer_of(user, origins, "codex")
    with waiting_login(user, "codex") as login:
        address = issuer.authorize(login.url)
        assert visit(user.daemon.user("bob"), address) == "400"
        assert visit(user, address + "x") == "400"
        assert visit(user, address) == "200"
        assert finish(login)[0] == 0

    with waiting_login(user, "codex") as login:
        assert visit(user, issuer.authorize(login.url).replace("code=", "error=access_denied&x=")) == "200"
        status, complaint = finish(login)
    assert status == 1 and "access_denied" in complaint


def test_with_the_port_taken_the_browsers_address_is_pasted(user, origins):
    issuer = issuer_of(user, origins, "codex")
    with socket.create_server(("127.0.0.1", urlsplit(issuer.login["redirect_uri"]).port)):
        assert "use --paste" in user.ctl("login", "codex", check=False).stderr
        with waiting_login(user, "codex", "--paste") as login:
            assert finish(login, issuer.authorize(login.url))[0] == 0


def test_an_agent_of_ones_own_signs_in_without_a_refresh_token(user, origins):
    login = {"secret": "OWN_TOKEN", "authorize_url": "https://own.test/ask", "token_url": "https://own.test/token",
             "client_id": "me", "scope": "a b", "redirect_uri": "http://localhost/back",
             "claims": {"PLAN": ["https://api.openai.com/auth", "chatgpt_plan_type"], "ODD": ["odd"], "NONE": ["no"]}}
    home = user.mkdir()
    user.write(home / ".config/sbx/config.yaml", json.dumps(
        {"agents": {"own": {"command": ["true"], "secrets": {"OWN_TOKEN": ["api.own.test"]}, "login": login}}}))
    issuer = Issuer(origins, login)
    issuer.refreshes = False
    with waiting_login(user, "own", env={"HOME": home}) as running:
        assert finish(running, issuer.authorize(running.url))[0] == 0
    secret, = user.json("secret", "ls")
    assert (secret["source"], secret["hosts"], secret["variables"]) == ("value", ["api.own.test"], {"PLAN": "pro"})


def test_an_agent_without_a_sign_in_says_what_to_do(user):
    assert "sbxctl secret set" in user.ctl("login", "gemini", check=False).stderr
    assert "no agent 'nobody'" in user.ctl("login", "nobody", check=False).stderr


def test_a_secret_takes_its_hosts_from_the_catalogue_unless_they_are_named(user):
    home = user.mkdir()
    user.write(home / ".config/sbx/config.yaml", "secrets:\n  WIKI: {hosts: [wiki.test], lan: true}\n")
    for options, expected in ((), (["wiki.test"], True)), (("--host", "other.test"), (["other.test"], False)):
        user.ctl("secret", "set", "WIKI", *options, input="value", env={"HOME": home})
        assert [(secret["hosts"], secret["lan"]) for secret in user.json("secret", "ls")] == [expected]
