import gzip
import io
import json
import math
import subprocess
import sys

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import ConsoleSpanExporter, SimpleSpanProcessor

from otelprof.offline import TraceError, load
from otelprof.offline._readers.source import zstd
from tests.offline.samples import FORMATS, TEXT_FORMATS, TOLD, TRACE_ID, batch, otlp_file, span, story

SAVED_AS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-be": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank-lines": lambda text: ("\n" + text.replace("\n", "\n\n") + "\n\n").encode(),
}


def framed(content, start=b"", order="big"):
    """In two frames, each after its length."""
    return b"".join(
        start + len(frame).to_bytes(4, order) + frame for frame in map(zstd.compress, (content[:50], content[50:]))
    )


PACKED_AS = {
    "plain": bytes,
    "gzip": gzip.compress,
    "zstd": zstd.compress,
    "collector": framed,
    "pzstd": lambda content: framed(content, b"\x50\x2a\x4d\x18\x04\0\0\0", "little"),
}


def by_name(trace):
    return {each.name: each for _, each in trace.spans()}


def event(phase, name, ts, **more):
    return {"ph": phase, "name": name, "ts": ts, "pid": 1, "tid": 1, **more}


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_tells_the_same_story(read, name):
    for pack in PACKED_AS.values():
        trace = read(pack(FORMATS[name]))
        assert (story(trace), trace.warnings) == (TOLD, [])
    if "chrome" not in name and name != "shamrock":
        assert {resource.service for resource, _ in trace.spans()} == {"app"}


@pytest.mark.parametrize("name", TEXT_FORMATS)
def test_text_reads_however_it_was_saved(read, name):
    for save in SAVED_AS.values():
        trace = read(save(TEXT_FORMATS[name]))
        assert (story(trace), trace.warnings) == (TOLD, [])


@pytest.mark.parametrize("name", ["otlp-json", "jaeger", "console", "chrome", "shamrock"])
def test_records_may_straddle_the_buffer_anywhere(read, name):
    for overhang in range(0, len(FORMATS[name]), 23):
        assert story(read(b" " * ((1 << 20) - overhang) + FORMATS[name])) == TOLD


@pytest.mark.parametrize("written", [2, 2.0, "2", " 2 "])
def test_a_kind_or_status_is_read_however_its_number_is_written(read, written):
    one = {"traceId": TRACE_ID.hex(), "spanId": "2" * 16, "name": "a", "kind": written, "status": {"code": written}}
    found = by_name(read(json.dumps({"resourceSpans": [{"scopeSpans": [{"spans": [one]}]}]})))["a"]
    assert (found.kind, found.status_code) == (2, 2)


def test_folders_globs_and_repeats(tmp_path):
    first = otlp_file(tmp_path, batch([span("root", 1, 0, 9)]), name="run.0.otlp")
    otlp_file(tmp_path, batch([span("child", 2, 1, 2, parent=1)], pid=101), name="run.1.otlp")
    (tmp_path / "notes.txt").write_text("the run went well")
    for inputs in (tmp_path, str(tmp_path / "run.*.otlp"), [first, tmp_path]):
        trace = load(inputs)
        assert (len(trace), trace.orphans) == (2, 0)
    assert "notes.txt" in trace.warnings[0]
    with pytest.raises(TraceError, match="no such file"):
        load(tmp_path / "*.json")


def test_standard_input(tmp_path):
    command = [sys.executable, "-m", "otelprof", "convert", "-", "-o", tmp_path / "out.otlp"]
    subprocess.run(command, input=gzip.compress(FORMATS["zipkin"]), check=True)
    assert story(load(tmp_path / "out.otlp")) == TOLD


def test_the_real_console_exporter_among_a_programs_prints(read):
    output = io.StringIO()
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(ConsoleSpanExporter(out=output)))
    print("starting {job}", file=output)
    with provider.get_tracer("t").start_as_current_span("outer") as outer:
        with provider.get_tracer("t").start_as_current_span("inner", attributes={"x": math.inf}) as inner:
            inner.add_event("tick")
        print("[1, 2] done", file=output)
    trace = read(output.getvalue())
    spans = by_name(trace)
    assert spans["inner"].parent_id == outer.context.span_id.to_bytes(8, "big")
    assert abs(spans["inner"].start_ns - inner.start_time) <= 1000
    assert (spans["inner"].attributes, spans["inner"].events[0].name) == ({"x": math.inf}, "tick")
    assert "2 lines of other output" in trace.warnings[0]


