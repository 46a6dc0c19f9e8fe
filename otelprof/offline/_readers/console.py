"""What the Python SDK's ConsoleSpanExporter prints."""

from otelprof.offline._encoding import encode_resource, encode_span
from otelprof.offline._model import Trace
from otelprof.offline._readers import values
from otelprof.offline._readers.values import Record, text
from otelprof.offline._spans import Event, Link, Resource, Span


def add_console_span(record: Record, trace: Trace) -> None:
    """Adds one printed span to the trace."""
    status = values.record(record.get("status"))
    start = values.iso_time(record.get("start_time"))
    span = Span(
        text(record.get("name")),
        *_ids(record),
        values.parent_id(record.get("parent_id")),
        start,
        values.iso_time(record["end_time"]) if record.get("end_time") else start,
        values.record(record.get("attributes")),
        values.kind(record.get("kind")),
        [
            Event(text(event.get("name")), values.iso_time(event.get("timestamp")), _attributes(event))
            for event in values.record_list(record.get("events"))
        ],
        [Link(*_ids(link), _attributes(link)) for link in values.record_list(record.get("links"))],
        values.status_code(status.get("status_code")),
        text(status.get("description")),
    )
    holder = values.record(record.get("resource"))
    # Older SDKs print the bare attributes.
    resource = Resource(_attributes(holder) if "attributes" in holder else holder, text(holder.get("schema_url")))
    trace._table.add(encode_span(span), trace._origin(trace._resource(encode_resource(resource))))


def _ids(holder: Record) -> tuple[bytes, bytes]:
    context = values.record(holder.get("context"))
    return values.hex_id(context.get("trace_id"), 16), values.hex_id(context.get("span_id"), 8)


def _attributes(holder: Record) -> Record:
    return values.record(holder.get("attributes"))
