"""The MCP gateway: the user's servers on the host, an agent in a real guest, and sbxd's decisions between them."""
import contextlib
import itertools
import json
import os
import secrets
import shutil
import socket
import sqlite3
import subprocess
from pathlib import Path
from urllib.parse import parse_qsl

import pytest
from harness import SOURCE, TIMEOUT, RpcError, wait_for

MODULES = Path(os.environ["SBX_TEST_NPM"]) / "node_modules"
EVERYTHING = [shutil.which("node"), str(MODULES / "@modelcontextprotocol/server-everything/dist/index.js")]
OWN_TOOLS = ["request_folder", "request_network", "sandbox_status"]
STATELESS = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}
CHANGED = "notifications/tools/list_changed"


class Guest:
    """A program in the sandbox that speaks one JSON value a line."""

    def __init__(self, box, *command):
        self.process = box.user.popen("exec", box.name, "--timeout", TIMEOUT, "--", *command, stdin=subprocess.PIPE,
                                      encoding="utf-8")

    def send(self, **message):
        print(json.dumps(message), file=self.process.stdin, flush=True)

    def read(self):
        line = self.process.stdout.readline()
        assert line, f"it ended: {self.process.stderr.read()}"
        return json.loads(line)

    def close(self):
        self.process.communicate(timeout=TIMEOUT)


class Agent(Guest):
    """A client of `sbx-agent mcp`, with the handshake or without."""

    def __init__(self, box, stateless=False):
        super().__init__(box, "sbx-agent", "mcp")
        self.meta = STATELESS if stateless else {}
        self.ids = itertools.count(1)
        self.unread = []
        if stateless:
            self.begin("subscriptions/listen", notifications={"toolsListChanged": True})
        else:
            self.answer(self.begin("initialize", protocolVersion="2025-06-18", capabilities={}))

    def begin(self, method, **params):
        id = next(self.ids)
        self.send(jsonrpc="2.0", id=id, method=method, params={"_meta": self.meta, **params})
        return id

    def take(self, key, value):
        while not (found := [message for message in self.unread if message.get(key) == value]):
            self.unread.append(self.read())
        self.unread.remove(found[0])
        return found[0]

    def answer(self, id):
        return self.take("id", id)

    def start(self, tool, **arguments):
        return self.begin("tools/call", name=tool, arguments=arguments)

    def cancel(self, id):
        self.send(jsonrpc="2.0", method="notifications/cancelled", params={"requestId": id})

    def text(self, id, failed=False):
        return text_of(self.answer(id)["result"], failed)

    def call(self, tool, failed=False, **arguments):
        return self.text(self.start(tool, **arguments), failed)

    def tools(self, cursor=None):
        page = self.answer(self.begin("tools/list", cursor=cursor))["result"]
        return {tool["name"]: tool for tool in page["tools"]} | \
            (self.tools(page["nextCursor"]) if "nextCursor" in page else {})

    def await_tools(self, predicate):
        """Lists again only when it is told to."""
        while True:
            self.take("method", CHANGED)
            if predicate(tools := self.tools()):
                return tools


def text_of(result, failed=False):
    assert result.get("isError") == failed, result
    return result["content"][0]["text"]


def call(user, method, **params):
    with user.rpc() as connection:
        return connection.call(method, **params)


def refusal(user, method, **params):
    with pytest.raises(RpcError) as caught:
        call(user, method, **params)
    return caught.value


def questions(box, count=1):
    return wait_for(lambda: len(found := call(box.user, "request.list", sandbox=box.name)) == count and found)


def logged(box, target):
    return [(row["action"], row["decision"], row["by"]) for row in box.user.json("log", box.name)
            if (row["gate"], row["target"]) == ("tool", target)]


@pytest.fixture(autouse=True)
def no_servers(netuser):
    yield
    for server in call(netuser, "mcp.list"):
        call(netuser, "mcp.remove", name=server["name"])


@pytest.fixture
def connect(netbox):
    agents = []

    def make(stateless=False):
        agents.append(Agent(netbox, stateless))
        return agents[-1]

    yield make
    for agent in agents:
        agent.close()


