"""The dashboards' percentiles in Prometheus against known durations, by each way that a histogram can get there."""

import json
import math
import os
import random
import socket
import subprocess
import sys
import time
from bisect import bisect_left

import pytest

from otelprof._run.totals import BUCKET_BOUNDS_NS
from tests.support.collectors import start_collector
from tests.support.grafana import DASHBOARDS, choices, dots, shown
from tests.support.programs import until, write_program
from tests.support.prometheus import start_prometheus
from tests.support.traces import read_spans

PROGRAM = """
    import json, sys
    from opentelemetry import metrics, trace
    from otelprof import ProfilingRegion, TracingSession

    settings = {"labels": "order.size", "span_metrics": True, "close_timeout": 60}
    with TracingSession("run.otlp", endpoint=sys.argv[1], enabled=True, **settings) as session:
        tracer, weights = trace.get_tracer("library"), metrics.get_meter("app").create_histogram("weight")
        for line in sys.stdin:
            for size, durations in json.loads(line).items():
                for duration in durations:
                    region = ProfilingRegion("order", attributes={"order.size": size}).start()
                    region.end(region.start_time + duration)
                    span = tracer.start_span("query", attributes={"order.size": size})
                    span.end(span.start_time + duration)
            for weight in (0, 30, 30):
                weights.record(weight)
            session.flush()
"""
# Each size spreads over a factor of ten, so together they run from 1 µs to 17 minutes, as `wide` does alone.
DURATIONS = {
    f"e{power}": [round(10 ** (power + random.Random(power * 1000 + n).random())) for n in range(101)]
    for power in range(3, 12)
}
DURATIONS |= {"steady": [11_600_000] * 101, "wide": [round(10 ** (3 + 0.0897 * n)) for n in range(101)]}
CALLS = sum(map(len, DURATIONS.values()))

AGGREGATION = "OTEL_EXPORTER_OTLP_METRICS_DEFAULT_HISTOGRAM_AGGREGATION"
DELTA = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta"}
EXPONENTIAL = {AGGREGATION: "base2_exponential_bucket_histogram"}
# Each job's protocol and variables.
PUSHED = {
    "pushed": ("http/protobuf", {}),
    "pushed-native": ("grpc", EXPONENTIAL),
    "pushed-fixed": ("http/protobuf", {AGGREGATION: "explicit_bucket_histogram"}),
    "deltas": ("grpc", DELTA),
    "deltas-native": ("http/protobuf", DELTA | EXPONENTIAL),
}
# Other people's Prometheus settings.
SCRAPED = {
    "scraped-native": {"always_scrape_classic_histograms": False},
    "scraped-fixed": {"scrape_native_histograms": False, "scrape_protocols": ["OpenMetricsText1.0.0"]},
}
JOBS = [*PUSHED, "not-renamed", "scraped", *SCRAPED]


def start_programs(stack, folders, prometheus, collector, port):
    """One for each pushed job. One more pushes straight to Prometheus, which refuses its spans, and is scraped."""
    direct = {"OTEL_METRICS_EXPORTER": "otlp", "OTELPROF_PROMETHEUS_PORT": str(port)}
    for job, (protocol, variables) in (PUSHED | {"not-renamed": ("http/protobuf", direct)}).items():
        (folder := folders / job).mkdir()
        env = os.environ | collector.env(protocol) | variables | {"OTEL_SERVICE_NAME": job}
        url = collector.urls[protocol] if job in PUSHED else f"{prometheus.url}/api/v1/otlp"
        command = [sys.executable, write_program(folder, PROGRAM), url]
        yield stack.enter_context(subprocess.Popen(command, cwd=folder, env=env, stdin=subprocess.PIPE, text=True))


def check_percentiles(prometheus, job, at):
    for percent in (50, 95, 99):
        for title, name in ((f"p{percent}", "order"), (f"p{percent} of spans", "query")):
            found = shown(prometheus, title, at, "5m", job=job, label="order_size")
            assert found.keys() == {f"{job}: {name} {size}" for size in DURATIONS}
            for size, durations in DURATIONS.items():
                truth, estimate = percentile(percent, durations), found[f"{job}: {name} {size}"] * 1e9
                if job.endswith("fixed"):
                    bucket = bisect_left(BUCKET_BOUNDS_NS, truth)
                    low, high = (*BUCKET_BOUNDS_NS, math.inf)[bucket - 1 : bucket + 1]
                    assert low <= round(estimate) <= high, (job, title, size)
                else:
                    assert estimate == pytest.approx(truth, rel=tolerance(job, size)), (job, title, size)


