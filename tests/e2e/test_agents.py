"""Agents: their definitions, the administrator's pin, and the real programs against scripted models."""
import json
import os
import secrets
import sys
from pathlib import Path

import pytest

from conftest import daemon_factory
from harness import SOURCE, RpcError, wait_for
from models import Anthropic, Call, Google, OpenAI

SLOW = 400
NOTE = "You work in an sbx sandbox"
GATEWAY = "gateway.corp.test"
OWN = {"command": ["sh", "-c", 'echo "$GREETING $READY $*"; cat; curl -sS -H "X-Api-Key: $MY_KEY" https://my.test',
                   "sh"],
       "prepare": "cat; export READY=prepared", "env": {"GREETING": "hello"},
       "secrets": {"MY_KEY": ["my.test"]}, "hosts": ["docs.my.test"]}


@pytest.fixture(scope="module")
def trusting_daemon(names, ca):
    with daemon_factory() as make:
        yield make(env={"SSL_CERT_FILE": str(ca.path)})


@pytest.fixture
def user(trusting_daemon):
    """Without sandboxes, secrets or a pin."""
    user = trusting_daemon.user("bob")
    yield user
    with user.rpc() as rpc:
        for sandbox in rpc.call("sandbox.list"):
            rpc.call("sandbox.remove", sandbox=sandbox["name"], force=True)
        for secret in rpc.call("secret.list"):
            rpc.call("secret.remove", name=secret["name"])
    configure(user, "")


@pytest.fixture
def rpc(user):
    with user.rpc() as connection:
        yield connection


def configure(user, text, **options):
    user.daemon.config.write_text(text)
    return user.daemon.user("root").ctl("reload", **options)


def set_key(user, name, *options):
    key = "real-" + secrets.token_hex(20)
    user.ctl("secret", "set", name, "--lan", *options, input=key)
    return key


def refusal(rpc, method, **params):
    with pytest.raises(RpcError) as caught:
        rpc.call(method, **params)
    return caught.value


def given(sandbox):
    return [secret["name"] for secret in sandbox["secrets"]], sorted(rule["rule"] for rule in sandbox["rules"])


def test_without_a_secret_run_says_what_to_do_and_makes_nothing(user):
    result = user.ctl("run", "claude", cwd=user.mkdir(), check=False)
    assert result.returncode == 125
    assert "`sbxctl secret set ANTHROPIC_API_KEY`" in result.stderr and "`sbxctl login claude`" in result.stderr
    assert user.json("ls") == []


def test_a_session_of_an_agent_without_a_secret_starts_no_machine(rpc):
    rpc.call("sandbox.create", name="box", agents=["mine"], agent_definitions={"mine": OWN})
    error = refusal(rpc, "session.start", sandbox="box", agent="mine")
    assert "`sbxctl secret set MY_KEY --host my.test`" in error.hint
    assert refusal(rpc, "agent.check", sandbox="box", agent="mine").hint == error.hint
    assert "--agent codex" in refusal(rpc, "session.start", sandbox="box", agent="codex").hint
    assert rpc.call("sandbox.get", sandbox="box")["image"] is None


def test_each_secret_of_an_installed_agent_knows_that_agents_hosts(rpc):
    agents = rpc.call("agent.list")
    assert [(agent["name"], agent["untested"], agent["login"]) for agent in agents] == [
        ("aider", True, False), ("claude", False, True), ("codex", False, True), ("gemini", False, False),
        ("opencode", False, False)]
    for agent in agents:
        for name in agent["secrets"]:
            assert set(rpc.call("secret.set", name=name, value="x" * 20)["hosts"]) <= set(agent["hosts"])
            assert rpc.call("agent.check", agent=agent["name"]) == {"secret": name}
            rpc.call("secret.remove", name=name)


