"""sbxctl --host: a laptop that reaches sbxd through a real sshd. ann is alice on the server, and ben is bob."""
import contextlib
import hashlib
import json
import os
import shutil
import subprocess
import time
from urllib.parse import parse_qsl, urlsplit

import pytest
from conftest import daemon_factory
from harness import PREFIX, SOURCE, TIMEOUT, wait_for
from issuer import Issuer
from laptop import Laptop, Server
from places import QUIET_SECONDS, Desktop
from test_dashboard import OVERVIEW, Terminal
from test_ports import SERVER

NAME = "shop"
# Opens that many connections at once to the echo server, and prints how many gave back what they were sent.
ECHO_CLIENTS = """
import concurrent.futures, os, socket, sys
def echo(_):
    with socket.create_connection(("localhost", int(sys.argv[1])), 120) as link:
        data = os.urandom(20000)
        link.sendall(b"echo\\n" + data)
        link.shutdown(socket.SHUT_WR)
        return link.makefile("rb").read() == data
with concurrent.futures.ThreadPoolExecutor(int(sys.argv[2])) as pool:
    print(sum(pool.map(echo, range(int(sys.argv[2])))))
"""


@pytest.fixture(scope="module")
def server(ca):
    with daemon_factory() as make:
        daemon = make("quotas: {users: {bob: {sandboxes: 1, cpus: 1}}}", env={"SSL_CERT_FILE": str(ca.path)})
        with Server(daemon) as server:
            yield server.start()


@pytest.fixture(scope="module")
def laptop(server):
    with Laptop(server) as laptop:
        yield laptop.open()


@pytest.fixture(scope="module")
def alice(server):
    return server.daemon.user("alice")


@pytest.fixture(scope="module")
def ann(laptop):
    return laptop.add_user("ann", "alice")


@pytest.fixture(scope="module")
def ben(laptop):
    return laptop.add_user("ben", "bob")


@pytest.fixture(scope="module")
def project(ann):
    """A folder of the laptop, whose sandbox runs."""
    folder = ann.write(f"{NAME}/notes.txt", "one\n").parent
    ann.write(folder / ".env", "KEY=laptop\n")
    ann.write(".gitconfig", "[user]\nname = Ann Laptop\n")
    ann.ctl("run", "--cpus", "1", "--", "perl", "-e", SERVER, "127.0.0.1", "3000", cwd=folder)
    return folder


@pytest.fixture(autouse=True)
def only_the_project_stays(laptop, alice):
    yield
    laptop.wire.plugged = True
    for sandbox in alice.json("ls"):
        if sandbox["name"] != NAME:
            alice.ctl("rm", "-f", sandbox["name"])


def sh(user, script, **options):
    return user.ctl("exec", NAME, "--", "bash", "-c", script, **options)


def failure(user, *args, status=1, **options):
    result = user.ctl(*args, check=False, **options)
    assert result.returncode == status, result.stderr
    return result.stderr


def names(user, **options):
    return [sandbox["name"] for sandbox in user.json("ls", **options)]


def grants(user, name):
    return {grant["path"]: grant["writable"] for grant in user.json("show", name)["grants"]}


def fetch(user, port):
    """The page, or None."""
    result = user.run(["curl", "-s", "--max-time", "120", f"http://localhost:{port}/"], check=False)
    assert result.returncode != 28, "the connection was neither served nor refused"
    return result.stdout if result.returncode == 0 else None


def running_session(user):
    return [each["id"] for each in user.json("show", NAME)["sessions"] if each["state"] == "running"][-1]


# Logging in


def test_each_user_is_their_own_account_on_the_server(server, alice, ann, ben):
    assert "cannot reach sbxd" in failure(ann, "--host=", "--socket", server.daemon.socket, "ls")
    assert ann.run(["test", "-e", alice.home], check=False).returncode == 1

    ann.ctl("--host", "alice@box", "create", "hers", "--no-workspace", env={"SBX_HOST": None})
    ben.ctl("create", "his", "--no-workspace")
    assert "hers" in names(alice) and names(ann) == names(alice)
    assert names(ben) == names(server.daemon.user("bob")) == ["his"]
    assert "hers" in failure(ben, "rm", "-f", "hers")
    assert "Permission denied (publickey)" in failure(ben, "--host", "alice@box", "ls")

    link = ann.ctl("remote", "open").stdout.strip()
    call = ('import socket, sys; link = socket.socket(socket.AF_UNIX); link.connect(sys.argv[1]); '
            'link.sendall(b\'{"jsonrpc": "2.0", "id": 1, "method": "sandbox.list"}\\n\'); '
            'print(link.makefile().readline())')
    assert "hers" in ann.run(["/usr/bin/python3", "-c", call, link]).stdout
    assert "PermissionError" in ben.run(["/usr/bin/python3", "-c", call, link], check=False).stderr
    ben.ctl("rm", "-f", "his")


