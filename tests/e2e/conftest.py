"""The fixtures of the end-to-end tests."""
import contextlib
import os

import pytest

if "SBX_TEST_SCRATCH" not in os.environ:
    raise pytest.UsageError("these tests need namespaces of their own: start them with tests/run")

pytest.register_assert_rewrite("harness")
from harness import CLIENTS_CONFIG, Box, Daemon  # noqa: E402
from origins import Authority, Names, Origins  # noqa: E402
from sanitizers import take_reports  # noqa: E402


def fail_if_skipped(report):
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"A test must not be skipped: {report.longrepr}"
        vars(report).pop("wasxfail", None)


@pytest.hookimpl(hookwrapper=True)
def pytest_make_collect_report():
    fail_if_skipped((yield).get_result())


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    fail_if_skipped(report)
    if found := take_reports():
        report.outcome = "failed"
        report.longrepr = f"{report.longrepr or ''}\nA sanitizer has reported, in this test or before it:\n{found}"
    if report.failed:
        for daemon in Daemon.alive:
            report.sections.append((f"log of sbxd in {daemon.folder}", "\n".join(daemon.log().splitlines()[-30:])))


@contextlib.contextmanager
def daemon_factory():
    with contextlib.ExitStack() as stack:
        def make(config="", start=True, **options):
            daemon = Daemon(config, **options)
            stack.callback(daemon.destroy)
            if start:
                daemon.start()
            return daemon
        yield make


@contextlib.contextmanager
def box_factory(default_user):
    with contextlib.ExitStack() as stack:
        def make(*settings, user=default_user, start=True):
            box = Box(user, *settings)
            stack.callback(box.remove)
            if start:
                user.ctl("start", box.name)
            return box
        yield make


@pytest.fixture(scope="session")
def daemon():
    with daemon_factory() as make:
        yield make()


@pytest.fixture
def make_daemon():
    """make_daemon(config="", start=True, **options of Daemon): an sbxd for this test alone."""
    with daemon_factory() as make:
        yield make


@pytest.fixture(scope="session")
def alice(daemon):
    return daemon.user("alice")


@pytest.fixture(scope="session")
def bob(daemon):
    return daemon.user("bob")


@pytest.fixture(scope="module")
def box(alice):
    """A running sandbox of alice's with a workspace, shared by the tests of one file."""
    with box_factory(alice) as make:
        yield make()


@pytest.fixture
def make_box(alice):
    """make_box(*settings, user=alice, start=True): a sandbox for this test alone."""
    with box_factory(alice) as make:
        yield make


@pytest.fixture(scope="session")
def ca():
    """The CA of the origins."""
    return Authority()


@pytest.fixture(scope="session")
def names():
    with Names() as server:
        yield server


@pytest.fixture
def origins(names, ca):
    """Starts servers for this test alone."""
    with Origins(names, ca) as made:
        yield made


@pytest.fixture(scope="module")
def module_origins(names, ca):
    with Origins(names, ca) as made:
        yield made


@pytest.fixture(scope="module")
def netdaemon(request, names, ca):
    """An sbxd for one file, with the image that has the clients, which trusts only `ca` for origins.

    The file's NET_CONFIG, if it has one, holds further settings.
    """
    with daemon_factory() as make:
        yield make(CLIENTS_CONFIG + getattr(request.module, "NET_CONFIG", ""), env={"SSL_CERT_FILE": str(ca.path)})


@pytest.fixture(scope="module")
def netuser(netdaemon):
    return netdaemon.user("alice")


@pytest.fixture(scope="module")
def netbox(netuser, ca):
    """A running sandbox on `netdaemon` that has no rules yet and trusts `ca`, shared by the tests of one file."""
    with box_factory(netuser) as make:
        box = make()
        ca.install(box)
        yield box


@pytest.fixture
def make_netbox(netuser):
    """Like make_box, on `netdaemon`. For spliced TLS, follow it with ca.install(box)."""
    with box_factory(netuser) as make:
        yield make