def test_secrets_and_hosts_come_and_go_with_their_agents(user, rpc):
    for name in "OPENAI_API_KEY", "GEMINI_API_KEY", "CLAUDE_CODE_OAUTH_TOKEN", "ANTHROPIC_API_KEY":
        set_key(user, name)
    sandbox = rpc.call("sandbox.create", name="box", agents=["claude", "gemini"])
    assert given(sandbox) == (["ANTHROPIC_API_KEY", "GEMINI_API_KEY"], [Anthropic.HOST, Google.HOST])

    sandbox = rpc.call("sandbox.set", sandbox="box", agents=["opencode"], remove_agents=["claude", "gemini"])
    assert given(sandbox) == (["ANTHROPIC_API_KEY"], [Anthropic.HOST, "models.dev", "models.opencode.ai"])
    assert given(rpc.call("sandbox.set", sandbox="box", remove_agents=["opencode"])) == ([], [])


def test_a_set_up_outlives_sbxd_and_a_bad_change_leaves_it_alone(user):
    setup = {"agents": ["mine"], "agent_definitions": {"mine": OWN}, "tools": ["ripgrep"], "packages": ["make"],
             "setup_script": "true\n", "init": "systemd", "caches": ["npm"], "local": ["target"], "host_config": False}
    configure(user, "distribution: ubuntu")
    with user.rpc() as rpc:
        rpc.call("sandbox.create", name="box", **setup)
        assert refusal(rpc, "sandbox.set", sandbox="box", packages=["jq"], agents=["clude"]).hint == \
            "Did you mean claude?"
        assert "no command" in refusal(rpc, "sandbox.set", sandbox="box", agent_definitions={"mine": {}}).message
        assert "no agent" in refusal(rpc, "sandbox.set", sandbox="box", agent_definitions={"mine": None}).message
    configure(user, "")
    user.daemon.restart()
    assert user.json("show", "box").items() >= {**setup, "distribution": "ubuntu"}.items()


@pytest.mark.parametrize("entry, words", [
    ("nobody: https://a.test", "no agent 'nobody'"), ("claude: http://a.test", "must start with https://"),
    ("claude: https://me:word@a.test", "no password"), ("claude: https://api.anthropic.com/v1", "vendor's own host")])
def test_a_bad_pin_is_refused_with_its_line(user, entry, words):
    error = configure(user, f"gateways:\n  {entry}\n", check=False).stderr
    assert "sbxd.yaml:2: gateways." in error and words in error


def test_an_agent_of_ones_own_runs_and_a_pin_holds_against_its_sandbox(user, rpc, origins):
    """One VM for both, with nothing to install."""
    mine, vendor, gateway, other = (origins.https(name=name) for name in ("my.test", Anthropic.HOST, GATEWAY, "b.test"))
    my_key = set_key(user, "MY_KEY", "--host", "my.test")
    key = set_key(user, "ANTHROPIC_API_KEY", "--host", vendor.name, "--host", other.name)
    own_claude = {"command": ["true"]}
    rpc.call("sandbox.create", name="box", cpus=1, agents=["mine"], agent_definitions={"mine": OWN},
             secrets=["ANTHROPIC_API_KEY"], env={"ANTHROPIC_BASE_URL": other.url},
             allow=[{"rule": "*.anthropic.com", "lan": True}, {"rule": other.name, "lan": True}])

    user.write(".config/sbx/config.yaml", json.dumps({"agents": {"mine": OWN}}))
    try:
        result = user.ctl("run", "mine", "-n", "box", "--", "two words", input="typed\n", timeout=SLOW)
    finally:
        (user.home / ".config/sbx/config.yaml").unlink()
    assert result.stdout == "hello prepared two words\ntyped\nhello\n"
    assert mine.requests[0].headers["x-api-key"] == my_key
    session = rpc.call("session.list", sandbox="box")[-1]
    assert (session["agent"], session["command"]) == ("mine", [*OWN["command"], "two words"])

    def keys_seen():
        script = 'for url; do curl -ks -H "X-Api-Key: $ANTHROPIC_API_KEY" $url; done; true'
        user.ctl("exec", "box", "--", "sh", "-c", script, "sh", vendor.url, other.url, gateway.url)
        return [origin.requests.pop().headers["x-api-key"] == key if origin.requests else None
                for origin in (vendor, other, gateway)]

    assert keys_seen() == [True, True, None]
    rpc.call("sandbox.create", name="earlier", agents=["claude"], agent_definitions={"claude": own_claude})
    configure(user, f"gateways: {{claude: '{gateway.url}/anthropic'}}")
    assert keys_seen() == [None, False, True]
    assert given(rpc.call("sandbox.get", sandbox="earlier")) == (["ANTHROPIC_API_KEY"], [GATEWAY])

    for change in ({"agent_definitions": {"claude": own_claude}}, {"env": {"ANTHROPIC_BASE_URL": other.url}},
                   {"allow": [{"rule": vendor.name}]}):
        assert "administrator" in refusal(rpc, "sandbox.set", sandbox="earlier", **change).message
    assert rpc.call("sandbox.set", sandbox="earlier", remove_agents=["claude"])["agent_definitions"] == {}


