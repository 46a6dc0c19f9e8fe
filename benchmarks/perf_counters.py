"""What perf counters add to a region, beside two bare read() calls on the same group, made from C."""

import ctypes
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from otelprof import ProfilingRegion, TracingSession
from otelprof.linux import counters
from otelprof.linux._perf import open_event
from otelprof.linux.grammar import parse

TARGET = 1.3
ROUNDS = 51
CALLS = 5000
GROUPS = ("{page_faults}", "{task_clock,page_faults,minor_faults,major_faults}", "{instructions,cycles}")

BARE_READS = """
#include <linux/perf_event.h>
#include <sys/ioctl.h>
#include <unistd.h>

int read_pairs(int leader, long pairs) {
    char reading[512];
    ioctl(leader, PERF_EVENT_IOC_ENABLE, 0);
    for (long i = 0; i < 2 * pairs; i++)
        if (read(leader, reading, sizeof reading) <= 0)
            return -1;
    return 0;
}
"""


def time_regions(folder, **settings):
    """Process CPU for each region, so that encoding and writing its attributes count too."""
    with TracingSession(folder / "run.otlp", enabled=True, **settings):
        with ProfilingRegion("warm-up"):
            pass
        TracingSession.flush()
        start = time.process_time_ns()
        for _ in range(CALLS):
            with ProfilingRegion("empty"):
                pass
        TracingSession.flush()
        return (time.process_time_ns() - start) / CALLS


def time_bare_reads(library, plan):
    descriptors = []
    for event in plan.events.values():
        descriptors.append(open_event(event.type, event.config, descriptors[0] if descriptors else None, False, False))
    start = time.process_time_ns()
    failed = library.read_pairs(descriptors[0].fileno(), ctypes.c_long(CALLS))
    elapsed = time.process_time_ns() - start
    for descriptor in descriptors:
        descriptor.close()
    if failed:
        sys.exit("a bare read failed")
    return elapsed / CALLS


def main(folder):
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", folder / "bare.so"], input=BARE_READS.encode(), check=True
    )
    library = ctypes.CDLL(str(folder / "bare.so"))
    print(f"ns of process CPU for each region; medians of {ROUNDS} interleaved rounds of {CALLS}")
    print(f"{'events':52} {'plain':>7} {'counted':>8} {'2 reads':>8} {'ratio':>6} {'quartiles':>10}  target")
    for events in GROUPS:
        plan = parse(events)
        if reason := next(filter(None, map(counters.why_unavailable, plan.events.values())), None):
            print(f"{events:52} not run: {reason.partition('. ')[0]}")
            continue
        rounds = [
            (time_regions(folder), time_regions(folder, events=events), time_bare_reads(library, plan))
            for _ in range(ROUNDS)
        ]
        low, ratio, high = statistics.quantiles([(counted - plain) / bare for plain, counted, bare in rounds], n=4)
        plain, counted, bare = map(statistics.median, zip(*rounds, strict=True))
        verdict = f"<= {TARGET} {'met' if ratio <= TARGET else 'missed'}"
        print(f"{events:52} {plain:7.0f} {counted:8.0f} {bare:8.0f} {ratio:6.2f} {low:5.2f}-{high:4.2f}  {verdict}")


if __name__ == "__main__":
    if sys.platform != "linux":
        print("not run: perf counters need Linux")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            main(Path(scratch))
