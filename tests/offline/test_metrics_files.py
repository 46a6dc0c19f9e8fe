"""OTLP metrics, in files of their own."""

import json
import struct

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.logs.v1.logs_pb2 import LogRecord, LogsData, ResourceLogs, ScopeLogs

from otelprof.offline import TraceError, convert, load
from tests.offline.samples import EPOCH, batch, metrics, otlp_file, span, varint
from tests.support.perfetto import checked_query


def point(time, **members):
    return {"timeUnixNano": EPOCH + time, **members}


REQUEST = metrics(
    {"name": "load", "gauge": {"dataPoints": [point(10, asDouble=1.5), point(20, asDouble=0), point(30, flags=1)]}},
    {"name": "no value", "gauge": {"dataPoints": [point(10)]}},
    {"name": "sent", "sum": {"aggregationTemporality": 2, "dataPoints": [point(10, asInt=2**53 + 1)]}},
    {"name": "latency", "histogram": {"dataPoints": [point(10, count=1)]}},
)
ENCODED = REQUEST.SerializeToString()
FORMS = {
    "json": json.dumps(MessageToDict(REQUEST)).encode(),
    "snake-case": json.dumps(MessageToDict(REQUEST, preserving_proto_field_name=True)).encode(),
    "bare": ENCODED,
    "collector": struct.pack(">I", len(ENCODED)) + ENCODED,
    "delimited": varint(len(ENCODED)) + ENCODED,
}


@pytest.mark.parametrize("form", FORMS)
def test_gauges_and_sums_become_counters(read, form):
    trace = read(FORMS[form])
    samples = {counter.name: list(zip(counter.times_ns, counter.values, strict=True)) for counter in trace.counters}
    assert samples == {"load": [(EPOCH + 10, 1.5), (EPOCH + 20, 0)], "sent": [(EPOCH + 10, 2**53 + 1)]}
    [warning] = trace.warnings
    assert "passed over 1 histogram, such as 'latency'" in warning


@pytest.mark.parametrize("form", ["json", "collector"])
def test_they_are_shown_in_the_process_of_the_spans(tmp_path, form):
    (tmp_path / "metrics").write_bytes(FORMS[form])
    convert(
        [otlp_file(tmp_path, batch([span("a", 1, 0, 50, thread=100)])), tmp_path / "metrics"], tmp_path / "o.pftrace"
    )
    counters, slices = checked_query(
        tmp_path / "o.pftrace",
        "select t.name, pid from process_counter_track t join process using (upid) order by t.name",
        "select s.name, pid from slice s join thread_track t on t.id = track_id join thread using (utid) "
        "join process using (upid)",
    )
    assert [tuple(row.values()) for row in counters + slices] == [("load", 100), ("sent", 100), ("a", 100)]


def test_each_set_of_attributes_is_a_counter_with_the_unit(read):
    attributes = [{"key": "queue", "value": {"stringValue": "mail"}}, {"key": "busy", "value": {"boolValue": True}}]
    points = [point(10, asInt=1, attributes=attributes), point(10, asInt=2, attributes=attributes[:1])]
    trace = read(metrics({"name": "depth", "unit": "{item}", "gauge": {"dataPoints": points}}).SerializeToString())
    assert [(counter.name, counter.unit, counter.values) for counter in trace.counters] == [
        ('depth{busy="true",queue="mail"}', "{item}", [1]),
        ('depth{queue="mail"}', "{item}", [2]),
    ]


def test_spans_and_metrics_in_one_protobuf_file_are_told_apart(read):
    trace = read(batch([span("a", 1, 0, 50)]) + ENCODED + batch([span("b", 2, 0, 50)]))
    assert (len(trace), len(trace.counters)) == (2, 2)


def test_logs_are_named_as_such_and_passed_over_in_a_folder(tmp_path):
    scoped = ScopeLogs(log_records=[LogRecord(observed_time_unix_nano=EPOCH, severity_text="INFO")])
    (tmp_path / "logs").write_bytes(LogsData(resource_logs=[ResourceLogs(scope_logs=[scoped])]).SerializeToString())
    with pytest.raises(TraceError, match="it holds OTLP logs"):
        load(tmp_path / "logs")
    otlp_file(tmp_path, batch([span("a", 1, 0, 50)]))
    assert len(load(tmp_path)) == 1
