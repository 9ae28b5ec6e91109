"""A stdio MCP server whose tools have hints. It notes each call in the file that is its argument."""
import json
import sys

HINTS = {"clock": {"readOnlyHint": True, "openWorldHint": False}, "fetch": {"readOnlyHint": True},
         "tidy": {"destructiveHint": True}}

for line in sys.stdin:
    message = json.loads(line)
    answer = {"error": {"code": -32601, "message": "unknown method"}}
    if message["method"] == "initialize":
        answer = {"result": {"protocolVersion": "2025-11-25", "serverInfo": {"name": "t", "version": "1"},
                             "capabilities": {"tools": {}}}}
    elif message["method"] == "tools/list":
        answer = {"result": {"tools": [{"name": name, "inputSchema": {"type": "object"}, "annotations": hints}
                                       for name, hints in HINTS.items()]}}
    elif message["method"] == "tools/call":
        with open(sys.argv[1], "a") as notes:
            print(message["params"]["name"], file=notes)
        answer = {"result": {"content": [{"type": "text", "text": "done"}]}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
