"""How time and memory grow with what sbxd holds.

Two daemons take turns. The large one has ten times the running sandboxes, the stored ones, the rules and the log rows
of the small one, all at once. So a job that takes the same time in both grows with none of them.
"""
import concurrent.futures
import contextlib
import fcntl
import hashlib
import json
import os
import socket
import time

import stored
from figures import Row, running_daemon, take_turns
from harness import TIMEOUT, Box
from usage import cpu_ms, forget_peak, peak, pss

SAME_JOB, TENFOLD_JOB = 1.25, 12  # 1 and 10, with room for noise
FOUND = 100  # rows that a filter finds, in both logs
CONNECTIONS = 100
HOST = "host.sbx.internal"


def history(owner, count):
    """A chain as docs/database.md describes it. The rows of `rare`, and the refusals, are spread over all of it."""
    previous, step = "", count // FOUND
    for seq in range(1, count + 1):
        host = f"host-{seq % 97}.test"
        decision, by = ("deny", "no rule") if seq % step == 1 else ("allow", f"rule {host}")
        row = [seq, 1700000000000 + seq, f"busy-{seq % 7}" if seq % step else "rare", None, "network", "connect",
               f"{host}:443", decision, by, "", 1]
        previous = hashlib.sha256(json.dumps([previous, *row], separators=(",", ":")).encode()).hexdigest()
        yield [owner, *row, previous, 280]


class Site:
    """A daemon that holds so much. `box` runs and has the rules, of which the last one allows `listener`."""

    def __init__(self, daemon, listener, running, sandboxes, rules, rows):
        self.daemon, self.listener, self.sandboxes, self.rows = daemon, listener, sandboxes, rows
        self.user = daemon.user("alice")
        self.write_history(rows)

        with self.user.rpc() as rpc:
            for number in range(sandboxes - running):
                rpc.call("sandbox.create", name=f"stored-{number}", workspace=str(self.user.mkdir()))
            boxes = [Box(self.user, "--memory", "512M") for _ in range(running)]
            self.box = boxes[-1]
            hosts = [f"{'*.' * (number % 2)}host-{number}.test" for number in range(rules - 1)]
            rpc.call("sandbox.set", sandbox=self.box.name,
                     allow=[{"rule": host} for host in [*hosts, f"{HOST}:{listener.getsockname()[1]}"]])

        self.user.ctl("start", self.box.name)
        (self.gate,) = daemon.processes("sbx-gate")
        with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
            list(pool.map(lambda box: self.user.ctl("start", box.name), boxes))
        assert len(daemon.processes("qemu")) == running and len(self.box.show()["rules"]) == rules

    def write_history(self, rows):
        self.daemon.stop()
        with stored.connect(self.daemon) as database:
            database.execute("BEGIN")
            database.executemany(f"INSERT INTO audit VALUES ({', '.join('?' * 14)})", history(self.user.uid, rows))
            database.execute("INSERT INTO audit_heads SELECT owner, 0, '', seq, hash, seq * bytes FROM audit"
                             " WHERE owner = ? AND seq = ?", [self.user.uid, rows])
            database.execute("COMMIT")
        self.daemon.start()

    def timed(self, *words, lines=0, **options):
        """Milliseconds for a command that prints at least so many lines."""
        start = time.monotonic()
        output = self.user.ctl(*words, input=b"", **options).stdout
        elapsed = time.monotonic() - start
        assert output.count(b"\n") >= lines, output[-1000:]
        return elapsed * 1000

    def replace(self):
        folder = self.user.mkdir()
        return self.timed("rm", "-f", "stored-1") + self.timed("create", "stored-1", "-w", folder)

    def connect(self):
        """Milliseconds for each connection of a guest that makes one after another: in all, and of our CPU time."""
        address = f"/dev/tcp/{HOST}/{self.listener.getsockname()[1]}"
        client = self.user.popen("exec", self.box.name, "--", "bash", "-ec",
                                 f"for i in {{0..{CONNECTIONS}}}; do read -r word <{address}; [[ $word = hi ]]; done")
        pids = [self.daemon.pid, self.gate, *self.daemon.processes("sbx-broker")]
        marks = []
        for _ in range(1 + CONNECTIONS):
            with self.listener.accept()[0] as sock:
                marks.append((time.monotonic() * 1000, cpu_ms(*pids)))
                sock.sendall(b"hi\n")
        complaints = client.communicate(timeout=TIMEOUT)[1]
        assert client.returncode == 0, complaints
        return [(last - first) / CONNECTIONS for first, last in zip(marks[0], marks[-1])]

    def follow(self):
        """Milliseconds from the start of a follower until it has shown a decision that was made after that."""
        with self.user.rpc() as rpc:
            start = time.monotonic()
            with self.user.popen("log", "stored-0", "--last", "1", "--follow") as follower:
                try:
                    assert follower.stdout.readline()
                    rpc.call("sandbox.set", sandbox="stored-0", ask=True)
                    assert b" ask " in follower.stdout.readline()
                    elapsed = time.monotonic() - start
                finally:
                    follower.terminate()
            rpc.call("sandbox.set", sandbox="stored-0", ask=False)
        return elapsed * 1000

    def memory_for(self, *words):
        """The most MiB of sbxctl, and the most that sbxd takes on meanwhile. A small pipe keeps sbxctl in view."""
        forget_peak(self.daemon.pid)
        before, most = peak(self.daemon.pid), 0
        reader, writer = os.pipe()
        fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096)
        with self.user.popen(*words, stdout=writer) as client, open(reader, "rb", buffering=0) as output:
            os.close(writer)
            while output.read(1):
                with contextlib.suppress(StopIteration, ProcessLookupError):  # it has ended
                    most = max(most, peak(client.pid))
                output.read(4096)
        assert client.returncode == 0 and most
        return most + peak(self.daemon.pid) - before

    def restart(self):
        """Milliseconds until a new sbxd listens."""
        self.daemon.stop()
        start = time.monotonic()
        with concurrent.futures.ThreadPoolExecutor() as pool, socket.socket(socket.AF_UNIX) as probe:
            starting = pool.submit(self.daemon.start)  # which looks too seldom
            while probe.connect_ex(str(self.daemon.socket)) and not starting.done():
                time.sleep(0.002)
            elapsed = time.monotonic() - start
        starting.result()
        assert self.box.show()["state"] == "running"
        return elapsed * 1000


