"""Bursts and large spans, through the Collector into a Jaeger that stalls, stops and dies."""

import json
import signal
import subprocess
import sys
from collections import defaultdict
from contextlib import contextmanager
from urllib.request import urlopen

import pytest

from tests.support.collectors import start_collector, start_jaeger
from tests.support.programs import run_python, until, write_program
from tests.support.prometheus import Exposition
from tests.support.receivers import MIB, PROTOCOLS
from tests.support.traces import read_spans

BURST = """
    import contextlib, sys
    from otelprof import ProfilingRegion, TracingSession

    def ping(depth):
        return pong(depth - 1) if depth else 1 / 0

    def pong(depth):
        return ping(depth - 1)

    def fail():
        ping(80)

    endpoint, kind, traces, spans = sys.argv[1:]
    work = fail if kind == "failed" else int
    with TracingSession("run.otlp", endpoint=endpoint, enabled=True, close_timeout=200, buffer_size_mb=200) as session:
        for _ in range(int(traces)):
            with ProfilingRegion("pass"):
                for _ in range(int(spans) - 1):
                    with contextlib.suppress(ZeroDivisionError), ProfilingRegion("step"):
                        work()
        print("recorded", flush=True)
    assert session.stats().dropped == 0, session.stats()
"""


def collector_count(stack, name):
    with urlopen(f"{stack.url('collector', 8888)}/metrics", timeout=30) as response:
        samples = Exposition(response.read().decode()).samples
    return sum(
        sample.value
        for sample in samples
        if sample.name.removesuffix("_total") == f"otelcol_{name}" and sample.labels.get("data_type") != "metrics"
    )


@contextmanager
def burst(stack, folder, protocol, *args):
    """The Collector starts once all is recorded, so that the spans reach it at full speed."""
    endpoint = stack.url("collector", 4317 if protocol == "grpc" else 4318)
    command = [sys.executable, write_program(folder, BURST), endpoint, *map(str, args)]
    with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as program:
        try:
            assert program.stdout.readline() == "recorded\n"
            start_collector(stack)
            yield program
            assert program.wait(240) == 0
        finally:
            program.kill()


@pytest.fixture(params=PROTOCOLS)
def protocol(request, monkeypatch):
    monkeypatch.setenv("OTEL_EXPORTER_OTLP_PROTOCOL", request.param)
    monkeypatch.setenv("OTEL_METRICS_EXPORTER", "none")
    return request.param


def assert_all_stored(stack, jaeger, recorded):
    """Jaeger has each span once, with its traceback."""
    until(lambda: collector_count(stack, "exporter_sent_spans") >= len(recorded), 240)
    assert collector_count(stack, "exporter_send_failed_spans") == 0
    traces = defaultdict(list)
    for span in recorded:
        texts = [pair.value.string_value for event in span.events for pair in event.attributes if "stack" in pair.key]
        traces[span.trace_id.hex()].append((span.span_id.hex(), texts))
    for trace_id, expected in traces.items():
        [found] = jaeger.get(f"/api/traces/{trace_id}", raw="true")["data"]
        stored = [
            (span["spanID"], [tag["value"] for log in span["logs"] for tag in log["fields"] if "stack" in tag["key"]])
            for span in found["spans"]
        ]
        assert sorted(stored) == sorted(expected)


@pytest.mark.soak
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("kind", "traces", "spans"), [("plain", 400, 500), ("failed", 50, 101)])
def test_a_burst_arrives_whole_while_jaeger_stalls_stops_and_is_killed(stack, tmp_path, protocol, kind, traces, spans):
    jaeger = start_jaeger(stack)
    server, total = jaeger.server, traces * spans

    def stored():
        return collector_count(stack, "exporter_sent_spans")

    server.process.send_signal(signal.SIGSTOP)
    with burst(stack, tmp_path, protocol, kind, traces, spans):
        until(lambda: collector_count(stack, "receiver_accepted_spans") >= total, 200)
    server.process.send_signal(signal.SIGCONT)
    until(stored)
    server.kill()
    before = stored()
    assert before < total
    server.start()
    until(lambda: stored() > before)
    server.stop()
    server.start()

    recorded = read_spans(tmp_path / "run.otlp")
    assert len(recorded) == total
    if kind == "failed":
        assert recorded[0].ByteSize() * 1024 > 4 * MIB
    assert_all_stored(stack, jaeger, recorded)


def test_a_full_queue_holds_the_program_back_and_loses_nothing(stack, tmp_path, protocol):
    config = stack.file("collector", "/etc/otelcol-contrib/config.yaml")
    config.write_text(config.read_text().replace("queue_size: 134217728", f"queue_size: {5 * MIB}"))
    with burst(stack, tmp_path, protocol, "failed", 12, 101) as program:
        until(lambda: collector_count(stack, "exporter_queue_size") > MIB)
        with pytest.raises(subprocess.TimeoutExpired):
            program.wait(1)
        assert collector_count(stack, "receiver_accepted_spans") < 12 * 101
        jaeger = start_jaeger(stack)
    assert_all_stored(stack, jaeger, read_spans(tmp_path / "run.otlp"))


def test_values_too_long_for_jaegers_index_are_cut_and_their_spans_kept(stack, tmp_path):
    source = """
        from otelprof import ProfilingRegion, TracingSession

        with TracingSession(enabled=True, close_timeout=60), ProfilingRegion("small", attributes={"n": 1}) as small:
            with ProfilingRegion("long", attributes={"text": "é" * 50_000, "list": list(range(30_000))}) as region:
                region.add_event("note", {"text": "x" * 100_000})
            with ProfilingRegion("wide", attributes={f"part{n}": "x" * 50_000 for n in range(100)}):
                pass
        print(f"{small.get_span_context().trace_id:032x}")
    """
    jaeger, collector = start_jaeger(stack), start_collector(stack)
    done = run_python(tmp_path, source, env=collector.env())
    spans = {span["operationName"]: span for span in jaeger.trace(done.stdout.strip(), spans=3)["spans"]}
    tags = {name: {tag["key"]: tag["value"] for tag in span["tags"]} for name, span in spans.items()}
    assert tags["small"]["n"] == 1
    assert tags["long"]["text"] == "é" * 29_997 + "[cut]"
    assert tags["long"]["list"] == json.dumps(list(range(30_000)), separators=(",", ":"))[:59_995] + "[cut]"
    assert "x" * 59_995 + "[cut]" in [tag["value"] for tag in spans["long"]["logs"][0]["fields"]]
    assert [tags["wide"][f"part{n}"] for n in range(100)] == ["x" * 50_000] * 100