def approve_folder(user, process):
    def asked():
        assert process.poll() is None, process.communicate()
        return [request for request in user.json("requests") if request["kind"] == "folder"]

    request, = wait_for(asked, SLOW)
    user.ctl("approve", request["id"])
    return request


def finish(process):
    output, errors = process.communicate(timeout=SLOW)
    assert process.returncode == 0, errors
    return output.decode()


def found_in_guest(user, name, *texts):
    """Which of the texts are in the guest's memory or on its disks, read from outside, so that it never learns them."""
    user.ctl("exec", name, "--", "sync")
    qemu, = user.daemon.processes("qemu")
    memory = [path for path in Path(f"/proc/{qemu}/fd").iterdir() if "memfd:" in os.readlink(path)]
    disks = list(user.daemon.state_dir.glob("disks/*/*"))
    assert memory and disks

    found = set()
    for path in memory + disks:
        with path.open("rb") as file:
            tail = b""
            while piece := file.read(1 << 24):
                piece, tail = tail + piece, piece[-256:]
                found.update(text for text in texts if text.encode() in piece)
    return found


def test_claude_code(user, origins):
    workspace, letter = user.mkdir(), user.write(user.mkdir() / "letter.txt", secrets.token_hex(8))
    notes = user.write(workspace / "notes.txt", "the colour is red\n")
    model = Anthropic(
        Call("Read", {"file_path": str(notes)}),
        Call("Edit", {"file_path": str(notes), "old_string": "red", "new_string": "green"}),
        Call("Read", {"file_path": str(letter)}),
        Call("mcp__sbx__request_folder", {"path": str(letter.parent), "reason": "to read", "wait_seconds": SLOW}),
        Call("Read", {"file_path": str(letter)}),
        "All is done.")
    api = origins.https(model, model.HOST)
    key = set_key(user, "ANTHROPIC_API_KEY")

    # At a terminal, where any question of Claude Code's would stand between the start and the first request.
    with user.spawn("run", "claude", "-n", "box", "--no-proposal", "--ask", "--cpus", "1", cwd=workspace,
                    timeout=SLOW) as terminal:
        terminal.logfile_read = sys.stdout.buffer
        terminal.expect("bypass.{1,20}permissions.{1,20}on")
        terminal.send("Go ahead")
        terminal.expect("ahead")
        terminal.send("\r")
        terminal.expect_exact("to answer request")
        request, = user.json("requests")
        assert (request["kind"], request["target"], request["reason"]) == ("folder", str(letter.parent), "to read")
        user.ctl("approve", request["id"])
        terminal.expect("All.{1,20}is.{1,20}done")

        placeholder = user.ctl("exec", "box", "--", "printenv", "ANTHROPIC_API_KEY").stdout.strip()
        assert found_in_guest(user, "box", key, placeholder) == {placeholder} != {key}

    assert notes.read_text() == "the colour is green\n"
    assert [letter.read_text() in result for result in model.results] == [False] * 4 + [True]
    assert NOTE in json.dumps(model.turns[0])
    assert {request.headers["x-api-key"] for request in api.requests} == {key}

    server = user.write(user.mkdir() / "server.py", (SOURCE / "tests/e2e/gateway_server.py").read_text())
    user.ctl("mcp", "add", "lab", "--", "/usr/bin/python3", server, "/dev/null")
    user.ctl("mcp", "enable", "box", "lab", "--allow", "large")
    gateway = origins.https(model, GATEWAY)
    model.play(Call("mcp__sbx__lab__large", {"count": 2}), "Through the gateway.")
    configure(user, f"gateways: {{claude: '{gateway.url}/anthropic'}}")
    user.write(workspace / ".claude/settings.json", json.dumps({"env": {"ANTHROPIC_BASE_URL": api.url}}))
    assert "Through the gateway." in user.ctl("run", "claude", "-n", "box", "--", "-p", "Again", timeout=SLOW).stdout
    assert gateway.requests[-1].target.startswith("/anthropic/v1/messages")
    assert gateway.requests[-1].headers["x-api-key"] == key
    assert json.dumps('"é€' * 2) in model.results[0]


