"""Images that builder sandboxes make, and the disks over them. The tests of this file follow each other."""
import contextlib
import hashlib
import io
import os
import tarfile
import tempfile
import threading
import time
from pathlib import Path

import pytest

from conftest import daemon_factory
from harness import IMAGES, Box, RpcError, run, wait_for

RELEASE = "v22.9.1"
ARCHIVE = f"node-{RELEASE}-linux-x64.tar.gz"


class NodeSite:
    """A mirror of nodejs.org/dist, whose node only tells its version. Clear `answering` to keep its clients waiting."""

    def __init__(self, origins):
        packed = io.BytesIO()
        with tarfile.open(fileobj=packed, mode="w:gz") as archive:
            program = f"#!/bin/sh\necho {RELEASE}\n".encode()
            entry = tarfile.TarInfo(f"node-{RELEASE}-linux-x64/bin/node")
            entry.size, entry.mode = len(program), 0o755
            archive.addfile(entry, io.BytesIO(program))
        self.files = {
            "/index.tab": f"version\tdate\nv220.0.0\t-\n{RELEASE}\t-\nv22.9.0\t-\n",
            f"/{RELEASE}/SHASUMS256.txt": f"{hashlib.sha256(packed.getvalue()).hexdigest()}  {ARCHIVE}\n",
            f"/{RELEASE}/{ARCHIVE}": packed.getvalue(),
        }
        self.answering = threading.Event()
        self.answering.set()
        self.origin = origins.http(self.answer)

    def answer(self, exchange):
        self.answering.wait()
        exchange.reply(self.files[exchange.path])

    def hold(self):
        self.origin.requests.clear()
        self.answering.clear()

    @contextlib.contextmanager
    def released(self):
        """At the end, also after a failure, so that no client waits for ever."""
        try:
            yield
        finally:
            self.answering.set()


@pytest.fixture(scope="module")
def site(module_origins):
    return NodeSite(module_origins)


@pytest.fixture(scope="module")
def core(alice):
    return alice.ctl("image", "build").stdout.strip()


@pytest.fixture(scope="module")
def images(core):
    """An image folder with a copy of core that counts as just built."""
    folder = Path(tempfile.mkdtemp(dir=os.environ["SBX_TEST_SCRATCH"]))
    folder.chmod(0o755)
    (folder / core).mkdir()
    run(["cp", "-r", "--reflink=auto", *(IMAGES / core / name for name in ("root.ext4", "kernel", "modules")),
         folder / core])
    return folder


@pytest.fixture(scope="module")
def sbxd(images, site):
    with daemon_factory() as make:
        yield make(f"defaults: {{cpus: 1}}\n"
                   f"mirrors: {{node: '{site.origin.url}', npm: 'http://me:hunter2@npm.test/all'}}\n", image_dir=images)


@pytest.fixture(scope="module")
def ann(sbxd):
    return sbxd.user("alice")


@pytest.fixture(scope="module")
def ben(sbxd):
    return sbxd.user("bob")


def image_names(user):
    return {image["name"] for image in user.json("image", "ls")}


def assert_nothing_is_left(sbxd, images, before):
    wait_for(lambda: {path.name for path in images.iterdir()} == before)
    wait_for(lambda: sbxd.user("root").json("ls") == [] and not sbxd.processes("qemu"))
    assert list((sbxd.state_dir / "disks").iterdir()) == []


def test_a_bad_choice_is_refused_before_anything_is_built(ann, core):
    for words, message in [(["--tool", "nod"], "Did you mean node?"), (["--tool", "node@22;id"], "not a version"),
                           (["--tool", "gh@2"], "only in the distribution's version"),
                           (["--package", "htop-"], "not the name of a package"), (["--agent", "clod"], "clod")]:
        assert message in ann.ctl("image", "build", *words, check=False).stderr
        assert message in ann.ctl("create", "bad", "--no-workspace", *words, check=False).stderr
    assert image_names(ann) == {core} and ann.json("ls") == []
    assert {"node", "python", "jdk", "go", "rust", "c", "docker", "ripgrep", "gh", "aws"} <= \
        {toolset["name"] for toolset in ann.json("image", "tools")}


def test_a_download_with_a_wrong_checksum_fails_the_build_and_leaves_nothing(sbxd, ann, site, images, core,
                                                                             monkeypatch):
    monkeypatch.setitem(site.files, f"/{RELEASE}/{ARCHIVE}", b"something else")
    result = ann.ctl("image", "build", "--tool", "node@22", check=False)
    assert result.returncode == 1
    assert "node@22 ended with status 1" in result.stderr and "does not have the checksum" in result.stderr
    assert_nothing_is_left(sbxd, images, {core})


