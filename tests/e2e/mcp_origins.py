"""Strict MCP servers whose tools misbehave on request, and an OAuth issuer for them.

As a program it is a stdio server: mcp_origins.py REVISION [QUIRK]...
"""
import base64
import hashlib
import json
import os
import queue
import secrets
import signal
import subprocess
import sys
import threading
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

STATELESS = "2026-07-28"
META = "io.modelcontextprotocol/"
TOOLS = ("echo", "facts", "steps", "wait", "heard", "grow", "ask", "refuse", "raw")


class Refusal(Exception):
    pass


def message(**members):
    return {"jsonrpc": "2.0", **members}


def marked_tool(name, kind):
    return {"name": name, "inputSchema": {"properties": {"region": {"type": kind, "x-mcp-header": "Region"}}}}


class Server:
    """What both transports share. The tool NAME is the method tool_NAME, and `send` belongs to its request."""

    def __init__(self, revision):
        self.revision = revision
        self.stateless = revision == STATELESS
        self.ready = False
        self.tools = [{"name": name, "description": f"Does {name}.", "inputSchema": {}} for name in TOOLS]
        self.heard = []
        self.replies = queue.Queue()
        self.listeners = []

    def handle(self, request, send):
        self.heard.append(request.get("method"))
        if "method" not in request:
            self.replies.put(request)
        elif "id" not in request:
            self.ready |= request["method"] == "notifications/initialized"
        else:
            try:
                if (result := self._result(request, request["params"], send)) is not None:
                    send(message(id=request["id"], result={"resultType": "complete", **result}))
            except Refusal as refusal:
                send(message(id=request["id"], error=dict(zip(("code", "message", "data"), refusal.args))))

    def _result(self, request, params, send):
        method, meta = request["method"], params.get("_meta", {})
        offer = {"capabilities": {"tools": {"listChanged": True}}}
        if self.revision > STATELESS:
            raise Refusal(-32022, "unsupported", {"supported": [self.revision]})
        if method == "initialize" and not self.stateless:
            assert params["capabilities"] == {}
            return {**offer, "protocolVersion": self.revision}
        if (meta.get(META + "protocolVersion"), meta.get(META + "clientCapabilities")) != (
                (STATELESS, {}) if self.stateless else (None, None)) or not (self.ready or self.stateless):
            raise Refusal(-32602, "of the wrong era")
        if method == "server/discover":
            return {**offer, "supportedVersions": [STATELESS]}
        if method == "subscriptions/listen":
            about = {"_meta": {META + "subscriptionId": request["id"]}}
            self.listeners.append(lambda note: send({**note, "params": about}))
            return self.listeners[-1](message(method="notifications/subscriptions/acknowledged"))
        if method == "tools/list":
            start = int(params.get("cursor", 0))
            more = {"nextCursor": str(start + 4)} if start + 4 < len(self.tools) else {}
            return {"tools": self.tools[start:start + 4], **more}
        said = getattr(self, "tool_" + params["name"])(request, send, **params["arguments"])
        return {"content": [{"type": "text", "text": said}]} if isinstance(said, str) else said

    def tool_echo(self, request, send, text="", times=1, region=None):
        return text * times

    tool_marked = tool_echo

    def tool_facts(self, request, send):
        child = subprocess.Popen(["sleep", "600"], stdout=subprocess.DEVNULL)
        return json.dumps({"pid": os.getpid(), "child": child.pid, "uid": os.getuid(), "folder": os.listdir(),
                           "env": dict(os.environ)})

    def tool_steps(self, request, send, count):
        for step in range(count):
            send(message(method="notifications/progress",
                         params={"progressToken": request["params"]["_meta"]["progressToken"], "progress": step,
                                 "total": count, "message": f"step {step}"}))
        return "done"

    def tool_wait(self, request, send):
        self.tool_steps(request, send, 1)

    def tool_heard(self, request, send):
        return json.dumps(self.heard)

    def tool_grow(self, request, send, name):
        self.tools.append({"name": name, "inputSchema": {}})
        for listener in self.listeners:
            listener(message(method="notifications/tools/list_changed"))
        return "grown"

    def tool_ask(self, request, send, method=None, rounds=0):
        if not self.stateless:
            send(message(id="mine", method=method, params={}))
            return json.dumps(self.replies.get())
        state = int(request["params"].get("requestState", 0))
        if state == rounds and not method:
            return f"after {state}"
        return {"resultType": "input_required", "requestState": str(state + 1),
                "inputRequests": {"a": {"method": method}} if method else {}}

    def tool_refuse(self, request, send, text):
        raise Refusal(-32000, text)

    def tool_raw(self, request, send, text="", times=1, then=None):
        send(text.replace("ID", str(request["id"])) * times)
        if then == "crash":
            print("last words", os.environ.get("API_TOKEN", ""), file=sys.stderr, flush=True)
            os._exit(3)
        return then


