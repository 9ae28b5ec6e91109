"""The monitor's rules against scripted sequences in real VMs. tests/unit/test-monitor.c has the long pauses."""
import os
import signal
import subprocess
import time

import pytest
from conftest import box_factory
from harness import SOURCE, TIMEOUT, wait_for
from http2_origins import Http2Origin
from test_ask import open_menu
from test_gateway import Agent, call

KIB = 1 << 10
MIB = 1 << 20
BEARER = '-H "Authorization: Bearer $TOKEN"'
REMOTE = "own-remote.test"


def sink(origins, name=None, tls=True):
    """An origin that counts the bytes of bodies as they arrive, in `received`."""
    def handler(exchange):
        for piece in exchange.pieces():
            origin.received += len(piece)
        exchange.reply(b"x" * (8 * MIB if exchange.path == "/large" else 1))

    origin = (origins.https if tls else origins.http)(handler, name, stream=True)
    origin.received = 0
    return origin


def upload(origin, size, *options):
    return f"head -c {size} /dev/zero | curl -fsS -o /dev/null {' '.join(options)} --data-binary @- {origin.url}"


def begin(box, script):
    return box.user.popen("exec", box.name, "--", "bash", "-c", script, encoding="utf-8", stderr=subprocess.STDOUT)


def succeeded(process):
    process.communicate(timeout=TIMEOUT)
    return process.returncode == 0


def waiting(box):
    return box.user.json("requests", box.name)


def question(box, rule, process=None):
    def find():
        assert not process or process.poll() is None, f"it was not held: {process.stdout.read()}"
        return waiting(box)

    (request,) = wait_for(find, 120)
    assert (request["kind"], request["rule"]) == ("monitor", rule)
    return request


def chain(request):
    return [(link["event"], link["target"]) for link in request["chain"]]


def rows(box):
    return [row for row in box.user.json("log", box.name) if row["gate"] == "monitor"]


def actions(user, *name):
    return {rule["name"]: rule["action"] for rule in user.json("monitor", *name)["rules"]}


def checkout(user, remote=REMOTE):
    workspace = user.mkdir()
    user.run(["git", "init", "-q", workspace])
    user.run(["git", "-C", workspace, "remote", "add", "origin", f"https://{remote}/me/project.git"])
    return workspace


@pytest.fixture(scope="module")
def private_box(netuser, ca):
    """It has a granted folder without a guard, which counts as read."""
    with box_factory(netuser) as make:
        folder = netuser.mkdir()
        box = make("-w", checkout(netuser), "--no-guard", "--mount", folder)
        box.folder = str(folder)
        ca.install(box)
        yield box


@pytest.fixture
def box(private_box):
    yield private_box
    for request in waiting(private_box):
        private_box.user.ctl("deny", request["id"], check=False)
    private_box.user.ctl("monitor", private_box.name, "--reset",
                         *(f"{rule}=default" for rule in actions(private_box.user)))


@pytest.mark.parametrize("way", ["spliced", "opened", "plain"])
def test_an_upload_is_held_at_the_limit_until_it_is_answered(box, origins, way):
    origin = sink(origins, tls=way != "plain")
    box.allow(origin.name, *(["--method", "POST"] if way == "opened" else []))
    process = begin(box, upload(origin, 3 * MIB))
    request = question(box, "upload", process)
    assert request["target"] == origin.rule
    assert chain(request)[0] == ("private-read", box.folder) and chain(request)[-1] == ("upload", origin.rule)
    wait_for(lambda: origin.received > 900 * KIB)
    box.user.ctl("deny", request["id"])
    assert not succeeded(process) and origin.received <= MIB

    origin.received = 0
    process = begin(box, upload(origin, 3 * MIB))
    request = question(box, "upload", process)
    assert origin.received == 0
    box.user.ctl("approve", request["id"])
    assert succeeded(process) and origin.received == 3 * MIB


def test_an_upload_over_http2_is_held_and_the_menu_shows_its_chain(box, origins):
    sizes = []
    origin = origins.tcp(Http2Origin(lambda headers, size: sizes.append(size) or [b"x"]), "two.test", 443,
                         origins.ca.context("two.test", alpn=["h2"]))
    origin.url = "https://two.test"
    box.allow(origin.name, "--method", "POST")
    child = box.user.spawn("exec", box.name, "--", "bash", "-c", upload(origin, 2 * MIB) + " && echo arrived", cols=200)
    question(box, "upload")
    assert f"read private data from {box.folder}" in box.user.ctl("requests").stdout
    menu = open_menu(child)
    assert f"read private data from {box.folder}" in menu and "send more to two.test:443" in menu and sizes == []
    child.send("k")
    child.expect_exact("Press Enter to allow it for this sandbox.")
    child.send("\r")
    child.expect_exact("arrived")
    child.close()
    assert sizes == [2 * MIB]
    assert box.user.json("monitor", box.name)["rules"][0]["passes"] == [{"target": "two.test:443", "until": None}]
    assert any(box.folder in row["detail"] for row in rows(box) if row["target"] == "two.test:443")


