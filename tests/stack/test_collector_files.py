"""Reading what the Collector's file exporter writes, and what Jaeger's API answers."""

import gzip
import io
from urllib.request import urlopen

import pytest

from otelprof.offline import TraceError, load, send
from tests.support.collectors import collector_and_jaeger, otelcol
from tests.support.programs import run_cli, run_python, until

# Without the gate each message is compressed by itself; with it, the file is one zstd stream.
GATES = {"messages": "-exporter.file.nativeCompression", "stream": "exporter.file.nativeCompression"}
PLAIN = ["json-messages", "proto-messages"]
PACKED = [f"{kind}-zstd-{gate}" for kind in ("json", "proto") for gate in GATES]


def spans_of(trace):
    return sorted(((span.span_id, span, resource.attributes) for resource, span in trace.spans()), key=lambda s: s[0])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The demo's own file, and what the Collector wrote when it was sent that file twice."""
    folder = tmp_path_factory.mktemp("files")
    run_cli(folder, "demo", env={"OTELPROF_SPOOL_DIR": str(tmp_path_factory.mktemp("spools"))})
    for gate, flag in GATES.items():
        exporters = {
            f"file/{name}": {"path": str(folder / name), "format": name.partition("-")[0]}
            | ({"compression": "zstd"} if name in PACKED else {})
            for name in PLAIN + PACKED
            if name.endswith(gate)
        }
        with otelcol(exporters, f"--feature-gates={flag}") as collector:
            for _ in range(2):
                assert not send(folder / "otelprof-demo.otlp", endpoint=collector.urls["http/protobuf"]).lost
            collector.server.stop()
    return folder


@pytest.mark.parametrize("name", PLAIN + PACKED)
def test_each_format_holds_what_was_recorded(folder, tmp_path, name):
    recorded = spans_of(load(folder / "otelprof-demo.otlp"))
    (tmp_path / "zipped").write_bytes(gzip.compress((folder / name).read_bytes()))
    for path in (folder / name, tmp_path / "zipped"):
        trace = load(path)
        assert spans_of(trace)[::2] == spans_of(trace)[1::2] == recorded
        [warning] = trace.warnings
        assert "repeated span ids" in warning


@pytest.mark.parametrize("name", PACKED)
@pytest.mark.parametrize("more", [1, 4, 6, 40])
def test_a_compressed_file_that_is_cut_short_gives_what_came_before(folder, tmp_path, name, more):
    whole = (folder / name).read_bytes()
    (tmp_path / "cut").write_bytes(whole + whole[:more])
    trace = load(tmp_path / "cut")
    assert spans_of(trace) == spans_of(load(folder / name))
    assert "cut short" in trace.warnings[0]


@pytest.mark.parametrize("name", PACKED)
@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda whole: whole[:40], "ends before one whole trace record"),
        (lambda whole: whole[:40] + bytes(40) + whole[80:], "zstd data is damaged"),
        (lambda whole: whole + bytes(40), "zstd data is damaged"),
    ],
)
def test_a_compressed_file_that_cannot_be_read_is_explained(folder, tmp_path, name, spoil, message):
    (tmp_path / "input").write_bytes(spoil((folder / name).read_bytes()))
    with pytest.raises(TraceError, match=f"input.*{message}"):
        load(tmp_path / "input")


def test_a_zstd_bomb_is_refused_long_before_its_end(tmp_path):
    # A frame whose one block repeats a blank 131,072 times.
    frame = b"\x28\xb5\x2f\xfd\x00\x38" + (131_072 << 3 | 0b011).to_bytes(3, "little") + b" "
    bomb = (len(frame).to_bytes(4, "big") + frame) * 200_000
    (tmp_path / "bomb").write_bytes(bomb)
    consumed = io.StringIO()
    with pytest.raises(TraceError, match="over the limit"):
        load(tmp_path / "bomb", progress=lambda stage, done, total: print(done, file=consumed))
    assert int(consumed.getvalue().split()[-1]) < len(bomb) / 10


@pytest.mark.parametrize("options", [{"format": "json"}, {"format": "proto", "compression": "zstd"}])
def test_the_metrics_file_merges_with_the_traces_file(tmp_path, options):
    program = """
        from otelprof import ProfilingRegion, TracingSession, trace_counter
        with TracingSession(enabled=True, service_name="app"), ProfilingRegion("solve"):
            trace_counter("level", 7)
    """
    (tmp_path / "files").mkdir()
    for signal in ("traces", "metrics"):
        with otelcol({"file": {"path": str(tmp_path / "files" / signal), **options}}, signals=[signal]) as collector:
            exporters = {f"OTEL_{each.upper()}_EXPORTER": "none" for each in ("traces", "metrics")}
            exporters[f"OTEL_{signal.upper()}_EXPORTER"] = "otlp"
            run_python(tmp_path, program, env=collector.env() | exporters)
            collector.server.stop()
    trace = load(tmp_path / "files")
    assert [(resource.service, span.name) for resource, span in trace.spans()] == [("app", "solve")]
    [level] = [counter for counter in trace.counters if "level" in counter.name]
    assert (level.resource.service, level.values[-1]) == ("app", 7)
    [warning] = trace.warnings
    assert "passed over 2 histograms, such as 'otelprof.region.duration'" in warning


@pytest.mark.parametrize("api", ["api", "api/v3"])
def test_jaegers_answers_read_back_as_the_trace_that_was_sent(folder, tmp_path, api):
    def outline(trace, trace_id):
        return {
            span.span_id: (resource.service, span.name, span.parent_id, span.start_ns // 1000, span.status_code)
            for resource, span in trace.spans()
            if span.trace_id == trace_id
        }

    recorded = load(folder / "otelprof-demo.otlp")
    trace_id = next(span.trace_id for _, span in recorded.spans() if span.name == "strip")
    with collector_and_jaeger() as (collector, jaeger):
        send(recorded, endpoint=collector.urls["http/protobuf"])
        jaeger.trace(trace_id.hex(), len(outline(recorded, trace_id)))
        with until(lambda: urlopen(f"{jaeger.url}/{api}/traces/{trace_id.hex()}", timeout=30)) as answer:
            (tmp_path / "trace.json").write_bytes(answer.read())
    assert outline(load(tmp_path / "trace.json"), trace_id) == outline(recorded, trace_id)
