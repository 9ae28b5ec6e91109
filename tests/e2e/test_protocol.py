"""The socket protocol, and what sbxd does with bad input."""
import json
import socket

import pytest

from harness import SOURCE, RpcError, run, wait_for

MIB = 1 << 20


def request(method, id=1, **params):
    return {"jsonrpc": "2.0", "id": id, "method": method, "params": params}


def ask(connection, message):
    connection.send((message if isinstance(message, bytes) else json.dumps(message).encode()) + b"\n")
    return connection.read()


@pytest.fixture
def rpc(alice):
    with alice.rpc() as connection:
        yield connection


@pytest.fixture
def stored(make_box):
    """A stopped sandbox that must come through the test unchanged."""
    box = make_box("--label", "precious", start=False)
    before = box.show()
    yield box
    assert box.show() == before


def test_hello_agrees_on_the_newest_common_version(rpc):
    assert rpc.call("hello")["version"] == 1
    assert rpc.call("hello", version=99, client="future")["version"] == 1


def test_discover_lists_methods_that_exist_with_their_required_fields(rpc):
    document = rpc.call("rpc.discover")
    assert document["openrpc"].startswith("1.")
    assert {"sandbox.create", "session.attach", "grant.add", "request.answer", "audit.list", "events.subscribe"} \
        <= {method["name"] for method in document["methods"]}
    for method in document["methods"]:
        if required := [param["name"] for param in method["params"] if param["required"]]:
            with pytest.raises(RpcError) as refusal:
                rpc.call(method["name"])
            assert (refusal.value.code, refusal.value.data["field"]) == (-32602, required[0])


def test_the_reference_pages_are_current(daemon, tmp_path):
    run([SOURCE / "docs/generate", tmp_path], env={"SBX_SOCKET": daemon.socket})
    for name in "methods.md", "limits.md":
        assert (SOURCE / "docs" / name).read_text() == (tmp_path / name).read_text(), "run docs/generate"


@pytest.mark.parametrize("line, code, words", [
    (b'{"jsonrpc": "2.0", "id": 1', -32700, "malformed JSON"),
    (b'\xff\xfe\x00', -32700, "malformed JSON"),
    (b'{"jsonrpc": "2.0", "id": 1, "id": 2, "method": "hello"}', -32700, "duplicate"),
    (b'{"jsonrpc": "2.0", "id": 1, "method": "sandbox.get", "params": {"sandbox": "a\\u0000"}}', -32700, "u0000"),
    (b'42', -32600, "not an object"),
    (b'[]', -32600, "batch"),
    (b'{"id": 1, "method": "hello"}', -32600, "jsonrpc"),
    (b'{"jsonrpc": "2.0", "id": 1, "method": 5}', -32600, "method"),
    (b'{"jsonrpc": "2.0", "id": 1, "method": "sandbox.explode"}', -32601, "sandbox.explode"),
    (b'{"jsonrpc": "2.0", "id": 1, "method": "sandbox.get", "params": ["box"]}', -32602, "named"),
])
def test_a_bad_message_gets_an_error_and_the_connection_goes_on(rpc, line, code, words):
    error = ask(rpc, line)["error"]
    assert error["code"] == code and words in error["message"]
    assert {"kind", "hint"} <= set(error["data"])
    assert rpc.call("hello")["version"] == 1


@pytest.mark.parametrize("params, field, words", [
    ({"cpus": "two"}, "cpus", "whole number"),
    ({"cpus": 1.5}, "cpus", "whole number"),
    ({"cpus": -1}, "cpus", "negative"),
    ({"memory": "lots"}, "memory", "not a size"),
    ({"memory": "1M"}, "memory", "at least"),
    ({"lable": "x"}, "lable", "Did you mean 'label'"),
    ({"label": "x" * 201}, "label", "longer than 200"),
    ({"workspace": "relative"}, "workspace", "absolute"),
    ({"mounts": [{"path": "/srv", "writable": "yes"}]}, "mounts[0].writable", "true or false"),
    ({"env": {"A=B": "c"}}, "env.A=B", "variable name"),
    ({"sandbox": "../x"}, "sandbox", "valid name"),
])
def test_a_bad_field_is_named_and_changes_nothing(rpc, stored, params, field, words):
    with pytest.raises(RpcError) as refusal:
        rpc.call("sandbox.set", **{"sandbox": stored.name, "label": "changed", **params})
    assert (refusal.value.kind, refusal.value.data["field"]) == ("invalid", field)
    assert words in refusal.value.message + refusal.value.hint


def test_a_message_may_be_one_mebibyte_and_no_more(alice, rpc, stored):
    message = json.dumps(request("hello")).encode()
    assert "result" in ask(rpc, message.ljust(MIB))
    assert ask(rpc, message.ljust(MIB + 1))["error"]["data"]["kind"] == "too_large"
    assert rpc.read() is None
    with alice.rpc() as endless:
        endless.send(b"x" * (8 * MIB))
        assert endless.read()["error"]["data"]["kind"] == "too_large"


def test_a_message_may_nest_64_deep_and_no_more(rpc):
    def nested(depth):
        return json.dumps(request("hello", client="?")).replace('"?"', "[" * (depth - 2) + "]" * (depth - 2)).encode()
    assert "expected text" in ask(rpc, nested(64))["error"]["message"]
    assert "nested more than 64" in ask(rpc, nested(65))["error"]["message"]
    assert "nested more than 64" in ask(rpc, b"[" * 500_000)["error"]["message"]
    assert "result" in ask(rpc, request("hello", client="[" * 100))


def test_a_batch_answers_each_call_and_no_notification(rpc):
    notification = {"jsonrpc": "2.0", "method": "hello"}
    answers = ask(rpc, [request("hello", id="a"), notification, request("nothing", id="b"), 7])
    assert {answer["id"]: "result" in answer for answer in answers} == {"a": True, "b": False, None: False}
    rpc.send(json.dumps([notification]).encode() + b"\n")
    assert ask(rpc, request("hello", id="next"))["id"] == "next"


def test_a_client_that_has_stopped_sending_still_gets_its_answers(rpc):
    rpc.send(b"".join(json.dumps(request("sandbox.list", id=i)).encode() + b"\r\n" for i in range(50)))
    rpc.sock.shutdown(socket.SHUT_WR)
    assert sorted(answer["id"] for answer in iter(rpc.read, None) if "result" in answer) == list(range(50))


def test_a_client_that_never_reads_is_slowed_and_holds_up_nobody(daemon, bob, rpc):
    rpc.sock.settimeout(3)
    with pytest.raises(TimeoutError):
        for _ in range(100_000):
            rpc.send(json.dumps(request("rpc.discover")).encode() + b"\n")
    assert bob.json("ls") == []


def test_subscribers_get_the_events_that_they_chose(rpc, make_box):
    rpc.call("events.subscribe", types=["sandbox.removed"])
    box = make_box(start=False)
    box.remove()
    assert rpc.read()["params"] == {"type": "sandbox.removed", "sandbox": box.name}

    rpc.call("events.unsubscribe")
    make_box(start=False).remove()
    rpc.call("hello")
    assert rpc.notifications == []


def test_an_ephemeral_sandbox_goes_after_its_connection(alice):
    with alice.rpc() as connection:
        name = connection.call("sandbox.create", ephemeral=True)["name"]
        assert alice.json("show", name)["ephemeral"]
    wait_for(lambda: name not in [box["name"] for box in alice.json("ls")])
