"""A little of S3 and STS, as the handler of an origin. It checks Signature Version 4 with code of its own."""
import hashlib
import hmac
import io
import re
from urllib.parse import parse_qsl, quote

IDENTITY = """<GetCallerIdentityResponse><GetCallerIdentityResult><Account>123456789012</Account>
</GetCallerIdentityResult></GetCallerIdentityResponse>"""
UNSIGNED = ("UNSIGNED-PAYLOAD", "STREAMING-UNSIGNED-PAYLOAD-TRAILER")


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def without_aws_chunks(body):
    stream, pieces = io.BytesIO(body), []
    while size := int(stream.readline(), 16):
        pieces.append(stream.read(size))
        stream.readline()
    return b"".join(pieces)


class Bucket:
    def __init__(self, key_id, key, session_token):
        self.key_id = key_id
        self.key = key
        self.session_token = session_token
        self.objects = {}

    def is_signed(self, exchange):
        headers = exchange.headers
        match = re.fullmatch(r"AWS4-HMAC-SHA256 Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)",
                             headers.get("Authorization", ""))
        if not match:
            return False
        key_id, scope, signed, signature = match.groups()
        must_be_signed = {name.lower() for name in headers if name.lower().startswith(("x-amz-", "host"))}
        payload = headers.get("X-Amz-Content-SHA256")
        path, _, query = exchange.path.partition("?")
        pairs = sorted((quote(name, safe=""), quote(value, safe="")) for name, value in parse_qsl(query, True))
        canonical = "\n".join([
            exchange.command, path, "&".join(map("=".join, pairs)),
            *(f"{name}:{' '.join(headers.get(name, '').split())}" for name in signed.split(";")), "", signed,
            payload if payload in UNSIGNED else sha256(exchange.body)])

        digest = b"AWS4" + self.key.encode()
        text = "\n".join(["AWS4-HMAC-SHA256", headers["X-Amz-Date"], scope, sha256(canonical.encode())])
        for part in [*scope.split("/"), text]:
            digest = hmac.digest(digest, part.encode(), "sha256")
        return (key_id, signature, headers["X-Amz-Security-Token"]) == (self.key_id, digest.hex(), self.session_token) \
            and must_be_signed <= set(signed.split(";"))

    def __call__(self, exchange):
        path = exchange.path.partition("?")[0]
        if not self.is_signed(exchange):
            exchange.reply("<Error><Code>SignatureDoesNotMatch</Code></Error>", 403)
        elif exchange.command == "POST":
            exchange.reply(IDENTITY)
        elif exchange.command == "PUT":
            chunked = "aws-chunked" in exchange.headers.get("Content-Encoding", "")
            self.objects[path] = without_aws_chunks(exchange.body) if chunked else exchange.body
            exchange.reply()
        else:
            exchange.reply(self.objects[path])
