"""sbxd as a systemd service."""
from harness import wait_for
from lab import QUICKSTART

HELPERS = "qemu-system-x86|sbx-gate|virtiofsd"


def test_a_session_and_its_folders_outlast_a_restart_and_a_crash(host, alice, box):
    helpers, first = host.pids(HELPERS), host.pids("sbxd")
    with box.shell() as shell:
        shell.sendline("exec 5>open-file; echo before >&5; echo ready=$?")
        shell.expect("ready=0")
        host.root.sh("systemctl restart sbxd")
        second = host.pids("sbxd")
        shell.sendline("echo restarted >&5; echo first=$?")
        shell.expect("first=0")

        host.root.sh("systemctl kill --kill-whom=main --signal=KILL sbxd")
        wait_for(lambda: host.pids("sbxd") not in ([], second))
        assert second != first and host.pids(HELPERS) == helpers

        later = f"{alice.home}/later"
        alice.sh(f"mkdir {later}; echo crashed >{later}/word; sbxctl grant {box.name} {later}")
        shell.sendline(f"cat {later}/word >&5; exit 5")
        shell.read()
    assert shell.exitstatus == 5
    assert alice.sh(f"sbxctl revoke {box.name} {later}; cat project/open-file").stdout == "before\nrestarted\ncrashed\n"


def test_quickstart_shows_a_bad_setting_and_recovers_from_it(host, alice, box):
    host.configure(transport="pigeon")
    result = alice.sh(f"cd project; sudo {QUICKSTART} -- true", check=False)
    host.configure(accelerator="auto")
    assert result.returncode == 1 and "sbxd.yaml:1: transport" in result.stderr
    assert alice.sh(f"cd project; sudo {QUICKSTART} -- echo again").stdout == "again\n"
    assert {"name": "accelerator", "status": "ok", "detail": "KVM", "hint": ""} in alice.json("doctor")["checks"]
    host.configure()
    host.root.sh("systemctl restart sbxd")


def test_a_reboot_loses_no_data_and_a_setting_forces_virtio_serial(host, alice, box):
    """Two cases in one, since a sandbox's start is what takes longest here."""
    # The guest would keep this in its cache for an hour.
    box.sh("echo 360000 | sudo tee /proc/sys/vm/dirty_{expire,writeback}_centisecs; "
           "echo home >~/unsaved; echo root | sudo tee /unsaved")
    host.configure(transport="virtio-serial")
    host.reboot()
    try:
        assert host.pids("sbxd") == []
        assert [box.show()[key] for key in ("state", "problem")] == ["stopped", None]
        assert box.sh("cat ~/unsaved /unsaved").stdout == "home\nroot\n"
        assert [box.show()[key] for key in ("accelerator", "transport")] == ["kvm", "virtio-serial"]
        assert "vsock" not in host.root.sh("readlink /proc/$(pgrep qemu-system)/fd/*").stdout
    finally:
        host.configure()
        host.root.sh("systemctl stop sbxd")
    wait_for(lambda: host.pids(f"{HELPERS}|sbx-net|sbx-log|sbx-broker") == [])