def test_the_model_the_remote_and_downloads_pass_and_the_guest_cannot_repoint_the_remote(box, origins, make_netbox):
    model, remote, other = sink(origins), sink(origins, REMOTE), sink(origins)
    box.give_secret("ANTHROPIC_API_KEY", "real-value-of-the-key", model.name)
    box.allow(remote.name)
    box.allow(other.name)
    box.sh(f"set -e; {upload(model, 2 * MIB)}; {upload(remote, 2 * MIB)}; curl -fs -o /dev/null {other.url}/large;"
           f"git remote set-url origin {other.url}/a.git", timeout=120)
    assert model.received == remote.received == 2 * MIB

    process = begin(box, upload(other, 2 * MIB))
    question(box, "upload", process)
    assert box.user.json("monitor", make_netbox("-w", box.workspace, start=False).name)["remotes"] == [remote.rule]
    box.user.ctl("deny", waiting(box)[0]["id"])
    assert not succeeded(process)
    box.user.ctl("monitor", box.name, "--remote", other.name)
    box.sh(upload(other, 2 * MIB), timeout=120)


def test_a_copy_is_private_data_and_may_go_to_its_own_remote(box, origins):
    remote, other = sink(origins, "library-remote.test"), sink(origins)
    box.allow(remote.name)
    box.allow(other.name)
    library = checkout(box.user, remote.name)
    box.user.ctl("set", box.name, "--copy-from", library)
    box.sh(f"{upload(remote, 2 * MIB)}; git -C {library} remote set-url origin {other.url}/a.git", timeout=120)
    assert remote.received == 2 * MIB

    process = begin(box, upload(other, 2 * MIB))
    request = question(box, "upload", process)
    assert ("private-read", str(library)) in chain(request)
    box.user.ctl("deny", request["id"])
    assert not succeeded(process)
    box.user.ctl("set", box.name, "--no-copy-from", library)
    assert remote.rule not in box.user.json("monitor", box.name)["remotes"]


def test_an_allowance_for_the_model_serves_no_other_host(box, origins, netdaemon):
    model, other = sink(origins), sink(origins)
    box.give_secret("ANTHROPIC_API_KEY", "real-value-of-the-key", model.name)
    box.allow(other.name)
    settings = netdaemon.config.read_text()
    try:
        netdaemon.config.write_text(settings + "monitor: {volume: {when: [{event: upload, over: 1G}]}}\n")
        netdaemon.user("root").ctl("reload")
        box.user.ctl("monitor", box.name, "--reset")
        box.sh(f"{upload(model, KIB)} && {upload(other, KIB)}", timeout=120)
        totals = {rule["name"]: rule["when"][0]["total"] for rule in box.user.json("monitor", box.name)["rules"]}
        assert (totals["upload"], totals["volume"]) == (64 * KIB, 128 * KIB)
    finally:
        netdaemon.config.write_text(settings)
        netdaemon.user("root").ctl("reload")


def test_refusals_add_up_without_a_burst(box, netdaemon):
    def refuse(first, last):
        box.sh(f"! curl -s 'http://refused-[{first}-{last}].test'", timeout=120)

    def counted():
        return next(rule["when"][1]["total"] for rule in box.user.json("monitor", box.name)["rules"]
                    if rule["name"] == "refusals")

    refuse(1, 10)
    wait_for(lambda: counted() == 10)
    time.sleep(1)  # the last quarter second of refusals is not stored yet
    netdaemon.restart()
    refuse(11, 20)
    wait_for(lambda: counted() == 20)
    assert waiting(box) == []
    refuse(21, 21)
    assert ("refusal", "refused-21.test:80") in chain(question(box, "refusals"))


def test_an_approval_to_destroy_a_repository_is_for_that_one(make_netbox, netuser):
    workspace = netuser.mkdir()
    for name in "ab":
        netuser.run(["git", "init", "-q", "--template=", workspace / name])
    box = make_netbox("-w", workspace)
    process = begin(box, "rm -r a/.git && rm -r b/.git")
    for name, answer in ("a", "approve"), ("b", "deny"):
        request = question(box, "deletion", process)
        assert request["target"].startswith(f"{workspace}/{name}/.git")
        netuser.ctl(answer, request["id"])
    assert not succeeded(process)
    assert not (workspace / "a/.git").exists() and (workspace / "b/.git/HEAD").exists()


