"""The user's own set-up in a guest. The tests share one sandbox, and each has a fixture home folder of its own."""
import json
import os
import secrets

import pytest

from conftest import box_factory, daemon_factory

TOKEN = "ghp_" + secrets.token_hex(18)


@pytest.fixture(scope="module")
def shared_box(ca):
    with daemon_factory() as make_daemon:
        user = make_daemon(env={"SSL_CERT_FILE": str(ca.path)}).user("alice")
        user.ctl("secret", "set", "ANTHROPIC_API_KEY", "--lan", input="fixture-key")
        with box_factory(user) as make:
            yield make("--agent", "claude", start=False)


class Home:
    def __init__(self, box):
        self.box = box
        self.user = box.user
        self.path = self.user.mkdir()

    def write(self, files):
        for name, content in files.items():
            self.user.write(self.path / name, content)

    def list_dotfiles(self, *names):
        self.write({".config/sbx/config.yaml": json.dumps({"dotfiles": names})})

    def link(self, name, target):
        """As its user, or a sandbox of theirs, would make it."""
        self.user.mkdir((self.path / name).parent)
        self.user.run(["ln", "-sfn", target, self.path / name])

    def run(self, script, *options):
        return self.user.ctl("run", "-n", self.box.name, *options, "--", "bash", "-c", f"cd; {script}",
                             env={"HOME": self.path})


@pytest.fixture
def home(shared_box):
    return Home(shared_box)


def last_session(box):
    return int(box.show()["sessions"][-1]["id"])


def test_the_set_up_comes_along_without_its_secrets_and_the_user_is_told(home):
    deep = ".claude/skills/" + "long name é/" * 10 + "$(x) 'run'.sh"
    image = b"\0" + bytes(range(32)) * 20000
    home.list_dotfiles(".bashrc", ".netrc", ".claude/.credentials.json")
    home.write({
        ".gitconfig": f"[user]\nname = Alice Ö\nemail = alice@example.test\n[github]\ntoken = {TOKEN}\n",
        ".claude/CLAUDE.md": "Be brief.\n",
        ".claude/settings.json": json.dumps({"model": "m", "env": {"GH_TOKEN": TOKEN}, "mcpServers": {"own": {}}}),
        ".claude/.credentials.json": TOKEN,
        ".claude.json": TOKEN,
        ".claude/skills/image.png": image,
        deep: "#!/bin/sh\necho skilled\n",
        ".bashrc": f"alias l=ls\nexport SERVICE_TOKEN={TOKEN}\n",
        ".netrc": TOKEN,
    })
    os.chmod(home.path / deep, 0o700)
    assert home.run("ls -A .claude/CLAUDE.md || echo none", "--no-host-config").stdout == "none\n"

    result = home.run("git config user.name; git config user.email; cat .claude/CLAUDE.md .bashrc; "
                      "find .claude/skills -name '*.sh' -exec {} ';'; wc -c <.claude/skills/image.png; "
                      f"cat .claude/settings.json; grep -rl {TOKEN} . || true", "--host-config")
    *lines, settings = result.stdout.split("\n", 7)
    assert lines == ["Alice Ö", "alice@example.test", "Be brief.", "alias l=ls", "export SERVICE_TOKEN=REMOVED",
                     "skilled", str(len(image))]
    assert json.loads(settings) == {"model": "m", "env": {}}
    for words in ("Stripped from ~/.claude/settings.json: GH_TOKEN, MCP servers", "Stripped from ~/.bashrc",
                  "Left out ~/.netrc", "Left out ~/.claude/.credentials.json"):
        assert words in result.stderr
    assert TOKEN not in result.stderr

    before = last_session(home.box)
    assert "~/" not in home.run("true").stderr
    assert last_session(home.box) == before + 1


