"""`ssh NAME.sbx`, with OpenSSH's own programs and a guest that has no network."""
import os
import shutil
import signal
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pexpect
import pytest
from harness import TIMEOUT, wait_for

AWKWARD = "two \"words\" \\ 'and' $more #\nlines"
WEB_SERVER = r"""
use IO::Socket::IP;
my $listener = IO::Socket::IP->new(LocalHost => '127.0.0.1', LocalPort => 3000, Listen => 5, ReuseAddr => 1) or die;
for (1, 2) {
    my $client = $listener->accept;
    1 while <$client> =~ /\S/;
    print $client "HTTP/1.0 200 OK\r\n\r\nfrom the guest";
}
"""
# What many people have, and must not apply to a sandbox.
OWN_CONFIG = "Host *\n    ForwardAgent yes\n    User somebody\n"


def tool(user, *words, env=None, **options):
    """As an editor would run it: without the variables that name sbxd."""
    return user.run(words, env={"SBX_SOCKET": None, "PATH": "/usr/bin:/bin", **(env or {})}, **options)


def background(user, *words, **options):
    return subprocess.Popen(user.command(words), env=user.environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE,
                            stderr=subprocess.PIPE, text=True, **options)


def running(box):
    return [session for session in box.show()["sessions"] if session["state"] == "running"]


@pytest.fixture(scope="module")
def host(alice, box):
    alice.ctl("set", box.name, "--offline", "--env", f"AWKWARD={AWKWARD}")
    alice.write(".ssh/config", OWN_CONFIG)
    alice.ctl("ssh-config", "--install")
    yield f"{box.name}.sbx"
    shutil.rmtree(alice.home / ".ssh")


@pytest.fixture
def fresh(bob):
    """A user without ~/.ssh."""
    yield bob
    shutil.rmtree(bob.home / ".ssh", ignore_errors=True)


def test_a_login_is_like_any_session_and_asks_nothing(alice, box, host):
    (box.workspace / "note").write_text("shared")
    script = f'id; cat {box.workspace}/note; printf "|%s" "$AWKWARD" "$PATH" "$SSL_CERT_FILE" "${{!SBX_SSH@}}"'
    result = tool(alice, "ssh", host, f"{script}; cat; echo oops >&2; exit 7", input="|input", check=False)
    assert (result.returncode, result.stderr) == (7, "oops\n")
    assert result.stdout == box.sh(script).stdout + "|input"
    assert f"shared|{AWKWARD}|" in result.stdout

    wait_for(lambda: not running(box))
    assert box.sh("ls /dev/shm /etc/ssh | grep -E 'sbx-ssh|_key'; pgrep sshd", check=False).stdout == ""


@pytest.mark.slow
def test_a_terminal_works(alice, host):
    program, *words = alice.command(["ssh", host])
    with pexpect.spawn(program, words, env=alice.environment(), dimensions=(31, 97), timeout=TIMEOUT) as terminal:
        terminal.expect_exact("$ ")
        terminal.sendline("stty size; sudo id -un; exit 3")
        terminal.expect(r"31 97\s+root")
        terminal.expect(pexpect.EOF)
    assert terminal.exitstatus == 3


def test_scp_sftp_and_rsync_copy_both_ways(alice, host):
    folder = alice.mkdir()
    data = os.urandom(300 << 10)
    alice.write(folder / "tree/sub/big file", data)

    tool(alice, "scp", "-r", "tree", f"{host}:by-scp", cwd=folder)
    tool(alice, "rsync", "-a", f"{host}:by-scp/", "from-rsync", cwd=folder)
    tool(alice, "rsync", "-a", "from-rsync/", f"{host}:by-rsync", cwd=folder)
    tool(alice, "sftp", "-b", "-", host, input="get 'by-rsync/sub/big file' got\nput got by-sftp\n", cwd=folder)
    tool(alice, "scp", f"{host}:by-sftp", "back", cwd=folder)
    whole = (folder / "back").read_bytes() == data
    assert whole