def serve_stdio(revision, *quirks):
    def send(what):
        sys.stdout.write(what if isinstance(what, str) else json.dumps(what) + "\n")
        sys.stdout.flush()

    server = Server(revision)
    server.listeners += [] if server.stateless else [send]
    if "stubborn" in quirks:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
    if "slow" in quirks:
        time.sleep(3.5)
    send("A banner, where it must not be\n")
    for line in sys.stdin:
        request = json.loads(line)
        if request.get("method") == "server/discover" and not server.stateless and "touchy" in quirks:
            return
        if request.get("method") == "server/discover" and "deaf" in quirks:
            continue
        if request.get("method") == "tools/call":
            threading.Thread(target=server.handle, args=(request, send), daemon=True).start()
        else:
            server.handle(request, send)
    if "stubborn" in quirks:
        time.sleep(600)


class Remote(Server):
    """Streamable HTTP at `url`. `admits`, if set, judges each request's Authorization."""

    def __init__(self, origins, revision, streams=True):
        super().__init__(revision)
        self.streams = streams
        self.admits = None
        self.documents = {}
        self.sessions = set()
        self.hang_ups = 0
        self._held = None
        self.origin = origins.https(self._answer)
        self.url = self.origin.url + "/mcp"

    def _answer(self, exchange):
        if exchange.path == "/moved":
            return exchange.reply(status=307, headers={"Location": "/mcp"})
        if exchange.path != "/mcp":
            return exchange.reply(json.dumps(self.documents.get(exchange.path, {})),
                                  200 if exchange.path in self.documents else 404)
        if self.admits and not self.admits(exchange.headers.get("Authorization")):
            challenge = f'Bearer resource_metadata="{self.origin.url}/about", scope="tools"'
            return exchange.reply(status=401, headers={"WWW-Authenticate": challenge})

        request = json.loads(exchange.body or "{}")
        if status := self._fault(exchange.headers, request):
            error = {"code": -32020 if self.stateless else -32000, "message": "bad headers"}
            refusal = message(id=request["id"] if self.stateless else None, error=error)
            return exchange.reply(json.dumps(refusal), status)
        if exchange.command == "DELETE":
            self.sessions.remove(exchange.headers["Mcp-Session-Id"])
            return exchange.reply()
        if exchange.command == "POST" and not {"id", "method"} <= request.keys():
            self.handle(request, None)
            return exchange.reply(status=202)
        self._respond(exchange, request)

    def _fault(self, headers, request):
        if self.stateless:
            params = request["params"]
            region = params.get("arguments", {}).get("region") if self.tools[-1]["name"] == "marked" else None
            wanted = {"MCP-Protocol-Version": STATELESS, "Mcp-Method": request["method"], "Mcp-Session-Id": None,
                      "Mcp-Name": params.get("name"), "Mcp-Param-Region": region}
            return 400 if any(headers[name] != value for name, value in wanted.items()) else None
        if request.get("method") == "initialize":
            return None
        if not headers["Mcp-Session-Id"] or headers["MCP-Protocol-Version"] != self.revision:
            return 400
        return None if headers["Mcp-Session-Id"] in self.sessions else 404

    def _respond(self, exchange, request):
        outbox, headers = queue.Queue(), {}
        if request.get("method") == "initialize":
            headers["Mcp-Session-Id"] = secrets.token_hex(8)
            self.sessions.add(headers["Mcp-Session-Id"])
        if request:
            threading.Thread(target=self.handle, args=(request, outbox.put), daemon=True).start()
        elif exchange.headers["Last-Event-ID"] == "held":
            outbox = self._held
        else:
            self.listeners.append(outbox.put)

        if self.streams:
            exchange.reply(self._events(outbox), headers={**headers, "Content-Type": "text/event-stream"})
        else:
            body = outbox.get()
            exchange.reply(body if isinstance(body, str) else json.dumps(body),
                           headers={**headers, "Content-Type": "application/json"})

    def _events(self, outbox):
        try:
            while True:
                try:
                    what = outbox.get(timeout=0.1)
                except queue.Empty:
                    yield b": still here\r\n"
                    continue
                if what == "hold":
                    self._held = outbox
                    yield b"id: held\nretry: 10\ndata:\n\n"
                    return
                yield f"data: {what if isinstance(what, str) else json.dumps(what)}\r\n\r\n".encode()
                if isinstance(what, str) or "method" not in what:
                    return
        except GeneratorExit:
            self.hang_ups += 1


