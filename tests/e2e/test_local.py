"""Local folders, which live on the guest's disk, and the caches that a user's sandboxes share."""
import hashlib
import io
import json
import os
import shutil
import tarfile

import pexpect
import pytest

from conftest import box_factory
from harness import RpcError, wait_for

CACHES = {"npm": ".npm/_cacache", "pip": ".cache/pip", "maven": ".m2/repository", "cargo": ".cargo/registry",
          "go": "go/pkg/mod"}


def change(box, **settings):
    with box.user.rpc() as rpc:
        rpc.call("sandbox.set", sandbox=box.name, **settings)


def files(folder):
    """What the host has below a folder, apart from folders."""
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_symlink() or path.is_file())


@pytest.fixture(scope="module")
def box(alice):
    with box_factory(alice) as make:
        box = make(start=False)
        for folder in ("node_modules", "old/deep/node_modules", "build", "old/build"):
            alice.write(box.workspace / folder / "hosts-own", "host\n")
        change(box, local=["node_modules", "./build", "crates/*/target"])
        yield box


def test_the_hosts_folders_are_covered_and_stay_untouched(box):
    assert box.sh("find . -type f").stdout == "./old/build/hosts-own\n"
    box.sh("for folder in node_modules old/deep/node_modules build; do echo guest >$folder/hosts-own; done")
    box.sh("rm -rf node_modules && mkdir node_modules && touch node_modules/new && ! mkdir node_modules")
    assert box.sh("stat -fc %T node_modules; ls node_modules").stdout == "ext2/ext3\nnew\n"
    for folder in ("node_modules", "old/deep/node_modules", "build"):
        assert files(box.workspace / folder) == ["hosts-own"]
        assert (box.workspace / folder / "hosts-own").read_text() == "host\n"


def test_a_folder_that_the_guest_makes_is_local_from_its_first_file_and_in_every_session(box):
    other = box.user.ctl("exec", box.name, "-d", "--", "sh", "-c",
                         "until cat new/node_modules/a/file; do sleep 0.5; done").stdout.strip()
    box.sh("""set -e
              mkdir -p new/node_modules/a crates/one/target new/target
              for folder in new/node_modules/a crates/one/target new/target; do echo guest >$folder/file; done""")
    box.user.ctl("wait", box.name, other)
    assert files(box.workspace / "new") == ["target/file"] and files(box.workspace / "crates") == []

    assert "not empty" in box.sh("rmdir new/node_modules", check=False).stderr
    box.sh("rm -r new")
    assert not (box.workspace / "new").exists()


def test_a_folder_can_be_moved_in_and_out(box):
    box.sh("mkdir -p moves/fresh && cd moves && echo guest >fresh/file && mv fresh node_modules")
    assert files(box.workspace / "moves") == []
    box.sh("cd moves && mv node_modules kept")
    assert files(box.workspace / "moves") == ["kept/file"]

    # As cargo makes its target folder: it ignores a failed rename if the folder is there.
    box.sh("""cd moves && perl -e 'rename "kept", "node_modules"' && touch node_modules/built""")
    assert files(box.workspace / "moves") == ["kept/file"]


def test_what_the_host_makes_and_removes_later_changes_nothing_in_the_guest(box):
    folder = box.workspace / "later/node_modules"
    box.user.write(folder / "hosts-own", "host\n")
    wait_for(lambda: box.sh("ls later/node_modules").stdout == "")
    box.sh("touch later/node_modules/guests-own")
    assert files(folder) == ["hosts-own"]

    shutil.rmtree(folder)
    wait_for(lambda: box.sh("ls later/node_modules", check=False).stdout == "guests-own\n" and folder.exists())
    assert files(folder) == []


def test_content_outlasts_a_rename_above_it_a_restart_and_the_setting(box):
    box.sh("mkdir -p before/node_modules && echo kept >before/node_modules/file && mv before after")
    change(box, remove_local=["./build"])
    assert box.sh("cat build/hosts-own").stdout == "host\n"
    box.user.ctl("restart", box.name)
    assert box.sh("cat after/node_modules/file").stdout == "kept\n"
    change(box, local=["./build"])
    assert box.sh("cat build/hosts-own").stdout == "guest\n"


@pytest.mark.parametrize("settings, words", [
    ({"local": ["/etc"]}, "not relative"), ({"local": ["a/../../b"]}, "leads out"), ({"local": ["./"]}, "itself"),
    ({"local": [".git"]}, "git's own"), ({"local": ["a/**"]}, "ends with"), ({"local": ["a" * 256]}, "255"),
    ({"local": [f"n{number}" for number in range(33)]}, "32"), ({"caches": ["gradle"]}, "gradle")])
def test_a_bad_setting_is_refused(make_box, settings, words):
    stopped = make_box(start=False)
    with pytest.raises(RpcError, match=words):
        change(stopped, **settings)
    assert stopped.show()["local"] == stopped.show()["caches"] == []


