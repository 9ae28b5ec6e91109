"""The user's catalogue, its profiles, and a project's .sbx.yaml. Only stopped sandboxes are needed."""
import hashlib
import os

import pexpect
import pytest

from harness import RpcError

CATALOGUE = """\
defaults:
  cpus: 1
  memory: 1G
  allow: ["@github", {rule: "wiki.corp.test:443", lan: true}]
secrets:
  GITLAB_TOKEN: {hosts: [gitlab.corp.test], lan: true, description: git token for HTTPS clones}
profiles:
  web: {tools: [node], caches: [npm], local: [node_modules], secrets: [GITLAB_TOKEN]}
  big: {memory: 2G, tools: [node@22]}
"""
GIB = 1 << 30


class Project:
    """A workspace, and a catalogue that no other test sees."""

    def __init__(self, user):
        self.user = user
        self.folder = user.mkdir()
        self.env = {"XDG_CONFIG_HOME": user.mkdir()}
        self.catalogue = self.env["XDG_CONFIG_HOME"] / "sbx/config.yaml"
        self.file = self.folder / ".sbx.yaml"

    def ctl(self, *args, **options):
        return self.user.ctl(*args, cwd=self.folder, env=self.env, **options)

    def refused(self, *args, **options):
        result = self.ctl(*args, check=False, **options)
        assert result.returncode != 0, result.stderr
        return result.stderr

    def create(self, *settings):
        return self.user.json("show", self.ctl("create", ".", *settings).stdout.strip())

    def accept(self, text):
        self.user.write(self.file, text)
        return self.ctl("accept", "--sha256", hashlib.sha256(self.file.read_bytes()).hexdigest()).stderr


def rules(sandbox):
    return {rule["rule"] for rule in sandbox["rules"] if not rule.get("secret")}


@pytest.fixture(scope="module")
def user(netuser):
    """On a daemon of this file's own."""
    return netuser


@pytest.fixture
def project(user):
    yield Project(user)
    for sandbox in user.json("ls"):
        user.ctl("rm", "-f", sandbox["name"])


def test_defaults_then_profiles_then_options(user, project):
    user.write(project.catalogue, CATALOGUE)
    plain = project.create()
    assert (plain["memory_bytes"], plain["tools"]) == (GIB, [])
    assert {rule["rule"]: rule["lan"] for rule in plain["rules"]} == {"@github": False, "wiki.corp.test:443": True}

    unset = project.refused("create", "x", "--profile", "web")
    assert "config.yaml:8: " in unset and "HTTPS clones" in unset and "sbxctl secret set GITLAB_TOKEN" in unset
    project.ctl("secret", "set", "GITLAB_TOKEN", input="glpat-0123456789")
    web = project.create("--cpus", "2", "--profile", "web", "--profile", "big", "--no-allow", "@github", "--tool", "gh")
    assert (web["cpus"], web["memory_bytes"], web["tools"]) == (2, 2 * GIB, ["node@22", "gh"])
    assert (web["caches"], web["local"], rules(web)) == (["npm"], ["node_modules"], {"wiki.corp.test:443"})
    assert [(rule["rule"], rule["lan"]) for rule in web["rules"] if rule.get("secret")] == [("gitlab.corp.test", True)]

    project.ctl("set", plain["name"], "--profile", "big")
    assert user.json("show", plain["name"])["memory_bytes"] == 2 * GIB
    assert [profile["name"] for profile in user.json("profiles", env=project.env)] == ["web", "big"]
    assert "Did you mean web?" in project.refused("create", "x", "--profile", "wbe")


