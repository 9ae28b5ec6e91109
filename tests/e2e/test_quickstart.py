"""`sudo ./quickstart` from a fresh clone, on a copy-on-write view of this machine that has never seen sbxd."""
import pexpect
import pytest

from fresh_host import BUILD_TIMEOUT, copy_source, fresh_host
from harness import wait_for
from mirror import make_certificate

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2 * BUILD_TIMEOUT)]

CLONE = "/home/dora/my clone"


@pytest.fixture(scope="module")
def machine():
    with fresh_host(CLONE) as machine:
        copy_source(machine.folder / CLONE[1:])
        machine.sh("chown -R dora: /home/dora", user="root")
        yield machine


@pytest.fixture(scope="module")
def first_run(machine):
    """What the first run showed, from the command to the end of its shell."""
    listing = machine.sh("find . | sort").stdout
    program, *words = machine.command("sudo ./quickstart", "dora")
    shell = pexpect.spawn(program, words, timeout=BUILD_TIMEOUT, encoding="utf-8")
    shell.expect("agent@")
    shell.sendline('echo "<$(whoami) $PWD $(uname -r)>" | tee made; exit 7')
    shell.expect(r"<(\w+) (/.*) (\S+)>")
    seen = shell.match.groups()
    shell.expect(pexpect.EOF)
    return {"seen": seen, "status": shell.wait(), "listing": listing}


def test_it_ends_in_a_shell_in_a_vm_in_the_current_folder(machine, first_run):
    user, folder, kernel = first_run["seen"]
    assert (user, folder) == ("agent", CLONE) and kernel.endswith("-cloud-amd64")
    assert first_run["status"] == 7
    assert machine.sh("stat -c %U made").stdout == "dora\n"


def test_it_leaves_nothing_in_the_clone(machine, first_run):
    assert machine.sh("find . ! -name made | sort").stdout == first_run["listing"]
    assert machine.sh("find /home/dora ! -user dora").stdout == ""


def test_it_admits_the_caller_at_once_and_nobody_else(machine, first_run):
    assert "running" in machine.sh("sbxctl ls").stdout
    assert "sbx" in machine.sh("id -nG dora").stdout.split()
    assert machine.sh("sbxctl ls", user="eve", check=False).returncode == 1
    machine.sh("setpriv --reuid eve --regid eve --groups sbx sbxctl ls", user="root")


def test_a_second_run_restarts_sbxd_only_on_a_new_build(machine, first_run):
    pid = machine.sbxd_pid()
    boot = machine.sh("sudo ./quickstart -- cat /proc/sys/kernel/random/boot_id").stdout
    assert machine.sbxd_pid() == pid

    machine.sh("""echo 'const char sbxd_changed[] = "changed";' >>daemon/main.c""")
    assert machine.sh("sudo ./quickstart -- cat /proc/sys/kernel/random/boot_id").stdout == boot
    assert machine.sbxd_pid() != pid
    machine.sh("sbxctl ls")


def test_it_carries_over_the_proxy_and_cas_that_sudo_drops(machine, first_run):
    certificate, _ = make_certificate(machine.folder / "home/dora")
    machine.sh("chown dora /home/dora/*.pem; rm /etc/sbx/sbxd.yaml", user="root")
    machine.sh("cat ../key.pem ../certificate.pem >../both.pem")
    # New CAs call for a new image, but nothing is built: the running sandbox keeps its own.
    machine.sh("""export HTTPS_PROXY="http://me:it's@127.0.0.1:3128" no_proxy=a.test,b.test
                  export NODE_EXTRA_CA_CERTS=/home/dora/both.pem
                  sudo ./quickstart -- true""")
    settings = machine.sh("cat /etc/sbx/sbxd.yaml", user="root").stdout
    assert settings.splitlines()[1:] == ["proxy: 'http://me:it''s@127.0.0.1:3128'", "no_proxy: 'a.test,b.test'",
                                         "ca_files: [/etc/sbx/ca-certificates.pem]"]
    assert machine.sh("cat /etc/sbx/ca-certificates.pem").stdout == certificate.read_text()
    assert machine.sh("cat /etc/sbx/sbxd.yaml", check=False).returncode == 1

    machine.sh("https_proxy=http://other.test sudo ./quickstart -- true")
    assert machine.sh("cat /etc/sbx/sbxd.yaml", user="root").stdout == settings


def test_without_root_it_says_what_to_do(machine):
    result = machine.sh("./quickstart", check=False)
    assert result.returncode == 1 and "sudo ./quickstart" in result.stderr


def test_uninstalling_stops_everything_and_leaves_only_data_and_settings(machine, first_run):
    assert machine.pids("qemu-system-x86") and "sbxctl.1" in machine.sh("man -w sbxctl").stdout
    for _ in "once", "again":
        machine.sh("sudo ./quickstart --uninstall")
    wait_for(lambda: machine.pids("sbxd|qemu-system-x86") == [])
    assert machine.sh("find /usr/local -ipath '*sbx*'", user="root").stdout == ""
    machine.sh("test -s /var/lib/sbx/sbxd.db -a -s /etc/sbx/sbxd.yaml", user="root")
