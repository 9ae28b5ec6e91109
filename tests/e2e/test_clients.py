"""Real programs in a guest, unchanged and without flags, through the gate."""
import base64
import contextlib
import datetime
import json
import mmap
import os
import secrets
import shlex
from pathlib import Path

import pytest
from cryptography import x509

from bucket import Bucket
from forge import Forge
from harness import CLIENTS_CONFIG, wait_for
from origins import Authority

GH_TOKEN = "ghp_" + secrets.token_hex(18)
# Without the last two, the client would look for its region at a cloud's metadata service.
AWS = "AWS_MAX_ATTEMPTS=1 AWS_DEFAULT_REGION=eu-west-1 AWS_EC2_METADATA_DISABLED=true aws"
GIT = "git -c user.name=Agent -c user.email=agent@example.test"


def curl_status(box, url):
    return box.sh(f"curl -s {url}", check=False).returncode


@pytest.fixture(scope="module")
def opened(netbox, module_origins):
    """An origin whose TLS the gate opens, so that clients meet the sandbox's CA."""
    origin = module_origins.https(lambda exchange: exchange.reply("" if exchange.path == "/crl" else "hello\n"))
    netbox.allow(origin.name, "--method", "GET")
    return origin


def test_clients_need_no_environment(netbox, origins, opened):
    plain, spliced = origins.http(), origins.https()
    talker = origins.tcp(lambda sock: sock.sendall(b"hello\n"))
    for origin in plain, spliced, talker:
        netbox.allow(origin.rule)
    urls = f"{plain.url} {spliced.url} {opened.url}"
    fetch = "process.argv.slice(1).forEach(async url => process.stdout.write(await (await fetch(url)).text()))"
    assert netbox.sh(f"env -i curl -sS {urls}").stdout == "hello\n" * 3
    assert netbox.sh(f"env -i node -e '{fetch}' {urls}").stdout == "hello\n" * 3
    assert netbox.sh(f"env -i bash -c 'cat </dev/tcp/{talker.name}/{talker.port}'").stdout == "hello\n"


def test_sessions_and_sudo_have_the_ca_variables_and_no_proxy(netbox):
    for command in "env", "sudo env", "sudo -i env":
        variables = dict(line.partition("=")[::2] for line in netbox.sh(command).stdout.splitlines())
        assert not [name for name in variables if "proxy" in name.lower()]
        for name in "SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE":
            assert variables[name] == "/etc/ssl/certs/ca-certificates.crt"


def test_status_names_what_was_refused_and_a_command_that_allows_it(netbox, origins, opened):
    origin = origins.http()
    assert curl_status(netbox, origin.url) != 0
    assert origin.connections == 0
    assert origin.rule in [row["target"] for row in netbox.user.json("log", netbox.name, "--denied")]

    status = netbox.sh("sbx-agent status").stdout
    assert f"{opened.name} (lan)  methods: GET\n" in status
    command = f"sbxctl allow {netbox.name} {origin.rule}"
    assert f"on the host: {command}\n" in status
    netbox.user.ctl(*command.split()[1:], "--lan")
    assert curl_status(netbox, origin.url) == 0


def test_request_network_refuses_a_malformed_rule_without_asking(netbox):
    result = netbox.sh("sbx-agent request-network 'a b'", check=False)
    assert result.returncode == 2 and "a b" in result.stderr
    assert netbox.user.json("requests") == []


def test_made_up_certificates_are_strictly_valid_and_backdated(netbox, opened):
    pem = netbox.sh(f"""set -e
        openssl s_client -connect {opened.rule} </dev/null >/tmp/leaf
        openssl verify -x509_strict -purpose sslserver -verify_hostname {opened.name} -auth_level 2 \\
            -trusted /usr/local/share/ca-certificates/sbx-gate-*.crt /tmp/leaf >&2
        cat /tmp/leaf /usr/local/share/ca-certificates/sbx-gate-*.crt""").stdout
    begin = "-----BEGIN CERTIFICATE-----"
    leaf, authority = (x509.load_pem_x509_certificate((begin + text).encode()) for text in pem.split(begin)[1:])
    assert leaf.issuer == authority.subject
    for certificate in leaf, authority:
        assert certificate.not_valid_before < datetime.datetime.utcnow() - datetime.timedelta(minutes=50)


