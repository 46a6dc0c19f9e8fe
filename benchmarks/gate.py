"""python -m benchmarks.gate [FOLDER]: how often `diff --fail-above 10%` fails identical runs, and catches slower ones.

Each program is recorded once for each run, and all pairs are compared. Runs that FOLDER already has are used again.
"""

import os
import random
import subprocess
import sys
import tempfile
from itertools import permutations, product
from pathlib import Path

from benchmarks._common import ROOT, clean_environment
from otelprof.offline.diff._comparison import DEFAULT_NOISE, Side, compare_sides, regressions, unconfirmed

KINDS = ("interpreter", "arrays", "service", "batch")
RUNS, SLOWER_RUNS, SLOWDOWN, LIMIT = 24, 12, 1.2, 0.10
POOLED, POOLINGS = 10, 50


def record(folder):
    """The kinds take turns, so that each one's runs are spread over all that the machine does meanwhile."""
    runs = {(kind, work): [] for kind in KINDS for work in (1, SLOWDOWN)}
    for turn, kind in product(range(RUNS + SLOWER_RUNS), KINDS):
        work = SLOWDOWN if turn % 3 == 1 else 1
        path = folder / f"{kind}-{work}-{turn}.otlp"
        if not path.exists():
            command = [sys.executable, ROOT / "benchmarks/programs/gated.py", kind, path, str(work)]
            subprocess.run(command, env=clean_environment(), check=True)
        runs[kind, work].append(path)
    return runs


def print_rates(title, identical, slower):
    """Both are pairs of sides. A slowdown counts only if the gate names the region that has it."""
    cells = []
    for pairs, name in (identical, None), (slower, "hot"):
        compared = [compare_sides(*pair, DEFAULT_NOISE) for pair in pairs]
        for named in regressions, unconfirmed:
            count = sum(any(name in (None, change.name) for change in named(changes, LIMIT)) for changes in compared)
            cells.append(f"{count} of {len(compared)} ({count / len(compared):.1%})")
    print_row(title, cells)


def print_row(title, cells):
    print(f"{title:28}", *(f"{cell:>22}" for cell in cells), flush=True)


def measure(folder):
    runs, chance = record(folder), random.Random(1)
    print(f"Load average {os.getloadavg()[1]:.1f}, on {os.cpu_count()} cores")
    print_row("", ["identical: failed", "warned", "20% slower: failed", "warned"])
    for kind in KINDS:
        usual, slower = ([Side(path) for path in runs[kind, work]] for work in (1, SLOWDOWN))
        print_rates(f"{kind}, 1 run a side", permutations(usual, 2), product(usual, slower))
    for kind in KINDS:
        identical, slower = [], []
        for _ in range(POOLINGS):
            drawn = chance.sample(runs[kind, 1], 2 * POOLED)
            usual = Side(drawn[:POOLED]), Side(drawn[POOLED:])
            identical += permutations(usual)
            slower += product(usual, [Side(chance.sample(runs[kind, SLOWDOWN], POOLED))])
        print_rates(f"{kind}, {POOLED} runs a side", identical, slower)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(Path(sys.argv[1] if sys.argv[1:] else scratch))
