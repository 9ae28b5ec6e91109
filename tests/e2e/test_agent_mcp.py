"""`sbx-agent mcp` in a real guest, started as agents start it: with a cleared environment."""
import json
import subprocess

import pytest
from harness import TIMEOUT, wait_for

STATELESS = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "io.modelcontextprotocol/clientCapabilities": {}}


class Client:
    """The server in a session of its own. A revision of None is the one without a handshake."""

    def __init__(self, box, revision):
        self.process = box.user.popen("exec", box.name, "--", "env", "-i", "/run/sbx/bin/sbx-agent", "mcp",
                                      stdin=subprocess.PIPE, text=True)
        self.meta = {} if revision else STATELESS
        self.last_id = 0
        if revision:
            self.begin("initialize", protocolVersion=revision, capabilities={},
                       clientInfo={"name": "test", "version": "1"})
            assert self.result()["protocolVersion"] == revision
            self.send(method="notifications/initialized")

    def send(self, **message):
        print(json.dumps({"jsonrpc": "2.0", **message}), file=self.process.stdin, flush=True)

    def begin(self, method, **params):
        self.last_id += 1
        self.send(id=self.last_id, method=method, params={"_meta": self.meta, **params})

    def result(self):
        line = self.process.stdout.readline()
        assert line, f"the server ended: {self.process.stderr.read()}"
        message = json.loads(line)
        assert message["id"] == self.last_id and "result" in message, message
        return message["result"]

    def ask(self, tool, **arguments):
        self.begin("tools/call", name=tool, arguments=arguments)

    def text(self, failed=False):
        result = self.result()
        assert result["isError"] == failed, result
        return result["content"][0]["text"]

    def cancel(self):
        self.send(method="notifications/cancelled", params={"requestId": self.last_id})

    def status(self):
        self.ask("sandbox_status")
        return json.loads(self.text())

    def close(self):
        if self.process.returncode is None:
            output, messages = self.process.communicate(timeout=TIMEOUT)
            assert (self.process.returncode, output) == (0, ""), messages


@pytest.fixture
def connect(box):
    clients = []

    def make(revision=None):
        clients.append(Client(box, revision))
        return clients[-1]

    yield make
    for client in clients:
        client.close()


@pytest.fixture
def specs(alice):
    return alice.write(alice.mkdir() / "spec", "the spec").parent


def waiting(box):
    return box.user.json("requests", box.name)


def question(box):
    (request,) = wait_for(lambda: waiting(box))
    return request


def test_a_request_survives_a_time_out_and_its_folder_appears_in_the_agents_session(alice, box, connect, specs):
    client = connect("2025-11-25")
    client.ask("request_folder", path=str(specs), writable=True, reason="read the spec", wait_seconds=1)
    assert client.text().startswith("Still waiting")
    request = question(box)
    assert (request["target"], request["writable"], request["reason"]) == (str(specs), True, "read the spec")

    client.ask("request_folder", path=str(specs), writable=True)
    client.cancel()
    assert client.status()["requests"] == [{"kind": "folder", "target": str(specs)}]
    assert waiting(box) == [request]

    alice.ctl("approve", request["id"], "--ro")
    client.ask("request_folder", path=str(specs), writable=True)
    assert client.text().startswith(f"Granted: {specs} (read-only)")
    assert {"path": str(specs), "writable": False} in client.status()["grants"] and waiting(box) == []
    read = alice.ctl("exec", box.name, "--session", request["session"], "--", "cat", specs / "spec")
    assert read.stdout == "the spec"
    assert box.sh(f"test -e {specs}/spec", check=False).returncode == 1


def test_a_rule_is_approved_or_denied_without_a_handshake(alice, box, connect):
    client = connect()
    client.begin("server/discover")
    assert client.result()["supportedVersions"] == ["2026-07-28"]
    client.ask("request_network", rule="@crago")
    assert "Did you mean @cargo?" in client.text(failed=True)

    client.ask("request_network", rule="docs.test", wait_seconds=TIMEOUT)
    alice.ctl("approve", question(box)["id"])
    assert client.text().startswith("Granted: docs.test")
    client.ask("request_network", rule="other.test", wait_seconds=TIMEOUT)
    alice.ctl("deny", question(box)["id"])
    assert client.text(failed=True).startswith("Not granted: other.test")
    assert [rule["rule"] for rule in client.status()["rules"]] == ["docs.test"]


def test_the_servers_end_withdraws_its_request(box, connect, specs):
    client = connect("2024-11-05")
    client.ask("request_folder", path=str(specs), wait_seconds=TIMEOUT)
    question(box)
    client.close()
    wait_for(lambda: not waiting(box))