@pytest.mark.parametrize("victim", ["sbxctl", "sbxd"])
def test_an_interrupted_build_leaves_nothing(sbxd, ann, site, images, core, victim):
    site.hold()
    with ann.popen("image", "build", "--tool", "node@22") as build, site.released():
        wait_for(lambda: site.origin.requests, 180)
        assert image_names(ann) == {core}
        if victim == "sbxd":
            sbxd.kill()
            sbxd.start()
        else:
            build.terminate()
        assert build.wait(60) != 0
    assert_nothing_is_left(sbxd, images, {core})


def test_two_callers_cause_one_build_which_neither_can_enter(sbxd, ann, ben, site):
    site.hold()
    with ann.popen("image", "build", "--tool", "node@22", text=True) as first:
        with ben.popen("image", "build", "--tool", "node@22", text=True) as second, site.released():
            for build in first, second:
                assert any("Installing: node@22" in line for line in build.stderr)
            [builder] = sbxd.user("root").json("ls")
            assert ann.json("ls") == ben.json("ls") == []
            assert "no sandbox named" in ann.ctl("exec", builder["name"], "--", "true", check=False).stderr
            site.answering.set()
            for build in first, second:
                assert f"  {RELEASE}\n" in build.stderr.read() and build.wait() == 0
            name = first.stdout.read()
            assert name == second.stdout.read()

    assert [request.target for request in site.origin.requests].count("/index.tab") == 1
    [image] = [image for image in ben.json("image", "ls") if image["name"] == name.strip()]
    assert image["shared"] and image["tools"] == ["node@22"]
    again = ben.ctl("image", "build", "--tool", "node@22")
    assert (again.stdout, again.stderr) == (name, "")


@pytest.fixture(scope="module")
def recipes(module_origins):
    """What a set-up script downloads: a new text each time."""
    return module_origins.http(lambda exchange: exchange.reply(f"edition {len(exchange.server.requests)}"))


@pytest.fixture(scope="module")
def stranger(module_origins):
    return module_origins.http()


@pytest.fixture(scope="module")
def own(ann, recipes, stranger):
    """A sandbox with a set-up script, saved as an editor on Windows would."""
    script = ann.write("setup.sh", f"\ufeffcurl -fsS {recipes.url} >/opt/edition\r\n"
                                   f"curl -fsS {stranger.url} || echo refused >/opt/stranger\r\n")
    box = Box(ann, "--setup-script", script, "--allow-lan", recipes.name)
    yield box
    box.remove()


def test_a_set_up_script_runs_behind_the_gate_with_the_rules_of_its_sandbox(own, ann, stranger):
    assert own.sh("cat /opt/edition /opt/stranger").stdout == "edition 1refused\n"
    assert stranger.connections == 0
    assert any(row["target"] == f"{stranger.name}:80" and row["sandbox"].startswith("builder-")
               for row in ann.json("log", "--denied"))


def test_nothing_of_the_builder_stays_in_the_image(own, images):
    run(["e2fsck", "-fn", images / own.show()["image"] / "root.ext4"])
    assert own.sh("id -un; id -u; hostname; grep -c builder /etc/hosts; ls /usr/sbin/policy-rc.d; ls /var/tmp; "
                  "ls /usr/local/share/ca-certificates/*.crt | wc -l").stdout.split() == \
        ["agent", "1001", own.name, "0", "1"]


def test_a_guest_has_the_mirrors_but_not_their_passwords(own):
    settings = own.sh("cat /usr/local/etc/npmrc; env; ls /etc/pip.conf || :").stdout
    assert "registry=http://npm.test/all/\n" in settings and "hunter2" not in settings and "pip.conf" not in settings


def test_an_image_with_a_users_input_is_theirs_alone(own, ann, ben, images, core):
    name = own.show()["image"]
    assert name in image_names(ann) and name not in image_names(ben)
    assert "there is no image" in ben.ctl("image", "rm", name, check=False).stderr
    assert ben.run(["head", "-c1", images / core / "root.ext4"], check=False).returncode == 0
    assert ben.run(["head", "-c1", images / name / "root.ext4"], check=False).returncode == 1
    assert (images / name).stat().st_uid == 0


def test_an_image_in_use_is_not_removed_even_by_another_daemon(own, ann, images, make_daemon):
    name = own.show()["image"]
    assert f"in use by your sandbox '{own.name}'" in ann.ctl("image", "rm", name, check=False).stderr
    other = make_daemon(image_dir=images).user("alice")
    assert "in use by a sandbox of another sbxd" in other.ctl("image", "rm", name, check=False).stderr
    assert own.sh("cat /opt/edition").stdout == "edition 1"


def test_an_image_that_a_killed_sbxd_had_lent_to_a_vm_is_taken_back(own, sbxd, ann, images):
    folder = images / own.show()["image"]
    twin = Box(ann, "--setup-script", ann.home / "setup.sh")
    with ann.popen("start", twin.name) as start:
        while folder.stat().st_uid == 0:
            assert start.poll() is None
            time.sleep(0.002)
        sbxd.kill()
    assert folder.stat().st_uid != 0
    sbxd.start()
    assert (folder.stat().st_uid, folder.stat().st_mode & 0o777) == (0, 0o700)
    twin.remove()


