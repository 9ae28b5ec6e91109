"""Scripted stand-ins for the model APIs of Anthropic, OpenAI and Google, as handlers for origins.https().

A script is a list of steps, and a request gets the step after those whose results it carries. A step is a Call, or the
text that ends the turn. Requests without tools are the agents' side questions, such as for a title.
"""
import json
from collections import namedtuple

Call = namedtuple("Call", "tool arguments")
SIDE_ANSWER = "ok"


def stream(exchange, events):
    """Server-sent events, named after their type if they have one."""
    def encode(event):
        name = f"event: {event['type']}\n" if "type" in event else ""
        return f"{name}data: {json.dumps(event)}\n\n".encode()

    exchange.reply(map(encode, events), headers={"Content-Type": "text/event-stream"})


class Model:
    """`turns` holds the bodies of the requests that offered tools, and `results` the tools' results in the last one."""

    def __init__(self, *script):
        self.play(*script)

    def play(self, *script):
        self.script = script
        self.turns = []
        self.results = []

    def __call__(self, exchange):
        if exchange.command != "POST" or not exchange.path.partition("?")[0].endswith(self.ENDPOINTS):
            # 426 has Codex go on without a WebSocket.
            return exchange.reply("{}", 426 if "Upgrade" in exchange.headers else 404)

        body, step = json.loads(exchange.body), SIDE_ANSWER
        if self.tools(body):
            self.turns.append(body)
            self.results = self.results_in(body)
            step = self.script[min(len(self.results), len(self.script) - 1)]
        self.answer(exchange, body, step, f"call_{len(self.results)}")


class Anthropic(Model):
    HOST = "api.anthropic.com"
    ENDPOINTS = ("/v1/messages",)

    def tools(self, body):
        return [tool["name"] for tool in body.get("tools", ())]

    def results_in(self, body):
        return [json.dumps(block["content"]) for message in body["messages"] if isinstance(message["content"], list)
                for block in message["content"] if block["type"] == "tool_result"]

    def answer(self, exchange, body, step, call_id):
        if isinstance(step, Call):
            block, reason = {"type": "tool_use", "id": call_id, "name": step.tool, "input": {}}, "tool_use"
            delta = {"type": "input_json_delta", "partial_json": json.dumps(step.arguments)}
        else:
            block, reason, delta = {"type": "text", "text": ""}, "end_turn", {"type": "text_delta", "text": step}
        usage = {"input_tokens": 1, "output_tokens": 1}
        message = {"id": f"msg_{call_id}", "type": "message", "role": "assistant", "model": body["model"],
                   "content": [], "usage": usage}
        stream(exchange, [{"type": "message_start", "message": message},
                          {"type": "content_block_start", "index": 0, "content_block": block},
                          {"type": "content_block_delta", "index": 0, "delta": delta},
                          {"type": "content_block_stop", "index": 0},
                          {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage},
                          {"type": "message_stop"}])


class OpenAI(Model):
    """A tool in a namespace is named NAMESPACE.TOOL. Text as arguments calls a free-form tool."""

    HOST = "api.openai.com"
    ENDPOINTS = ("/responses",)

    def tools(self, body):
        offered = [*body.get("tools", ()), *(tool for item in body["input"] for tool in item.get("tools", ()))]
        return [name for tool in offered
                for name in [f"{tool['name']}.{inner['name']}" for inner in tool.get("tools", ())]
                or [tool.get("name", tool["type"])]]

    def results_in(self, body):
        return [json.dumps(item["output"]) for item in body["input"] if item.get("type", "").endswith("call_output")]

    def answer(self, exchange, body, step, call_id):
        if isinstance(step, Call):
            namespace, _, name = step.tool.rpartition(".")
            item = {"call_id": call_id, "name": name, **({"namespace": namespace} if namespace else {})}
            if isinstance(step.arguments, str):
                item.update(type="custom_tool_call", input=step.arguments)
            else:
                item.update(type="function_call", arguments=json.dumps(step.arguments))
        else:
            item = {"type": "message", "id": f"msg_{call_id}", "role": "assistant",
                    "content": [{"type": "output_text", "text": step}]}
        response = {"id": f"resp_{call_id}"}
        stream(exchange, [{"type": "response.created", "response": response},
                          {"type": "response.output_item.done", "item": item},
                          {"type": "response.completed", "response": response}])


class Google(Model):
    HOST = "generativelanguage.googleapis.com"
    ENDPOINTS = (":generateContent", ":streamGenerateContent")

    def tools(self, body):
        return [tool["name"] for group in body.get("tools", ()) for tool in group.get("functionDeclarations", ())]

    def results_in(self, body):
        return [json.dumps(part["functionResponse"]["response"]) for content in body["contents"]
                for part in content["parts"] if "functionResponse" in part]

    def answer(self, exchange, body, step, call_id):
        if body.get("generationConfig", {}).get("responseMimeType") == "application/json":
            # It asks a small model which model should answer.
            step = json.dumps({"complexity_reasoning": "", "complexity_score": 1, "reasoning": "",
                               "model_choice": "flash"})
        calls = isinstance(step, Call)
        part = {"functionCall": {"name": step.tool, "args": step.arguments}} if calls else {"text": step}
        response = {"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}
        if ":stream" in exchange.path:
            stream(exchange, [response])
        else:
            exchange.reply(json.dumps(response), headers={"Content-Type": "application/json"})