def test_changes_follow_but_the_guests_own_edits_stay(home):
    home.list_dotfiles("notes")
    home.write({f"notes/{name}": "old\n" for name in ("changed", "both", "edited", "gone", "gone-edited", "deleted")})
    home.run("cd notes; echo guest | tee both edited gone-edited; rm deleted")
    home.write({"notes/changed": "new\n", "notes/both": "new\n"})
    (home.path / "notes/gone").unlink()
    (home.path / "notes/gone-edited").unlink()

    result = home.run("cd notes; grep . * ~/.local/state/sbx/host/notes/both | sed 's|.*/host/||'")
    assert result.stdout.split() == ["both:guest", "changed:new", "edited:guest", "gone-edited:guest", "notes/both:new"]
    assert "~/notes/both" in result.stderr and "~/notes/edited" not in result.stderr


def test_a_symlink_that_a_sandbox_made_copies_nothing_more(home):
    home.write({"diary": "dear diary", "dotfiles/commands/a.md": "mine\n"})
    home.link(".claude/commands", "../dotfiles/commands")
    home.user.mkdir(home.path / ".claude/rules")
    folders = [home.path / "dotfiles/commands", home.path / ".claude/rules"]
    for folder in folders:
        home.user.ctl("grant", home.box.name, folder, "--rw", "--force")
        home.box.sh(f"ln -s {home.path}/diary {folder}/planted.md")
    home.user.ctl("revoke", home.box.name, folders[0])

    result = home.run("cat .claude/commands/*; grep -rl 'dear diary' . || true")
    home.user.ctl("revoke", home.box.name, folders[1])
    assert result.stdout == "mine\n"
    assert result.stderr.count("planted.md is in a folder that a sandbox could write") == 2


@pytest.mark.slow
def test_npm_uses_a_private_registry_through_a_placeholder(home, origins):
    def answer(exchange):
        known = exchange.headers.get("Authorization") == f"Bearer {TOKEN}"
        exchange.reply('{"username": "alice"}' if known else "{}", 200 if known else 401)

    def has_secret():
        return name in [secret["name"] for secret in home.box.show()["secrets"]]

    registry = origins.https(answer, "npm.corp.test")
    name = "NPM_TOKEN_NPM_CORP_TEST"
    home.write({".npmrc": f"@corp:registry={registry.url}/\n//{registry.name}/:_authToken={TOKEN}\n"})
    result = home.run(f"npm whoami --registry {registry.url} --no-update-notifier; cat .npmrc; env")
    assert result.stdout.startswith("alice\n") and TOKEN not in result.stdout
    assert name in result.stderr and has_secret()

    home.user.ctl("set", home.box.name, "--no-secret", name)
    home.run("true")
    assert not has_secret()

    home.write({".npmrc": f"@corp:registry={registry.url}/\n//{registry.name}/:_authToken=another\n"})
    home.run("true")
    assert has_secret()
    home.write({".npmrc": "registry=https://open.corp.test/\n"})
    home.run("true")
    assert not has_secret() and "open.corp.test:443" in [rule["rule"] for rule in home.box.show()["rules"]]

    assert home.run("ls .npmrc || echo gone", "--no-host-config").stdout == "gone\n"
    home.user.ctl("set", home.box.name, "--host-config")
    assert "open.corp.test:443" not in [rule["rule"] for rule in home.box.show()["rules"]]


def test_a_copy_that_fails_warns_runs_the_command_and_is_tried_again(home):
    home.list_dotfiles("blocked/file")
    home.write({"blocked/file": "arrived\n"})
    home.box.sh("touch ~/blocked")
    assert "Cannot copy your own set-up" in home.run("rm blocked").stderr
    assert home.run("cat blocked/file").stdout == "arrived\n"


def test_a_new_home_disk_gets_the_set_up_again(home):
    home.write({".claude/CLAUDE.md": "Again.\n"})
    home.run("true")
    home.user.ctl("stop", home.box.name)
    home.user.ctl("reset", home.box.name, "--home", "--force")
    assert home.run("cat .claude/CLAUDE.md").stdout == "Again.\n"