@pytest.mark.slow
def test_caches_are_shared_by_one_users_sandboxes_and_settings_are_not(box, make_box, daemon, bob):
    second, bobs = make_box(start=False), make_box(user=bob, start=False)
    for each in (box, second):
        change(each, caches=list(CACHES))
    change(bobs, caches=["npm"])
    box.sh("cd && touch .npm/settings .m2/settings.xml .cargo/credentials.toml " +
           " ".join(f"{folder}/artifact" for folder in CACHES.values()))
    search = "cd && find .npm .cache .m2 .cargo go -type f"
    assert set(second.sh(search).stdout.split()) == {f"{folder}/artifact" for folder in CACHES.values()}
    assert bobs.sh("ls ~/.npm/_cacache && touch ~/.npm/_cacache/bobs").stdout == ""
    assert [grant["path"] for grant in second.show()["grants"]] == [str(second.workspace)]
    assert bob.run(["ls", daemon.state_dir / f"caches/{box.user.uid}/npm"], check=False).returncode != 0

    daemon.config.write_text("cache_size: 2M\n")
    try:
        daemon.restart()
        check_that_only_an_overgrown_cache_is_emptied(box, second)
    finally:
        daemon.config.write_text("")
        daemon.user("root").ctl("reload")
    change(second, remove_caches=["pip", "maven", "cargo", "go"])
    assert second.sh(search).stdout == ".npm/_cacache/artifact\n"


def check_that_only_an_overgrown_cache_is_emptied(box, second):
    caches = box.user.daemon.state_dir / f"caches/{box.user.uid}"
    box.sh("cd && head -c 1M /dev/urandom >.cache/pip/fits && mkdir go/pkg/mod/dep && "
           "head -c 3M /dev/urandom >go/pkg/mod/dep/large", check=False)
    wait_for(lambda: not list(caches.glob("go*/dep")))
    [row] = [row for row in box.user.json("log") if row["action"] == "empty cache"]
    assert row["target"] == "go" and "cache_size is 2" in row["detail"]
    assert files(caches / "pip") == ["artifact", "fits"]

    mounted = "mountpoint ~/go/pkg/mod"
    wait_for(lambda: box.sh(f"{mounted} && touch ~/go/pkg/mod/anew", check=False).returncode == 0)
    wait_for(lambda: second.sh("ls ~/go/pkg/mod", check=False).stdout == "anew\n")


def tarball(name, version):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for file, text in (("package.json", json.dumps({"name": name, "version": version})),
                           ("index.js", f"console.log('{version}')")):
            entry = tarfile.TarInfo(f"package/{file}")
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return buffer.getvalue()


@pytest.mark.slow
def test_an_npm_workspace_installs_after_one_key_beside_the_hosts_own_and_again_from_the_cache(make_daemon, origins):
    """Its packages want different versions of one dependency, so that each needs a node_modules.

    Only the accepted proposal brings node and opens the registry.
    """
    packages = {"a": "1.0.0", "b": "2.0.0", "c": "3.0.0"}
    tarballs = {f"/dep-{version}.tgz": tarball("dep", version) for version in packages.values()}
    # Anything else is npm's audit, or its look for a newer npm, and finds nothing.
    registry = origins.http(lambda exchange: exchange.reply(
        tarballs.get(exchange.path) or json.dumps(index if exchange.path == "/dep" else {})))
    index = {"name": "dep", "versions": {version: {"name": "dep", "version": version, "dist": {
        "tarball": f"{registry.url}/dep-{version}.tgz",
        "shasum": hashlib.sha1(tarballs[f"/dep-{version}.tgz"]).hexdigest()}} for version in packages.values()}}

    alice = make_daemon(f"mirrors: {{npm: '{registry.url}'}}").user("alice")
    workspace = alice.mkdir()
    alice.write(workspace / "package.json", json.dumps({"workspaces": ["packages/*"]}))
    for name, version in packages.items():
        alice.write(workspace / f"packages/{name}/package.json",
                    json.dumps({"name": name, "version": "1.0.0", "dependencies": {"dep": version}}))
    own = [alice.write(workspace / folder / "node_modules/dep/index.js", "host") for folder in (".", "packages/b")]
    before = files(workspace)

    first = alice.spawn("run", "--cpus", "1", "--local", "node_modules", "--cache", "npm", "--", "npm", "install",
                        cwd=workspace, encoding="utf-8")
    first.expect_exact("[Y/n]")
    first.send("y")
    assert first.expect_exact([pexpect.EOF, "to answer request"]) == 0, first.before
    first.close()
    assert first.exitstatus == 0, alice.ctl("exec", ".", "--", "sh", "-c", "tail -n 30 ~/.npm/_logs/*",
                                            cwd=workspace).stdout

    versions = "node -e \"for (const name of 'abc') require(require.resolve('dep', {paths: ['packages/' + name]}))\""
    registry.requests.clear()
    again = alice.ctl("exec", ".", "--", "bash", "-c",
                      f"{versions} && rm -r packages/*/node_modules && npm ci --no-audit >&2 && {versions}",
                      cwd=workspace)
    assert again.stdout.split() == 2 * list(packages.values())
    assert [request.target for request in registry.requests if request.target.startswith("/dep")] == []
    assert os.listdir(alice.daemon.state_dir / f"caches/{alice.uid}/npm/content-v2")

    assert files(workspace) == sorted([*before, "package-lock.json"])
    assert [path.read_text() for path in own] == ["host", "host"]
