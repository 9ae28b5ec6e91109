"""What happens to the requests and responses of a host that has a secret, or a rule with methods and paths."""
import base64
import gzip
import json
import secrets
import threading
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor

import pytest

from conftest import box_factory
from harness import wait_for
from http2_origins import Http2Origin
from origins import Authority

BEARER = '-H "Authorization: Bearer $TOKEN"'
both_versions = pytest.mark.parametrize("version", ["1.1", "2"])


def fresh():
    return "real/" + secrets.token_hex(16)


def stars(text):
    return "*" * len(text)


@pytest.fixture
def box(netbox):
    yield netbox
    with netbox.user.rpc() as rpc:
        for secret in rpc.call("secret.list"):
            rpc.call("secret.remove", name=secret["name"], sandbox=secret["sandbox"])


@pytest.fixture(scope="module")
def neighbours(netuser):
    with box_factory(netuser) as make:
        boxes = [make("--no-workspace", "--cpus", "1", "--memory", "512M", start=False) for _ in range(2)]
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda box: netuser.ctl("start", box.name), boxes))
        yield boxes


def serve(origins, version="1.1", answer=lambda path, headers: [b"hello\n"]):
    """An origin that calls `answer` for the pieces of each response, and notes (path, headers) in `seen`."""
    def note(path, headers):
        origin.seen.append((path, headers))
        return answer(path, headers)

    def handler(exchange):
        exchange.reply(note(exchange.path, {name.lower(): value for name, value in exchange.headers.items()}))

    if version == "2":
        name = f"origin-{secrets.token_hex(4)}.test"
        origin = origins.tcp(Http2Origin(lambda headers, size: note(headers[":path"], headers)), name, 443,
                             origins.ca.context(name, alpn=["h2"]))
        origin.url = f"https://{name}"
    else:
        origin = origins.https(handler)
    origin.seen = []
    return origin


def tokens_seen(origin):
    return [headers["authorization"].split()[1] for _, headers in origin.seen if "authorization" in headers]


def curl(box, *requests):
    """(status, output) for each request. One curl makes them all, on one connection where it can."""
    words = " --next ".join(f"-sS --path-as-is -w '\\n=%{{http_code}}=\\n' {request}" for request in requests)
    result = box.sh(f"curl {words}", check=False)
    parts = result.stdout.split("\n=")
    outputs = [parts[0]] + [part[5:] for part in parts[1:-1]]
    assert len(parts) == len(requests) + 1, (result.returncode, result.stderr)
    return [(int(part[:3]), output) for part, output in zip(parts[1:], outputs)]


def statuses(answers):
    return [status for status, _ in answers]


def logged(box, origin, gate, decision, count):
    """The details of the gate's reports about an origin, once there are that many."""
    def details():
        rows = [row["detail"] for row in box.user.json("log", box.name)
                if (row["gate"], row["target"], row["decision"], row["by"]) == (gate, origin.rule, decision, "gate")]
        return rows if len(rows) >= count else None

    return wait_for(details)


@both_versions
def test_each_form_of_header_gets_the_value_and_each_use_is_logged(box, origins, version):
    origin, token, key = serve(origins, version), fresh(), fresh()
    box.give_secret("TOKEN", token, origin.name)
    box.give_secret("KEY", key, origin.name)
    forms = [BEARER, '-H "Authorization: token $TOKEN"', '-u "me:$TOKEN"', '-u "$TOKEN:"', '-H "X-Api-Key: $KEY"', ""]
    answers = curl(box, *(f"{form} '{origin.url}/{n}?q=private'" for n, form in enumerate(forms)))
    assert answers == [(200, "hello\n")] * len(forms)

    basics = [base64.b64encode(text.encode()).decode() for text in (f"me:{token}", f"{token}:")]
    assert tokens_seen(origin) == [token, token, *basics]
    assert [headers.get("x-api-key") for _, headers in origin.seen] == [None] * 4 + [key, None]
    assert logged(box, origin, "credential", "allow", 5) == [*(f"TOKEN: GET /{n}" for n in range(4)), "KEY: GET /4"]


