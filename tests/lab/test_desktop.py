"""Desktop prompts as a user service."""
from harness import wait_for

# A desktop's own units pull this target in. It cannot be started by hand.
DESKTOP = "systemd-run --user --unit desktop --property Wants=graphical-session.target sleep infinity"


def test_installing_enables_prompts_for_every_desktop_session(host, alice):
    def state():
        return alice.sh("systemctl --user is-active sbx-notify", check=False).stdout.strip()

    assert host.root.sh("systemctl --global is-enabled sbx-notify").stdout == "enabled\n"
    assert state() == "inactive"
    alice.sh(DESKTOP)
    try:
        wait_for(lambda: "`sbxctl notify` runs" in alice.ctl("doctor", "--notify", check=False).stdout)
        wait_for(lambda: "Connected to sbxd" in host.root.sh("journalctl _SYSTEMD_USER_UNIT=sbx-notify.service").stdout)
    finally:
        alice.sh("systemctl --user stop desktop graphical-session.target")
    wait_for(lambda: state() == "inactive")
