"""A strict OAuth issuer under the real names of a subscription's. Its user is always signed in, and always agrees."""
import base64
import hashlib
import json
import secrets
import time
from urllib.parse import parse_qsl, urlencode, urlsplit

ACCOUNT = "account-7f3a"


def base64url(data):
    return base64.urlsafe_b64encode(data).decode().rstrip("=")


class Issuer:
    """`login` is that of an agent's definition. Codes and refresh tokens work once, and `grants` notes their uses."""

    def __init__(self, origins, login):
        self.login = login
        self.life = 3600
        self.refreshes = True
        self.grants = []
        self.issued = []
        self._codes = {}
        self._expiry = {}
        self._refresh_token = None
        for host in {urlsplit(login[key]).hostname for key in ("authorize_url", "token_url")}:
            origins.https(self._answer, host)

    def accepts(self, exchange):
        return self._expiry.get(exchange.headers.get("Authorization", "").removeprefix("Bearer "), 0) > time.time()

    def await_expiry(self):
        time.sleep(max(0, max(self._expiry.values()) - time.time()))

    def authorize(self, url):
        """Where the browser is sent."""
        asked = dict(parse_qsl(urlsplit(url).query))
        wanted = {"response_type": "code", "code_challenge_method": "S256", "client_id": self.login["client_id"],
                  "scope": self.login["scope"], **self.login.get("parameters", {})}
        assert url.startswith(self.login["authorize_url"] + "?") and wanted.items() <= asked.items()
        code = "code/" + secrets.token_hex(8)
        self._codes[code] = asked
        return asked["redirect_uri"] + "?" + urlencode({"code": code, "state": asked["state"]})

    def _is_valid(self, grant):
        if grant["client_id"] != self.login["client_id"]:
            return False
        if grant["grant_type"] == "refresh_token":
            return grant["refresh_token"] == self._refresh_token
        asked = self._codes.pop(grant["code"], None)
        return (asked and asked["code_challenge"] == base64url(hashlib.sha256(grant["code_verifier"].encode()).digest())
                and asked["redirect_uri"] == grant["redirect_uri"]
                and (not self.login.get("json") or asked["state"] == grant["state"]))

    def _tokens(self):
        claims = {"https://api.openai.com/auth": {"chatgpt_account_id": ACCOUNT, "chatgpt_plan_type": "pro"},
                  "odd": "$(reboot) ???>>>"}
        tokens = {"access_token": "access-" + secrets.token_hex(16),
                  "id_token": f"e30.{base64url(json.dumps(claims).encode())}.{secrets.token_hex(16)}"}
        if self.refreshes:
            tokens["refresh_token"] = self._refresh_token = "refresh-" + secrets.token_hex(16)
        self._expiry[tokens["access_token"]] = time.time() + self.life
        self.issued += tokens.values()
        return {**tokens, "expires_in": self.life}

    def _answer(self, exchange):
        url = f"https://{exchange.headers['Host']}{exchange.path}"
        if exchange.command == "GET":
            return exchange.reply(status=302, headers={"Location": self.authorize(url)})

        as_json = exchange.headers["Content-Type"] == "application/json"
        assert url == self.login["token_url"] and as_json == self.login.get("json", False)
        grant = json.loads(exchange.body) if as_json else dict(parse_qsl(exchange.body.decode()))
        self.grants.append(grant["grant_type"])
        if self._is_valid(grant):
            exchange.reply(json.dumps(self._tokens()))
        else:
            exchange.reply('{"error": "invalid_grant"}', 400)