class Local:
    """gateway_server.py as a server of the user's."""

    def __init__(self, user, **settings):
        self.user = user
        self.name = "s" + secrets.token_hex(3)
        self.script = user.write(user.mkdir() / "server.py", (SOURCE / "tests/e2e/gateway_server.py").read_text())
        self.notes = user.write(self.script.with_name("notes"), "")
        call(user, "mcp.add", name=self.name, command=["/usr/bin/python3", str(self.script), str(self.notes)],
             **settings)

    def enable(self, box, **policy):
        call(self.user, "mcp.enable", sandbox=box.name, name=self.name, **policy)
        return self

    def tool(self, name):
        return f"{self.name}__{name}"

    def heard(self, method):
        messages = map(json.loads, self.notes.read_text().splitlines())
        return [message.get("params") for message in messages if message["method"] == method]


# Without a VM

def test_a_server_is_its_owners_alone_and_its_tokens_are_stored_sealed(netdaemon, netuser, make_netbox):
    box, bob, token = make_netbox(start=False), netdaemon.user("bob"), secrets.token_hex(16)
    server = Local(netuser, env={"API_TOKEN": token}, allow=["pid"], deny=["cra*"]).enable(box, ask=["pid"])
    (listed,) = call(netuser, "mcp.list", sandbox=box.name)
    assert (listed["env"], listed["sandboxes"], listed["sandbox_policy"]["ask"]) == (["API_TOKEN"], [box.name], ["pid"])
    decisions = {tool["name"]: tool["decision"] for tool in call(netuser, "mcp.tools", name=server.name)}
    assert (decisions["pid"], decisions["crash"], decisions["hang"]) == ("allow", "deny", "ask")
    assert not any(token.encode() in file.read_bytes() for file in netdaemon.state_dir.glob("sbxd.db*"))

    assert "not in env" in refusal(netuser, "mcp.add", name="s", command=["/bin/true"], masked=["ABSENT"]).message

    assert call(bob, "mcp.list") == []
    assert refusal(bob, "mcp.tools", name=server.name).kind == "not_found"
    assert refusal(bob, "mcp.enable", name=server.name, sandbox=make_netbox(user=bob, start=False).name).kind == \
        "not_found"
    box.remove()
    assert call(netuser, "mcp.list")[0]["sandboxes"] == []


def test_a_command_that_a_sandbox_can_write_is_refused(netuser, make_netbox):
    box, outside = make_netbox(start=False), netuser.mkdir()
    script = box.workspace / "server.js"
    (outside / "in").symlink_to(script)
    (box.workspace / "out").symlink_to("/usr/bin")
    for settings in ({"command": [str(script)]},
                     {"command": ["/usr/bin/env", "node", f"--import={script}"]},
                     {"command": ["/bin/sh", "-c", f"node '{outside}/../{outside.name}/in'"]},
                     {"command": [f"{box.workspace}/out/true"]},
                     {"command": ["/bin/true"], "env": {"PATH": f"/bin:{box.workspace}/bin"}}):
        error = refusal(netuser, "mcp.add", name="s", **settings)
        assert error.kind == "denied" and box.name in error.message, settings
    assert call(netuser, "mcp.list") == []
    call(netuser, "mcp.add", name="s", command=["/bin/true", f"{box.workspace}-other", str(outside)])


def test_a_writable_grant_over_a_command_is_refused_and_a_later_symlink_is_noticed(netuser, make_netbox):
    box, server = make_netbox(start=False), Local(netuser)
    refused = netuser.ctl("grant", box.name, server.script.parent, "--rw", check=False)
    assert refused.returncode == 1 and server.name in refused.stderr
    assert server.name in netuser.ctl("create", "covering", "-w", server.script.parent, check=False).stderr
    netuser.ctl("grant", box.name, server.script.parent)
    assert call(netuser, "mcp.tools", name=server.name)

    server.script.symlink_to(server.script.rename(box.workspace / "server.py"))
    assert box.name in refusal(netuser, "mcp.tools", name=server.name).message
    call(netuser, "mcp.remove", name=server.name)
    netuser.ctl("grant", box.name, server.script.parent, "--rw")