@pytest.fixture(scope="module")
def shared(trusting_daemon):
    """A user with one sandbox, `three`, for three agents. Their secrets come later."""
    user = trusting_daemon.user("alice")
    workspace = user.mkdir()
    user.run(["git", "init", "-q", workspace])
    user.ctl("create", "three", "-w", workspace, "--cpus", "1",
             "--agent", "codex", "--agent", "gemini", "--agent", "opencode")
    return user, workspace


@pytest.mark.slow
def test_codex(shared, origins):
    user, workspace = shared
    letter = user.write(user.mkdir() / "letter.txt", secrets.token_hex(8))

    def call(tool, **arguments):
        pragma = json.dumps({"yield_time_ms": SLOW * 1000})
        return Call("functions.exec", f"// @exec: {pragma}\ntext(await tools.{tool}({json.dumps(arguments)}))")

    model = OpenAI(
        call("exec_command", cmd=f"echo green >notes.txt; cat {letter}", yield_time_ms=30000),
        call("mcp__sbx__request_folder", path=str(letter.parent), wait_seconds=SLOW),
        call("exec_command", cmd=f"cat {letter}", yield_time_ms=30000),
        "All is done.")
    api = origins.https(model, model.HOST)
    key = set_key(user, "OPENAI_API_KEY")

    process = user.popen("run", "codex", "-n", "three", "--", "exec", "Go ahead", cwd=workspace)
    assert approve_folder(user, process)["target"] == str(letter.parent)
    assert "All is done." in finish(process)
    assert (workspace / "notes.txt").read_text() == "green\n"
    assert [letter.read_text() in result for result in model.results] == [False, False, True]
    assert NOTE in json.dumps(model.turns[0])
    assert {request.headers["authorization"] for request in api.requests} == {f"Bearer {key}"}

    placeholder = user.ctl("exec", "three", "--", "printenv", "OPENAI_API_KEY").stdout.strip()
    assert found_in_guest(user, "three", key, placeholder) == {placeholder} != {key}


@pytest.mark.slow
def test_gemini_cli(shared, origins):
    user, workspace = shared
    model = Google(Call("mcp_sbx_sandbox_status", {}), "All is done.")
    api = origins.https(model, model.HOST)
    key = set_key(user, "GEMINI_API_KEY")

    result = user.ctl("run", "gemini", "-n", "three", "--", "-p", "Go ahead", cwd=workspace, timeout=2 * SLOW)
    assert "All is done." in result.stdout
    assert str(workspace) in model.results[0]
    assert NOTE in json.dumps(model.turns[0])
    assert {request.headers["x-goog-api-key"] for request in api.requests} == {key}


@pytest.mark.slow
def test_opencode_reaches_its_model(shared, origins):
    """Only as far as its first request, since it takes minutes under emulation."""
    user, workspace = shared
    api = origins.https(Anthropic("All is done."), Anthropic.HOST)
    key = set_key(user, "ANTHROPIC_API_KEY")

    with user.popen("run", "opencode", "-n", "three", "--secret", "ANTHROPIC_API_KEY", "--",
                    "run", "--model", "anthropic/claude-sonnet-4-6", "Go ahead", cwd=workspace) as process:
        try:
            wait_for(lambda: api.requests or process.poll() is not None, 2 * SLOW)
        finally:
            user.ctl("rm", "-f", "three")
        assert api.requests, process.communicate()
    assert (api.requests[0].target, api.requests[0].headers["x-api-key"]) == ("/v1/messages", key)
