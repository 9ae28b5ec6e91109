"""What `run` proposes for a new sandbox, and which sandbox it uses for a folder and an agent."""
import os
import tempfile
import termios

import pexpect
import pytest

from mirror import Mirror

REMOTE = '[core]\n\tfsmonitor = touch ran\n[remote "origin"]\n\turl = https://me:hunter2@forge.test/a.git\n'
AGENTS = """\
agents:
  echo:
    description: Repeats its arguments
    command: [bash, -c, 'echo "<$*|$PWD>"', echo, first]
  keyed: {command: ["true"], secrets: {KEYED_TOKEN: [api.keyed.test]}}
  broken: {description: no command}
  waiter: {command: [bash, -c, 'echo waiting; read -r word; echo "<$word>"']}
"""


@pytest.fixture
def user(make_daemon):
    """On a daemon that can build no image, so that `run` ends once it has made its sandbox."""
    images = tempfile.mkdtemp(dir=os.environ["SBX_TEST_SCRATCH"])
    os.chmod(images, 0o755)
    with Mirror() as mirror:
        yield make_daemon(f"mirror: http://{mirror.address}/debian", image_dir=images).user("alice")


def make_repository(user, *files):
    root = user.mkdir()
    user.write(root / ".git/config", REMOTE)
    for name in files:
        user.write(root / name, "")
    return root


def run_on_terminal(user, folder, keys, *words, **options):
    """Answers each question with one key. Gives all that was shown."""
    child = user.spawn("run", *words, cwd=folder, encoding="utf-8", **options)
    shown = ""
    for key in keys:
        child.expect_exact("[Y/n]")
        shown += child.before
        child.send(key)
    assert child.expect_exact([pexpect.EOF, "[Y/n]"]) == 0, shown + child.before
    child.wait()
    return shown + child.before


def settings(user, folder):
    sandbox = user.json("show", ".", cwd=folder)
    return sandbox["tools"], [rule["rule"] for rule in sandbox["rules"]], sandbox["ask"]


def test_one_key_accepts_what_the_project_needs_and_only_the_first_run_asks(user):
    root = make_repository(user, "package.json", "go.mod")
    user.write(root / ".nvmrc", "v22.3.0\n")
    shown = run_on_terminal(user, root, "y", "--tool", "go@1.23")
    assert "package.json" in shown and "hunter2" not in shown and not (root / "ran").exists()
    assert settings(user, root) == (["go@1.23", "node@22"], ["@npm", "@go", "forge.test", "@apt"], True)
    assert "Using the sandbox" in run_on_terminal(user, root, "")


def test_nothing_is_added_without_a_yes(user):
    declined, piped, quiet, empty = (*(make_repository(user, "package.json") for _ in range(3)), user.mkdir())
    run_on_terminal(user, declined, "n")
    user.ctl("run", cwd=piped, input="y\n", check=False)
    run_on_terminal(user, quiet, "", "--no-proposal")
    run_on_terminal(user, empty, "", "--no-ask")
    assert settings(user, declined) == ([], [], True)
    assert settings(user, piped) == settings(user, quiet) == settings(user, empty) == ([], [], False)


def test_ctrl_c_at_the_proposal_makes_nothing_and_restores_the_terminal(user):
    child = user.spawn("run", cwd=make_repository(user))
    child.expect_exact("[Y/n]")
    child.sendintr()
    child.expect(pexpect.EOF)
    assert termios.tcgetattr(child.child_fd)[3] & termios.ECHO and user.json("ls") == []


def test_a_subfolder_stays_the_workspace_unless_the_root_is_accepted(user):
    root = make_repository(user, "declined/file", "piped/file")
    assert str(root) in run_on_terminal(user, root / "declined", "n")
    user.ctl("run", cwd=root / "piped", check=False)
    assert {sandbox["workspace"] for sandbox in user.json("ls")} == {str(root / "declined"), str(root / "piped")}


def test_run_offers_a_changed_project_file_and_goes_on_past_a_broken_one(user):
    root = make_repository(user, "package.json")
    user.write(root / ".sbx.yaml", "allow: [one.test]\n")
    user.ctl("accept", cwd=root, input="y\n")
    run_on_terminal(user, root, "")
    assert settings(user, root) == ([], ["one.test"], True)

    user.write(root / ".sbx.yaml", "alow: [two.test]\n")
    assert "Going on without" in user.ctl("run", cwd=root, check=False).stderr
    user.write(root / ".sbx.yaml", "allow: [two.test]\n")
    assert "has no effect" in user.ctl("run", cwd=root, check=False).stderr
    assert settings(user, root)[1] == ["one.test"]

    child = user.spawn("run", cwd=root)
    child.expect_exact("[y/N]")
    child.sendline("y")
    child.expect(pexpect.EOF)
    assert settings(user, root)[1] == ["two.test"]