class Account:
    """A remote server with its own issuer. Codes and refresh tokens work once."""

    def __init__(self, origins):
        self.origin = origins.https(self._answer)
        self.url = self.origin.url + "/mcp"
        self.access, self.grant, self.refreshes = None, "code", 0

    def login(self, user, name):
        self.grant = "code"
        return call(user, "mcp.login", name=name, oauth={
            "token_url": self.origin.url + "/token", "client_id": "c", "code": "code", "code_verifier": "v",
            "redirect_uri": "http://127.0.0.1/", "resource": self.url})

    def _issue(self, exchange):
        form = dict(parse_qsl(exchange.body.decode()))
        if form.get("code", form.get("refresh_token")) != self.grant or form["resource"] != self.url:
            return exchange.reply('{"error": "invalid_grant"}', 400)
        self.refreshes += "refresh_token" in form
        self.access, self.grant = secrets.token_hex(16), secrets.token_hex(16)
        exchange.reply(json.dumps({"access_token": self.access, "refresh_token": self.grant, "expires_in": 3600}))

    def _answer(self, exchange):
        if exchange.path == "/token":
            return self._issue(exchange)
        given = exchange.headers["Authorization"]
        if given != f"Bearer {self.access}":
            return exchange.reply(status=401)
        message = json.loads(exchange.body)
        result = {"server/discover": {"supportedVersions": ["2026-07-28"], "capabilities": {"tools": {}}},
                  "tools/list": {"tools": [{"name": "whoami", "inputSchema": {"type": "object"}}]},
                  "tools/call": {"content": [{"type": "text", "text": f"you sent {given}"}]}}[message["method"]]
        exchange.reply(json.dumps({"jsonrpc": "2.0", "id": message["id"], "result": result}),
                       headers={"Content-Type": "application/json"})


def test_a_header_gets_the_current_value_of_its_secret(netuser, origins):
    account = Account(origins)
    account.access = secrets.token_hex(16)
    added = call(netuser, "mcp.add", name="s", url=account.url, header={"name": "Authorization", "secret": "S_TOKEN"})
    assert not added["connected"] and "secret set S_TOKEN" in refusal(netuser, "mcp.tools", name="s").hint
    call(netuser, "secret.set", name="S_TOKEN", value="mistaken", hosts=[account.origin.name])
    assert "turned its credentials down" in refusal(netuser, "mcp.tools", name="s").message
    call(netuser, "secret.set", name="S_TOKEN", command=f"echo {account.access}")
    assert [tool["name"] for tool in call(netuser, "mcp.tools", name="s")] == ["whoami"]


def test_a_login_stays_with_its_url(netuser, origins):
    account, other = Account(origins), Account(origins)
    call(netuser, "mcp.add", name="s", url=account.url)
    assert account.login(netuser, "s")["oauth"]
    assert call(netuser, "mcp.add", name="s", url=account.url, oauth=True, allow=["whoami"])["connected"]
    assert not call(netuser, "mcp.add", name="s", url=other.url, oauth=True)["connected"]
    assert "mcp login s" in refusal(netuser, "mcp.tools", name="s").hint and other.origin.requests == []


# With the official SDK and server-everything

@pytest.fixture(scope="module")
def sdk(netbox):
    netbox.user.ctl("grant", netbox.name, MODULES)
    netbox.sh(f"ln -s {MODULES} ~/node_modules && cat >~/client.mjs",
              input=(SOURCE / "tests/e2e/gateway-client.mjs").read_text())
    client = Guest(netbox, "node", "/home/agent/client.mjs")
    yield client
    client.close()


@pytest.fixture(scope="module")
def everything_url():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]

    def listens():
        with socket.socket() as sock:
            return sock.connect_ex(("127.0.0.1", port)) == 0

    # Debian 12 has Node 18, which needs an option for the global `crypto` that the HTTP transport uses.
    old = subprocess.check_output([EVERYTHING[0], "--version"]).startswith(b"v18.")
    env = {"PORT": str(port), "NODE_OPTIONS": "--experimental-global-webcrypto" if old else ""}
    with subprocess.Popen([*EVERYTHING, "streamableHttp"], env=env, stdout=subprocess.DEVNULL) as server:
        try:
            wait_for(listens)
            yield f"http://127.0.0.1:{port}/mcp"
        finally:
            server.kill()