@pytest.mark.parametrize("encoding, newline, size", [
    ("utf-8", "\r\n", "1GiB"),
    ("utf-8-sig", "\n", "1024m"),
    ("utf-16", "\r\n", "1g"),
])
def test_a_file_from_another_editor_means_the_same(user, project, encoding, newline, size):
    user.write(project.catalogue, CATALOGUE.replace("1G", size).replace("\n", newline).encode(encoding))
    project.accept("setup_script: |\n  one\n  two\n".replace("\n", newline).encode(encoding))
    sandbox = project.create()
    assert (sandbox["memory_bytes"], sandbox["setup_script"], len(sandbox["rules"])) == (GIB, "one\ntwo\n", 2)


@pytest.mark.parametrize("line, advice", [
    ("memroy: 4G", "Did you mean 'memory'?"),
    ("memory: 4", "4G"),
    ("memory: 100M", "at least 256 MiB"),
    ("cpus: 200", "limit"),
    ("tools: [nodee]", "node"),
    ("allow: ['@nmp']", "Did you mean @npm?"),
    ("agents: [cluade]", "claude"),
    ("mounts: [/proc]", "never shared"),
])
def test_a_fault_is_an_error_with_file_and_line_also_where_only_sbxd_knows(user, project, line, advice):
    user.write(project.catalogue, f"defaults:\n  ask: true\n  {line}\n")
    message = project.refused("create", "x")
    assert f"{project.catalogue}:3: " in message and advice in message
    assert user.json("ls") == []


def test_every_new_setting_can_be_taken_away_again(user, project):
    before = project.create()
    user.write(project.folder / "setup.sh", "\ufeff#!/bin/sh\r\ntrue\r\n")
    pairs = [("agent", "codex"), ("tool", "ripgrep"), ("package", "jq"), ("cache", "pip"), ("local", "target")]
    project.ctl("set", ".", *(f"--{key}={value}" for key, value in pairs), "--setup-script", "setup.sh",
                "--init", "systemd", "--distribution", "ubuntu", "--no-host-config")
    shown = project.ctl("show", ".").stdout
    assert all(word in shown for word in [*dict(pairs).values(), "systemd", "ubuntu", "is not copied"])
    assert user.json("show", before["name"])["setup_script"] == "#!/bin/sh\ntrue\n"
    assert "codex" in user.ctl("ls").stdout

    project.ctl("set", ".", *(f"--no-{key}={value}" for key, value in pairs), "--no-setup-script",
                "--init", "sbx", "--distribution", "debian", "--host-config")
    assert user.json("show", before["name"]) == before


def test_a_set_up_script_is_never_read_through_a_symlink(user, project):
    outside = user.write(user.mkdir() / "private", "true\n")
    (project.folder / "setup.sh").symlink_to(outside)
    assert "symlink" in project.refused("create", "x", "--setup-script", "setup.sh")
    assert project.create("--setup-script", outside)["setup_script"] == "true\n"


def test_a_project_file_counts_only_once_that_exact_content_is_accepted(user, project):
    user.write(project.file, "allow: [one.test]\n")
    first = project.ctl("create", "first", input="y\n")
    assert "has no effect" in first.stderr and rules(user.json("show", "first")) == set()
    assert "not accepted" in project.refused("accept")
    assert "not the content" in project.refused("accept", "--sha256", hashlib.sha256(b"other").hexdigest())
    assert rules(project.create()) == set()

    assert "allow: one.test" in project.ctl("accept", input="y\n").stderr
    assert rules(user.json("show", "first")) == rules(project.create()) == {"one.test"}
    assert rules(project.create("--no-project-file")) == set()

    user.write(project.file, "allow: [one.test] \n")
    assert "has changed" in project.ctl("create", "later").stderr and rules(user.json("show", "later")) == set()


def test_an_acceptance_is_for_one_folder_and_one_user_and_lasts_until_forgotten(netdaemon, user, project):
    project.accept("allow: [one.test]\n")
    netdaemon.restart()
    assert rules(project.create()) == {"one.test"}
    assert str(project.file) in [row["target"] for row in user.json("log") if row["action"] == "accept"]

    copy = Project(user)
    user.write(copy.file, project.file.read_text())
    assert rules(copy.create()) == set()
    with netdaemon.user("bob").rpc() as bob:
        assert bob.call("acceptance.get", path=str(project.file))["sha256"] is None
        with pytest.raises(RpcError, match="not accepted"):
            bob.call("acceptance.remove", path=str(project.file))

    assert str(project.file) in [file["path"] for file in user.json("accept", "--list")]
    project.ctl("accept", "--forget")
    assert rules(project.create()) == set()