def test_the_builder_of_an_offline_sandbox_has_none_of_its_owners_rules(own, ann, recipes):
    """The update below shows that the rule for all sandboxes holds otherwise."""
    ann.ctl("allow", own.name, recipes.name, "--lan", "--always")
    ann.ctl("set", own.name, "--offline")
    result = ann.ctl("image", "update", check=False)
    ann.ctl("set", own.name, "--no-offline", "--no-allow", recipes.name)
    assert result.returncode == 1 and f"could not reach {recipes.name}" in result.stderr
    assert "The sandbox is offline, so" in result.stderr and len(recipes.requests) == 1


def test_run_mentions_an_old_image(own, ann, images):
    def mention():
        return ann.ctl("run", "-n", own.name, "--", "true").stderr

    assert "days old" not in mention()
    long_ago = time.time() - 31 * 24 * 3600 - 60
    os.utime(images / own.show()["image"] / "root.ext4", (long_ago, long_ago))
    assert "31 days old. `sbxctl image update`" in mention()


def test_an_update_moves_a_sandbox_over_and_keeps_its_home(own, ann):
    own.sh("echo mine >~/note; sudo touch /opt/by-hand")
    before = own.show()
    session = ann.ctl("exec", own.name, "-d", "--", "sleep", "600").stdout.strip()
    refused = ann.ctl("image", "update", check=False)
    assert refused.returncode == 1 and "has running sessions" in refused.stderr
    assert own.show()["image"] == before["image"] and before["image"] in image_names(ann)
    with ann.rpc() as rpc, pytest.raises(RpcError, match="has running sessions"):
        rpc.call("sandbox.reset", sandbox=own.name, root=True)
    ann.ctl("kill", own.name, session)
    ann.ctl("wait", own.name, session, check=False)

    assert "deletes, for good" in ann.ctl("image", "update").stderr
    after = own.show()
    assert after["image"] == before["image"] + ".3" and after["home_id"] == before["home_id"]
    assert [name for name in image_names(ann) if name.startswith("own-")] == [after["image"]]
    assert own.sh("cat ~/note /opt/edition; test ! -e /opt/by-hand").stdout == "mine\nedition 3"


def test_resetting_the_home_keeps_the_root_disk(own, ann):
    own.sh("sudo touch /opt/by-hand; test -e ~/note")
    assert ann.ctl("reset", own.name, check=False).returncode == 2
    with ann.spawn("reset", own.name, "--home") as declined:
        declined.expect("the home disk")
        declined.expect("Go on")
        declined.sendline("n")
        declined.expect("was left as it is")
    before = own.show()
    assert before["state"] == "running"

    ann.ctl("reset", own.name, "--home")
    assert own.show()["home_id"] != before["home_id"]
    own.sh("test -e /opt/by-hand && test ! -e ~/note && test -e ~/.bashrc && echo again >~/note")


def test_a_new_choice_sets_the_root_disk_aside_and_the_earlier_one_brings_it_back(own, sbxd, ann, ben):
    old = own.show()["image"]
    assert "Its next start sets aside" in ann.ctl("set", own.name, "--tool", "node@22").stderr
    assert "sets aside" not in ann.ctl("set", own.name, "--no-tool", "node").stderr
    assert not own.show()["image_outdated"]

    ann.ctl("set", own.name, "--tool", "node@22", "--no-setup-script")
    assert "gets a new root disk" in ann.ctl("restart", own.name).stderr
    assert own.sh("node --version; cat ~/note; test ! -e /opt/by-hand").stdout == f"{RELEASE}\nagain\n"
    shared = own.show()["image"]

    back = ann.ctl("run", "-n", own.name, "--no-tool", "node", "--setup-script", ann.home / "setup.sh", "--",
                   "sh", "-c", "test -e /opt/by-hand && ! command -v node")
    assert "gets back the root disk" in back.stderr and own.show()["image"] == old
    kept = f"disks/*/kept-{shared}@*"
    assert len(list(sbxd.state_dir.glob(kept))) == 1
    ann.ctl("set", own.name, "--tool", "node@22", "--no-setup-script")
    ann.ctl("reset", own.name, "--root")
    assert list(sbxd.state_dir.glob("disks/*/kept-*")) == []
    assert "in use by another user's sandbox" in ben.ctl("image", "rm", shared, check=False).stderr
    ann.ctl("image", "rm", old)
    assert old not in image_names(ann)


def test_a_current_shared_image_is_not_every_users_to_remove(own, sbxd, ben, core):
    assert "is shared" in ben.ctl("image", "rm", core, check=False).stderr
    sbxd.user("root").ctl("image", "rm", core)
    assert core not in image_names(ben)
    assert own.sh("node --version").stdout == f"{RELEASE}\n"
