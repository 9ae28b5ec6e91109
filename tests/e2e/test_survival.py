"""Each process that serves a running sandbox is ended in turn, under a session that is using it."""
import os
import shutil
import signal
import subprocess
import time

import pytest
from conftest import daemon_factory
from harness import TIMEOUT, Box, wait_for
from test_gateway import Agent, Local
from test_ports import fetch, publish, serve

STEADY_S = 6  # a share that ends sooner is not made again by itself


class Shell:
    """An attached session that runs one command after another."""

    def __init__(self, box):
        self.client = box.user.popen("exec", box.name, "--", "bash", stdin=subprocess.PIPE, encoding="utf-8")
        self.run("trap '' PIPE")

    def run(self, command):
        """Its output, or None if it fails."""
        print(f"{{ {command}; }} </dev/null 2>/dev/null; echo \"#$?\"", file=self.client.stdin, flush=True)
        output = ""
        while "#" not in output:
            line = self.client.stdout.readline()
            assert line, self.client.stderr.read()
            output += line
        output, _, status = output.partition("#")
        return output if status == "0\n" else None

    def echoes(self, origin=None):
        """On a new connection to the origin, or on the one that is open."""
        return self.run((f"exec 4<>/dev/tcp/{origin.name}/{origin.port} && " if origin else "") +
                        "echo ping >&4 && head -n 1 <&4") == "ping\n"


class Folder:
    """A writable grant with a file and a hidden one, and the processes that were started for it."""

    def __init__(self, box):
        self.box, self.path = box, box.user.mkdir()
        self.file = box.user.write(self.path / "file", "")
        box.user.write(self.path / ".env", "secret")
        before = box.user.daemon.processes()
        box.user.ctl("grant", box.name, self.path, "--rw")
        self.processes = set(box.user.daemon.processes()) - set(before)
        self.granted = time.monotonic()

    def kill(self, name):
        pids = self.processes & set(self.box.user.daemon.processes(name))
        os.kill(max(pids), signal.SIGKILL)

    def await_replacement(self):
        """Without a command that would mend it."""
        wait_for(lambda: ("folder", "disconnect", str(self.path)) in logged(self.box))
        wait_for(lambda: [grant["live"] for grant in self.box.show()["grants"] if grant["path"] == str(self.path)]
                 == [True], 120)
        assert not self.processes & set(self.box.user.daemon.processes())

    def works_in(self, shell):
        before = self.file.read_text()
        return (shell.run(f"echo new >> {self.file}") == "" and self.file.read_text() == before + "new\n"
                and shell.run(f"cat {self.path}/.env") is None)


def echo(sock):
    while data := sock.recv(100):
        sock.sendall(data)


def logged(box):
    return [(row["gate"], row["action"], row["target"]) for row in box.user.json("log", box.name)]


def kill(daemon, name):
    [pid] = daemon.processes(name)
    os.kill(pid, signal.SIGKILL)
    wait_for(lambda: pid not in daemon.processes(name))


@pytest.fixture(scope="module")
def daemon():
    with daemon_factory() as make:
        yield make()


@pytest.fixture(scope="module")
def box(daemon):
    return Box(daemon.user("alice"))


@pytest.fixture(scope="module")
def origin(box, module_origins):
    made = module_origins.tcp(echo)
    box.allow(made.rule)
    return made


@pytest.fixture(scope="module")
def tools(box):
    return Local(box.user, allow=["*"]).enable(box)


@pytest.fixture
def shell(box):
    made = Shell(box)
    yield made
    made.client.kill()
    made.client.wait()


@pytest.fixture(scope="module")
def folders(box):
    """One for each name that a test asks for. They are made together, and so grow old together."""
    box.user.ctl("start", box.name)
    return {name: Folder(box) for name in ("sbxd", "sbx-guard", "virtiofsd")}


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_a_session_and_its_folders_rules_ports_and_tools_outlast_sbxd(daemon, box, folders, shell, origin, tools,
                                                                      module_origins, ending):
    user, folder, agent = box.user, folders["sbxd"], Agent(box)
    forbidden = module_origins.tcp(echo)
    guest_port = {"stop": 3000, "kill": 3001}[ending]
    port = publish(box, guest_port)
    serve(box, guest_port)
    server = agent.call(tools.tool("pid"))
    assert shell.run(f"exec 3>> {folder.file}") == "" and shell.echoes(origin)
    leaver = user.ctl("exec", box.name, "-d", "--", "sh", "-c",
                      f"until [ -e {ending} ]; do sleep 0.2; done; touch {ending}.seen; exit 9").stdout.strip()
    helpers = set(daemon.processes()) - {daemon.pid}

    getattr(daemon, ending)()
    try:
        assert folder.works_in(shell) and shell.echoes()
        user.write(box.workspace / ending, "")
        wait_for((box.workspace / f"{ending}.seen").exists)
    finally:
        daemon.start()

    assert user.ctl("wait", box.name, leaver, check=False).returncode == 9
    assert shell.run("echo open >&3") == "" and folder.file.read_text().endswith("open\n")
    assert folder.works_in(shell)
    assert shell.echoes() and shell.echoes(origin)
    assert not shell.echoes(forbidden) and forbidden.connections == 0
    assert fetch(user, port) == f"port {guest_port}"
    assert agent.call(tools.tool("pid")) == server
    assert set(daemon.processes()) - {daemon.pid} == helpers
    agent.close()
    shell.client.communicate("exit 7\n", TIMEOUT)
    assert shell.client.returncode == 7


