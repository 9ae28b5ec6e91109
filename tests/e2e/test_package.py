"""The Debian package, and an install under another prefix. Both come from one build, in a clone of a git URL."""
import os
import re
import shutil
import subprocess
from types import SimpleNamespace

import pytest

from fresh_host import BUILD_TIMEOUT, copy_source, fresh_host, new_folder
from harness import SOURCE, run, wait_for

pytestmark = pytest.mark.timeout(2 * BUILD_TIMEOUT)

PROJECT = "/home/dora/project"
HELPERS = "qemu-system-x86|sbx-gate|virtiofsd"
# Containers forbid packages to start services, and this view of one has no init to ask instead.
ALLOW_SERVICES = "printf '#!/bin/sh\\nexit 0\\n' >/usr/sbin/policy-rc.d; chmod +x /usr/sbin/policy-rc.d"


@pytest.fixture(scope="module")
def built():
    """The package, the same under a later version, and the files for /opt/sbx. The checkout is gone afterwards."""
    folder = new_folder()
    origin, clone = folder / "origin", folder / "sbxd"
    copy_source(origin)
    run("git init -q && git add -A && git -c user.name=a -c user.email=a@a.test commit -qm all", shell=True, cwd=origin)
    run(["git", "clone", "-q", f"file://{origin}", clone])

    # Optimising would take three times as long. The lab does it.
    options = {"cwd": clone, "timeout": BUILD_TIMEOUT, "env": {**os.environ, "DEB_BUILD_OPTIONS": "noopt noautodbgsym"}}
    run(["dpkg-buildpackage", "--build=binary", "--no-sign"], **options)
    untracked = run(["git", "status", "--porcelain"], cwd=clone).stdout
    run(["meson", "configure", "build-deb", "--prefix=/opt/sbx"], **options)
    run(["meson", "install", "-C", "build-deb", "--destdir", folder / "root"], **options)
    for checkout in origin, clone:
        shutil.rmtree(checkout)

    [package], later = folder.glob("sbxd_*.deb"), folder / "later.deb"
    run(["dpkg-deb", "--raw-extract", package, folder / "unpacked"])
    run(["sed", "-i", "/^Version:/s/$/+later/", folder / "unpacked/DEBIAN/control"])
    run(["dpkg-deb", "-Znone", "--build", folder / "unpacked", later])
    return SimpleNamespace(package=package, later=later, prefix=folder / "root/opt/sbx", untracked=untracked)


def prepare(machine):
    machine.sh(f"mkdir {PROJECT} /home/dora/specs; echo 'the spec' >/home/dora/specs/spec")
    machine.sh("rm -f /var/lib/man-db/auto-update", user="root")  # or dpkg waits for an index of all pages


def do_the_main_job(machine, sbxctl):
    """A sandbox with a workspace asks for a folder, is approved, and reads it."""
    job = "! ls /home/dora/specs && sbx-agent request-folder /home/dora/specs && cp /home/dora/specs/spec copy"
    session = machine.login(f"rm -f copy; {sbxctl} run -n project --cpus 1 -d -- sh -c '{job}'").stdout.strip()
    [request] = re.findall(r'"id": *"?(\w+)', machine.login(f"{sbxctl} requests --wait --json").stdout)
    machine.login(f"{sbxctl} approve {request} && {sbxctl} wait project {session}")
    assert machine.sh("cat copy; stat -c %U copy").stdout == "the spec\ndora\n"


@pytest.fixture(scope="module")
def host(built):
    """Has the package, and no systemd."""
    with fresh_host(PROJECT) as machine:
        prepare(machine)
        machine.sh("mkdir -p /etc/sbx; echo 'spare: false' >/etc/sbx/sbxd.yaml", user="root")
        machine.sh(f"{ALLOW_SERVICES}; dpkg --install {built.package} && usermod -aG sbx dora", user="root")
        yield machine


def test_lintian_finds_no_error(built):
    report = run(["lintian", "--allow-root", "--fail-on", "error,warning", built.package], check=False)
    assert report.returncode == 0, report.stdout + report.stderr


def test_the_package_has_the_version_of_the_source_and_dirties_no_checkout(built):
    version = re.search(r"\bversion: '(.*)'", (SOURCE / "meson.build").read_text())[1]
    assert run(["dpkg-deb", "--field", built.package, "Version"]).stdout == f"{version}\n"
    assert built.untracked == ""


