"""The fixtures of the lab. Every test runs on two hosts, one for each way to use libvirt."""
import os

import pytest

if "SBX_LAB_HOSTS" not in os.environ:
    raise pytest.UsageError("start the lab with tests/run --lab")

pytest.register_assert_rewrite("harness", "lab")
from lab import QUICKSTART, Box, Host  # noqa: E402


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    for host in Host.alive if report.failed else ():
        report.sections.append(("console of the lab host", host.console()[-2000:]))
        if host.root:
            report.sections.append(("journal of the lab host", host.journal()))


@pytest.fixture(scope="session",
                params=[pytest.param(name, marks=pytest.mark.xdist_group(name)) for name in ("embedded", "system")])
def host(request):
    """A host on which alice has run quickstart in ~/project. host.alice and host.bob logged in before that."""
    host = Host(request.param)
    request.addfinalizer(host.destroy)
    host.log_in()
    host.configure()

    with host.alice.spawn(f"mkdir project && cd project && sudo {QUICKSTART}") as terminal:
        terminal.expect("agent@")
        host.quickstart_output = terminal.before
        terminal.sendline("exit 7")
        terminal.read()
    assert terminal.exitstatus == 7
    return host


@pytest.fixture
def alice(host):
    return host.alice


@pytest.fixture
def box(alice):
    """The sandbox that quickstart made. sbxd may fall back to emulation, but no test may pass that way."""
    box = Box(alice, "project", f"{alice.home}/project")
    alice.ctl("start", box.name)
    shown = box.show()
    assert (shown["accelerator"], shown["transport"]) == ("kvm", "vsock")
    return box