@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_the_sdk_uses_server_everything_with_one_tool_allowed_one_denied_and_one_approved(
        netuser, netbox, sdk, everything_url, transport):
    where = {"command": [*EVERYTHING, "stdio"]} if transport == "stdio" else {"url": everything_url}
    call(netuser, "mcp.add", name=transport, allow=["echo", "trigger-long-*", "get-str*"], deny=["get-env"], **where)
    call(netuser, "mcp.enable", sandbox=netbox.name, name=transport)

    for stateless in (False, True):
        def use(tool=None, **arguments):
            sdk.send(stateless=stateless, tool=tool and f"{transport}__{tool}", args=arguments)

        use("echo", message="hello")
        assert text_of(sdk.read()) == "Echo: hello"
        use()
        names = {tool["name"].removeprefix(transport + "__") for tool in sdk.read()["tools"]}
        assert {*OWN_TOOLS, "echo", "get-sum"} <= names and "get-env" not in names
        assert not any("sampling" in name or "elicitation" in name or "roots" in name for name in names)
        use("get-env")
        assert "denied" in text_of(sdk.read(), failed=True)

        use("get-sum", a=2, b=0.1)
        (request,) = questions(netbox)
        assert (request["kind"], request["target"], request["arguments"]) == \
            ("tool", f"{transport}/get-sum", '{"a":2,"b":0.1}')
        netuser.ctl("approve", request["id"])
        assert "is 2.1" in text_of(sdk.read())

        use("get-structured-content", location="Chicago")
        assert "temperature" in sdk.read()["structuredContent"]
        use("trigger-long-running-operation", duration=1.5, steps=3)
        assert sdk.read()["progress"][0] == {"progress": 1, "total": 3}

    assert logged(netbox, f"{transport}/echo") == 2 * [("call", "allow", "policy")]
    assert set(logged(netbox, f"{transport}/get-env")) == {("call", "deny", "policy")}
    assert logged(netbox, f"{transport}/get-sum") == \
        2 * [("request call", "ask", "agent"), ("request", "allow", "user"), ("call", "allow", "user")]


def test_a_server_that_prints_its_variables_does_not_reveal_its_tokens(netuser, netbox, connect):
    token, secret, typed = (secrets.token_hex(16) for _ in range(3))
    call(netuser, "secret.set", name="VAULTED", value=secret, hosts=["api.test"])
    netuser.ctl("mcp", "add", "e", "--env", f"API_TOKEN={token}", "--env", "MODE=production", "--env", "DATABASE",
                "--secret", "VAULTED", "--allow", "get-env", "--", *EVERYTHING, "stdio", input=typed)
    call(netuser, "mcp.enable", sandbox=netbox.name, name="e")
    text = connect().call("e__get-env")
    variables = json.loads(text)
    assert variables["MODE"] == "production"
    assert [variables[name] for name in ("API_TOKEN", "VAULTED", "DATABASE")] == 3 * ["*" * 32]
    assert not any(value in text for value in (token, secret, typed))


# With servers of our own

@pytest.mark.parametrize("stateless", [False, True])
def test_an_agent_sees_only_what_is_enabled_and_hears_of_each_change(netuser, netbox, make_netbox, connect, stateless):
    agent, server = connect(stateless), Local(netuser, allow=["*"]).enable(make_netbox(start=False))
    assert list(agent.tools()) == OWN_TOOLS
    assert agent.answer(agent.start(server.tool("pid")))["error"]["code"] == -32602
    assert server.notes.read_text() == "" and json.loads(agent.call("sandbox_status"))["servers"] == []

    server.enable(netbox)
    agent.await_tools(lambda tools: server.tool("grow") in tools)
    agent.call(server.tool("grow"), count=450)
    assert len(agent.await_tools(lambda tools: server.tool("grown-449") in tools)) == 3 + 6 + 450
    server.enable(netbox, deny=["grown-*"])
    agent.await_tools(lambda tools: len(tools) == 3 + 6)
    call(netuser, "mcp.disable", sandbox=netbox.name, name=server.name)
    agent.await_tools(lambda tools: list(tools) == OWN_TOOLS)