def test_forwarding_reaches_the_guests_servers_and_nothing_else_listens(alice, box, host, origins):
    def listening():
        return {line.split()[3] for line in alice.run(["ss", "-Hltn"]).stdout.splitlines()}

    def fetch(*words):
        return alice.run(["curl", "-s", *words], check=False).stdout

    outside = origins.http()
    before = listening()
    with background(alice, "ssh", "-L", "127.0.0.1:22001:localhost:3000", "-D", "127.0.0.1:22002", host,
                    "ss -Hltn; echo ready; perl -") as client:
        assert client.stdout.readline() == "ready\n", "no port is open in the guest"
        assert listening() - before == {"127.0.0.1:22001", "127.0.0.1:22002"}
        # The VS Code client uses SOCKS. It leads into the guest, whose rules still hold.
        assert fetch("--socks5-hostname", "127.0.0.1:22002", outside.url) == ""
        client.stdin.write(WEB_SERVER)
        client.stdin.close()
        assert wait_for(lambda: fetch("http://127.0.0.1:22001/")) == "from the guest"
        assert wait_for(lambda: fetch("--socks5-hostname", "127.0.0.1:22002", "http://127.0.0.1:3000/")) \
            == "from the guest"
        assert client.wait(TIMEOUT) == 0
    assert any(outside.name in row["target"] for row in alice.json("log", box.name, "--denied"))


def test_the_ssh_agent_stays_on_the_host(alice, host):
    socket = alice.mkdir() / "agent"
    with background(alice, "ssh-agent", "-D", "-a", socket) as agent:
        try:
            wait_for(socket.exists)
            assert tool(alice, "ssh-add", "-l", env={"SSH_AUTH_SOCK": socket}, check=False).returncode == 1
            result = tool(alice, "ssh", "-A", "-v", host, "echo ${SSH_AUTH_SOCK-none}", env={"SSH_AUTH_SOCK": socket})
        finally:
            agent.terminate()
    # A hostile guest would accept, so it must not be offered.
    assert result.stdout == "none\n" and "agent forwarding" not in result.stderr


def test_a_connection_outlasts_sbxd_but_not_its_proxy_and_is_no_session_to_attach_to(daemon, alice, box, host):
    job = alice.ctl("exec", box.name, "-d", "--", "echo", "the job").stdout.strip()
    alice.ctl("wait", box.name, job)
    with background(alice, "ssh", host, "echo ready; cat; sleep 1000", start_new_session=True) as client:
        assert client.stdout.readline() == "ready\n"
        assert len(running(box)) == 1, "which keeps the sandbox from stopping when idle"
        assert alice.ctl("attach", box.name, timeout=60).stdout == "the job\n"
        daemon.restart()
        print("still here", file=client.stdin, flush=True)
        assert client.stdout.readline() == "still here\n"
        os.killpg(client.pid, signal.SIGKILL)
    wait_for(lambda: not running(box))


@pytest.mark.slow
def test_a_stop_ends_a_connection_and_the_next_starts_the_sandbox(alice, box, host):
    with background(alice, "ssh", host, "echo ready; sleep 1000") as client:
        assert client.stdout.readline() == "ready\n"
        alice.ctl("stop", box.name)
        assert client.wait(TIMEOUT) == 255

    shutil.rmtree(alice.home / ".ssh/sbx/keys")
    with ThreadPoolExecutor() as pool:
        logins = [pool.submit(tool, alice, "ssh", host, "hostname") for _ in range(2)]
    assert [login.result().stdout for login in logins] == [f"{box.name}\n"] * 2
    assert sorted(os.listdir(alice.home / ".ssh/sbx")) == ["config", "keys"]


def test_failures_are_explained(alice, fresh, box, host):
    def failure(user, name):
        result = tool(user, "ssh", name, "true", check=False)
        assert result.returncode == 255
        return result.stderr

    fresh.ctl("ssh-config", "--install")
    assert f"you have no sandbox named '{box.name}'" in failure(fresh, host)

    for name in "Twin", "twin":
        fresh.ctl("create", name, "--no-workspace")
    assert "cannot tell 'Twin' from 'twin'" in failure(fresh, "Twin.sbx")
    fresh.ctl("rm", "-f", "twin")
    (fresh.home / ".ssh/sbx/keys/host").unlink()
    assert "missing or damaged" in failure(fresh, "Twin.sbx")
    fresh.ctl("rm", "-f", "Twin")

    alice.ctl("pause", box.name)
    try:
        assert "is paused" in failure(alice, host)
    finally:
        alice.ctl("resume", box.name)

    box.sh("chmod -x /usr/sbin/sshd", root=True)
    try:
        assert "install openssh-server" in failure(alice, host)
    finally:
        box.sh("chmod +x /usr/sbin/sshd", root=True)


