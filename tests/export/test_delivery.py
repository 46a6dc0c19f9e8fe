"""Whole programs, sending to receivers that work, fail, stall and come back."""

import json
import subprocess
import sys
from collections import Counter

import pytest

from tests.support.collectors import collector_and_jaeger, forwarding_collector
from tests.support.programs import run_python, until, write_program
from tests.support.receivers import MIB, SILENCE, Reply, receiver, spans_in

ENABLED = {"OTELPROF_ENABLE": "1"}

REGIONS = """
    import json, sys, threading, time
    from otelprof import ProfilingRegion, TracingSession

    def work(count):
        for _ in range(count):
            with ProfilingRegion("step"):
                pass

    count, threads = map(int, sys.argv[1:])
    with TracingSession() as session:
        workers = [threading.Thread(target=work, args=[count // threads]) for _ in range(threads)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
        closing = time.monotonic()
    stats = session.stats()
    print(json.dumps([stats.recorded, stats.exported, stats.dropped, time.monotonic() - closing]))
"""


def run_regions(folder, count, threads=1, **env):
    done = run_python(folder, REGIONS, count, threads, env=ENABLED | env)
    *counts, seconds_to_close = json.loads(done.stdout)
    return counts, seconds_to_close, done.stderr.splitlines()


@pytest.mark.parametrize("threads", [1, 4])
def test_a_burst_of_200_000_at_the_defaults_loses_none(tmp_path, collector, threads):
    counts, _, messages = run_regions(tmp_path, 200_000, threads)
    assert (counts, messages) == ([200_000, 200_000, 0], [])
    ids = [span.span_id for span in collector.spans()]
    assert len(ids) == len(set(ids)) == 200_000
    assert all(len(request.body) < 4 * MIB for request in collector.requests)


@pytest.mark.parametrize("fault", ["closed", "silent", "unavailable", "throttling"])
def test_a_failing_collector_delays_exit_by_one_deadline_with_one_message(
    tmp_path, collector, fault, default_spool_dir
):
    collector.otherwise = {"silent": SILENCE, "throttling": Reply(429, retry_after=200)}.get(fault, Reply(503))
    if fault == "closed":
        collector.stop()
    counts, seconds, messages = run_regions(
        tmp_path, 30_000, OTELPROF_CLOSE_TIMEOUT="0.5", OTEL_EXPORTER_OTLP_TIMEOUT="100000"
    )
    assert counts == [30_000, 0, 30_000]
    assert seconds < 10
    [message] = messages
    assert "30000" in message.replace(",", "") and collector.url in message


def test_regions_go_on_when_a_silent_collector_has_filled_the_buffer(tmp_path, http_collector, default_spool_dir):
    http_collector.otherwise = SILENCE
    counts, _, _ = run_regions(tmp_path, 300_000, OTELPROF_BUFFER_SIZE_MB="0.1", OTELPROF_CLOSE_TIMEOUT="0")
    assert counts == [300_000, 0, 300_000]


def test_a_partial_success_is_in_the_stats_and_the_message(tmp_path, collector):
    collector.otherwise = lambda signal, _: Reply(rejected=3, message="too old") if signal == "traces" else Reply()
    counts, _, [message] = run_regions(tmp_path, 10)
    rejected = 3 * len(collector.accepted("traces"))
    assert counts == [10, 10 - rejected, rejected]
    assert "too old" in message


