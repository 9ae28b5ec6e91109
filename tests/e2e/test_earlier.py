"""An upgrade from an earlier commit, built from the checkout's history. SBX_TEST_EARLIER names another one."""
import os
import shutil

import pytest

from fresh_host import BUILD_TIMEOUT, new_folder
from harness import PREFIX, SBXCTL, SBXD, SOURCE, run, wait_for

EARLIER = os.environ.get("SBX_TEST_EARLIER", "9985d27ada21")  # format 3, with no guard, monitor or MCP gateway

pytestmark = [pytest.mark.slow, pytest.mark.timeout(2 * BUILD_TIMEOUT)]


@pytest.fixture(scope="module")
def earlier():
    """Its prefix."""
    folder = new_folder()
    folder.chmod(0o755)
    run(["git", "-c", f"safe.directory={SOURCE}", "archive", "-o", folder / "source.tar", EARLIER], cwd=SOURCE)
    shutil.unpack_archive(folder / "source.tar", folder / "source")
    run(["meson", "setup", "build", "source", "-Dtests=disabled", "-Doptimization=0", f"--prefix={folder}"], cwd=folder)
    run(["meson", "install", "-C", "build"], cwd=folder, timeout=BUILD_TIMEOUT)
    # The script names the image, and a test cannot build one.
    shutil.copy(PREFIX / "libexec/sbx/image-build-core", folder / "libexec/sbx")
    return folder


def test_a_sandbox_that_an_earlier_sbxd_started_runs_on_and_restarts(earlier, make_daemon, origins, ca):
    daemon = make_daemon(program=earlier / "bin/sbxd", env={"SSL_CERT_FILE": str(ca.path)},
                         spare=True)  # it knows neither a spare nor the option against one
    user, origin = daemon.user("alice"), origins.https()
    workspace, later = user.mkdir(), user.write("later/plan", "the plan\n").parent

    def old(*words, **options):
        return user.run([earlier / "bin/sbxctl", *words], **options).stdout

    def new(*words, **options):
        return user.run([SBXCTL, *words], **options).stdout

    def check(ctl):
        look = f'cat ~/note {later}/plan; curl -sS -H "Authorization: Bearer $TOKEN" {origin.url}; date >written'
        assert ctl("exec", "work", "--", "sh", "-c", look) == "kept\nthe plan\nhello\n"
        assert origin.requests.pop().headers["Authorization"] == "Bearer the-real-value"
        (workspace / "written").unlink()

    old("create", "work", "-w", workspace, "--cpus", "1")
    old("secret", "set", "TOKEN", "--sandbox", "work", "--lan", "--host", origin.name, input="the-real-value")
    job = "echo kept >~/note; until test -e go; do sleep 0.2; done; echo went on"
    session = old("exec", "work", "-d", "--", "sh", "-c", job).strip()
    assert old("exec", "work", "--", "curl", "-sS", origin.url) == "hello\n"  # so that the earlier broker runs too
    helpers = daemon.processes("qemu"), daemon.processes("sbx-gate")

    daemon.stop()
    daemon.program, daemon.spare = SBXD, False
    daemon.start()
    (workspace / "go").touch()
    new("wait", "work", session)
    assert new("output", "work", session) == "went on\n"
    new("grant", "work", later)
    check(new)
    check(old)
    assert (daemon.processes("qemu"), daemon.processes("sbx-gate")) == helpers

    new("revoke", "work", later)
    assert new("exec", "work", "--", "cat", later / "plan", check=False) == ""
    new("grant", "work", later)
    new("restart", "work")
    check(new)
    new("log", "--verify")
    new("rm", "-f", "work")
    wait_for(lambda: not daemon.processes("qemu"))
