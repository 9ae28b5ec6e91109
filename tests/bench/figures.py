"""What a benchmark returns, and how it is printed."""
import contextlib
import dataclasses
import os
import statistics
from pathlib import Path

from harness import Daemon

accelerators = set()


@dataclasses.dataclass
class Row:
    """One line of the table. Samples of the same index were taken in the same round.

    The target bounds the median of the rounds' ratios, or of `ours` if nothing stands beside it.
    """
    what: str
    unit: str
    ours: list[float]
    beside: str = ""
    theirs: list[float] | None = None
    at_most: float | None = None
    at_least: float | None = None

    @property
    def judged(self):
        return [one / other for one, other in zip(self.ours, self.theirs, strict=True)] if self.theirs else self.ours

    @property
    def missed(self):
        median = statistics.median(self.judged)
        return (self.at_most is not None and median > self.at_most) or \
               (self.at_least is not None and median < self.at_least)

    def __str__(self):
        target = f"≥ {self.at_least:g}" if self.at_least else "" if self.at_most is None else f"≤ {self.at_most:g}"
        cells = [self.what, spread(self.ours, self.unit), self.beside, self.theirs and spread(self.theirs, self.unit),
                 self.theirs and spread(self.judged), target + (", **missed**" if self.missed else "")]
        return "| " + " | ".join(cell or "" for cell in cells) + " |"


HEADING = "| What | Measured | Beside | Measured | Ratio | Target |\n|---|---|---|---|---|---|"


def spread(values, unit=""):
    """The median, and the quartiles."""
    median = statistics.median(values)
    low, _, high = statistics.quantiles(values, n=4, method="inclusive") if len(values) > 1 else [median] * 3
    digits = 0 if median >= 100 else 1 if median >= 10 else 2
    return f"{median:,.{digits}f} {unit}".strip() + f" ({low:,.{digits}f}–{high:,.{digits}f})"


def take_turns(rounds, *ways):
    """Calls each way once a round, in alternating order, after a round that warms up. Returns each way's samples."""
    samples = [[] for _ in ways]
    for number in range(1 + rounds):
        for way, taken in list(zip(ways, samples))[::-1 if number % 2 else 1]:
            taken.append(way())
    return [taken[1:] for taken in samples]


@contextlib.contextmanager
def running_daemon(*arguments, **options):
    daemon = Daemon(*arguments, **options)
    try:
        daemon.start()
        yield daemon
        for record in daemon.state_dir.glob("vms/*/vm.json"):
            with contextlib.suppress(FileNotFoundError):
                accelerators.add("KVM" if '"kvm": true' in record.read_text() else "emulation")
    finally:
        daemon.destroy()


def conditions(load_before):
    model = next(line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name"))
    return (f"{os.cpu_count()} x{model.partition(':')[2]}, {' and '.join(sorted(accelerators)) or 'no VM'}, "
            f"load {load_before:.1f} before the run")