def test_a_placeholder_anywhere_else_passes_unchanged(box, origins):
    origin, token = origins.https(), fresh()
    box.give_secret("TOKEN", token, origin.name)
    placeholder = box.sh("echo $TOKEN").stdout.strip()
    curl(box, f'{BEARER} -A $TOKEN -d "Authorization: Bearer $TOKEN" "{origin.url}/$TOKEN?q=$TOKEN"')
    request, = origin.requests
    assert placeholder != token and request.headers["Authorization"] == f"Bearer {token}"
    assert (request.target, request.headers["User-Agent"], request.body.decode()) == (
        f"/{placeholder}?q={placeholder}", placeholder, f"Authorization: Bearer {placeholder}")


def test_a_redirect_to_another_host_carries_only_the_placeholder(box, origins):
    other, token = serve(origins), fresh()
    origin = origins.https(lambda exchange: exchange.reply(status=307, headers={"Location": other.url}))
    box.give_secret("TOKEN", token, origin.name)
    box.allow(other.name, "--path", "/*")
    assert curl(box, f"{BEARER} --location-trusted {origin.url}") == [(200, "hello\n")]
    assert origin.requests[0].headers["Authorization"] == f"Bearer {token}"
    assert tokens_seen(other) == [box.sh("echo $TOKEN").stdout.strip()]


@both_versions
def test_an_echo_in_a_body_is_masked_however_it_is_split(box, origins, version):
    def echo(path, headers):
        for byte in f"<{headers['authorization']}>".encode():
            yield bytes([byte])
            time.sleep(0.005)

    origin, token = serve(origins, version, echo), fresh()
    box.give_secret("TOKEN", token, origin.name)
    assert curl(box, f"{BEARER} {origin.url}", f'-u "me:$TOKEN" {origin.url}') == [
        (200, f"<Bearer {stars(token)}>"), (200, f"<Basic {stars(tokens_seen(origin)[1])}>")]


def test_an_echo_in_a_header_a_trailer_or_a_later_response_is_masked(box, origins):
    token = fresh()
    origin = origins.https(lambda exchange: exchange.wfile.write(
        f"HTTP/1.1 200 {token}\r\nEcho: {token}\r\nTransfer-Encoding: chunked\r\n\r\n"
        f"{len(token):x}\r\n{token}\r\n0\r\nLast: {token}\r\n\r\n".encode()))
    box.give_secret("TOKEN", token, origin.name)
    for _, output in curl(box, f"-i {BEARER} {origin.url}", f"-i {origin.url}"):
        assert token not in output and output.count(stars(token)) == 4


def test_compression_cannot_hide_an_echo(box, origins):
    def echo(exchange):
        text = exchange.headers["Authorization"].encode()
        if "gzip" in exchange.headers["Accept-Encoding"] or exchange.path == "/stubborn":
            return exchange.reply(gzip.compress(text), headers={"Content-Encoding": "gzip"})
        exchange.reply(text)

    origin, token = origins.https(echo), fresh()
    box.give_secret("TOKEN", token, origin.name)
    polite, stubborn = curl(box, *(f"--compressed {BEARER} {origin.url}/{path}" for path in ("polite", "stubborn")))
    assert polite == (200, f"Bearer {stars(token)}")
    assert stubborn[0] == 502 and "withheld" in stubborn[1] and token not in stubborn[1]


@both_versions
def test_masking_holds_back_no_event(box, origins, version):
    arrived = threading.Event()

    def events(path, headers):
        yield b"data: real\n\n"
        yield b"data: end\n\n" if arrived.wait(120) else b"data: late\n\n"

    origin = serve(origins, version, events)
    box.give_secret("TOKEN", fresh(), origin.name)
    with box.user.popen("exec", box.name, "--", "bash", "-c", f"curl -sN {BEARER} {origin.url}") as client:
        assert client.stdout.read(12) == b"data: real\n\n"
        arrived.set()
        assert client.stdout.read() == b"data: end\n\n"


@both_versions
def test_a_replaced_or_removed_secret_counts_from_the_next_request_of_a_connection(box, origins, version):
    old, new = fresh(), fresh()

    def change(path, headers):
        if path == "/replace":
            box.give_secret("TOKEN", new, origin.name)
        elif path == "/remove":
            box.user.ctl("secret", "rm", "TOKEN", "--sandbox", box.name)
        return [b"done"]

    origin = serve(origins, version, change)
    box.allow(origin.name)
    box.give_secret("TOKEN", old, origin.name)
    placeholder = box.sh("echo $TOKEN").stdout.strip()
    curl(box, *(f"{BEARER} {origin.url}/{path}" for path in ("replace", "remove", "after")))
    assert tokens_seen(origin) == [old, new, placeholder] and origin.connections == 1