def test_the_printed_settings_work_with_an_awkward_socket(alice, host):
    socket = alice.mkdir("it's 100%d odd") / "sbxd.sock"
    socket.symlink_to(alice.daemon.socket)
    printed = alice.write("printed", alice.ctl("ssh-config", "--socket", socket.name, cwd=socket.parent).stdout)
    assert "you have no sandbox named 'x'" in tool(alice, "ssh", "-F", printed, "x.sbx", check=False).stderr

    result = alice.ctl("ssh-config", "--socket", "/a\nLocalCommand b", check=False)
    assert (result.returncode, result.stdout) == (1, "") and "cannot be written" in result.stderr


def test_a_name_that_would_end_its_quotes_never_reaches_the_shell(fresh):
    # A newer ssh refuses such a name on its command line, but matches it in the final pass.
    block = fresh.ctl("ssh-config").stdout
    for name, matches in ("ab.sbx", True), ("a'b.sbx", False):
        settings = fresh.write("odd", f'Host odd\nHostName "{name}"\nMatch final all\n{block}')
        assert ("proxycommand" in tool(fresh, "ssh", "-F", settings, "-G", "odd").stdout) == matches


@pytest.mark.slow
def test_a_sandbox_of_roots_works_too(daemon, alice, host, make_box):
    root = daemon.user("root")
    box = make_box("--no-workspace", user=root)
    # Root's own settings would be written to the real /root.
    settings = root.write("settings", alice.ctl("ssh-config").stdout)
    assert tool(root, "ssh", "-F", settings, f"{box.name}.sbx", "id -u").stdout == "0\n"


def test_installing_keeps_the_users_own_settings(fresh):
    config = fresh.home / ".ssh/config"
    real = fresh.write("dotfiles/ssh", "Port 2200\n" + OWN_CONFIG)
    real.chmod(0o640)
    fresh.mkdir(".ssh")
    config.symlink_to(real)

    for _ in range(2):
        fresh.ctl("ssh-config", "--install")
    assert config.is_symlink() and stat.S_IMODE(real.stat().st_mode) == 0o640
    assert real.read_text() == "Include sbx/config\nPort 2200\n" + OWN_CONFIG
    other = tool(fresh, "ssh", "-G", "other.test").stdout.splitlines()
    assert {"port 2200", "forwardagent yes", "user somebody"} <= set(other)
    assert {"forwardagent no", "user agent"} <= set(tool(fresh, "ssh", "-G", "any.sbx").stdout.splitlines())

    fresh.ctl("ssh-config", "--uninstall")
    assert real.read_text() == "Port 2200\n" + OWN_CONFIG
    assert "proxycommand" not in tool(fresh, "ssh", "-G", "any.sbx").stdout

    real.chmod(0o440)
    assert "first line yourself" in fresh.ctl("ssh-config", "--install", check=False).stderr
    assert real.read_text() == "Port 2200\n" + OWN_CONFIG


def test_presets_let_an_editor_fetch_its_server(alice, box, host, origins):
    servers = {"@vscode": origins.http(name="update.code.visualstudio.com"),
               "@jetbrains": origins.http(name="download.jetbrains.com")}

    def reached():
        script = "; ".join(f"curl -sfo /dev/null {origin.url} && echo {name}" for name, origin in servers.items())
        return box.sh(script, check=False).stdout.split()

    alice.ctl("set", box.name, "--no-offline")
    try:
        box.allow("@vscode")
        assert reached() == ["@vscode"]
        box.allow("@jetbrains")
        assert reached() == ["@vscode", "@jetbrains"]
    finally:
        alice.ctl("set", box.name, "--offline")