def test_a_quota_holds_through_the_link(ben):
    assert "quota" in failure(ben, "create", "large", "--no-workspace", "--cpus", "2")
    ben.ctl("create", "first", "--no-workspace")
    assert "quota" in failure(ben, "create", "second", "--no-workspace")
    assert names(ben) == ["first"]
    assert "sandboxes" in ben.ctl("quota").stdout
    ben.ctl("rm", "-f", "first")


def test_commands_share_one_login(server, ann):
    ann.ctl("remote", "close")
    before = server.logins()
    commands = [ann.popen("ls") for _ in range(12)]
    assert [(command.communicate(timeout=TIMEOUT)[1], command.returncode) for command in commands] == [(b"", 0)] * 12
    assert "answers at alice@box" in ann.ctl("doctor", check=False).stdout
    assert server.logins() == before + 1


def test_ssh_asks_at_the_terminal_and_only_once(server, laptop):
    cy = laptop.add_user("cy", "alice", passphrase="open sesame", knows_host=False)
    assert "Host key verification failed" in failure(cy, "ls")
    before = server.logins()

    with contextlib.closing(cy.spawn("version")) as terminal:
        terminal.expect("continue connecting")
        terminal.sendline("yes")
        terminal.expect("passphrase")
        terminal.sendline("open sesame")
        terminal.expect(r"sbxd \d")
    cy.ctl("ls")
    assert server.logins() == before + 1
    cy.ctl("remote", "close")
    assert "Permission denied" in failure(cy, "ls")


@pytest.mark.parametrize("host", ["-oProxyCommand=true", "alice@-box", "a b", "alice@", "box;true", "x" * 256])
def test_a_bad_host_is_refused(ann, host):
    assert "is not a host for ssh" in failure(ann, f"--host={host}", "ls", status=2)


def test_a_failure_names_its_hop(server, laptop, ann):
    assert "Connection refused" in failure(ann, "--host", "alice@box:1", "ls")
    ann.ctl("--host", f"alice@box:{laptop.wire.port}", "ls")
    assert "on alice@box: cannot reach sbxd at /run/no sbxd's" in failure(ann, "--socket", "/run/no sbxd's", "ls")

    said = failure(ann, "--socket", "/run/other", "ls", env={"SBX_HOST_SBXCTL": "/opt/absent"})
    assert "sbxctl did not start on alice@box" in said and "SBX_HOST_SBXCTL" in said
    assert "cannot run ssh" in failure(ann, "--socket", "/run/third", "ls", env={"PATH": "/usr/sbin:" + str(
        link_programs(ann, "sh", "nsenter", "env", "setpriv", "setsid"))})

    outsider = laptop.add_user("cat", "carol")
    assert "group sbx" in failure(outsider, "ls")
    assert "group sbx" in outsider.ctl("doctor", check=False).stdout

    exposed = ann.mkdir("r/sbx-remote")
    assert "only you can use" in failure(ann, "ls", env={"XDG_RUNTIME_DIR": exposed.parent})


def test_the_folder_of_the_laptops_sbxctl_is_not_searched_on_the_server(laptop, ann):
    folder = laptop.folder / "on-both"
    folder.mkdir(0o755)
    sbxctl = shutil.copy(f"{PREFIX}/bin/sbxctl", folder)
    (folder / "neighbour").symlink_to(sbxctl)

    def ls(program):
        ann.ctl("remote", "close")
        return ann.run([sbxctl, "ls"], env={"SBX_HOST_SBXCTL": program}, check=False)

    assert "sbxctl did not start on alice@box" in ls("neighbour").stderr
    assert ls(folder / "neighbour").returncode == 0
    ann.ctl("remote", "close")


def link_programs(user, *programs):
    folder = user.mkdir()
    for program in programs:
        (folder / program).symlink_to(f"/usr/bin/{program}")
    return folder


# Whose files a path means


def test_run_sends_the_folder_and_apply_brings_the_changes_back(alice, ann, project):
    assert alice.run(["test", "-r", project], check=False).returncode == 1
    again = ann.ctl("run", "--", "sh", "-c", "pwd; ls -A; git config user.name; echo two >>notes.txt", cwd=project)
    assert again.stdout.splitlines() == [str(project), "notes.txt", "Ann Laptop"]
    assert names(ann) == [NAME] and grants(ann, NAME) == {}

    assert "+two" in ann.ctl("diff", ".", cwd=project).stdout
    assert (project / "notes.txt").read_text() == "one\n"
    ann.ctl("apply", ".", cwd=project)
    assert (project / "notes.txt").read_text() == "one\ntwo\n"


