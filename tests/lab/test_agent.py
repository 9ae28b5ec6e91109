"""A real agent, and an image builder, under KVM and under the service's restrictions."""
import shlex

import pytest

from harness import wait_for
from models import Anthropic, Call
from origins import Authority, Names, Origins

KEY = "the-real-key-of-the-lab"
STORE = "/etc/ssl/certs/ca-certificates.crt"


@pytest.fixture(autouse=True)
def alone(host, alice):
    """Under nested emulation, a second guest does not boot in time even beside an idle one. `box` starts again."""
    for sandbox in alice.json("ls"):
        alice.ctl("stop", sandbox["name"])
    wait_for(lambda: host.pids("qemu-system-x86") == [])
    yield
    for sandbox in alice.json("ls"):
        if sandbox["name"] != "project":
            alice.ctl("rm", "-f", sandbox["name"], check=False)


@pytest.fixture
def model_api(host):
    """A scripted model, which runs outside the lab host and appears on its loopback under the real name."""
    ca, model = Authority(), Anthropic()
    with Names() as names, Origins(names, ca) as origins:
        api = origins.https(model, model.HOST)
        # Not ca_files, which would ask for new images.
        host.root.sh(f"cat >>{STORE}; echo 127.0.0.1 {model.HOST} >>/etc/hosts; systemctl reload sbxd", input=ca.pem)
        host.root.forward(443, names.address(model.HOST))
        yield model, api


def test_claude_code_asks_for_a_folder_and_never_holds_the_key(alice, model_api):
    model, api = model_api
    letters = f"{alice.home}/letters"
    alice.sh(f"mkdir work {letters}; echo dear >{letters}/letter")
    alice.ctl("secret", "set", "ANTHROPIC_API_KEY", "--lan", input=KEY)
    model.play(Call("mcp__sbx__request_folder", {"path": letters, "wait_seconds": 600}),
               Call("Bash", {"command": f"cat {letters}/letter >copy; printenv ANTHROPIC_API_KEY >key"}),
               "All is done.")

    command = ["sbxctl", "run", "claude", "--rm", "--no-proposal", "--memory", "1G", "--env", "MCP_TIMEOUT=600000",
               "--", "-p", "Go ahead"]
    with alice.spawn(f"cd work; {shlex.join(command)}") as terminal:
        terminal.expect_exact("to answer request")
        [request] = alice.json("requests")
        assert request["target"] == letters
        alice.ctl("approve", request["id"])
        terminal.expect_exact("All is done.")
        terminal.read()
    assert terminal.exitstatus == 0

    copy, placeholder = alice.sh("cat work/copy work/key").stdout.split()
    assert copy == "dear" and placeholder != KEY
    assert {request.headers["x-api-key"] for request in api.requests} == {KEY}


@pytest.fixture
def small_builder(host):
    """A builder has the default processors and memory, but as much disk as the limit allows."""
    host.configure(limits={"disk": "2G"})
    host.root.sh("systemctl reload sbxd")
    yield
    host.configure()
    host.root.sh("systemctl reload sbxd")


def test_a_builder_runs_a_script_under_kvm(alice, small_builder):
    alice.sh("cat >setup.sh", input="cat /sys/devices/system/clocksource/*/available_clocksource\n")
    result = alice.ctl("image", "build", "--setup-script", "setup.sh")
    assert "kvm-clock" in result.stderr
    assert result.stdout.strip() in [image["name"] for image in alice.json("image", "ls")]
    wait_for(lambda: [sandbox["name"] for sandbox in alice.json("ls")] == ["project"])
