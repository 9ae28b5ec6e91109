"""A stdio MCP server for the gateway's tests. It notes each message in the file that is its argument."""
import json
import os
import sys

tools = ["pid", "large", "hang", "crash", "grow", "refuse"]


def send(**message) -> None:
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def call(id: int, name: str, arguments: dict) -> None:
    if name == "crash":
        sys.exit("words for the user alone")
    if name == "refuse":
        return send(id=id, error={"code": -32602, "message": "no such issue"})
    if name == "grow":
        tools.extend(f"grown-{n}" for n in range(arguments["count"]))
        send(method="notifications/tools/list_changed")
    if name != "hang":
        text = '"é€' * arguments["count"] if name == "large" else str(os.getpid())
        send(id=id, result={"content": [{"type": "text", "text": text}]})


for line in sys.stdin:
    with open(sys.argv[1], "a") as notes:
        notes.write(line)
    message = json.loads(line)
    method, params = message["method"], message.get("params", {})
    if method == "initialize":
        send(id=message["id"], result={"protocolVersion": "2025-11-25", "serverInfo": {"name": "t", "version": "1"},
                                       "capabilities": {"tools": {"listChanged": True}}})
    elif method == "tools/list":
        send(id=message["id"], result={"tools": [{"name": name, "inputSchema": {"type": "object"}} for name in tools]})
    elif method == "tools/call":
        call(message["id"], params["name"], params.get("arguments", {}))
    elif "id" in message:
        send(id=message["id"], error={"code": -32601, "message": "unknown method"})