class Authorization:
    """The issuer of a Remote's tokens. Its user is always signed in, and always agrees."""

    def __init__(self, origins, remote):
        self.remote = remote
        self.origin = origins.https(self._answer)
        self.name = self.signature = self.origin.url + "/tenant"
        self.metadata = {"issuer": self.name, "code_challenge_methods_supported": ["S256"],
                         "authorization_response_iss_parameter_supported": True,
                         **{f"{kind}_endpoint": f"{self.origin.url}/{kind}"
                            for kind in ("authorization", "token", "registration")}}
        self.clients = {}
        self.grants = []
        self.access_token = self.refresh_token = None
        self._codes = {}
        remote.documents["/about"] = {"resource": remote.url, "authorization_servers": [self.name]}
        remote.admits = lambda given: self.access_token and given == f"Bearer {self.access_token}"

    def authorize(self, url):
        """Where the browser is sent."""
        asked = dict(parse_qsl(urlsplit(url).query))
        assert asked["redirect_uri"] in self.clients[asked["client_id"]]["redirect_uris"]
        assert (asked["resource"], asked["scope"]) == (self.remote.url, "tools")
        self._codes[code := secrets.token_hex(8)] = asked
        signed = {"iss": self.signature} if self.signature else {}
        return asked["redirect_uri"] + "?" + urlencode({"code": code, "state": asked["state"], **signed})

    def _is_valid(self, grant):
        if grant["resource"] != self.remote.url or \
                grant.get("client_secret") != self.clients[grant["client_id"]].get("client_secret"):
            return False
        if grant["grant_type"] == "refresh_token":
            return grant["refresh_token"] == self.refresh_token
        proof = base64.urlsafe_b64encode(hashlib.sha256(grant["code_verifier"].encode()).digest()).decode()
        return self._codes.pop(grant["code"])["code_challenge"] == proof.rstrip("=")

    def _answer(self, exchange):
        if exchange.path == "/tenant/.well-known/openid-configuration":
            exchange.reply(json.dumps(self.metadata))
        elif exchange.path == "/registration":
            self.clients[client := secrets.token_hex(8)] = json.loads(exchange.body)
            exchange.reply(json.dumps({"client_id": client}), 201)
        elif exchange.path.startswith("/authorization?"):
            exchange.reply(status=302, headers={"Location": self.authorize(exchange.path)})
        elif exchange.path != "/token":
            exchange.reply(status=404)
        elif self._is_valid(grant := dict(parse_qsl(exchange.body.decode()))):
            self.grants.append(grant["grant_type"])
            self.access_token, self.refresh_token = secrets.token_hex(16), secrets.token_hex(16)
            exchange.reply(json.dumps({"access_token": self.access_token, "refresh_token": self.refresh_token}))
        else:
            exchange.reply('{"error": "invalid_grant"}', 400)


if __name__ == "__main__":
    serve_stdio(*sys.argv[1:])
