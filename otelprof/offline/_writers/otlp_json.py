"""OTLP JSON Lines, as the specification has it: hex ids, numbers for enums, strings for 64-bit integers."""

import base64
import json
import re
from contextlib import suppress
from itertools import chain
from typing import Any, BinaryIO

from otelprof._spool.keys import track_name
from otelprof.offline._encoding import decode_span
from otelprof.offline._json_keys import LOSS_METRIC
from otelprof.offline._model import Progress, Trace
from otelprof.offline._spans import Attributes, Event, Link, Resource, Span
from otelprof.offline._strict_json import compact, with_finite_numbers
from otelprof.offline._writers.otlp import batches, check_fits_otlp, sample_runs

Json = dict[str, Any]

_SPANS_IN_A_LINE = 500  # the Collector's file receiver cuts lines at 1 MiB by default
_DELTA = 1
_LABEL = re.compile(r'([^=]+)=("(?:[^"\\]|\\.)*")[,}]')


def write_json_lines(trace: Trace, file: BinaryIO, progress: Progress) -> None:
    """Writes the spans, and then the counters and losses as metrics."""

    def write(line: Json) -> None:
        file.write(compact(line).encode() + b"\n")

    def write_metric(resource: Resource, metric: Json) -> None:
        scope_metrics = {"scope": {"name": "otelprof"}, "metrics": [metric]}
        write({"resourceSpans": [], "resourceMetrics": [{**_resource(resource), "scopeMetrics": [scope_metrics]}]})

    check_fits_otlp(trace)
    for (resource, scope), encoded in chain.from_iterable(batches(trace, "Writing", progress)):
        library = _set(name=scope.name, version=scope.version, attributes=_attributes(scope.attributes))
        for start in range(0, len(encoded), _SPANS_IN_A_LINE):
            spans = [_span(decode_span(span)) for span in encoded[start : start + _SPANS_IN_A_LINE]]
            scope_spans = {"scope": library, "spans": spans, **_set(schemaUrl=scope.schema_url)}
            write({"resourceSpans": [{**_resource(resource), "scopeSpans": [scope_spans]}]})
    if not len(trace):
        write({"resourceSpans": []})
    for counter in trace.counters:
        name, given = _name_and_labels(counter.name)
        labelled = _set(attributes=_attributes(given))
        for samples in sample_runs(counter):
            points = [_point(time, value) | labelled for time, value in samples]
            write_metric(counter.resource, {"name": name, **_set(unit=counter.unit), "gauge": {"dataPoints": points}})
    for loss in trace.losses:
        labels = _attributes({"reason": loss.reason, "sink": loss.sink, "item": loss.item})
        points = [{**_point(loss.time_ns, loss.lost), "attributes": labels}]
        total = {"dataPoints": points, "aggregationTemporality": _DELTA, "isMonotonic": True}
        write_metric(loss.resource, {"name": LOSS_METRIC, "sum": total})


def _set(**members: object) -> Json:
    return {key: value for key, value in members.items() if value}


def _resource(resource: Resource) -> Json:
    return {"resource": {"attributes": _attributes(resource.attributes)}, **_set(schemaUrl=resource.schema_url)}


def _name_and_labels(track: str) -> tuple[str, dict[str, str]]:
    """Undoes `track_name`. Any other name stays whole."""
    name, _, rest = track.partition("{")
    labels, place = {}, 0
    with suppress(ValueError):
        while found := _LABEL.match(rest, place):
            labels[found[1]], place = json.loads(found[2]), found.end()
    return (name, labels) if track_name(name, dict(sorted(labels.items()))) == track else (track, {})


def _point(time_ns: int, value: float) -> Json:
    number = {"asInt": str(value)} if isinstance(value, int) else {"asDouble": with_finite_numbers(value)}
    return {"timeUnixNano": str(time_ns), **number}


def _span(span: Span) -> Json:
    return {
        "traceId": span.trace_id.hex(),
        "spanId": span.span_id.hex(),
        "name": span.name,
        "kind": span.kind,
        "startTimeUnixNano": str(span.start_ns),
        "endTimeUnixNano": str(span.end_ns),
        **_set(
            parentSpanId=span.parent_id.hex(),
            traceState=span.trace_state,
            flags=span.flags,
            attributes=_attributes(span.attributes),
            events=[_event(event) for event in span.events],
            links=[_link(link) for link in span.links],
            status=_set(code=span.status_code, message=span.status_message),
            droppedAttributesCount=span.dropped_attributes,
            droppedEventsCount=span.dropped_events,
            droppedLinksCount=span.dropped_links,
        ),
    }


def _event(event: Event) -> Json:
    optional = _set(attributes=_attributes(event.attributes), droppedAttributesCount=event.dropped_attributes)
    return {"timeUnixNano": str(event.time_ns), "name": event.name, **optional}


def _link(link: Link) -> Json:
    return _set(
        traceId=link.trace_id.hex(),
        spanId=link.span_id.hex(),
        traceState=link.trace_state,
        flags=link.flags,
        attributes=_attributes(link.attributes),
        droppedAttributesCount=link.dropped_attributes,
    )


def _attributes(attributes: Attributes) -> list[Json]:
    return [{"key": key, "value": _any_value(value)} for key, value in attributes.items()]


def _any_value(value: object) -> Json:
    match value:
        case str():
            return {"stringValue": value}
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": with_finite_numbers(value)}
        case bytes():
            return {"bytesValue": base64.b64encode(value).decode()}
        case list():
            return {"arrayValue": {"values": [_any_value(item) for item in value]}}
        case dict():
            return {"kvlistValue": {"values": _attributes(value)}}
    return {}