@both_versions
def test_another_key_is_refused_in_words_and_cookies_are_dropped(box, origins, version):
    origin = serve(origins, version)
    box.give_secret("TOKEN", fresh(), origin.name)
    *refused, passed = curl(
        box, f"-H 'Authorization: Bearer theirs' -d data {origin.url}/a", f"-u them:theirs {origin.url}/b",
        f"{BEARER} -H 'x-api-key: theirs' {origin.url}/c", f"{BEARER} {origin.url}/d?access_token=theirs",
        f"{BEARER} -b session=theirs {origin.url}/mine")
    assert all(status == 403 and "Send $TOKEN" in words for status, words in refused), refused
    (path, headers), = origin.seen
    assert passed[0] == 200 and path == "/mine" and "cookie" not in headers
    assert "theirs" not in "".join(logged(box, origin, "credential", "deny", 4))


def test_no_byte_of_an_upload_with_another_key_reaches_the_origin(box, origins):
    received = []
    origin = origins.tcp(lambda sock: received.append(sock.recv(1)), port=443, tls=True)
    box.give_secret("TOKEN", fresh(), origin.name)
    (status, _), = curl(box, f"-H 'x-api-key: theirs' -H Expect: -T /bin/bash https://{origin.name}/")
    assert status == 403 and not any(received)


def test_a_host_may_be_allowed_the_tokens_that_it_issued(box, origins):
    origin = serve(origins)
    box.user.ctl("secret", "set", "TOKEN", "--sandbox", box.name, "--host", origin.name, "--lan", "--issued-tokens",
                 input=fresh())
    answers = curl(box, f"-H 'Authorization: Bearer issued' {origin.url}", f"-u them:theirs {origin.url}")
    assert statuses(answers) == [200, 403] and tokens_seen(origin) == ["issued"]


@both_versions
def test_no_spelling_of_a_request_gets_past_a_rule(box, origins, version):
    origin = serve(origins, version)
    box.allow(origin.name, "--method", "GET", "--path", "/mine/*")
    paths = "theirs/", "mine/../theirs/", "mine/%2e%2e/theirs/", "mine/..%2ftheirs/", "mine/..;/theirs/", "/mine/a"
    answers = curl(box, *(f"'{origin.url}/{path}'" for path in paths), f"-X DELETE {origin.url}/mine/a",
                   f"-H 'X-HTTP-Method-Override: DELETE' {origin.url}/mine/a", f"{origin.url}/mine/a/b?c")
    assert statuses(answers) == [403] * 8 + [200] and "dot segment" in answers[1][1]
    assert [path for path, _ in origin.seen] == ["/mine/a/b?c"]
    assert logged(box, origin, "network", "deny", 8)[0] == "GET /theirs/"


def test_a_value_goes_only_over_tls_that_proves_the_name(box, origins, ca):
    plain = origins.http()
    impostors = [origins.https(name="unknown.test", tls=Authority().context("unknown.test")),
                 origins.https(name="misnamed.test", tls=ca.context("other.test")),
                 origins.https(name="expired.test", tls=ca.context("expired.test", expired=True))]
    box.give_secret("TOKEN", fresh(), plain.name, *(origin.name for origin in impostors))
    refused, anonymous, *others = curl(box, f"{BEARER} {plain.url}", f"{plain.url}/public",
                                       *(f"-k {BEARER} {origin.url}" for origin in impostors))
    assert refused[0] == 403 and "https://" in refused[1]
    assert anonymous[0] == 200 and [request.target for request in plain.requests] == ["/public"]
    assert 200 not in statuses(others) and all(origin.connections and not origin.requests for origin in impostors)


def give_command(box, origin, ttl):
    """A secret whose value counts the runs of its command. Returns the file that it counts in."""
    runs = box.user.write(box.user.mkdir() / "runs", "")
    box.user.ctl("secret", "set", "TOKEN", "--sandbox", box.name, "--host", origin.name, "--lan", "--ttl", ttl,
                 "--command", f"id -un >>{runs} && echo value-$(wc -l <{runs})")
    return runs


def test_a_command_runs_again_once_the_origin_rejects_its_value(box, origins):
    revoked = []
    origin = origins.https(
        lambda exchange: exchange.reply(status=401 if exchange.headers["Authorization"] in revoked else 200))
    runs = give_command(box, origin, "1h")
    assert statuses(curl(box, *[f"{BEARER} {origin.url}"] * 3)) == [200] * 3
    assert runs.read_text() == "alice\n"

    revoked.append("Bearer value-1")
    wait_for(lambda: statuses(curl(box, f"{BEARER} {origin.url}")) == [200])
    assert origin.requests[-1].headers["Authorization"] == "Bearer value-2" and runs.read_text() == "alice\n" * 2