def test_a_zipkin_server_that_shares_its_clients_id(read):
    def zipkin(name, id, service, **more):
        return {
            "traceId": "1",
            "id": id,
            "name": name,
            "timestamp": 5,
            "localEndpoint": {"serviceName": service},
        } | more

    spans = by_name(
        read(
            json.dumps(
                [
                    zipkin("query", "b", "back", parentId="a", tags={"error": "timeout"}),
                    zipkin("serve", "a", "back", shared=True, kind="SERVER"),
                    zipkin("call", "a", "front", kind="CLIENT"),
                    zipkin("no client", "c", "back", shared=True),
                ]
            )
        )
    )
    assert (spans["no client"].span_id[-1], spans["no client"].parent_id) == (0xC, b"")
    assert spans["serve"].parent_id == spans["call"].span_id
    assert spans["query"].parent_id == spans["serve"].span_id != spans["call"].span_id
    assert (spans["serve"].kind, spans["query"].status_code, spans["query"].status_message) == (2, 2, "timeout")


def test_every_chrome_phase(read):
    events = [
        event("B", "outer", 0, args={"a": 1}),
        event("X", "inner", 1.001, dur=2.002, pid="1", tid=1.0),
        event("i", "tick", 2),
        event("s", "launch", 2, id=9),
        event("E", "", 10, args={"b": 2}),
        event("X", "kernel", 20, dur=5, pid="GPU", tid="stream 7"),
        event("f", "launch", 19, id=9, pid="GPU", tid="stream 7"),
        event("f", "launch", 26, id=8, bp="e"),
        event("f", "launch", 1, id=8, bp="e"),
        event("b", "fetch", 3, id="0x1"),
        event("b", "dns", 4, id="0x1"),
        event("e", "dns", 5, id="0x1"),
        event("e", "fetch", 30, id="0x1", tid=2),
        event("C", "memory", 4, args={"heap": 5, "stack": 0.5}),
        event("i", "vsync", 6, s="g"),
        event("B", "open", 25),
        event("P", "sample", 7),
        event("M", "process_name", 0, args={"name": "browser"}),
    ]
    trace = read(json.dumps(events))
    spans = by_name(trace)
    assert {name: (each.start_ns, each.end_ns) for name, each in spans.items()} == {
        "outer": (0, 10_000),
        "inner": (1001, 3003),
        "kernel": (20_000, 25_000),
        "fetch": (3000, 30_000),
        "dns": (4000, 5000),
        "open": (25_000, 30_000),
    }
    assert spans["outer"].attributes == {"a": 1, "b": 2, "thread.id": 1}
    assert (spans["inner"].parent_id, spans["dns"].parent_id) == (spans["outer"].span_id, spans["fetch"].span_id)
    assert [each.name for each in spans["inner"].events] == ["tick"]
    assert [link.span_id for link in spans["kernel"].links] == [spans["inner"].span_id]
    assert spans["open"].links == spans["outer"].links == []
    assert {each.name: each.values for each in trace.counters} == {"memory heap": [5], "memory stack": [0.5]}
    assert [instant.event.name for instant in trace.instants] == ["vsync"]
    assert {resource.service for resource, _ in trace.spans()} == {"browser", "GPU"}
    assert trace.unfinished == 1
    assert "1 event of phase 'P'" in trace.warnings[0]


def test_chrome_epoch_times_keep_their_nanoseconds(read):
    trace = read('[{"ph": "X", "name": "a", "ts": 1790000000123456.789, "dur": 0.001}]')
    assert trace.extent_ns == (1790000000123456789, 1790000000123456790)


def test_shamrock_files_with_unescaped_names(tmp_path):
    name = 'operator""_km (C:\\src\\units.cpp:3:1)'
    for rank in (0, 1):
        (tmp_path / f"shamrock_profile_{rank}.json").write_text(
            f'{{"name": "{name}", "cat": "a"b", "ph": "X", "ts": -1.5, "dur": 4, "pid": {rank}, "tid": 0}},\n'
            f'{{"ph": "C", "ts": 2, "pid": {rank}, "args": {{"device bytes": 1e3}}}},\n'
        )
    trace = load(tmp_path)
    assert [(resource.rank, each.name, each.start_ns) for resource, each in trace.spans()] == [
        (0, name, -1500),
        (1, name, -1500),
    ]
    assert [(each.name, each.values) for each in trace.counters] == [("device bytes", [1000.0])] * 2
    assert trace.warnings == []


def test_a_chrome_trace_hangs_under_a_given_parent(read):
    spans = by_name(read(FORMATS["chrome"], parent=f"00-{TRACE_ID.hex()}-00000000000000ff-01"))
    assert {each.trace_id for each in spans.values()} == {TRACE_ID}
    assert (spans["root"].parent_id.hex(), spans["café"].parent_id) == ("00000000000000ff", spans["root"].span_id)