def test_an_approval_is_for_one_call_unless_it_is_kept(netuser, netbox, connect):
    agent, server = connect(), Local(netuser).enable(netbox)
    first, second = agent.start(server.tool("pid"), n=1), agent.start(server.tool("pid"), n=2)
    ids = {request["arguments"]: request["id"] for request in questions(netbox, 2)}
    assert netuser.ctl("approve", ids['{"n":1}'], "--ro", check=False).returncode == 1
    netuser.ctl("approve", ids['{"n":1}'])
    agent.text(first)
    netuser.ctl("deny", ids['{"n":2}'])
    assert "not approved" in agent.text(second, failed=True)
    assert "can be shown" in agent.call(server.tool("pid"), failed=True, text="x" * 9000)
    assert [params["arguments"] for params in server.heard("tools/call")] == [{"n": 1}]

    first, second = agent.start(server.tool("pid")), agent.start(server.tool("pid"))
    netuser.ctl("approve", questions(netbox, 2)[0]["id"], "--keep")
    assert agent.text(first) == agent.text(second) == agent.call(server.tool("pid"), text='"' * 60000)
    assert call(netuser, "mcp.list")[0]["allow"] == []

    third = agent.start(server.tool("large"), count=1)
    netuser.ctl("approve", questions(netbox)[0]["id"], "--always")
    assert agent.text(third) and call(netuser, "mcp.list")[0]["allow"] == ["large"]


def test_the_guest_cannot_answer_and_a_cancelled_call_cannot_be_approved(netuser, netbox, connect):
    agent, server = connect(), Local(netuser).enable(netbox)
    id = agent.start(server.tool("pid"))
    (request,) = questions(netbox)
    answer = {"jsonrpc": "2.0", "id": 1, "method": "request.answer",
              "params": {"id": request["id"], "decision": "allow"}}
    reply = netbox.sh("nc -NU /run/sbx/agent.sock", input=json.dumps(answer) + "\n").stdout
    assert json.loads(reply)["error"]["code"] == -32601 and questions(netbox) == [request]

    agent.cancel(id)
    wait_for(lambda: not call(netuser, "request.list"))
    assert netuser.ctl("approve", request["id"], check=False).returncode == 1
    assert server.heard("tools/call") == []


def test_a_running_call_ends_when_it_is_cancelled_or_its_tool_is_taken_away(netuser, netbox, connect):
    agent, server = connect(), Local(netuser, allow=["*"]).enable(netbox)
    pid = agent.call(server.tool("pid"))

    def hang():
        before, id = len(server.heard("tools/call")), agent.start(server.tool("hang"))
        wait_for(lambda: len(server.heard("tools/call")) > before)
        return id

    agent.cancel(hang())
    wait_for(lambda: server.heard("notifications/cancelled"))
    id = hang()
    server.enable(netbox, deny=["hang"])
    assert "denied" in agent.text(id, failed=True)

    server.enable(netbox, allow=["hang"])
    id = hang()
    call(netuser, "sandbox.set", sandbox=netbox.name, offline=True)
    try:
        assert "offline" in agent.text(id, failed=True) and list(agent.tools()) == OWN_TOOLS
    finally:
        call(netuser, "sandbox.set", sandbox=netbox.name, offline=False)

    id = hang()
    call(netuser, "mcp.disable", sandbox=netbox.name, name=server.name)
    assert "taken" in agent.text(id, failed=True)
    wait_for(lambda: not Path("/proc", pid).exists())


def test_a_failing_server_harms_no_other_and_large_results_arrive_whole(netuser, netbox, connect):
    agent = connect()
    good, bad = (Local(netuser, allow=["*"]).enable(netbox) for _ in range(2))
    call(netuser, "mcp.add", name="mute", command=["/bin/sleep", "600"])
    call(netuser, "mcp.enable", sandbox=netbox.name, name="mute")
    listing = agent.begin("tools/list")

    large = [agent.start(good.tool("large"), count=120000) for _ in range(4)]
    assert all(agent.text(id) == '"é€' * 120000 for id in large)
    assert "no such issue" in agent.call(good.tool("refuse"), failed=True)
    tools = {tool["name"]: tool for tool in agent.answer(listing)["result"]["tools"]}
    assert good.tool("pid") in tools and "'mute' did not answer" in tools["unavailable_servers"]["description"]

    pid = agent.call(good.tool("pid"))
    assert "user alone" not in agent.call(bad.tool("crash"), failed=True)
    assert "user alone" in netuser.ctl("log", netbox.name, "--denied", "--json").stdout
    assert agent.call(good.tool("pid")) == pid