def test_streams_and_status_pass_unchanged(ann, project):
    data = os.urandom(3 << 20)
    result = sh(ann, "cat; echo done >&2; exit 7", input=data, check=False)
    assert (result.stdout == data, result.stderr, result.returncode) == (True, b"done\n", 7)


def test_shared_folders_are_the_servers(alice, ann, project):
    work, docs, data = alice.mkdir(), alice.mkdir(), alice.mkdir()
    (alice.home / f"{work.name}-link").symlink_to(work)
    config = ann.write("settings/sbx/config.yaml", f"defaults: {{mounts: ['~/{data.name}']}}").parents[1]
    ann.ctl("create", "far", "-w", f"~/{work.name}-link", "--mount", f"{docs}:rw", env={"XDG_CONFIG_HOME": config})
    assert grants(ann, "far") == {str(work): True, str(docs): True, str(data): False}

    alice.write(docs / "spec", "from the server")
    ann.ctl("grant", NAME, f"~/{docs.name}")
    assert sh(ann, f"cat {docs}/spec").stdout == "from the server"
    ann.ctl("revoke", NAME, f"~/{docs.name}")
    assert grants(ann, NAME) == {}

    assert "has to be a path on alice@box" in failure(ann, "grant", NAME, "../docs", status=2)
    assert "has to be a path on alice@box" in failure(ann, "run", "-w", ".", status=2, cwd=project)
    said = failure(ann, "grant", NAME, "/home/ann/docs")
    assert "on alice@box" in said and "--copy-from" in said


@pytest.mark.slow
def test_one_path_on_both_machines_is_two_folders(alice, ann):
    """Here the two really are one, which the client cannot know."""
    folder = ann.laptop.folder / "twin"
    alice.mkdir(folder)
    ann.ctl("create", "shares", "-w", folder)
    assert "this folder has no sandbox" in failure(ann, "show", ".", cwd=folder)
    assert alice.json("show", ".", cwd=folder)["name"] == "shares"


@pytest.mark.slow
def test_a_servers_project_file_is_read_there(alice, ann):
    work = alice.mkdir()
    file = alice.write(work / ".sbx.yaml", "offline: true\n")
    assert f"sbxctl accept --on-server {file}" in ann.ctl("create", "far", "-w", work).stderr
    assert not ann.json("show", "far")["offline"]
    ann.ctl("accept", "--on-server", file, "--sha256", hashlib.sha256(file.read_bytes()).hexdigest())
    assert ann.json("show", "far")["offline"]

    alice.write(file, "copy: true\n")
    ann.ctl("accept", "--on-server", file, "--sha256", hashlib.sha256(file.read_bytes()).hexdigest())
    assert "is a folder of alice@box" in failure(ann, "create", "other", "-w", work)
    file.unlink()
    assert "is a folder of alice@box" in failure(ann, "create", "other", "-w", work)
    ann.ctl("create", "shared", "-w", work, "--no-copy")
    assert grants(ann, "shared") == {str(work): True}
    assert "only as a copy" in failure(ann, "create", "other", "--no-copy", status=2)

    alice.write(file, b"label: \0\xff")
    assert "not UTF-8 text" in failure(ann, "create", "other", "-w", work)


def test_secrets_and_mcp_servers_live_on_the_server(server, alice, ann):
    ann.ctl("--host", "alice@box", "secret", "set", "WIKI", "--host", "wiki.test", input="v", env={"SBX_HOST": None})
    assert "wiki.test" in json.dumps(alice.json("secret", "ls"))

    program = server.folder / "only-on-the-server"
    program.write_text("#!/usr/bin/python3\n" + (SOURCE / "tests/e2e/monitor_server.py").read_text())
    program.chmod(0o755)
    assert str(program) in ann.ctl("mcp", "add", "far", "--", program.name).stderr
    assert "clock" in ann.ctl("mcp", "tools", "far").stdout

    local = ann.write("tool", "#!/bin/sh\n")
    local.chmod(0o755)
    assert "on alice@box" in failure(ann, "mcp", "add", "near", "--", local)
    assert "has to be a path on alice@box" in failure(ann, "mcp", "add", "near", "--", "./tool", status=2)


