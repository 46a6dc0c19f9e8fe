"""Zipkin v2 JSON."""

from array import array
from collections.abc import Iterable, Iterator

from otelprof.offline._encoding import encode_amendment, encode_resource, encode_scope, encode_span
from otelprof.offline._readers import values
from otelprof.offline._readers.source import Source
from otelprof.offline._readers.values import Record, text
from otelprof.offline._spans import Event, Resource, Scope, Span
from otelprof.offline._text import plural

_REMOTE = {
    "serviceName": "peer.service",
    "ipv4": "network.peer.address",
    "ipv6": "network.peer.address",
    "port": "network.peer.port",
}


class ZipkinReader:
    """A Zipkin server may share its client's span id. It gets an id of its own here, and becomes the client's child."""

    def __init__(self, source: Source) -> None:
        self._source, self._trace = source, source.trace
        self._shared_rows, self._unshared_rows = array("i"), array("i")
        self._timeless = 0

    def add(self, record: Record) -> None:
        """Adds one span. One with no time is counted and passed over."""
        if "binaryAnnotations" in record:
            raise ValueError("this is Zipkin's v1 format; export the trace from /api/v2")
        events = [
            Event(text(note.get("value")), values.number(note.get("timestamp"), "an annotation's timestamp", 1000))
            for note in values.record_list(record.get("annotations"))
        ]
        if record.get("timestamp") is not None:
            start = values.number(record["timestamp"], "timestamp", 1000)
        elif events:
            start = min(event.time_ns for event in events)
        else:
            self._timeless += 1
            return
        remote = values.record(record.get("remoteEndpoint"))
        tags = {name: remote[key] for key, name in _REMOTE.items() if key in remote} | values.record(record.get("tags"))
        span = Span(
            text(record.get("name")),
            values.hex_id(record.get("traceId"), 16),
            values.hex_id(record.get("id"), 8),
            values.parent_id(record.get("parentId")),
            start,
            start + values.number(record.get("duration") or 0, "duration", 1000),
            tags,
            values.kind(record.get("kind")) or 1,
            events,
        )
        if "error" in tags:
            span.status_code, span.status_message = 2, text(tags["error"])
        values.lift_tags(span)
        service = text(values.record(record.get("localEndpoint")).get("serviceName")) or "unknown_service"
        resource = self._trace._resource(encode_resource(Resource({"service.name": service})))
        scope = Scope(text(tags.get("otel.scope.name")), text(tags.get("otel.scope.version")))
        row = self._trace._table.add(encode_span(span), self._trace._origin(resource, encode_scope(scope)))
        (self._shared_rows if record.get("shared") else self._unshared_rows).append(row)

    def finish(self) -> None:
        """Gives the servers that share an id their own, and warns of the spans that were passed over."""
        if self._shared_rows:
            self._separate_servers()
        if self._timeless:
            self._source.warn(f"passed over {plural(self._timeless, 'span')} with no timestamp")

    def _separate_servers(self) -> None:
        table = self._trace._table
        clients = {(span.trace_id, span.span_id) for _, span, _ in self._decode(self._unshared_rows)}
        servers = set()
        for row, span, resource in self._decode(self._shared_rows):
            if (span.trace_id, span.span_id) in clients:
                servers.add((span.trace_id, span.span_id, resource))
                table.amend(row, encode_amendment(span_id=_server_id(span.span_id), parent_id=span.span_id))
        for row, span, resource in self._decode(self._unshared_rows):
            if (span.trace_id, span.parent_id, resource) in servers:
                table.amend(row, encode_amendment(parent_id=_server_id(span.parent_id)))

    def _decode(self, rows: Iterable[int]) -> Iterator[tuple[int, Span, Resource]]:
        return ((row, self._trace._span(row), self._trace._resource_of(row)) for row in rows)


def _server_id(client_id: bytes) -> bytes:
    return bytes(byte ^ 0xA5 for byte in client_id)
