"""Counters keep their units and attributes through merging, filtering and every writer."""

import json

import pytest
from google.protobuf.json_format import ParseDict
from opentelemetry.proto.metrics.v1.metrics_pb2 import ResourceMetrics

from otelprof.offline import Filter, convert, load
from tests.offline.samples import EPOCH, batch, counter, otlp_file, span, unit
from tests.support.perfetto import checked_query
from tests.support.programs import run_python

RECORDED = {
    'depth{queue="mail",zone="3"}': "{item}",
    'depth{queue="a \\"b\\",c=}"}': "{item}",
    "memory": "By",
    "odd{name": "",
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    program = """
        from otelprof import TracingSession, trace_counter
        with TracingSession("run.otlp", enabled=True):
            trace_counter("depth", 1, attributes={"zone": 3, "queue": "mail"}, unit="{item}")
            trace_counter("depth", 2, attributes={"queue": 'a "b",c=}'}, unit="{item}")
            trace_counter("memory", 3, unit="By")
            trace_counter("odd{name", 4)
    """
    folder = tmp_path_factory.mktemp("units")
    run_python(folder, program, env={"OTELPROF_SPOOL_DIR": str(tmp_path_factory.mktemp("spools"))})
    return folder / "run.otlp"


@pytest.mark.parametrize("suffix", [".otlp", ".jsonl", ".json"])
def test_what_is_written_reads_back(run, tmp_path, suffix):
    convert(load(run, keep=Filter(start=0), shifts_ns={"*": 5}), tmp_path / f"out{suffix}")
    assert {each.name: each.unit for each in load(tmp_path / f"out{suffix}").counters} == RECORDED


@pytest.mark.parametrize("suffix", [".pftrace", ".json"])
def test_perfetto_has_a_track_for_each_and_units_from_its_own_format(run, tmp_path, suffix):
    convert(run, tmp_path / f"out{suffix}")
    [tracks] = checked_query(tmp_path / f"out{suffix}", "select name, unit from process_counter_track")
    expected = RECORDED if suffix == ".pftrace" else {f"{name} value": "" for name in RECORDED}
    assert {track["name"]: track["unit"] or "" for track in tracks} == expected


def test_otlp_json_has_real_attributes(run, tmp_path):
    convert(run, tmp_path / "out.jsonl")
    found = []
    for line in (tmp_path / "out.jsonl").read_text().splitlines()[1:]:
        [metric] = ParseDict(json.loads(line)["resourceMetrics"][0], ResourceMetrics()).scope_metrics[0].metrics
        labels = {pair.key: pair.value.string_value for pair in metric.gauge.data_points[0].attributes}
        found.append((metric.name, metric.unit, labels))
    assert found == [
        ("depth", "{item}", {"queue": "mail", "zone": "3"}),
        ("depth", "{item}", {"queue": 'a "b",c=}'}),
        ("memory", "By", {}),
        ("odd{name", "", {}),
    ]


def test_a_unit_holds_for_its_own_file_even_if_it_comes_late_or_the_file_is_cut(tmp_path):
    def units(inputs):
        return {each.resource.attributes["process.pid"]: each.unit for each in load(inputs).counters}

    first = otlp_file(tmp_path, counter("size", [(1, 1)], pid=1), unit("size", "By"), b"\x0a\x05", name="a.otlp")
    second = otlp_file(tmp_path, unit("size", "m"), counter("size", [(1, 1)], pid=2), name="b.otlp")
    third = otlp_file(tmp_path, counter("size", [(1, 1)], pid=3), name="c.otlp")
    assert units([first, second, third]) == {1: "By", 2: "m", 3: ""}
    convert([first, second], tmp_path / "both.otlp")
    assert units(tmp_path / "both.otlp") == {1: "By", 2: "m"}


def test_a_merged_profile_brings_its_counters(tmp_path):
    place = {"ts": 1, "pid": 100, "tid": 100}
    events = [{"ph": "X", "dur": 1, **place}, {"ph": "C", "name": "heap", "unit": "By", "args": {"value": 5}, **place}]
    (tmp_path / "profile.json").write_text(json.dumps({"baseTimeNanoseconds": EPOCH, "traceEvents": events}))
    otlp_file(tmp_path, batch([span("a", 1, 0, 9000, thread=100)]))
    [heap] = load(tmp_path).counters
    assert (heap.resource.service, heap.name, heap.unit, heap.values) == ("app", "heap", "By", [5])