def test_an_account_says_when_it_is_not_connected_and_is_refreshed_once(netdaemon, netuser, netbox, connect, origins):
    agent, account = connect(), Account(origins)
    call(netuser, "mcp.add", name="crm", url=account.url, oauth=True, allow=["whoami"])
    call(netuser, "mcp.enable", sandbox=netbox.name, name="crm")
    assert "sbxctl mcp login crm" in agent.tools()["unavailable_servers"]["description"]
    assert "sbxctl mcp login crm" in agent.call("crm__whoami", failed=True)
    problem = "the account for 'crm' is not connected"
    assert json.loads(agent.call("sandbox_status"))["servers"] == netbox.show()["servers"] == \
        [{"name": "crm", "connected": False, "problem": problem}]
    assert f"MCP servers:\n  crm: {problem}\n" in netbox.sh("sbx-agent status").stdout
    assert f"MCP servers:\n  crm  {problem}\n" in netuser.ctl("show", netbox.name).stdout

    account.login(netuser, "crm")
    assert "unavailable_servers" not in agent.await_tools(lambda tools: "crm__whoami" in tools)
    account.access = "retired"
    texts = [agent.text(id) for id in [agent.start("crm__whoami") for _ in range(3)]]
    assert account.refreshes == 1 and all(text.startswith("you sent") and account.access not in text for text in texts)
    assert not any(account.grant.encode() in file.read_bytes() for file in netdaemon.state_dir.glob("sbxd.db*"))

    account.access = account.grant = "revoked"
    assert "sbxctl mcp login crm" in agent.call("crm__whoami", failed=True)
    assert not call(netuser, "mcp.list")[0]["connected"]


@contextlib.contextmanager
def broken(daemon, statement):
    with contextlib.closing(sqlite3.connect(daemon.state_dir / "sbxd.db", isolation_level=None)) as database:
        database.execute(f"CREATE TRIGGER broken BEFORE {statement} BEGIN SELECT RAISE(FAIL, 'broken'); END")
        try:
            yield
        finally:
            database.execute("DROP TRIGGER broken")


def test_an_unwritable_database_refuses_calls_but_not_taking_a_server_away(netdaemon, netuser, netbox, connect):
    agent, server = connect(), Local(netuser, allow=["*"]).enable(netbox)
    with broken(netdaemon, "INSERT ON audit"):
        assert "audit log" in agent.call(server.tool("pid"), failed=True)
    assert server.heard("tools/call") == []

    for statement, method, params in (("DELETE ON tool_uses", "mcp.disable", {"sandbox": netbox.name}),
                                      ("INSERT ON audit", "mcp.enable", {"sandbox": netbox.name, "deny": ["pid"]}),
                                      ("DELETE ON tool_servers", "mcp.remove", {})):
        assert agent.call(server.enable(netbox).tool("pid"))
        with broken(netdaemon, statement):
            assert "comes back when sbxd restarts" in refusal(netuser, method, name=server.name, **params).message
        assert "taken" in agent.call(server.tool("pid"), failed=True)


def test_a_server_outlasts_sbxd_but_not_its_sandbox_and_no_call_is_made_twice(netdaemon, netuser, netbox, connect):
    agent, server = connect(), Local(netuser, allow=["*"]).enable(netbox)
    pid = agent.call(server.tool("pid"))
    assert server.tool("pid") in agent.tools()
    id = agent.start(server.tool("hang"))
    wait_for(lambda: len(server.heard("tools/call")) == 2)
    netdaemon.restart()
    assert "may or may not have run" in agent.text(id, failed=True)

    server.enable(netbox, deny=["crash"])
    agent.await_tools(lambda tools: server.tool("pid") in tools and server.tool("crash") not in tools)
    assert agent.call(server.tool("pid")) == pid
    assert [params["name"] for params in server.heard("tools/call")] == ["pid", "hang", "pid"]
    netuser.ctl("stop", netbox.name)
    wait_for(lambda: not Path("/proc", pid).exists())