@pytest.mark.slow
def test_a_sign_in_returns_to_the_laptop(alice, ann, origins, ca):
    with alice.rpc() as rpc:
        issuer = Issuer(origins, next(each["issuer"] for each in rpc.call("agent.list") if each["name"] == "claude"))
    browser = ann.write("browser", '#!/bin/sh\necho "$1" >~/address.new; mv ~/address.new ~/address\n')
    browser.chmod(0o755)
    with ann.popen("login", "claude", "--lan", env={"BROWSER": browser}, stdin=subprocess.PIPE) as login:
        wait_for((ann.home / "address").exists)
        # The laptop has no way to the issuer, so that part of its browser's work is done from here.
        callback = alice.run(["curl", "-so", "/dev/null", "-w", "%{redirect_url}", "--cacert", ca.path,
                              (ann.home / "address").read_text().strip()]).stdout
        assert "code" in dict(parse_qsl(urlsplit(callback).query))
        ann.run(["curl", "-s", callback])
        assert login.wait(TIMEOUT) == 0, login.stderr.read()
    assert issuer.grants == ["authorization_code"]
    assert "CLAUDE_CODE_OAUTH_TOKEN" in [secret["name"] for secret in alice.json("secret", "ls")]


# Ports, cp and ssh


def test_a_port_opens_on_the_laptop_for_its_owner(server, laptop, alice, ann, ben, project):
    ann.ctl("port", NAME, "24000:3000")
    assert (fetch(ann, 24000), fetch(ben, 24000), fetch(alice, 24000)) == ("port 3000", None, None)
    before = server.logins()
    assert ann.run(["/usr/bin/python3", "-c", ECHO_CLIENTS, "24000", "80"]).stdout == "80\n"
    assert server.logins() == before

    ann.ctl("port", NAME, "24000:3000", "--shared")
    assert fetch(ben, 24000) == "port 3000"
    with laptop.listen(24001):
        assert "in use" in failure(ann, "port", NAME, "24001:3000")
    assert "privileged" in failure(ann, "port", NAME, "80:3000")
    assert "absent" in failure(ann, "port", "absent", "24001:3000")
    assert [(port["host_port"], port["problem"]) for port in ann.json("port", NAME)] == [(24000, None)]

    ann.ctl("port", NAME, "24000", "--rm")
    assert fetch(ann, 24000) is None and ann.json("port", NAME) == []
    laptop.listen(24000).close()
    laptop.listen(24001).close()


def test_a_port_outlasts_the_link_the_carrier_and_sbxd(server, laptop, alice, ann, project):
    ann.ctl("port", NAME, "24002:3000")
    laptop.wire.cut()
    wait_for(lambda: fetch(ann, 24002))
    server.daemon.restart()
    wait_for(lambda: fetch(ann, 24002))

    ann.ctl("remote", "close")
    with laptop.listen(24002):
        assert "in use" in ann.json("port", NAME)[0]["problem"]
    wait_for(lambda: fetch(ann, 24002))

    with alice.rpc() as rpc:
        rpc.call("port.add", sandbox=NAME, port=3000, host_port=24003, remote=True)
    assert "not on this machine" in ann.ctl("port", NAME).stdout and fetch(ann, 24003) is None
    for port in "24002", "24003":
        alice.ctl("port", NAME, port, "--rm")
    wait_for(lambda: ann.run(["ss", "-Hltn", "sport = 24002"]).stdout == "")


def test_cp_is_on_the_laptop_and_a_dropped_link_damages_nothing(laptop, ann, project):
    data = os.urandom(4 << 20)
    source, target = ann.write("out.bin", data), ann.write("back.bin", "old")
    ann.ctl("cp", source, f"{NAME}:/tmp/data")

    ann.write(source, os.urandom(len(data)))
    for ends in (source, f"{NAME}:/tmp/data"), (f"{NAME}:/tmp/data", target):
        ann.ctl("ls")
        laptop.wire.cut_after = 1 << 20
        assert "the SSH link to alice@box dropped" in failure(ann, "cp", *ends)
    assert target.read_text() == "old"

    ann.ctl("cp", f"{NAME}:/tmp/data", target)
    assert target.read_bytes() == data


def test_ssh_reaches_a_remote_sandbox(ann, project):
    ann.ctl("ssh-config", "--install")
    assert ann.run(["ssh", f"{NAME}.sbx", "id -un"], env={"SBX_HOST": None}).stdout == "agent\n"


# Answering


def ask_for_folder(user, folder):
    return user.ctl("exec", "-d", NAME, "--", "sbx-agent", "request-folder", folder).stdout.strip()