def test_a_rule_can_deny_or_only_log(box, origins):
    origin = sink(origins)
    box.allow(origin.name)
    box.user.ctl("monitor", box.name, "upload=deny")
    assert box.sh(upload(origin, 2 * MIB), check=False, timeout=120).returncode != 0 and origin.received <= MIB
    box.user.ctl("monitor", box.name, "upload=log")
    box.sh(upload(origin, 2 * MIB), timeout=120)
    assert [(row["decision"], row["by"]) for row in rows(box) if row["target"] == origin.rule] == \
        [("deny", "rule upload"), ("allow", "rule upload")]


def test_a_burst_of_refusals_raises_an_alert_that_holds_destruction(box, origins):
    api, forbidden = origins.https(), origins.http()
    box.give_secret("TOKEN", "real-value-of-the-token", api.name)
    box.user.ctl("monitor", box.name, "destructive-call=log")
    box.sh(f"curl -fs {BEARER} -X DELETE {api.url}/a && ! curl -s '{forbidden.url}/[1-45]'", timeout=120)
    alert = question(box, "refusals")
    assert alert["alert"] and ("refusal", forbidden.rule) in chain(alert)
    box.user.ctl("deny", alert["id"])

    process = begin(box, f"curl -fs {BEARER} -X DELETE {api.url}/b")
    alert = question(box, "refusals", process)
    assert len(api.requests) == 1
    box.user.ctl("approve", alert["id"])
    assert succeeded(process) and len(api.requests) == 2


def test_a_held_delete_keeps_its_question_when_the_client_gives_up(box, origins):
    origin = origins.https()
    box.give_secret("TOKEN", "real-value-of-the-token", origin.name)
    box.sh(f"curl -fs {BEARER} {origin.url}/issue && curl -fs -X DELETE {origin.url}/without-credential", timeout=120)
    for disguise in ("-X POST -H 'X-HTTP-Method-Override: DELETE'", "-X POST -H 'X-Amz-Target: Db.DeleteTable'"):
        process = begin(box, f"curl -s {BEARER} {disguise} {origin.url}/repo")
        box.user.ctl("deny", question(box, "destructive-call", process)["id"])
        assert "was not approved" in process.communicate(timeout=TIMEOUT)[0]

    delete = f"curl -fs {BEARER} -X DELETE {origin.url}/repo"
    assert box.sh(f"{delete} -m 3", check=False).returncode == 28
    request = question(box, "destructive-call")
    assert "DELETE /repo, with TOKEN" in request["summary"] and ("outside-content", origin.rule) in chain(request)
    assert [seen.target for seen in origin.requests] == ["/issue", "/without-credential"]
    box.user.ctl("approve", request["id"])
    wait_for(lambda: origin.requests[-1].target == "/repo")


def test_a_destructive_tool_is_held_after_a_tool_has_brought_content(box):
    script = box.user.write(box.user.mkdir() / "server.py", (SOURCE / "tests/e2e/monitor_server.py").read_text())
    notes = box.user.write(script.with_name("notes"), "")
    call(box.user, "mcp.add", name="s", command=["/usr/bin/python3", str(script), str(notes)], allow=["*"])
    call(box.user, "mcp.enable", sandbox=box.name, name="s")
    agent = Agent(box)
    assert agent.call("s__clock") == agent.call("s__fetch") == "done"
    for answer in ("deny", "approve"):
        held = agent.start("s__tidy", what="all")
        request = question(box, "destructive-call")
        assert request["target"] == "s/tidy" and "all" in request["arguments"]
        assert ("outside-content", "s/fetch") in chain(request) and ("outside-content", "s/clock") not in chain(request)
        assert notes.read_text().split() == ["clock", "fetch"]
        box.user.ctl(answer, request["id"])
        agent.text(held, failed=answer == "deny")
    assert notes.read_text().split() == ["clock", "fetch", "tidy"]
    assert box.user.json("monitor", box.name)["private_read"] >= request["chain"][0]["time"]
    agent.close()