def test_a_collector_that_comes_back_gets_what_was_buffered(tmp_path, collector):
    program = """
        from otelprof import ProfilingRegion, TracingSession

        TracingSession(enabled=True)
        for number in range(20_000):
            with ProfilingRegion("step", attributes={"number": number}):
                pass
        print(TracingSession.flush(timeout=0.5), flush=True)
        input()
    """
    collector.stop()
    command = [sys.executable, write_program(tmp_path, program)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout.readline() == "False\n"
        collector.start()
        until(lambda: len(collector.spans()) >= 20_000)
        process.communicate("\n")
    assert [span.attributes["number"] for span in collector.spans()] == list(range(20_000))


def test_a_receiver_of_traces_alone_gets_at_most_one_note(tmp_path, collector):
    collector.signals = ("traces",)
    counts, _, messages = run_regions(tmp_path, 10)
    assert counts == [10, 10, 0]
    assert len(messages) == 1 and "metrics" in messages[0]


def test_twenty_megabytes_arrive_and_an_oversized_span_costs_only_itself(tmp_path, collector):
    program = """
        from otelprof import ProfilingRegion, TracingSession

        with TracingSession(enabled=True, buffer_size_mb=64, close_timeout=60) as session:
            for number in range(2001):
                with ProfilingRegion(str(number), attributes={"text": "x" * (5 << 20 if number == 1000 else 10_000)}):
                    pass
        print(session.stats().dropped)
    """
    assert run_python(tmp_path, program).stdout == "1\n"
    assert [int(span.name) for span in collector.spans()] == [number for number in range(2001) if number != 1000]


def test_headers_reach_no_log_and_no_file(tmp_path, collector):
    program = """
        import logging, os, pathlib, sys
        from otelprof import ProfilingRegion, TracingSession

        logging.basicConfig(level=logging.DEBUG)
        with TracingSession("run.otlp", endpoint=sys.argv[1], enabled=True):
            with ProfilingRegion("step"):
                pass
            TracingSession.flush()
            spooled = [path for path in pathlib.Path(os.environ["OTELPROF_SPOOL_DIR"]).rglob("*") if path.is_file()]
            pathlib.Path("spooled").write_bytes(b"".join(path.read_bytes() for path in spooled))
    """
    collector.otherwise = Reply(401, message="hunter2 has expired")
    env = {"OTEL_EXPORTER_OTLP_HEADERS": "api-key=hunter2,Malformed: hunter2"}
    done = run_python(tmp_path, program, collector.url, "--password=hunter2", env=env)
    assert collector.requests[0].headers["api-key"] == "hunter2"
    assert "has expired" in done.stderr and "hunter2" not in done.stderr
    for name in ("run.otlp", "spooled"):
        assert b"step" in (written := (tmp_path / name).read_bytes()) and b"hunter2" not in written


def test_spans_can_be_kept_off_the_network(tmp_path, http_collector):
    run_regions(tmp_path, 10, OTEL_TRACES_EXPORTER="none")
    assert http_collector.spans() == []


def test_200_forks_during_export_neither_hang_nor_duplicate(tmp_path, collector):
    program = """
        import os, sys, warnings
        from otelprof import ProfilingRegion, TracingSession

        warnings.simplefilter("ignore", DeprecationWarning)  # forking with threads
        with TracingSession(enabled=True, close_timeout=60):
            for number in range(200):
                for _ in range(50):
                    with ProfilingRegion("parent"):
                        pass
                TracingSession.flush(timeout=0.002)
                if os.fork() == 0:
                    with ProfilingRegion("child", attributes={"pid": os.getpid()}):
                        pass
                    delivered = TracingSession.flush(timeout=60)
                    (os._exit if number % 20 else sys.exit)(not delivered)
                assert os.wait()[1] == 0
    """
    collector.otherwise = Reply(delay=0.005)
    assert run_python(tmp_path, program).stderr == ""
    spans = collector.spans()
    assert Counter(span.name for span in spans) == {"parent": 10_000, "child": 200}
    assert len({span.span_id for span in spans}) == len(spans)
    assert all(span.attributes["pid"] == span.resource["process.pid"] for span in spans if span.name == "child")
    assert len({span.resource["service.instance.id"] for span in spans}) == 201


def test_a_fork_cancels_a_grpc_call_that_hangs_and_the_batch_is_sent_again(tmp_path):
    program = """
        import os
        from otelprof import ProfilingRegion, TracingSession

        with TracingSession(enabled=True, close_timeout=60) as session:
            with ProfilingRegion("step"):
                pass
            assert not TracingSession.flush(timeout=0.5)
            if os.fork() == 0:
                os._exit(0)
            os.wait()
        print(session.stats().exported)
    """
    with receiver("grpc") as collector:
        collector.script(SILENCE)
        env = {"OTEL_EXPORTER_OTLP_TIMEOUT": "0", "OTEL_METRICS_EXPORTER": "none", "GRPC_ENABLE_FORK_SUPPORT": "1"}
        assert run_python(tmp_path, program, env=collector.env | env).stdout == "1\n"
    assert [span.name for span in collector.spans()] == ["step"]


SOLVER = """
    import pathlib, sys
    from opentelemetry import trace
    from otelprof import ProfilingRegion, TracingSession

    with TracingSession("run.otlp", endpoint=sys.argv[1], service_name="solver", enabled=True):
        with ProfilingRegion("solve", attributes={"n": 512, "path": pathlib.Path("a"), "odd": "\\udc80"}) as solve:
            with trace.get_tracer("library").start_as_current_span("load") as load:
                with ProfilingRegion("parse") as parse:
                    parse.add_event("header", {"shape": [2, 3]})
            try:
                with ProfilingRegion("iterate", links=[trace.Link(load.get_span_context())]):
                    raise OverflowError("diverged")
            except OverflowError:
                print(f"{solve.get_span_context().trace_id:032x}")
"""


def test_a_real_collector_passes_on_just_what_the_file_holds(tmp_path, protocol):
    with receiver() as behind, forwarding_collector(behind.url) as real:
        assert run_python(tmp_path, SOLVER, real.urls[protocol]).stderr == ""
        until(lambda: len(behind.spans()) == 4)
    recorded = spans_in((tmp_path / "run.otlp").read_bytes())
    for span in recorded:
        span.status.SetInParent()  # the Collector writes an empty status where there is none
    assert {span.name: span for span in behind.spans()} == {span.name: span for span in recorded}


def test_the_trace_reaches_real_jaeger_whole(tmp_path, protocol):
    with collector_and_jaeger() as (real, server):
        found = server.trace(run_python(tmp_path, SOLVER, real.urls[protocol]).stdout.strip(), spans=4)
    names = {span["spanID"]: span["operationName"] for span in found["spans"]}
    spans = {span["operationName"]: span for span in found["spans"]}
    assert {name: [names[target["spanID"]] for target in span["references"]] for name, span in spans.items()} == {
        "solve": [],
        "load": ["solve"],
        "parse": ["load"],
        "iterate": ["solve", "load"],
    }
    assert {"key": "error", "type": "bool", "value": True} in spans["iterate"]["tags"]
    assert [process["serviceName"] for process in found["processes"].values()] == ["solver"]
    assert not any(span["warnings"] for span in spans.values())