def test_python_trusts_the_sandbox_ca(netbox, opened):
    # pip's own session, since the whole of pip takes long to start.
    script = f"""
import requests, urllib.request, pip._vendor.requests
print(urllib.request.urlopen("{opened.url}").status, requests.get("{opened.url}").status_code,
      pip._vendor.requests.get("{opened.url}").status_code)"""
    assert netbox.sh("python3", input=script).stdout == "200 200 200\n"


def test_java_trusts_the_sandbox_ca(netbox, opened):
    # The quickest way to have a runtime without a compiler fetch a URL.
    netbox.sh(f"keytool -J-XX:TieredStopAtLevel=1 -J-XX:+UseSerialGC -printcrl -file {opened.url}/crl")
    assert opened.requests[-1].headers["User-Agent"].startswith("Java/")


def test_the_sandbox_ca_outlasts_update_ca_certificates(netbox, opened):
    # Into a new folder and without the public CAs, which take minutes under emulation.
    netbox.sh("mkdir /tmp/certs; update-ca-certificates --certsconf /dev/null --etccertsdir /tmp/certs --hooksdir /no",
              root=True)
    assert curl_status(netbox, f"--cacert /tmp/certs/ca-certificates.crt --capath /no {opened.url}") == 0


@pytest.fixture(scope="module")
def github(netbox, module_origins, tmp_path_factory):
    """Stand-ins under the names that a GH_TOKEN is known to be for."""
    def api(exchange):
        known = exchange.headers["Authorization"] == f"token {GH_TOKEN}"
        answer = {"login": "alice", "sent": exchange.body.decode()}
        exchange.reply(json.dumps(answer), 200 if known else 401, {"Content-Type": "application/json"})

    forge = Forge(tmp_path_factory.mktemp("github"), GH_TOKEN)
    forge.git("init", "--bare", "-b", "main", "team/project.git")
    module_origins.https(forge, "github.com")
    module_origins.https(api, "api.github.com")
    netbox.give_secret("GH_TOKEN", GH_TOKEN)
    return forge


def file_holds(path, needles):
    """Reads only the parts that are not holes."""
    with open(path, "rb") as file, contextlib.suppress(ValueError), \
            mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
        end = 0
        while True:
            try:
                start = os.lseek(file.fileno(), end, os.SEEK_DATA)
            except OSError:
                break
            end = os.lseek(file.fileno(), start, os.SEEK_HOLE)
            if any(data.find(needle, start, end) >= 0 for needle in needles):
                return True
    return False


def spellings(value):
    """The value, and its base64 wherever in a longer text it may stand."""
    return [value.encode(), *(base64.b64encode(value[skip:].encode())[:-4] for skip in range(3))]


def test_git_pushes_from_an_ssh_checkout_and_the_token_stays_on_the_host(netdaemon, netbox, github):
    netbox.user.run(["bash", "-ec", "git init -q -b main; git remote add origin git@github.com:team/project.git"],
                    cwd=netbox.workspace)
    settings = (netbox.workspace / ".git/config").read_bytes()
    # More than git buffers, so that it sends chunks.
    netbox.user.write(netbox.workspace / "large", secrets.token_bytes(2 << 20))
    commit = netbox.sh(f"git add large && {GIT} commit -qm Add && git push -q origin main && git rev-parse HEAD").stdout
    assert github.git("-C", "team/project.git", "rev-parse", "main") == commit.strip()
    assert (netbox.workspace / ".git/config").read_bytes() == settings
    assert netbox.sh("git clone -q https://github.com/team/project.git ~/clone && git -C ~/clone rev-parse HEAD"
                     ).stdout == commit

    placeholder = netbox.sh("sync; printf %s $GH_TOKEN").stdout
    qemu, = netdaemon.processes("qemu")
    memory = max((fd for fd in Path(f"/proc/{qemu}/fd").iterdir() if "memfd:" in os.readlink(fd)), key=os.path.getsize)
    assert placeholder.startswith("ghp_") and file_holds(memory, [placeholder.encode()])
    files = [path for folder in (netdaemon.folder, netbox.workspace) for path in folder.rglob("*") if path.is_file()]
    assert [path for path in [memory, *files] if file_holds(path, spellings(GH_TOKEN))] == []


def test_gh_works_with_the_placeholder(netbox, github):
    answer = json.loads(netbox.sh("GH_NO_UPDATE_NOTIFIER=1 gh api user/repos -f name=new").stdout)
    assert (answer["login"], json.loads(answer["sent"])) == ("alice", {"name": "new"})
    status = netbox.sh("sbx-agent status").stdout
    assert "\n  GH_TOKEN\n" in status and GH_TOKEN not in status


