"""Stores a database of this sbxd's format for test_formats.py. Run it at each release that has a new format:

    sudo tests/run --e2e-only tests/e2e/formats/record.py

It uses only the methods that the daemon has, so it serves for an older one too.
"""
import json

import stored
from harness import wait_for


def fill_network(rpc):
    hosts = {"hosts": [stored.HOST], "lan": True}
    rpc.call("secret.set", name="SHARED", value=stored.SECRETS["SHARED"], **hosts)
    rpc.call("secret.set", name="OWN", value=stored.SECRETS["OWN"], sandbox="work", **hosts)
    rpc.call("secret.set", name="PRINTED", command="echo " + stored.SECRETS["PRINTED"], **hosts)
    rpc.call("secret.set", name="REFRESHED", hosts=["other.stored.test"],
             oauth={"token_url": "https://login.stored.test/token", "client_id": "me", "refresh_token": "refresh"})
    rpc.call("sandbox.set", sandbox="work", secrets=list(stored.SECRETS), ask=False)
    rpc.call("rule.add", sandbox="work", rule="*.docs.stored.test", methods=["GET"], paths=["/public/*"])
    rpc.call("rule.add", sandbox="work", rule="everywhere.stored.test:8443", lan=True, always=True)
    rpc.call("sandbox.set", sandbox="unused", allow=[{"rule": "@npm"}], offline=True)


def fill_alice(alice, rpc, methods):
    workspace = str(alice.mkdir(stored.WORKSPACE))
    rpc.call("sandbox.create", name="work", workspace=workspace, mounts=[{"path": str(alice.mkdir(stored.REFERENCE))}],
             label="It's \"naïve\" ✓", env={"GREETING": "one\ntwo"}, cpus=1, memory="768M", disk="3G")
    rpc.call("sandbox.create", name="unused", cpus=1)
    rpc.call("sandbox.create", name="removed")
    rpc.call("sandbox.remove", sandbox="removed")
    if "secret.set" in methods:
        fill_network(rpc)
    if "acceptance.set" in methods:
        rpc.call("acceptance.set", path=workspace + "/.sbx.yaml", sha256="5e" * 32, settings={"tools": ["node"]})
        rpc.call("sandbox.set", sandbox="unused", agents=["claude"], tools=["node"], packages=["htop"], caches=["npm"],
                 local=["node_modules"], setup_script="echo ready", host_config=False)
    if "mcp.add" in methods:
        rpc.call("mcp.add", name="tracker", url="https://mcp.stored.test/", headers={"X-Key": "key"}, allow=["get_*"])
        rpc.call("mcp.enable", sandbox="work", name="tracker", deny=["get_secret"])
    if "monitor.set" in methods:
        rpc.call("monitor.set", actions={"probing": "deny"})
        rpc.call("monitor.set", sandbox="work", actions={"upload": "deny"}, remotes=["git.stored.test"])
    if "port.add" in methods:
        rpc.call("port.add", sandbox="work", port=3000, host_port=13000)

    rpc.call("session.start", sandbox="work", command=["sh", "-c", "exit 7"], detach=True)
    wait_for(lambda: rpc.call("session.list", sandbox="work")[0]["status"] == 7)
    rpc.call("session.start", sandbox="work", command=["sleep", "1000"], detach=True, root=True)


def fill_bob(bob, rpc):
    """Enough rows for the oldest to be pruned."""
    rpc.call("sandbox.create", name="work", cpus=1)
    for _ in range(30):
        rpc.call("grant.add", sandbox="work", path=str(bob.mkdir(stored.REFERENCE)))
        rpc.call("grant.remove", sandbox="work", path=str(bob.mkdir(stored.REFERENCE)))


def dump(daemon):
    with stored.connect(daemon) as database:
        for (table,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall():
            assert database.execute(f"SELECT * FROM {table}").fetchone(), f"nothing here fills {table}"
        (number,) = database.execute("PRAGMA user_version").fetchone()
        return number, "\n".join([*database.iterdump(), f"PRAGMA user_version = {number};\n"])


def questions(methods):
    for user, sandboxes in ("alice", ["work", "unused"]), ("bob", ["work"]):
        for method in "audit.list", "secret.list", "acceptance.list", "mcp.list":
            if method in methods:
                yield user, method, {}
        for method in "sandbox.get", "mcp.list", "monitor.show":
            if method in methods:
                yield from ((user, method, {"sandbox": name}) for name in sandboxes)


def ask(daemon, user, method, params):
    with daemon.user(user).rpc() as rpc:
        return rpc.call(method, **params)


def test_record(make_daemon):
    writer = make_daemon(stored.CONFIG)
    alice, bob = writer.user("alice"), writer.user("bob")
    methods = {method["name"] for method in ask(writer, "alice", "rpc.discover", {})["methods"]}
    with alice.rpc() as hers, bob.rpc() as his:
        fill_alice(alice, hers, methods)
        fill_bob(bob, his)
    writer.stop()
    number, script = dump(writer)
    key_file = writer.state_dir / "secrets.key"
    key = key_file.read_bytes().hex() if key_file.exists() else None

    reader = make_daemon(stored.CONFIG, start=False)
    stored.install(reader, script, key)
    reader.start()
    answers = ",\n".join(json.dumps([*question, ask(reader, *question)]) for question in questions(methods))
    (stored.FOLDER / f"{number}.sql").write_text(script)
    (stored.FOLDER / f"{number}.json").write_text(f'{{"key": {json.dumps(key)}, "answers": [\n{answers}\n]}}\n')
