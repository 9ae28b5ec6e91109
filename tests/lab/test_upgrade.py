"""The Debian package, which takes over from quickstart. So this file has to come last, as it does by its name."""
import pytest

from harness import wait_for
from lab import QUICKSTART, SETTINGS

PACKAGES = "/srv/packages"
HELPERS = "qemu-system-x86|sbx-gate|virtiofsd"
RULE = "kept.test:443"


def stored(host):
    """All that alice and the administrator have told sbxd."""
    shown = host.alice.json("show", "project")
    return {
        "sandbox": {key: shown[key] for key in ("name", "label", "env", "image")},
        "grants": sorted((grant["path"], grant["writable"]) for grant in shown["grants"]),
        "rules": sorted(rule["rule"] for rule in shown["rules"]),
        "secrets": sorted((secret["name"], secret["readable"]) for secret in host.alice.json("secret", "ls")),
        "snapshots": [snapshot["name"] for snapshot in host.alice.json("snapshot", "ls", "project")],
        "images": sorted(image["name"] for image in host.alice.json("image", "ls")),
        "settings": host.root.sh(f"cat {SETTINGS}").stdout,
    }


def log(alice):
    return [(row["seq"], row["gate"], row["target"]) for row in alice.json("log")]


@pytest.fixture(scope="module")
def package(host):
    """The host goes from quickstart to the package. Gives what was stored before that."""
    alice = host.alice
    alice.sh("mkdir shelf; echo book >shelf/book")
    for command in ("stop project", "snapshot project kept", "set project --label kept --env KEPT=yes",
                    f"grant project {alice.home}/shelf", f"allow project {RULE}",
                    "secret set KEPT_TOKEN --host token.test"):
        alice.ctl(*command.split(), input="a-token-that-is-kept")
    before = stored(host)
    assert RULE in before["rules"] and ("KEPT_TOKEN", True) in before["secrets"] and before["snapshots"] == ["kept"]

    refused = host.root.sh(f"dpkg --install {PACKAGES}/old.deb", check=False)
    assert refused.returncode == 1 and "quickstart --uninstall" in refused.stderr
    alice.sh(f"sudo {QUICKSTART} --uninstall")
    host.root.sh(f"dpkg --install {PACKAGES}/old.deb")
    return before


def test_lintian_finds_no_error(host):
    report = host.root.sh(f"cat {PACKAGES}/lintian").stdout
    assert report.endswith("status 0\n"), report


def test_the_package_starts_on_demand_with_what_quickstart_stored(host, package):
    assert host.pids("sbxd") == []
    assert stored(host) == package
    assert host.root.sh("readlink /proc/$(pgrep -x sbxd)/exe").stdout == "/usr/bin/sbxd\n"
    assert host.root.sh("systemctl is-enabled sbxd.socket; systemctl --global is-enabled sbx-notify").stdout == \
        "enabled\nenabled\n"
    assert "may not use the socket" in host.bob.ctl("ls", check=False).stderr
    assert "apt purge sbxd" in host.alice.sh(f"sudo {QUICKSTART} -- true", check=False).stderr


def test_an_upgrade_keeps_running_sandboxes_and_all_stored_data(host, alice, package, box):
    plans = f"{alice.home}/plans"
    alice.sh(f"mkdir {plans}; echo upgraded >{plans}/plan")
    with box.shell() as shell:
        shell.sendline("exec 5>across; echo before >&5; echo home >~/on-disk; echo ready=$?")
        shell.expect("ready=0")
        sbxd, helpers, rows = host.pids("sbxd"), host.pids(HELPERS), log(alice)

        host.root.sh(f"dpkg --install {PACKAGES}/new.deb")
        assert host.root.sh("dpkg-query --show sbxd").stdout.endswith("+later\n")
        assert host.pids("sbxd") not in ([], sbxd) and host.pids(HELPERS) == helpers
        assert host.root.sh("readlink /proc/$(pgrep -x sbxd)/exe").stdout == "/usr/bin/sbxd\n"
        assert stored(host) == package and log(alice)[:len(rows)] == rows
        alice.ctl("log", "--verify")

        shell.sendline(f"sbx-agent request-folder {plans} --reason planning; echo status=$?")
        [request] = alice.json("requests", "--wait")
        alice.ctl("approve", request["id"])
        shell.expect("status=0")
        shell.sendline(f"cat {plans}/plan {alice.home}/shelf/book ~/on-disk >&5; exit 5")
        shell.read()
    assert shell.exitstatus == 5
    assert alice.sh("cat project/across").stdout == "before\nupgraded\nbook\nhome\n"


def test_purging_stops_the_sandboxes_and_keeps_their_data(host, alice, package, box):
    host.root.sh("dpkg --purge sbxd")
    wait_for(lambda: host.pids(f"sbxd|{HELPERS}") == [])
    assert host.root.sh("systemctl is-active sbxd.socket", check=False).stdout == "inactive\n"

    host.root.sh(f"dpkg --install {PACKAGES}/new.deb")
    assert [box.show()[key] for key in ("state", "problem")] == ["stopped", None]
    assert stored(host) == package
