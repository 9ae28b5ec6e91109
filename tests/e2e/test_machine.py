"""A sandbox as a normal machine: packages, a database server, Docker, and systemd as init."""
import hashlib

import pytest

from conftest import box_factory
from harness import run, wait_for

SOFTWARE = ("--tool", "docker", "--tool", "systemd", "--package", "postgresql")
# No registry can be reached, so the image is made of the guest's own programs.
IMPORT = """programs="/usr/bin/bash /usr/bin/cat"
            tar -ch $programs $(ldd $programs | grep -o '/lib[^ ]*' | sort -u) | docker import - tiny"""

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def plain(alice):
    with box_factory(alice) as make:
        yield make(*SOFTWARE)


@pytest.fixture(scope="module")
def systemd(alice):
    """Its workspace is below /tmp, which systemd would cover and clean."""
    workspace = alice.run(["mktemp", "-d", "/tmp/workspace.XXXXXX"]).stdout.strip()
    with box_factory(alice) as make:
        yield make(*SOFTWARE, "--init", "systemd", "--local", "node_modules", "-w", workspace)
    run(["rm", "-r", workspace])


def sql(box, statement, **options):
    return box.sh(f"cd / && sudo -u postgres psql -qAtc '{statement}'", **options).stdout


def test_sudo_apt_install_needs_only_a_rule(plain, origins, tmp_path):
    control = "Package: greeter\nVersion: 1\nArchitecture: all\nMaintainer: Nobody\nDescription: greets\n"
    for path, text in (("DEBIAN/control", control), ("usr/bin/greeter", "#!/bin/sh\necho hello\n")):
        (tmp_path / "tree" / path).parent.mkdir(parents=True)
        (tmp_path / "tree" / path).write_text(text)
    (tmp_path / "tree/usr/bin/greeter").chmod(0o755)
    run(["dpkg-deb", "--build", tmp_path / "tree", tmp_path / "greeter.deb"])
    package = (tmp_path / "greeter.deb").read_bytes()
    served = {"greeter.deb": package, "Packages": f"{control}Filename: greeter.deb\nSize: {len(package)}\n"
                                                  f"SHA256: {hashlib.sha256(package).hexdigest()}\n"}

    def serve(exchange):
        body = served.get(exchange.path.rpartition("/")[2], "")
        exchange.reply(body, 200 if body else 404)

    mirror = origins.http(serve)
    plain.sh("rm -f /etc/apt/sources.list.d/*; cat >/etc/apt/sources.list", root=True,
             input=f"deb [trusted=yes] {mirror.url} ./\n")
    assert plain.sh("sudo apt update --error-on=any -o Acquire::Retries=0", check=False).returncode != 0
    assert mirror.connections == 0
    plain.allow(mirror.rule)
    assert plain.sh("(sudo apt update && sudo apt install -y greeter) >&2 && greeter").stdout == "hello\n"


def test_a_database_server_outlasts_the_session_that_started_it(plain):
    plain.sh("sudo service postgresql start")
    assert wait_for(lambda: sql(plain, "select 6 * 7", check=False)) == "42\n"


def test_a_container_mounts_the_workspace_and_passes_the_gate(plain, origins):
    allowed, denied = (origins.tcp(lambda sock: sock.sendall(b"hello\n")) for _ in range(2))
    plain.allow(allowed.rule)
    plain.user.write(plain.workspace / "input", "from the host\n")
    assert plain.sh("pgrep dockerd", check=False).returncode == 1
    plain.sh(IMPORT)
    result = plain.sh('docker run --rm -i -v "$PWD:/work" -w /work tiny /usr/bin/bash', input=f"""
        cat input >output
        cat </dev/tcp/{allowed.name}/{allowed.port}
        cat </dev/tcp/{denied.name}/{denied.port} || echo refused""")
    assert result.stdout == "hello\nrefused\n" and denied.connections == 0
    assert denied.rule in [row["target"] for row in plain.user.json("log", plain.name, "--denied")]
    output = plain.workspace / "output"
    assert output.read_text() == "from the host\n" and output.stat().st_uid == plain.user.uid
    plain.user.ctl("stop", plain.name)
    assert "did not shut down cleanly" not in plain.user.daemon.log()


def test_systemd_is_init_and_starts_the_services(systemd):
    assert systemd.sh("cat /proc/1/comm").stdout == "systemd\n"
    state = systemd.sh("systemctl is-system-running --wait || systemctl --failed")
    assert state.stdout == "running\n"
    assert sql(systemd, "select 6 * 7") == "42\n"
    assert systemd.sh("docker ps --quiet && systemctl is-active docker").stdout == "active\n"
    assert "ssh" not in systemd.sh("systemctl list-units --state=running,listening --plain").stdout


def test_services_see_the_sandboxes_folders_but_not_a_sessions(systemd):
    user = systemd.user
    outer, asked = user.mkdir(), user.write(user.mkdir() / "file", "asked\n")
    inner = user.write(outer / "inner/file", "granted\n")
    user.ctl("grant", systemd.name, inner.parent)
    user.ctl("grant", systemd.name, outer)
    service = "sudo systemd-run --quiet --pipe --wait"
    with user.popen("exec", systemd.name, "--", "bash", "-c", f"""
            sbx-agent request-folder {asked.parent} >&2 && mkdir node_modules && echo local >node_modules/file
            cat {asked}; {service} cat {inner} "$PWD/node_modules/file" {asked}""") as session:
        request, = wait_for(lambda: user.json("requests"))
        user.ctl("approve", request["id"])
        assert session.communicate()[0] == b"asked\ngranted\nlocal\n"
    user.ctl("revoke", systemd.name, outer)
    assert systemd.sh(f"cat {inner}").stdout == "granted\n"


def test_a_stop_lets_services_finish(systemd):
    slow_stop = f'ExecStop=sh -c "sleep 4; touch {systemd.workspace}/done"'
    systemd.sh(f"systemd-run -p RemainAfterExit=yes -p '{slow_stop}' true", root=True)
    systemd.user.ctl("stop", systemd.name)
    assert (systemd.workspace / "done").exists()
    assert "did not shut down cleanly" not in systemd.user.daemon.log()