def measure(rounds=15, long_rounds=2, running=10, sandboxes=1000, rules=1000, rows=1_000_000):
    sizes = running, sandboxes, rules, rows
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        listener.settimeout(TIMEOUT)
        large, small = (Site(stack.enter_context(running_daemon("audit_size: 1G\n")), listener,
                             *(max(size // divisor, 1) for size in sizes)) for divisor in (1, 10))

        def both(job, count=rounds):
            return take_turns(count, lambda: job(large), lambda: job(small))

        def row(what, unit, samples, at_most):
            return Row(f"Large: {what}", unit, samples[0], "small", samples[1], at_most=at_most)

        def once(job):
            return [job(large)], [job(small)]

        yield row("`exec NAME -- true`", "ms", both(lambda site: site.timed("exec", site.box.name, "--", "true")),
                  SAME_JOB)
        yield row("`exec . -- true`", "ms",
                  both(lambda site: site.timed("exec", ".", "--", "true", cwd=site.box.workspace)), SAME_JOB)
        yield row("`rm` and `create`", "ms", both(Site.replace), SAME_JOB)
        connections = both(Site.connect, (rounds + 1) // 2)
        for index, what in enumerate(["a new connection", "CPU time of `sbxd`, gate and broker for it"]):
            yield row(what, "ms", [[sample[index] for sample in samples] for samples in connections], SAME_JOB)

        yield row("`ls`", "ms", both(lambda site: site.timed("ls", lines=site.sandboxes)), TENFOLD_JOB)
        for usage, words in ("NAME", ["rare"]), ("--denied", ["--denied"]), ("--last N", ["--last", FOUND]):
            yield row(f"`log {usage}`, {FOUND} rows", "ms", both(lambda site: site.timed("log", *words, lines=FOUND)),
                      SAME_JOB)
        yield row("`log NAME --last 1 --follow`, to a new row", "ms", both(Site.follow), SAME_JOB)
        yield row("`log`, all rows", "ms", both(lambda site: site.timed("log", lines=site.rows), long_rounds),
                  TENFOLD_JOB)
        yield row("`log --verify`", "ms", both(lambda site: site.timed("log", "--verify", lines=2), long_rounds),
                  TENFOLD_JOB)

        yield row("memory for `ls`", "MiB", once(lambda site: site.memory_for("ls")), TENFOLD_JOB)
        yield row("memory for `log`, all rows", "MiB", once(lambda site: site.memory_for("log")), SAME_JOB)
        yield row("memory of `sbxd` after all that", "MiB", once(lambda site: pss(site.daemon.pid)), TENFOLD_JOB)
        yield row("start of `sbxd`, which checks the whole database", "ms", both(Site.restart, long_rounds),
                  TENFOLD_JOB)