def tolerance(job, size):
    """As it adds up deltas, Prometheus merges a series' buckets until they are at most 160."""
    return 0.19 if job.startswith("deltas") and size == "wide" else 0.045


def percentile(percent, durations):
    return sorted(durations)[math.ceil(percent / 100 * len(durations)) - 1]


def check_sums_and_the_label_picker(prometheus, job, at):
    assert shown(prometheus, "Top regions by calls", at, "5m", job=job) == {f"{job}: order": 2 * CALLS}
    chosen = {"job": job, "label": "order_size", "value": "steady|e9"}
    seconds = 2 * sum(DURATIONS["steady"] + DURATIONS["e9"]) / 1e9
    assert shown(prometheus, "Top spans by time", at, "5m", **chosen) == pytest.approx({f"{job}: query": seconds})
    busy, calls = (shown(prometheus, title, at, "5m", **chosen) for title in ("Time per second", "Calls per second"))
    assert calls.keys() == {f"{job}: order steady", f"{job}: order e9"}
    assert busy[f"{job}: order steady"] / calls[f"{job}: order steady"] == pytest.approx(0.0116, rel=0.02)
    for name in ("regions", "spans"):
        offered = choices(prometheus, DASHBOARDS[name], job=job, label="order_size")
        assert (offered["label"], offered["value"]) == ({"instance", "order_size"}, set(DURATIONS))
    if not job.endswith("fixed"):
        overall = percentile(95, [duration for durations in DURATIONS.values() for duration in durations]) / 1e9
        found = shown(prometheus, "p95", at, "5m", job=job)
        assert found == pytest.approx({f"{job}: order": overall}, rel=tolerance(job, "wide"))


def check_exemplars(prometheus, job, path):
    recorded = {span.span_id.hex(): span for span in read_spans(path)}
    for title, kind in (("p99", "region"), ("p99 of spans", "span")):
        sizes = set()
        for series, exemplar in dots(prometheus, title, job=job):
            span = recorded[exemplar["labels"]["span_id"]]
            assert (span.trace_id.hex(), span.name) == (exemplar["labels"]["trace_id"], series[kind])
            assert span.attributes["order.size"] == series["order_size"]
            assert float(exemplar["value"]) == (span.end_time_unix_nano - span.start_time_unix_nano) / 1e9
            sizes.add(("le" in series, series["order_size"]))
        is_fixed = [True] if job.endswith("fixed") else [False] if job.endswith("native") else [True, False]
        if job == "scraped-native":  # Prometheus 3.14 then skips exemplars after a metric's first series
            assert sizes
        else:
            assert sizes == {(one, size) for one in is_fixed for size in DURATIONS}, job


def test_percentiles_from_a_microsecond_to_minutes(stack, tmp_path):
    """One test, since the servers and programs are slow to start."""
    # A scraped rate starts at the first sample, so the port is held until the first round is whole.
    held = stack.enter_context(socket.socket())
    held.bind(("127.0.0.1", 0))
    port = held.getsockname()[1]
    with stack.editing("prometheus") as config:
        target = {"static_configs": [{"targets": [f"127.0.0.1:{port}"]}]}
        config["scrape_configs"] += [{"job_name": job, **target, **settings} for job, settings in SCRAPED.items()]
    prometheus, collector = start_prometheus(stack, scraped=port), start_collector(stack)
    programs = list(start_programs(stack, tmp_path, prometheus, collector, port))

    def await_rounds(count, jobs):
        done = dict.fromkeys(jobs, 3 * count)
        until(lambda: prometheus.values("weight_count or histogram_count(weight)", "job").items() >= done.items())

    for count in (1, 2):
        for program in programs:
            print(json.dumps(DURATIONS), file=program.stdin, flush=True)
        await_rounds(count, ["not-renamed"])
        held.close()
        await_rounds(count, JOBS)
    for program in programs:
        program.stdin.close()
        assert program.wait(120) == 0

    at = time.time()
    for job in JOBS:
        check_percentiles(prometheus, job, at)
        check_sums_and_the_label_picker(prometheus, job, at)
        check_exemplars(prometheus, job, tmp_path / (job if job in PUSHED else "not-renamed") / "run.otlp")
    assert shown(prometheus, "p50", at, "5m").keys() == {f"{job}: order" for job in JOBS}
    named = "count by (job) (last_over_time(otelprof_region_duration_exponential_seconds[5m]))"
    assert prometheus.values(named, "job").keys() == {"not-renamed"}
    weights = prometheus.values("histogram_quantile(0.5, weight)", "job")
    assert weights == pytest.approx({"pushed-native": 30, "deltas-native": 30}, rel=0.045)
