"""Runs the benchmarks and prints the table of docs/performance.md. Start it with tests/run --bench.

Each benchmark is a module whose measure() yields rows. The keyword arguments of measure() can be set, as in
`tests/run --bench folders:files=3000,rounds=2`. The run fails if a target is missed.
"""
import importlib
import os
import sys
import time

from figures import HEADING, conditions

BENCHMARKS = ["start", "sessions", "approval", "splice", "connections", "swap", "folders", "footprint", "growth"]


def main(choices):
    load, missed = os.getloadavg()[0], 0
    print(HEADING, flush=True)
    for choice in choices or BENCHMARKS:
        name, _, settings = choice.partition(":")
        if name not in BENCHMARKS:
            sys.exit(f"There is no benchmark '{name}'. There are: {', '.join(BENCHMARKS)}.")
        sizes = {key: int(value) for key, value in (pair.split("=") for pair in settings.split(",") if pair)}
        start = time.monotonic()
        for row in importlib.import_module(name).measure(**sizes):
            print(row, flush=True)
            missed += row.missed
        print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr, flush=True)
    print(f"\n{conditions(load)}")
    if missed:
        sys.exit(f"Targets missed: {missed}.")


if __name__ == "__main__":
    main(sys.argv[1:])