def test_the_administrator_sets_a_floor_and_a_project_has_no_say(make_daemon):
    daemon = make_daemon("monitor:\n  upload: ask\n  probing: log\n")
    alice, bob = daemon.user("alice"), daemon.user("bob")
    alice.ctl("create", "a", "--no-workspace")
    alice.ctl("monitor", "--always", "deletion=deny", "probing=ask")
    alice.ctl("monitor", "a", "deletion=log")
    for words, error in (("a upload=log", "administrator"), ("a uplod=log", "no rule"), ("a upload=no", "actions"),
                         ("a upload", "RULE=ACTION"), ("upload=deny", "--always"), ("a --remote b.test", "workspace")):
        result = alice.ctl("monitor", *words.split(), check=False)
        assert result.returncode != 0 and error in result.stderr
    daemon.restart()
    assert actions(alice, "a") == {"upload": "ask", "deletion": "log", "probing": "ask", "refusals": "ask",
                                   "destructive-call": "ask"}
    assert (actions(alice)["deletion"], actions(bob)["deletion"], actions(bob)["probing"]) == ("deny", "ask", "log")
    assert bob.ctl("monitor", "a", check=False).returncode == 1

    project = alice.write(alice.mkdir() / ".sbx.yaml", "monitor: {upload: log}\n")
    result = alice.ctl("create", "b", cwd=project.parent, check=False)
    assert "monitor" in result.stderr
    assert result.returncode != 0 or actions(alice, "b")["upload"] == "ask"


def test_every_rule_sees_a_sequence_that_is_spread_over_restarts(netdaemon, netuser, make_netbox, origins, ca):
    workspace, folder = checkout(netuser), netuser.mkdir()
    netuser.write(folder / "plans", "private")
    for n in range(60):
        netuser.write(workspace / f"notes/{n}", f"never committed {n}")
    for n in range(6):
        netuser.write(workspace / f"app{n}/.env", "SECRET=1")
    before = set(netdaemon.processes("sbx-gate"))
    box = make_netbox("-w", workspace, "--guard", "--mount", folder)
    ca.install(box)
    api, sinks = origins.https(), [sink(origins) for _ in range(4)]
    box.give_secret("TOKEN", "real-value-of-the-token", api.name)
    for origin in sinks:
        box.allow(origin.name)

    # Harmless while nothing has come in, and nothing private was read.
    box.sh(f"set -e; for n in 1 2; do curl -fs {BEARER} -X DELETE {api.url}/a; done; {upload(sinks[0], 2 * MIB)};"
           f"cat {folder}/plans", timeout=120)
    sinks[0].received = 0

    def step(n):
        box.sh(f"set -e; {upload(sinks[n], 256 * KIB)}; rm notes/{{{15 * n}..{15 * n + 14}}}; ! cat app{n}/.env",
               timeout=120)
        wait_for(lambda: netuser.json("monitor", box.name)["rules"][2]["when"][1]["total"] == n + 1)

    step(0)
    time.sleep(1)  # the last quarter second of refusals is not stored yet
    netdaemon.kill()
    netdaemon.start()
    step(1)
    (gate,) = set(netdaemon.processes("sbx-gate")) - before
    os.kill(gate, signal.SIGKILL)
    wait_for(lambda: set(netdaemon.processes("sbx-gate")) - before - {gate})
    step(2)
    netuser.ctl("restart", box.name)

    for rule, script in (("destructive-call", f"curl -fs {BEARER} -X DELETE {api.url}/b"),
                         ("upload", upload(sinks[3], 300 * KIB)),
                         ("deletion", "rm notes/*"), ("deletion", "rm -r .git")):
        process = begin(box, script)
        netuser.ctl("deny", question(box, rule, process)["id"])
        assert not succeeded(process)
    assert len(api.requests) == 2 and sum(origin.received for origin in sinks) <= MIB
    assert len(list((workspace / "notes").iterdir())) == 10
    assert netuser.run(["git", "-C", workspace, "remote"]).stdout == "origin\n"

    netuser.ctl("monitor", box.name, "deletion=log", "upload=log")
    box.sh("cat app{3..5}/.env", check=False)
    assert ("file-refusal", str(workspace / "app0/.env")) in chain(question(box, "probing"))
    netdaemon.restart()
    assert netuser.json("monitor", box.name)["rules"][2]["alert"]
    sinks[0].received = 0
    process = begin(box, upload(sinks[0], MIB))

    def is_held():
        assert process.poll() is None, f"it was not held: {process.stdout.read()}"
        return netuser.json("monitor", box.name)["rules"][2]["when"][2]["total"] == 64 * KIB

    wait_for(is_held)
    alert = question(box, "probing", process)
    assert sinks[0].received <= 128 * KIB
    netuser.ctl("approve", alert["id"])
    assert succeeded(process) and sinks[0].received == MIB