def test_the_package_needs_what_quickstart_installs():
    wanted = " ".join(re.findall(r"_packages=\((.*?)\)", (SOURCE / "quickstart").read_text(), re.DOTALL)).split()
    named = re.findall(r"^ (\S+),$", (SOURCE / "debian/control").read_text(), re.MULTILINE)
    assert set(wanted) - set(named) == {"gcc", "libc6-dev", "acl"}  # build-essential has two; only quickstart sets ACLs


def test_installed_from_the_package_it_does_the_main_job(host):
    do_the_main_job(host, "sbxctl")
    assert "/usr/libexec/sbx" in host.login("sbxctl doctor").stdout
    assert "may not use the socket" in host.sh("sbxctl ls", user="eve", check=False).stderr


def test_man_and_the_shells_find_the_packages_files(host):
    assert host.sh("dpkg --listfiles sbxd | grep /man./").stdout.split() == \
        ["/usr/share/man/man1/sbxctl.1.gz", "/usr/share/man/man8/sbxd.8.gz"]
    assert host.sh("fish -c 'complete -C \"sbxctl appro\"'").stdout.startswith("approve\t")
    assert host.sh("zsh -fc 'autoload compinit; compinit -D -u; echo $_comps[sbxctl]'").stdout == "_sbxctl\n"
    assert "_sbxctl" in host.sh(". /usr/share/bash-completion/bash_completion; _completion_loader sbxctl; "
                                "complete -p sbxctl").stdout


def test_an_upgrade_restarts_sbxd_and_keeps_a_running_sandbox(host, built):
    host.login("sbxctl run -n project --cpus 1 -d -- sh -c 'until test -e go; do sleep 0.2; done; echo went on'")
    sbxd, helpers = host.sbxd_pid(), host.pids(HELPERS)
    host.sh(f"dpkg --install {built.later}", user="root")
    assert host.sbxd_pid() != sbxd and host.pids(HELPERS) == helpers
    assert host.login("touch go; sbxctl wait project && sbxctl output project").stdout == "went on\n"


def test_the_package_and_quickstart_refuse_each_other(host, built):
    refused = host.sh(f"SUDO_USER=dora {SOURCE}/quickstart", user="root", check=False)
    assert refused.returncode == 1 and "apt purge sbxd" in refused.stderr
    with fresh_host(PROJECT) as other:
        refused = other.sh(f"cp {built.prefix}/bin/sbxd /usr/local/bin; dpkg --install {built.package}", user="root",
                           check=False)
        assert refused.returncode == 1 and "quickstart --uninstall" in refused.stderr
        other.sh("test ! -e /usr/bin/sbxd")


def test_after_a_purge_a_copy_under_another_prefix_has_the_data_and_does_the_main_job(host, built):
    """Two cases in one, to start one VM fewer."""
    host.login("sbxctl run -n project --cpus 1 -- sh -c 'echo unsaved >~/note'")
    host.sh("echo '# mine' >/etc/sbx/sbxd.yaml; dpkg --remove sbxd", user="root")
    wait_for(lambda: host.pids(f"sbxd|{HELPERS}") == [])
    assert "kept in /var/lib/sbx" in host.sh("dpkg --purge sbxd", user="root").stdout
    assert host.sh("find /etc /usr/bin /usr/libexec /var/log -name '*sbx*' ! -type d", user="root").stdout == \
        "/etc/sbx/sbxd.yaml\n"

    host.sh(f"cp -a {built.prefix} /opt", user="root")
    assert '"/opt/sbx/bin/sbxd"' in host.sh("cat /opt/sbx/lib/systemd/system/sbxd.service").stdout
    sbxctl = "/opt/sbx/bin/sbxctl"
    with subprocess.Popen(host.command("/opt/sbx/bin/sbxd", "root"), stdin=subprocess.DEVNULL):
        try:
            wait_for(lambda: host.login(f"{sbxctl} ls", check=False).returncode == 0)
            do_the_main_job(host, sbxctl)
            assert host.login(f"{sbxctl} exec project -- sh -c 'cat ~/note'").stdout == "unsaved\n"
        finally:
            host.sh(f"kill {' '.join(host.pids('sbxd'))}", user="root", check=False)