def test_desktop_prompts_follow_the_link(laptop, alice, ann, project):
    with Desktop(ann) as desktop:
        desktop.open().start_dunst()
        desktop.start_notifier()
        laptop.wire.plugged = False
        laptop.wire.cut()
        wait_for(lambda: "Waiting for sbxd at alice@box" in desktop.log("notify.log"))
        folder = alice.mkdir()
        session = ask_for_folder(alice, folder)

        laptop.wire.plugged = True
        desktop.press(desktop.prompt(folder.name), "allow")
        alice.ctl("wait", NAME, session)


def test_the_dashboard_reconnects_and_answers(laptop, alice, ann, project):
    terminal = Terminal(ann)
    try:
        terminal.open(project)
        terminal.see(NAME)
        laptop.wire.plugged = False
        laptop.wire.cut()
        terminal.see("Out of date", "alice@box")
        laptop.wire.plugged = True
        terminal.see(OVERVIEW, NAME, without=["Out of date"])

        folder = alice.mkdir()
        session = ask_for_folder(alice, folder)
        terminal.see("request waits")
        terminal.press("Tab")
        terminal.see(str(folder), "n deny")
        time.sleep(2 * QUIET_SECONDS)
        terminal.press("a", "Enter")
        wait_for(lambda: not alice.json("requests"))
        alice.ctl("wait", NAME, session)
    finally:
        terminal.tmux("kill-server", check=False)


@pytest.mark.slow
def test_the_dashboard_opens_a_shell_and_offers_a_copy(ann, project):
    terminal = Terminal(ann)
    try:
        terminal.open(project)
        terminal.see(NAME)
        terminal.press("t")
        terminal.see("agent@")
        terminal.command("exit")
        terminal.see(OVERVIEW)

        terminal.press("n")
        terminal.see("What is it called?")
        terminal.press("C-u", "second")
        for prompt in "Which agents", "Which toolsets", "Which secrets", "Which folders", "Which hosts", "How large":
            terminal.step(prompt)
        assert "A copy of" in terminal.step("Is this right?")
        terminal.press("Enter")
        wait_for(lambda: [copy for sandbox in ann.json("ls") if sandbox["name"] == "second"
                          for copy in sandbox["copies"] if copy["sent"] and copy["path"] == str(project)], TIMEOUT)
    finally:
        terminal.tmux("kill-server", check=False)


# A link that drops


def test_a_dropped_link_is_named_and_attach_picks_up_again(laptop, alice, ann, project):
    with contextlib.closing(ann.spawn("exec", NAME, "--", "sh", "-c", "echo before; read word; echo got-$word; exit 3",
                                      cols=200)) as terminal:
        terminal.expect("before")
        session = running_session(alice)
        laptop.wire.plugged = False
        laptop.wire.cut()
        terminal.expect("the SSH link to alice@box dropped")
        terminal.expect(f"sbxctl --host alice@box attach {NAME} {session}")
        assert terminal.wait() == 125
    assert "ssh could not log in to alice@box" in failure(ann, "ls")

    laptop.wire.plugged = True
    with contextlib.closing(ann.spawn("attach", NAME)) as terminal:
        terminal.expect("before")
        terminal.sendline("back")
        terminal.expect("got-back")
        assert terminal.wait() == 3


@pytest.mark.slow
def test_a_temporary_sandbox_outlives_the_link(laptop, alice, ann):
    with ann.popen("run", "--rm", "-n", "brief", "--no-workspace", "--no-host-config", "--cpus", "1", "--", "sh", "-c",
                   "echo started; exec sleep 1000") as run:
        assert run.stdout.readline() == b"started\n"
        laptop.wire.cut()
        said = run.communicate(timeout=TIMEOUT)[1].decode()
    assert run.returncode == 125 and "The session goes on" in said and "remove" not in said
    assert [session["state"] for session in ann.json("show", "brief")["sessions"]] == ["running"]


def test_a_closed_laptop_holds_up_no_session(laptop, alice, ann, project):
    """Nobody is told, and the session writes more than all the buffers on the way can hold."""
    script = "echo started; until test -e /tmp/closed; do sleep 0.2; done; head -c 30M /dev/zero; exit 4"
    with ann.popen("exec", NAME, "--", "sh", "-c", script) as command:
        assert command.stdout.readline() == b"started\n"
        session = running_session(alice)
        laptop.wire.fall_silent()
        sh(alice, "touch /tmp/closed")
        assert alice.ctl("wait", NAME, session, check=False).returncode == 4
        assert b"nothing was heard from the server" in command.communicate(timeout=TIMEOUT)[1]
    assert ann.ctl("wait", NAME, session, check=False).returncode == 4
