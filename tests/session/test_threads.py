"""Many threads at once. These matter most on a free-threaded build, where `make pythons` runs them."""

import sysconfig
from collections import Counter

import pytest

from tests.support.programs import run_python
from tests.support.receivers import receiver
from tests.support.traces import assert_each_once, assert_no_orphans, count_names, read_losses, read_spans, unfinished

PRELUDE = """
        import contextvars, itertools, sys, threading
        from concurrent.futures import ThreadPoolExecutor
        from opentelemetry import trace
        from otelprof import Instrumentor, ProfilingRegion, TracingSession, propagate, trace_counter

        sys.setswitchinterval(1e-5)

        def in_threads(work, count=6):
            with ThreadPoolExecutor(count) as pool:
                return list(pool.map(propagate(work), range(count)))
"""


def run(tmp_path, source):
    done = run_python(tmp_path, PRELUDE + source)
    assert done.stderr == ""
    return done.stdout


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded build")
def test_the_gil_stays_off(tmp_path):
    source = """
        from otelprof import PerfData, ProfilingRegion, TracingSession, offline
        import sys

        with TracingSession("run.pftrace", enabled=True, report=True, events="page_faults"), ProfilingRegion("step"):
            pass
        with TracingSession(enabled=True), ProfilingRegion("step"):
            pass
        print(sys._is_gil_enabled())
    """
    with receiver() as collector:
        assert run_python(tmp_path, source, env=collector.env).stdout == "False\n"
    assert count_names(collector.spans()) == {"step": 1}


@pytest.mark.parametrize("buffer_size_mb", [0.01, 20])
def test_every_span_and_total_arrives(tmp_path, buffer_size_mb):
    source = f"""
        shared = ProfilingRegion("shared")

        @ProfilingRegion("decorated")
        def step(number, index):
            with shared, ProfilingRegion(f"name {{index % 50}}", attributes={{"thread": number, "index": index}}):
                trace_counter("index", index)
                trace.get_tracer("library").start_span("span").end()

        with TracingSession("run.otlp", enabled=True, buffer_size_mb={buffer_size_mb}, metrics_file="run.prom"):
            with ProfilingRegion("all"):
                in_threads(lambda number: [step(number, index) for index in range(1500)])
    """
    run(tmp_path, source)
    spans = read_spans(tmp_path / "run.otlp")
    assert_each_once(spans)
    names = {span.span_id: span.name.split()[0] for span in spans}
    assert Counter((names.get(span.parent_span_id), names[span.span_id]) for span in spans) == {
        (None, "all"): 1,
        ("all", "decorated"): 9000,
        ("decorated", "shared"): 9000,
        ("shared", "name"): 9000,
        ("name", "span"): 9000,
    }
    marks = {(span.attributes["thread"], span.attributes["index"]) for span in spans if "index" in span.attributes}
    assert len(marks) == 9000
    counts = [line for line in (tmp_path / "run.prom").read_text().splitlines() if "duration_seconds_count" in line]
    assert sum(float(line.split()[-1]) for line in counts) == 27001


def test_threads_change_and_end_each_others_regions(tmp_path):
    source = """
        def work(number):
            for region in regions:
                region.set_attribute(f"by {number}", "é" * number)
                region.add_event("seen")
                region.attributes, region.get_span_context()
                region.end()

        with TracingSession("run.otlp", enabled=True):
            regions = sum(in_threads(lambda _: [ProfilingRegion("handle").start() for _ in range(500)]), [])
            in_threads(work)
    """
    run(tmp_path, source)
    spans = read_spans(tmp_path / "run.otlp")
    assert_each_once(spans)
    assert count_names(spans) == {"handle": 3000}
    assert unfinished(spans) == []


def test_a_thread_reads_events_and_links_while_another_adds_them(tmp_path):
    source = """
        def add():
            region.add_event("seen")
            region.add_link(region.get_span_context())

        def read():
            return {(len(region.events), len(region.links)) for _ in range(100)}

        with TracingSession("run.otlp", enabled=True), ProfilingRegion("shared") as region:
            for _ in range(128):
                add()
            reading = ThreadPoolExecutor().submit(read)
            while not reading.done():
                add()
            print(reading.result())
    """
    assert run(tmp_path, source) == "{(128, 128)}\n"


def test_a_thread_records_while_another_renames_it(tmp_path):
    source = """
        def work():
            for _ in range(300):
                with ProfilingRegion("step"):
                    pass

        with TracingSession("run.otlp", enabled=True):
            for _ in range(100):
                thread = threading.Thread(target=work, name="name 0")
                thread.start()
                for index in itertools.takewhile(lambda _: thread.is_alive(), itertools.count()):
                    thread.name = f"name {index % 10}"
                    setattr(thread, f"variable {index % 1000}", index)
                    vars(thread).pop(f"variable {(index - 3) % 1000}", None)
    """
    run(tmp_path, source)
    spans = read_spans(tmp_path / "run.otlp")
    assert count_names(spans) == {"step": 30_000}
    assert {span.attributes["thread.name"] for span in spans} <= {f"name {index}" for index in range(10)}


def test_the_threshold_makes_no_orphan_across_threads(tmp_path):
    source = """
        def child(_):
            with ProfilingRegion("child") as region:
                region.get_span_context()

        with TracingSession("run.otlp", enabled=True, threshold=10), ThreadPoolExecutor(3) as pool:
            for index in range(3000):
                with ProfilingRegion("parent"):
                    pool.submit(contextvars.copy_context().run, child, index)
    """
    run(tmp_path, source)
    spans = read_spans(tmp_path / "run.otlp")
    assert count_names(spans)["child"] == 3000
    assert_no_orphans(spans)


def test_sessions_open_change_and_close_under_busy_threads(tmp_path):
    source = """
        is_done = False

        def work():
            tracer = trace.get_tracer("library")
            for index in itertools.takewhile(lambda _: not is_done, itertools.count()):
                with ProfilingRegion("outer"), tracer.start_as_current_span("span"), ProfilingRegion(f"{index % 9}"):
                    trace_counter("index", index)

        threads = [threading.Thread(target=work) for _ in range(3)]
        for thread in threads:
            thread.start()
        for index in range(8):
            with TracingSession(f"{index}.otlp", enabled=True, buffer_size_mb=0.05) as session:
                while session.stats().recorded < 500:
                    session.configure(exclude=[str(index)])
                    Instrumentor.stop_profile()
                    Instrumentor.start_profile()
            print(session.stats().recorded)
        is_done = True
    """
    for index, recorded in enumerate(run(tmp_path, source).split()):
        spans = read_spans(tmp_path / f"{index}.otlp")
        assert_each_once(spans)
        assert len(spans) == int(recorded)
        assert not read_losses(tmp_path / f"{index}.otlp")
