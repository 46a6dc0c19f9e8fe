"""Spans and what made them, to and from OTLP protobuf."""

from collections.abc import Iterable

from otelprof._spool.messages import Fields, Message
from otelprof.offline._spans import Event, Link, Resource, Scope, Span


def decode_span(message: bytes) -> Span:
    """Reads a Span message."""
    found = Fields(message)
    status = Fields(found.data(15))
    return Span(
        found.text(5),
        found.data(1),
        found.data(2),
        found.data(4),
        found.integer(7),
        found.integer(8),
        found.attributes(9),
        found.integer(6),
        [*map(_decode_event, found.repeated(11))],
        [*map(_decode_link, found.repeated(13))],
        status.integer(3),
        status.text(2),
        found.text(3),
        found.integer(16),
        found.integer(10),
        found.integer(12),
        found.integer(14),
    )


def encode_span(span: Span) -> bytes:
    """Returns a Span message."""
    message = Message().data(1, span.trace_id).data(2, span.span_id).text(3, span.trace_state)
    message.data(4, span.parent_id).text(5, span.name).integer(6, span.kind)
    message.fixed64(7, span.start_ns).fixed64(8, span.end_ns).attributes(9, span.attributes)
    for event in span.events:
        message.message(11, encode_event(event))
    for link in span.links:
        message.message(13, _encode_link(link))
    if span.status_code or span.status_message:
        message.message(15, Message().text(2, span.status_message).integer(3, span.status_code).encode())
    message.integer(10, span.dropped_attributes).integer(12, span.dropped_events).integer(14, span.dropped_links)
    return message.fixed32(16, span.flags).encode()


def encode_amendment(
    *, span_id: bytes = b"", parent_id: bytes = b"", events: Iterable[Event] = (), links: Iterable[Link] = ()
) -> bytes:
    """Fields to put after an encoded span: the ids replace its own, and the events and links join its own."""
    message = Message().data(2, span_id).data(4, parent_id)
    for event in events:
        message.message(11, encode_event(event))
    for link in links:
        message.message(13, _encode_link(link))
    return message.encode()


def _decode_event(message: bytes) -> Event:
    found = Fields(message)
    return Event(found.text(2), found.integer(1), found.attributes(3), found.integer(4))


def encode_event(event: Event) -> bytes:
    """Returns a Span.Event message."""
    message = Message().fixed64(1, event.time_ns).text(2, event.name).attributes(3, event.attributes)
    return message.integer(4, event.dropped_attributes).encode()


def _decode_link(message: bytes) -> Link:
    found = Fields(message)
    return Link(found.data(1), found.data(2), found.attributes(4), found.text(3), found.integer(6), found.integer(5))


def _encode_link(link: Link) -> bytes:
    message = Message().data(1, link.trace_id).data(2, link.span_id).text(3, link.trace_state)
    return message.attributes(4, link.attributes).integer(5, link.dropped_attributes).fixed32(6, link.flags).encode()


def decode_resource(resource_spans: bytes) -> Resource:
    """Reads the resource of a ResourceSpans."""
    found = Fields(resource_spans)
    return Resource(Fields(found.data(1)).attributes(1), found.text(3))


def encode_resource(resource: Resource) -> bytes:
    """Returns a ResourceSpans with no spans."""
    return starting_with(resource).text(3, resource.schema_url).encode()


def starting_with(resource: Resource) -> Message:
    """A message whose field 1 is the resource, as in a batch, counter samples or a loss."""
    return Message().message(1, Message().attributes(1, resource.attributes).encode())


def decode_scope(scope_spans: bytes) -> Scope:
    """Reads the scope of a ScopeSpans."""
    found = Fields(scope_spans)
    library = Fields(found.data(1))
    return Scope(library.text(1), library.text(2), library.attributes(3), found.text(3))


def encode_scope(scope: Scope) -> bytes:
    """Returns a ScopeSpans with no spans."""
    library = Message().text(1, scope.name).text(2, scope.version).attributes(3, scope.attributes)
    return Message().data(1, library.encode()).text(3, scope.schema_url).encode()