def test_git_settings_follow_a_secret_whose_host_has_a_port(netbox, origins, tmp_path):
    forge = Forge(tmp_path, secrets.token_hex(16))
    forge.git("init", "--bare", "project.git")
    origin = origins.https(forge, port=0)
    remotes = [f"git@{origin.name}:project.git", f"git@{origin.name}:/project.git",
               f"ssh://git@{origin.name}/project.git", f"ssh://git@{origin.name}:22/project.git"]
    other = f"git@{origin.name}.other.test:project.git"

    def rewritten():
        return netbox.sh(f"for url in {shlex.join([*remotes, other])}; do git ls-remote --get-url $url; done"
                         ).stdout.split()

    netbox.give_secret("FORGE_TOKEN", forge.password, origin.rule)
    assert rewritten() == [f"{origin.url}/project.git"] * len(remotes) + [other]
    netbox.sh(f"sudo git ls-remote {remotes[0]}")

    netbox.user.ctl("secret", "rm", "FORGE_TOKEN", "--sandbox", netbox.name)
    assert rewritten() == [*remotes, other]
    assert origin.name not in netbox.sh("git config --list").stdout


@pytest.fixture(scope="module")
def aws(netbox, module_origins):
    bucket = Bucket("ASIA" + secrets.token_hex(8).upper(), secrets.token_urlsafe(30), secrets.token_urlsafe(99))
    bucket.s3 = module_origins.https(bucket, "files.s3.eu-west-1.amazonaws.com")
    module_origins.https(bucket, "sts.eu-west-1.amazonaws.com")
    netbox.give_secret("AWS_SECRET_ACCESS_KEY", json.dumps({
        "Version": 1, "AccessKeyId": bucket.key_id, "SecretAccessKey": bucket.key,
        "SessionToken": bucket.session_token}))
    return bucket


def test_aws_gets_an_object_with_an_odd_name(netbox, aws):
    aws.objects["/a%20b%2B%C3%A9/c"] = b"content"
    assert netbox.sh(f"{AWS} s3api get-object --bucket files --key 'a b+é/c' --response-content-type 'a/b; c=d' "
                     "/tmp/object >&2 && cat /tmp/object").stdout == "content"


def test_aws_posts_a_body_that_the_signature_covers(netbox, aws):
    assert json.loads(netbox.sh(f"{AWS} sts get-caller-identity").stdout)["Account"] == "123456789012"


@pytest.mark.slow
def test_aws_puts_a_large_object(netbox, aws):
    large = netbox.user.write(netbox.workspace / "object", secrets.token_bytes(40 << 20))
    netbox.sh(f"{AWS} s3api put-object --bucket files --key large --body object")
    arrived_whole = aws.objects.pop("/large") == large.read_bytes()
    assert arrived_whole


def test_a_presigned_url_is_refused_in_words(netbox, aws):
    before = len(aws.s3.requests)
    answer = netbox.sh(f"curl -sS -w '%{{http_code}}' \"$({AWS} s3 presign s3://files/large)\"").stdout
    assert "presigned" in answer.lower() and answer.endswith("403")
    assert len(aws.s3.requests) == before


def test_the_administrators_cas_come_and_go_on_a_full_disk(netdaemon, netbox, origins, opened):
    def reload(settings):
        netdaemon.config.write_text(CLIENTS_CONFIG + settings)
        netdaemon.user("root").ctl("reload")

    def java_has(name):
        return netbox.sh(f"grep -q '{name}' /etc/ssl/certs/java/cacerts", check=False).returncode == 0

    company = Authority()
    name = x509.load_pem_x509_certificate(company.pem.encode()).subject.rfc4514_string().removeprefix("CN=")
    origin = origins.https(name="inside.corp.test", tls=company.context("inside.corp.test"))
    netbox.allow(origin.name)
    untrusted = 60
    assert curl_status(netbox, origin.url) == untrusted

    netbox.sh("sync; mkdir /fill; for size in 1G 16M 256K 4K; do while fallocate -l $size /fill/$((++n)); do :; done; "
              "done; ! head -c 99999 /dev/zero >/fill/0", root=True)
    reload(f"ca_files: [{company.path}]\n")
    wait_for(lambda: java_has(name))
    assert curl_status(netbox, origin.url) == 0

    reload("")
    wait_for(lambda: not java_has(name))
    assert curl_status(netbox, origin.url) == untrusted
    assert curl_status(netbox, opened.url) == 0
    netbox.sh("rm -r /fill", root=True)