def test_a_command_runs_again_after_its_ttl_and_its_failure_is_a_refusal(box, origins):
    origin = serve(origins)
    runs = give_command(box, origin, "1s")
    wait_for(lambda: curl(box, f"{BEARER} {origin.url}") and "value-2" in tokens_seen(origin))

    runs.chmod(0)
    (_, words), = wait_for(lambda: [answer for answer in curl(box, f"{BEARER} {origin.url}") if answer[0] == 503])
    assert "could not get a value for TOKEN" in words and str(runs) not in words


def test_what_aws_cannot_sign_again_is_refused_in_words(box, origins):
    origin = serve(origins)
    box.give_secret("AWS_SECRET_ACCESS_KEY", json.dumps(
        {"AccessKeyId": "AKIAREAL", "SecretAccessKey": fresh(), "SessionToken": "real-session"}), origin.name)
    sign = ('-H "Authorization: AWS4-HMAC-SHA256 Credential=$AWS_ACCESS_KEY_ID/20300101/here/sts/aws4_request, '
            f'SignedHeaders=host, Signature=0" -d data {origin.url}')
    chunks, long, passed = curl(box, f"-H 'x-amz-content-sha256: STREAMING-AWS4-HMAC-SHA256-PAYLOAD' {sign}",
                                f"-H 'Content-Length: {1 << 30}' {sign}", sign)
    assert chunks[0] == 403 and "signed chunks" in chunks[1]
    assert long[0] == 413 and "64 MiB" in long[1]
    (_, headers), = origin.seen
    assert passed[0] == 200 and "=AKIAREAL/" in headers["authorization"]
    assert headers["x-amz-security-token"] == "real-session"


def test_two_sandboxes_send_their_own_tokens_to_one_host(box, neighbours, origins):
    origin, other, mine, theirs = serve(origins), neighbours[0], fresh(), fresh()
    box.give_secret("TOKEN", mine, origin.name)
    other.give_secret("TOKEN", theirs, origin.name)
    borrowed = f"-H 'Authorization: Bearer {other.sh('echo $TOKEN').stdout.strip()}' {origin.url}"
    assert statuses(curl(other, f"{BEARER} {origin.url}") + curl(box, f"{BEARER} {origin.url}", borrowed)) == [
        200, 200, 403]
    assert tokens_seen(origin) == [theirs, mine]


def test_three_sandboxes_at_a_tokens_expiry_cause_one_refresh(box, neighbours, origins):
    boxes, life, used, expiry = [box, *neighbours], 10, [], [0]
    together = threading.Barrier(len(boxes), timeout=120)

    def issue(exchange):
        used.append(urllib.parse.parse_qs(exchange.body.decode())["refresh_token"][0])
        number = len(used)
        time.sleep(1)  # so that the others ask meanwhile
        expiry[0] = time.monotonic() + life
        exchange.reply(json.dumps({"access_token": f"access-{number}", "refresh_token": f"refresh-{number}",
                                   "token_type": "Bearer", "expires_in": life if number == 1 else 3600}),
                       headers={"Content-Type": "application/json"})

    def api(path, headers):
        if path == "/await-expiry":
            together.wait()
            time.sleep(max(0, expiry[0] - time.monotonic()))
        return [b"done"]

    issuer, origin = origins.https(issue), serve(origins, answer=api)
    box.user.ctl("secret", "set", "LOGIN", "--host", origin.name, "--lan", "--oauth", f"{issuer.url}/token",
                 "--client-id", "me", input="refresh-0")
    for each in boxes:
        box.user.ctl("set", each.name, "--secret", "LOGIN")

    rounds = [f"{origin.url}/await-expiry", f'-H "Authorization: Bearer $LOGIN" {origin.url}'] * 2
    with ThreadPoolExecutor(len(boxes)) as pool:
        assert list(pool.map(lambda each: statuses(curl(each, *rounds)), boxes)) == [[200] * 4] * 3
    assert used == ["refresh-0", "refresh-1"]
    assert tokens_seen(origin) == ["access-1"] * 3 + ["access-2"] * 3
