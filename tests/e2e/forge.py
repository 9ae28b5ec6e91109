"""A forge: git's own http-backend behind a password, as the handler of an origin."""
import base64

from harness import SYSTEM_PATH, run


class Forge:
    def __init__(self, folder, password):
        self.folder = folder
        self.password = password
        self.env = {"PATH": SYSTEM_PATH, "HOME": str(folder)}

    def git(self, *args):
        return run(["git", "-C", self.folder, *args], env=self.env).stdout.strip()

    def __call__(self, exchange):
        login = base64.b64decode(exchange.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        user, _, password = login.partition(":")
        if password != self.password:
            return exchange.reply("Who are you?\n", 401, {"WWW-Authenticate": 'Basic realm="forge"'})

        path, _, query = exchange.path.partition("?")
        env = {**self.env, "GIT_PROJECT_ROOT": str(self.folder), "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": user,
               "REQUEST_METHOD": exchange.command, "PATH_INFO": path, "QUERY_STRING": query,
               "CONTENT_TYPE": exchange.headers.get("Content-Type", ""),
               "HTTP_CONTENT_ENCODING": exchange.headers.get("Content-Encoding", ""),
               "GIT_PROTOCOL": exchange.headers.get("Git-Protocol", "")}
        head, _, body = run(["git", "http-backend"], input=exchange.body, env=env).stdout.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().splitlines())
        exchange.reply(body, int(headers.pop("Status", "200")[:3]), headers)
