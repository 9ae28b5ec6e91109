"""A day's work on a checkout that the host made raises no question, and `sbxctl diff` says what it changed."""
import base64
import hashlib
import io
import json
import os
import tarfile
from pathlib import Path

import pytest
from forge import Forge
from guarded import GIT_ENV, Guarded
from harness import Box, wait_for

HUSKY = Path(os.environ["SBX_TEST_NPM"]) / "node_modules/husky"
SOURCES = 2000
# Published packages do carry such files.
LIBRARY = {"package.json": json.dumps({"name": "library", "version": "1.0.0"}), ".envrc": "use node\n",
           ".vscode/tasks.json": "{}\n", ".husky/pre-commit": "npm test\n", "test/.env": "PORT=1\n",
           "test/server.key": "a key for tests\n", **{f"lib/{number}.js": f"// {number}\n" for number in range(60)}}
PROJECT = {
    "package.json": json.dumps({"name": "project", "scripts": {"prepare": "husky"},
                                "devDependencies": {"husky": "*", "library": "*"}}),
    ".gitignore": "node_modules/\n/dist\n.env\n",
    ".env": "TOKEN=the host's\n",
    ".husky/pre-commit": "echo checked by the hook\n",
    "build.js": """const fs = require('fs'); fs.mkdirSync('dist', {recursive: true});
        for (let i = 0; i < Number(process.argv[2]); i++) fs.writeFileSync(`dist/${i}.js`, `// build ${i}`)""",
    "format.js": """const fs = require('fs');
        for (const folder of fs.readdirSync('src')) for (const name of fs.readdirSync(`src/${folder}`)) {
            const path = `src/${folder}/${name}`;
            fs.writeFileSync(path, fs.readFileSync(path, 'utf8').replace('=', ' = ')) }""",
    **{f"src/{number // 100}/{number}.js": f"let x={number % 50}\n" for number in range(SOURCES)},
}

pytestmark = pytest.mark.slow


def pack(files):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"package/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return buffer.getvalue()


def serve_registry(origins):
    served = {}
    registry = origins.http(lambda exchange: exchange.reply(served[exchange.path]))
    for files in ({path.name: path.read_bytes() for path in HUSKY.iterdir()},
                  {name: text.encode() for name, text in LIBRARY.items()}):
        manifest, tarball = json.loads(files["package.json"]), pack(files)
        name = manifest["name"]
        manifest["dist"] = {"tarball": f"{registry.url}/{name}.tgz",
                            "integrity": "sha512-" + base64.b64encode(hashlib.sha512(tarball).digest()).decode()}
        served[f"/{name}.tgz"] = tarball
        served[f"/{name}"] = json.dumps({"name": name, "versions": {manifest["version"]: manifest}})
    return registry


@pytest.fixture(scope="module")
def forge(tmp_path_factory):
    forge = Forge(tmp_path_factory.mktemp("forge"), "password")
    forge.git("init", "--bare", "-b", "main", "project.git")
    return forge


@pytest.fixture(scope="module")
def work(alice, module_origins, forge):
    registry, remote = serve_registry(module_origins), module_origins.http(forge)
    folder = alice.mkdir()
    for name, text in {**PROJECT, ".npmrc": f"registry={registry.url}\naudit=false\nupdate-notifier=false\n"}.items():
        alice.write(folder / name, text)
    alice.run(["bash", "-ec", f"""
        git init -qb main; git config user.name A; git config user.email a@example.test
        git remote add origin http://alice:{forge.password}@{remote.name}/project.git
        npm install; node build.js 70; git add .; git commit -qm first; git push -qu origin main
        git switch -qc docs; mkdir docs; for i in $(seq 60); do echo "page $i" >docs/$i.md; done
        git add .; git commit -qm docs; git gc -q; echo mine >notes.txt"""], cwd=folder, env=GIT_ENV)
    assert alice.run(["git", "config", "core.hooksPath"], cwd=folder).stdout == ".husky/_\n"

    box = Box(alice, "-w", folder, "--guard", "--tool", "node")
    try:
        box.allow(registry.rule)
        box.allow(remote.rule)
        alice.ctl("start", box.name)
        yield box
    finally:
        box.remove()


