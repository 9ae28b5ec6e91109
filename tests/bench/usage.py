"""What processes use, as /proc tells it."""
import contextlib
import time
from pathlib import Path


def kibibytes(pid, file, key):
    line = next(line for line in Path(f"/proc/{pid}/{file}").read_text().splitlines() if line.startswith(f"{key}:"))
    return int(line.split()[1])


def pss(*pids):
    """In MiB."""
    return sum(kibibytes(pid, "smaps_rollup", "Pss") for pid in pids) / 1024


def own(*pids):
    """The MiB of PSS that are not pages of programs and libraries, which the page cache holds anyway."""
    return sum(kibibytes(pid, "smaps_rollup", "Pss_Anon") + kibibytes(pid, "smaps_rollup", "Pss_Shmem")
               for pid in pids) / 1024


def peak(pid):
    """The most MiB that were resident since the program began, or since forget_peak()."""
    return kibibytes(pid, "status", "VmHWM") / 1024


def forget_peak(pid):
    Path(f"/proc/{pid}/clear_refs").write_text("5")


def cpu_ms(*pids):
    """The CPU time so far, with that of threads which have ended."""
    return sum(time.clock_gettime_ns(~pid << 3 | 2) for pid in pids) / 1e6  # the id of clock_getcpuclockid(3)


def turns(*pids):
    """How often each thread has been given a processor."""
    counts = {}
    for thread in (thread for pid in pids for thread in Path(f"/proc/{pid}/task").iterdir()):
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            counts[thread] = int((thread / "schedstat").read_text().split()[2])
    return counts
