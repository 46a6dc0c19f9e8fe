"""Markers go to a private tracefs instance with no kernel events, and from there to Perfetto's trace processor."""

import pytest

from otelprof import ProfilingRegion
from otelprof.linux.errors import FtraceError
from otelprof.linux.tracefs import Tracefs
from otelprof.testing import capture
from tests.instrumentor.support import run
from tests.support.perfetto import checked_query

SLICES = """
    select slice.name, ts, ts + dur as end, depth, thread.tid, process_track.id is not null as is_async
    from slice left join thread_track on thread_track.id = slice.track_id left join thread using (utid)
    left join process_track on process_track.id = slice.track_id order by ts
"""
COUNTERS = "select name, value from counter join process_counter_track as track on track.id = track_id order by ts"


@pytest.fixture
def instance():
    try:
        tracefs = Tracefs()
    except FtraceError as error:
        pytest.skip(str(error))
    try:
        tracefs.instance.mkdir()
        yield tracefs.instance
    finally:
        tracefs.close()


@pytest.fixture
def record(instance, tmp_path):
    """Runs a program, and returns the slices by name, the counters' samples and the standard error."""

    def run_and_load(source):
        ours = {"OTELPROF_ENABLE": "1", "OTELPROF_BACKENDS": "ftrace", "OTELPROF_OUTPUT": "run.otlp"}
        done = run(tmp_path, source, OTELPROF_TRACE_MARKER=str(instance / "trace_marker"), **ours)
        recording = tmp_path / "trace.txt"
        recording.write_bytes((instance / "trace").read_bytes())
        slices, counters = checked_query(recording, SLICES, COUNTERS)
        assert all(found["end"] >= found["ts"] for found in slices)
        return {found["name"]: found for found in slices}, [tuple(row.values()) for row in counters], done.stderr

    return run_and_load


def test_regions_phases_tasks_children_and_counters(record):
    slices, counters, errors = record("""
        async def task(name, seconds):
            with ProfilingRegion(name):
                await asyncio.sleep(seconds)

        async def main():
            await asyncio.gather(task("first", 0), task("second", 0.01))

        with TracingSession(), ProfilingRegion("outer"):
            with ProfilingRegion("inner"):
                for value in (3, -2.0, 0.75, 1e-7, 1e22, float("nan"), -(2**63)):
                    trace_counter("residual", value)
            asyncio.run(main())
            begin("a"), time.sleep(0.001), begin("b"), end("a"), time.sleep(0.001), end("b")
            for Worker in (threading.Thread, multiprocessing.get_context("fork").Process):
                worker = Worker(target=ProfilingRegion(Worker.__name__)(lambda: None))
                worker.start(), worker.join()
    """)
    assert (errors.count("otelprof:"), errors.count("are rounded"), errors.count("are left out")) == (2, 1, 1)
    assert counters == [("residual", value) for value in (3, -2, 1, 0, -(2**63))]
    assert {name for name in slices if slices[name]["is_async"]} == {"first", "second", "a", "b"}
    assert (slices["outer"]["depth"], slices["inner"]["depth"]) == (0, 1)
    assert len({slices[name]["tid"] for name in ("outer", "inner", "Thread", "ForkProcess")}) == 3
    assert slices["outer"]["end"] > slices["ForkProcess"]["end"]
    for earlier, later in (("first", "second"), ("a", "b")):
        assert slices[earlier]["ts"] <= slices[later]["ts"] <= slices[earlier]["end"] < slices[later]["end"]


def test_names_stay_text(record):
    names = ["a|b|7", "two\nlines\nE|1", "", "é" * 5000, "ends in a number 1"]
    slices, counters, errors = record(f"""
        with TracingSession():
            for name in {names!r}:
                with ProfilingRegion(name + "r"):
                    begin(name), trace_counter(name, 1), end(name)
    """)
    shown = ["a¦b¦7", "two lines E¦1", " ", "é" * 450, "ends in a number 1"]
    assert counters == [(name, 1) for name in shown]
    assert slices.keys() == {*shown, "a¦b¦7r", "two lines E¦1r", "r", "ends in a number 1r"}
    assert errors == ""


def test_a_recording_may_begin_after_the_program(record, instance):
    (instance / "tracing_on").write_text("0")
    slices, _, errors = record(f"""
        with TracingSession():
            with ProfilingRegion("unheard"):
                pass
            with open("{instance}/tracing_on", "w") as switch:
                switch.write("1")
            with ProfilingRegion("heard"):
                pass
    """)
    assert (list(slices), errors) == (["heard"], "")


def test_a_missing_marker_file_gives_the_remedy(tmp_path, caplog):
    with capture(backends="ftrace", trace_marker=tmp_path / "absent") as captured, ProfilingRegion("a"):
        pass
    (message,) = caplog.messages
    assert "absent is missing" in message
    assert "mount -t tracefs" in message
    assert captured.names == ["a"]


def test_a_forked_child_closes_its_parents_marker_file(tmp_path):
    (tmp_path / "markers").touch()
    source = """
        with TracingSession("run.otlp", enabled=True, backends="ftrace", trace_marker="markers"):
            if not os.fork():
                os._exit(0)
            os.wait()
            trace_counter("after", 1)
    """
    assert "ResourceWarning" not in run(tmp_path, source, PYTHONWARNINGS="always::ResourceWarning").stderr
    assert (tmp_path / "markers").read_text().endswith("|after|1\n")