def test_a_killed_gate_cuts_clients_and_connections_and_is_replaced(daemon, box, shell, origin):
    script = (f"exec 4<>/dev/tcp/{origin.name}/{origin.port}; echo ping >&4; head -n 1 <&4; touch connected;"
              "cat <&4 2>/dev/null; until [ -e gate-is-back ]; do sleep 0.1; done; echo survived; exit 3")
    session = box.user.ctl("exec", box.name, "-d", "--", "bash", "-c", script).stdout.strip()
    wait_for((box.workspace / "connected").exists)

    kill(daemon, "sbx-gate")
    assert shell.client.wait(TIMEOUT) == 125 and shell.client.stderr.read()
    wait_for(lambda: ("lifecycle", "disconnect", box.name) in logged(box))

    later = Shell(box)
    assert later.echoes(origin) and later.run("touch gate-is-back") == ""
    later.client.communicate(timeout=TIMEOUT)
    assert box.user.ctl("wait", box.name, session, check=False).returncode == 3
    assert box.user.ctl("output", box.name, session, check=False).stdout == "ping\nsurvived\n"


def test_a_killed_broker_takes_its_tool_servers_along_and_is_replaced(daemon, box, shell, origin, tools):
    agent = Agent(box)
    server, calls = int(agent.call(tools.tool("pid"))), len(tools.heard("tools/call"))
    assert shell.echoes(origin)
    call = agent.start(tools.tool("hang"))
    wait_for(lambda: len(tools.heard("tools/call")) > calls)

    kill(daemon, "sbx-broker")
    assert agent.text(call, failed=True)
    wait_for(lambda: any("sbx-broker ended" in row["detail"] for row in box.user.json("log", box.name)))
    wait_for(lambda: server not in daemon.processes())

    assert shell.echoes() and shell.echoes(origin)
    assert int(agent.call(tools.tool("pid"))) in daemon.processes()
    assert [params["name"] for params in tools.heard("tools/call")[calls:]] == ["hang", "pid"]
    agent.close()


@pytest.mark.parametrize("name", ["sbx-guard", "virtiofsd"])
def test_a_killed_file_server_or_guard_cuts_open_files_and_is_replaced(folders, shell, name):
    folder = folders[name]
    assert folder.works_in(shell) and shell.run(f"exec 3>> {folder.file}") == ""
    wait_for(lambda: time.monotonic() > folder.granted + STEADY_S)

    folder.kill(name)
    folder.await_replacement()
    assert shell.run("echo stale >&3") is None
    assert folder.works_in(shell) and "stale" not in folder.file.read_text()
    assert folders["sbxd"].works_in(shell)


def test_helpers_that_die_while_sbxd_is_away_are_replaced_when_it_is_back(daemon, box, shell):
    lost = {name: Folder(box) for name in ("sbx-guard", "virtiofsd")}
    daemon.kill()
    try:
        for name, folder in lost.items():
            folder.kill(name)
    finally:
        daemon.start()
    for folder in lost.values():
        folder.await_replacement()
        assert folder.works_in(shell)
        assert shell.run(f"grep -c {folder.path} /proc/mounts") == "1\n"


@pytest.mark.slow
def test_a_file_server_that_is_killed_in_the_middle_of_a_request_stops_the_sandbox_cleanly(box, shell):
    folder = Folder(box)
    [*_, server] = sorted(folder.processes & set(box.user.daemon.processes("virtiofsd")))
    os.kill(server, signal.SIGSTOP)
    assert shell.run(f"echo kept > ~/unflushed; (echo lost >> {folder.file} &) >/dev/null") == ""
    wait_for(lambda: time.monotonic() > folder.granted + STEADY_S)

    folder.kill("virtiofsd")
    assert wait_for(lambda: box.show()["problem"], 240).startswith("a file server ended")
    assert box.show()["state"] == "stopped" and shell.client.wait(TIMEOUT) != 0
    assert box.sh(f"cat ~/unflushed {folder.file}").stdout == "kept\n"


def test_a_killed_qemu_stops_the_sandbox_and_all_its_helpers(daemon, box, shell, origin):
    assert shell.echoes(origin) and shell.run("echo kept > ~/note && sync ~/note ~") == ""
    kill(daemon, "qemu")
    assert shell.client.wait(TIMEOUT) == 125 and shell.client.stderr.read().strip()
    wait_for(lambda: box.show()["state"] == "stopped")
    shown = box.show()
    assert "ended without being stopped" in shown["problem"] and shown["running_sessions"] == 0
    assert ("lifecycle", "stop", box.name) in logged(box)
    wait_for(lambda: daemon.processes() == [daemon.pid] and not any((daemon.state_dir / "vms").iterdir()))

    for grant in shown["grants"][2:]:
        box.user.ctl("revoke", box.name, grant["path"])  # for a quicker start
    assert box.sh("cat ~/note").stdout == "kept\n" and box.show()["problem"] is None


def test_a_vm_and_disks_that_go_while_sbxd_is_away_are_reported(daemon, box):
    box.user.ctl("start", box.name)
    daemon.kill()
    kill(daemon, "qemu")
    daemon.start()
    shown = box.show()
    assert shown["state"] == "stopped" and "ended while sbxd was not running" in shown["problem"]
    wait_for(lambda: daemon.processes() == [daemon.pid])

    shutil.rmtree(next((daemon.state_dir / "disks").iterdir()))
    assert box.show()["state"] == "missing"
    assert "disks are missing" in box.user.ctl("start", box.name, check=False).stderr
    box.user.ctl("rm", "-f", box.name)
    assert box.user.json("ls") == []
