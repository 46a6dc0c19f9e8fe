"""The cost of the application's instruments, of a label and of a scrape, beside their peers.

The contenders take short turns in one process, so that a slow spell of the machine falls on all alike.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import urlopen

from benchmarks._common import clean_environment, print_ratio, spread, timed

ROUNDS = 21
FAST, SLOW = 50_000, 2_000  # repetitions
NAMES, WORKERS, SCRAPES = 2_000, 64, 5


def measuring(measure):
    def loop(count):
        for _ in range(count):
            measure(0.25, {"route": "/orders", "method": "GET"})

    return loop


def instruments():
    import prometheus_client
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader

    from otelprof import TracingSession

    orders = prometheus_client.Counter("orders", "", ["route", "method"])
    sizes = prometheus_client.Histogram("size", "", ["route", "method"])

    def increments(count):
        for _ in range(count):
            orders.labels("/orders", "GET").inc(0.25)

    def observations(count):
        for _ in range(count):
            sizes.labels("/orders", "GET").observe(0.25)

    with TracingSession("run.otlp", enabled=True) as session:
        ours, theirs = session.meter_provider.get_meter("app"), MeterProvider([InMemoryMetricReader()]).get_meter("app")
        loops = {
            "Counter.add": (measuring(ours.create_counter("orders").add), FAST),
            "SDK Counter.add": (measuring(theirs.create_counter("orders").add), SLOW),
            "prometheus-client labels().inc()": (increments, FAST // 5),
            "Histogram.record": (measuring(ours.create_histogram("size").record), FAST),
            "SDK Histogram.record": (measuring(theirs.create_histogram("size").record), SLOW),
            "prometheus-client labels().observe()": (observations, FAST // 5),
        }
        return [{title: timed(*each)["thread"] for title, each in loops.items()} for _ in range(ROUNDS)]


def labels():
    from otelprof import ProfilingRegion, TracingSession

    def loop(count):
        for _ in range(count):
            with ProfilingRegion("step", attributes={"tenant": "acme"}):
                pass

    def cost(**settings):
        with TracingSession("run.otlp", enabled=True, **settings):
            loop(1_000)
            return timed(loop, FAST)["thread"]

    return [{"region, one attribute": cost(), "region, one label": cost(labels=["tenant"])} for _ in range(ROUNDS)]


def scrapes():
    """The serving process's CPU for each scrape, and its peak resident memory."""
    from otelprof import ProfilingRegion, TracingSession

    with TracingSession("run.otlp", enabled=True, prometheus_port=0) as session:
        (ready, say_ready), (finished, say_finished) = os.pipe(), os.pipe()
        for _ in range(WORKERS):
            if not os.fork():
                os.close(say_finished)
                for index in range(NAMES):
                    with ProfilingRegion(f"step {index}"):
                        pass
                os.write(say_ready, b".")
                os.read(finished, 1)
                os._exit(0)
            os.read(ready, 1)
        seconds = []
        for _ in range(SCRAPES):
            start = time.process_time()
            page = urlopen(f"http://127.0.0.1:{session.prometheus_port}/metrics").read()
            seconds.append(time.process_time() - start)
            assert page.count(f'"}} {WORKERS}.0\n'.encode()) >= NAMES
            del page
        status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
        os.close(say_finished)
        for _ in range(WORKERS):
            os.wait()
    return seconds, int(status["VmHWM"].split()[0]) / 1024


def measure(case):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, case.__name__]
        return json.loads(subprocess.check_output(command, cwd=folder, env=clean_environment()).splitlines()[-1])


def main():
    rounds = [left | right for left, right in zip(measure(instruments), measure(labels), strict=True)]
    print(f"The calling thread's CPU ns each: median (min-max) of {ROUNDS} rounds")
    for title in rounds[0]:
        print(f"{title:56}{spread([each[title] for each in rounds]):>28}")
    print()
    for top, bottom, relation, bound in [
        ("SDK Counter.add", "Counter.add", ">=", 15),
        ("SDK Histogram.record", "Histogram.record", ">=", 15),
        ("Counter.add", "prometheus-client labels().inc()", "<=", 0.6),
        ("Histogram.record", "prometheus-client labels().observe()", "<=", 0.6),
        ("region, one label", "region, one attribute", "<=", 1.25),
    ]:
        print_ratio(f"{top} / {bottom}", [each[top] / each[bottom] for each in rounds], relation, bound)
    seconds, megabytes = measure(scrapes)
    print_ratio(f"a scrape of {NAMES:,} names over {WORKERS} workers: CPU seconds", seconds)
    print_ratio("the serving process's peak memory, MB", [megabytes], "<=", 120)


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]]())) if sys.argv[1:] else main()