def unasked(box, script):
    """A question would hold the script, so it is looked for meanwhile."""
    process = box.user.popen("exec", box.name, "--", "bash", "-ec", f"{{ {script}; }} 2>&1 | tail -n 40; "
                             "exit ${PIPESTATUS[0]}", text=True)
    with box.user.rpc() as rpc:
        wait_for(lambda: process.poll() is not None or rpc.call("request.list"), 600)
        assert rpc.call("request.list") == []
    output, errors = process.communicate()
    assert process.returncode == 0, output + errors
    return output


def changes(box):
    return {os.path.relpath(row["path"], box.workspace): row["change"] for row in box.user.json("diff", box.name)}


def test_npm_ci_over_the_hosts_packages_then_build_and_clean(work):
    stale = work.user.write(work.workspace / "node_modules/library/stale.js", "")
    unasked(work, "test $(ls -A | grep -cx .env) = 0; npm ci; cat node_modules/library/test/{.env,server.key}")
    assert not stale.exists()
    assert all((work.workspace / "node_modules/library" / name).exists() for name in LIBRARY)
    unasked(work, "node build.js 10; rm -r dist")
    assert not (work.workspace / "dist").exists()


def test_switch_reformat_commit_and_push(work, forge):
    output = unasked(work, """git switch -q main; test ! -e docs; git switch -qc format; node format.js
                              git commit -qam format; git push -qu origin format""")
    assert "checked by the hook" in output
    assert forge.git("-C", "project.git", "diff", "--shortstat", "main", "format").startswith(f"{SOURCES} files")
    assert changes(work)["src/0/0.js"] == "modified"
    assert work.user.run(["git", "status", "--short"], cwd=work.workspace).stdout == "?? notes.txt\n"


def test_nothing_was_asked_or_refused_and_the_log_has_summaries(work):
    rows = work.user.json("log", work.name)
    assert [row for row in rows if row["decision"] != "allow"] == []
    files = [row for row in rows if row["gate"] == "file"]
    assert {"read", "create", "delete"} <= {row["action"] for row in files}
    assert any(row["target"] == str(work.workspace / "dist") and row["count"] > 1 for row in files)


def test_diff_lists_the_changes_also_of_a_stopped_sandbox(work):
    unasked(work, r"""mv notes.txt ideas.txt; rm src/0/1.js; echo >>build.js; echo >$'new\e[2J'; mkdir empty
                      echo >passing; rm passing""")
    listed = changes(work)
    wanted = {"ideas.txt": "renamed", "src/0/1.js": "deleted", "build.js": "modified", "new\x1b[2J": "added",
              "empty": "added", ".git": "modified", "dist/69.js": "deleted"}
    assert {path: listed.get(path) for path in wanted} == wanted
    assert not {"passing", "notes.txt", "format.js", ".env"} & set(listed)

    work.user.ctl("stop", work.name)
    assert changes(work) == listed
    lines = work.user.ctl("diff", work.name, cwd=work.workspace).stdout.splitlines()
    assert {"renamed   notes.txt -> ideas.txt", "added     empty/", r"added     new\x1b[2J"} <= set(lines)
    assert work.show()["state"] == "stopped"


def test_a_list_longer_than_a_message_arrives_whole(work):
    work.user.ctl("stop", work.name)
    before = len(changes(work))
    ledger, = work.user.daemon.state_dir.rglob("ledger-" + hashlib.sha256(bytes(work.workspace)).hexdigest())
    with Guarded(ledger=ledger.with_name("ledger-long")) as guard:
        guard.guest("seq -f %0250g 4000 | xargs touch")
    assert len(changes(work)) == before + 4000
