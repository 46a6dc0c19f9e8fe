"""The memory that a session takes for many threads, and for a long series of short-lived ones.

Memory is the process's anonymous resident pages, plus every page of its spools, whether it is mapped or not.
"""

import ctypes
import json
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

from benchmarks._common import check_arrived, clean_environment, spans_of

THREADS, NAMES = 1_000, 100
STEPS, STEP_THREADS = 10, 10_000
BUFFER_MB, ALLOWANCE_MB = 20, 64
NOISE_MB = 1  # one of Python's arenas


class PythonThreads:
    """Does what the functions of the same names in programs/regions.c do."""

    @staticmethod
    def record_names(count):
        from otelprof import ProfilingRegion

        for index in range(count):
            with ProfilingRegion(f"step {index}"):
                pass

    def many_threads(self, count, names, look):
        def work():
            self.record_names(names)
            barrier.wait()

        barrier = threading.Barrier(count, look)
        threads = [threading.Thread(target=work) for _ in range(count)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()

    def short_threads(self, count):
        for _ in range(count):
            thread = threading.Thread(target=self.record_names, args=(1,))
            thread.start()
            thread.join()


def megabytes(spools):
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    anonymous, shared = (int(status[name].split()[0]) * 1024 for name in ("RssAnon", "RssShmem"))
    allocated = sum(path.stat().st_blocks * 512 for path in Path(spools).rglob("*"))
    return (anonymous + max(shared, allocated)) / 2**20


def sample(workload, library, filename):
    """Runs in the measured process, and returns its memory at each look. With no filename, there is no session."""
    from otelprof import TracingSession

    def look():
        samples.append(megabytes(spools))

    @ctypes.CFUNCTYPE(None)
    def look_around_a_flush():
        look()
        session.flush(60)
        look()

    samples = []
    threads = ctypes.CDLL(library) if library else PythonThreads()
    with (
        tempfile.TemporaryDirectory(dir="/dev/shm") as spools,
        TracingSession(filename, enabled=bool(filename), buffer_size_mb=BUFFER_MB, spool_dir=spools) as session,
    ):
        if workload == "many":
            threads.many_threads(THREADS, NAMES, look_around_a_flush)
        else:
            for _ in range(STEPS):
                threads.short_threads(STEP_THREADS)
                session.flush(60)
                look()
    return samples


def measure(workload, library, filename, expected):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "benchmarks._memory", workload, library, filename]
        samples = json.loads(subprocess.check_output(command, cwd=folder, env=clean_environment()))
        arrived = sum(len(spans) for path in Path(folder).glob("*.otlp") for spans in spans_of(path.read_bytes()))
    check_arrived(f"{workload} {'C' if library else 'Python'} threads", arrived, expected)
    return samples


def report(library):
    def row(title, value, bound):
        print(f"{title:72}{value:9.1f} MB   target <= {bound}: {'met' if value <= bound else 'MISSED'}", flush=True)

    print("Memory, with the spool's pages; every span arrived")
    for language, path in {"C": library, "Python": ""}.items():
        added = max(measure("many", path, "run.otlp", THREADS * NAMES)) - max(measure("many", path, "", 0))
        row(f"{THREADS:,} {language} threads, {NAMES} names each: over no session", added, BUFFER_MB + ALLOWANCE_MB)
        first, *_, last = measure("short", path, "run.otlp", STEPS * STEP_THREADS)
        title = f"{STEPS * STEP_THREADS:,} short-lived {language} threads: growth after the first {STEP_THREADS:,}"
        row(title, last - first, NOISE_MB)


if __name__ == "__main__":
    print(json.dumps(sample(*sys.argv[1:])))