def test_accepting_a_change_shows_it_and_withdraws_what_was_dropped(user, project):
    specs = user.mkdir()
    project.accept(f"allow: [one.test, two.test]\nmounts: [../{specs.name}]\n")
    sandbox = project.create("--allow", "mine.test")
    assert {grant["path"]: grant["writable"] for grant in sandbox["grants"]}[str(specs)] is False

    shown = project.accept('allow: [two.test, {rule: "thr\\x65e.test", lan: true}]\nlabel: "\\e[2J"\n').splitlines()
    assert {"- allow: one.test", f"- mounts: {specs} (read-only)", "  allow: two.test", r"+ label: \x1b[2J",
            "+ allow: three.test (also at a private address)"} <= set(shown)
    sandbox = user.json("show", sandbox["name"])
    assert rules(sandbox) == {"two.test", "three.test", "mine.test"} and len(sandbox["grants"]) == 1


def test_changing_or_deleting_a_project_file_lifts_no_restriction(user, project):
    project.accept("offline: true\n")
    user.write(project.file, "offline: false\n")
    assert project.create()["offline"]
    project.file.unlink()
    assert project.create()["offline"]
    project.ctl("accept", "--forget")
    assert not project.create()["offline"]


def test_at_a_terminal_only_a_typed_yes_accepts_and_only_what_was_shown(user, project):
    for name, answer, expected in [("declined", "", set()), ("accepted", "y", {"shown.test"})]:
        user.write(project.file, "allow: [shown.test]\n")
        child = user.spawn("create", name, cwd=project.folder, env=project.env)
        child.expect_exact("allow: shown.test")
        child.expect_exact("[y/N]")
        user.write(project.file, "allow: [swapped.test]\n")
        child.sendline(answer)
        child.expect(pexpect.EOF)
        assert rules(user.json("show", name)) == expected
    assert rules(project.create()) == set()


@pytest.mark.parametrize("kind, complaint", [
    ("symlink", "symlink"), ("fifo", "not a regular file"), ("huge", "larger than"), ("force", ".sbx.yaml:1: force"),
])
def test_an_odd_project_file_is_refused(user, project, kind, complaint):
    if kind == "symlink":
        project.file.symlink_to(user.write(user.mkdir() / "other.yaml", "private: text\n"))
    elif kind == "fifo":
        os.mkfifo(project.file)
    else:
        user.write(project.file, "#" * 100_000 if kind == "huge" else "force: true\n")
    message = project.refused("create", "x")
    assert complaint in message and "private" not in message
    project.create("--no-project-file")


@pytest.mark.parametrize("way", ["workspace, since removed", "grant"])
def test_a_catalogue_that_a_sandbox_could_write_needs_accepting_too(user, project, way):
    real = user.write(user.mkdir() / "config.yaml", "defaults: {allow: [one.test]}\n")
    user.mkdir(project.catalogue.parent)
    project.catalogue.symlink_to(real)
    if way == "grant":
        user.ctl("grant", project.create()["name"], real.parent, "--rw")
    else:
        user.ctl("rm", "-f", project.create("-w", real.parent)["name"])
        assert rules(project.create()) == {"one.test"}

    user.write(real, "defaults: {allow: [two.test]}\n")
    assert f"sbxctl accept {project.catalogue}" in project.refused("create", "x")
    assert "defaults.allow: two.test" in project.ctl("accept", project.catalogue, input="y\n").stderr
    assert rules(project.create()) == {"two.test"}
