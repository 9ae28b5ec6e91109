"""What the tests of the broker and of the proxy share."""


def fetch(box, url):
    return box.sh(f"curl -sS -m 25 {url}", check=False).stdout


def last_denial(box, origin):
    return [row for row in box.user.json("log", box.name, "--denied") if row["target"] == origin.rule][-1]


def reload(daemon, config):
    daemon.config.write_text(config)
    with daemon.user("root").rpc() as rpc:
        return rpc.call("daemon.reload")


def hops(user, target):
    checks = user.json("doctor", target, check=False)["checks"]
    return {check["name"]: check for check in checks if check["name"] != "sbxd"}


def statuses(checks):
    return [(name, check["status"]) for name, check in checks.items()]
