"""The instructions in a region and in an SDK span, counted by callgrind: unlike times, these are steady.

The kernel's work is not counted, and the clock is read by a system call.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks import hot_path


def counted(loop, count, finish=lambda: None):
    """Stands in for `hot_path.timed`."""
    switch = ["callgrind_control", "--instr=on", str(os.getpid())]
    subprocess.run(switch, check=True, capture_output=True)
    loop(count)
    finish()
    switch[1] = "--instr=off"
    subprocess.run(switch, check=True, capture_output=True)
    return count


CASES = {
    "region, to disk": hot_path.region,
    "region, three attributes": hot_path.three_attributes,
    "region, switched off": hot_path.switched_off,
    "SDK span, no processor": hot_path.sdk_bare,
    "SDK span, to disk": hot_path.sdk_to_disk,
}


def measure(title):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OTEL")}
    environment["PYTHONPATH"] = str(Path(__file__).parents[1])
    callgrind = ["valgrind", "--tool=callgrind", "--instr-atstart=no", "--callgrind-out-file=profile"]
    with tempfile.TemporaryDirectory() as folder:
        command = [*callgrind, sys.executable, "-m", "benchmarks.instructions", title]
        done = subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
        return int(re.search(rb"^totals: (\d+)", Path(folder, "profile").read_bytes(), re.M)[1]) / int(done.stdout)


def main():
    counts = {title: measure(title) for title in CASES}
    for title, count in counts.items():
        print(f"{title:28}{count:12,.0f} instructions each{count / counts['region, to disk']:8.2f} regions")


if __name__ == "__main__":
    if sys.argv[1:]:
        hot_path.timed = counted
        print(CASES[sys.argv[1]]())
    elif shutil.which("valgrind"):
        main()
    else:
        print("not run: valgrind is not installed")