def test_an_agent_that_cannot_work_is_refused_before_anything_is_asked_or_made(user):
    root, env = make_repository(user, "package.json"), {"XDG_CONFIG_HOME": user.mkdir()}
    catalogue = user.write(env["XDG_CONFIG_HOME"] / "sbx/config.yaml", AGENTS)
    for agent, advice in [("claude", "sbxctl secret set ANTHROPIC_API_KEY"), ("keyed", "secret set KEYED_TOKEN"),
                          ("cluade", "Did you mean claude?"), ("broken", f"{catalogue}:6: ")]:
        assert advice in run_on_terminal(user, root, "", agent, env=env)
    assert user.json("ls") == []

    listed = {agent["name"]: agent for agent in user.json("agents", env=env)}
    assert listed["keyed"]["secrets"] == ["KEYED_TOKEN"] and "ANTHROPIC_API_KEY" in listed["claude"]["secrets"]
    assert "Repeats its arguments (your own)" in user.ctl("agents", env=env).stdout


def test_the_folder_and_the_agent_choose_the_sandbox(user):
    folder = user.mkdir()
    user.ctl("secret", "set", "ANTHROPIC_API_KEY", input="sk-ant-api03-0123456789")
    user.ctl("secret", "set", "OPENAI_API_KEY", input="sk-proj-0123456789")

    def said(*words):
        return user.ctl("run", *words, cwd=folder, check=False).stderr

    assert f"Created the sandbox {folder.name}." in said("claude")
    assert f"Using the sandbox {folder.name}." in said()
    assert f"Created the sandbox {folder.name}-2." in said("codex")
    assert f"Using the sandbox {folder.name}-2." in said("codex")
    assert f"Using the sandbox {folder.name}." in said("codex", "-n", folder.name)
    assert [sandbox["agents"] for sandbox in user.json("ls")] == [["claude", "codex"], ["codex"]]


def test_from_a_subfolder_an_agent_starts_there_with_the_whole_repository_and_can_be_returned_to(alice):
    root, env = make_repository(alice, "a/file", "b/file"), {"XDG_CONFIG_HOME": alice.mkdir()}
    alice.write(env["XDG_CONFIG_HOME"] / "sbx/config.yaml", AGENTS)
    try:
        shown = run_on_terminal(alice, root / "a", "\r\r", "echo", "--cpus", "1", "--", "-x", "y", env=env)
        assert f"<first -x y|{root}/a>" in shown
        assert f"<first|{root}/b>" in run_on_terminal(alice, root / "b", "", "echo", env=env)
        assert alice.json("show", root.name)["workspace"] == str(root)
        assert settings(alice, root) == ([], ["forge.test", "@apt"], True)

        alice.ctl("run", "waiter", "-n", root.name, "-d", env=env)
        child = alice.spawn("run", "waiter", cwd=root, env=env)
        child.expect_exact("(waiter) is still running. Attach to it? [Y/n]")
        child.sendline()
        child.expect_exact("waiting")
        child.sendline("back")
        child.expect_exact("<back>")
    finally:
        alice.ctl("rm", "-f", root.name, check=False)


def test_a_sandbox_follows_the_catalogue_when_a_definition_is_removed(user):
    folder, env = user.mkdir(), {"XDG_CONFIG_HOME": user.mkdir()}
    user.ctl("secret", "set", "ANTHROPIC_API_KEY", input="sk-ant-api03-0123456789")
    for agents, expected in [("{claude: {command: [other]}}", {"claude": {"command": ["other"]}}), ("{}", {})]:
        user.write(env["XDG_CONFIG_HOME"] / "sbx/config.yaml", f"agents: {agents}\n")
        user.ctl("run", "claude", cwd=folder, env=env, check=False)
        assert user.json("show", folder.name)["agent_definitions"] == expected


@pytest.mark.slow
def test_a_run_that_needs_a_new_root_disk_changes_nothing_without_a_yes(alice, make_box):
    box = make_box("--no-host-config")
    box.sh("sudo touch /opt/by-hand; touch ~/note")
    words = ("run", "-n", box.name, "--tool", "node")

    def answer(keys):
        child = alice.spawn(*words, "--", "sh", "-c", "test ! -e /opt/by-hand && test -e ~/note && command -v node")
        child.expect_exact("new root disk? [y/N]")
        child.send(keys)
        child.expect(pexpect.EOF)
        child.close()
        return child.exitstatus

    def is_unchanged():
        sandbox = box.show()
        return (sandbox["tools"], sandbox["image_outdated"], sandbox["state"]) == ([], False, "running")

    assert answer("n\r") == 125 and is_unchanged()
    assert answer("\x03") != 0 and is_unchanged()
    session = alice.ctl("exec", box.name, "-d", "--", "sleep", "600").stdout.strip()
    assert "has running sessions" in alice.ctl(*words, "--", "true", check=False).stderr and is_unchanged()
    alice.ctl("kill", box.name, session)
    alice.ctl("wait", box.name, session, check=False)
    box.sh("test -e /opt/by-hand")

    assert answer("y\r") == 0 and box.show()["tools"] == ["node"]
