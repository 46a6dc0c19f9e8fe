"""Makes the compiled tracer and spans instances of the SDK's classes, and gives them what only the SDK has."""

from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, cast

from opentelemetry import trace
from opentelemetry.sdk import trace as sdk
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otelprof._export import sdk_internals
from otelprof._regions import span as compiled_spans
from otelprof._regions import tracer as compiled
from otelprof._regions.region import ProfilingRegion
from otelprof._version import VERSION

_OUR_SCOPE = InstrumentationScope("otelprof", VERSION)


class Snapshot(sdk.ReadableSpan):
    """A compiled span as it stood. The SDK reads these counts from its own containers; here they can be set."""

    dropped_attributes = dropped_events = dropped_links = 0


class _LiveAttributes(MutableMapping[str, Any]):
    """What the SDK's spans keep in `_attributes`, which processors change to rename or redact."""

    def __init__(self, span: Any) -> None:
        self._span = span

    def __getitem__(self, key: str) -> Any:
        return self._span.attributes[key]

    def __setitem__(self, key: str, value: Any) -> None:
        self._span.set_attribute(key, value)

    def __delitem__(self, key: str) -> None:
        self._span._remove_attribute(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.copy())

    def __len__(self) -> int:
        return len(self._span.attributes)

    def copy(self) -> dict[str, Any]:
        return dict(self._span.attributes)


class _Span(compiled.LibrarySpan, sdk_internals.SpanInternals, sdk.Span):  # type: ignore[misc]
    _attributes = property(_LiveAttributes)


class _DroppedSpan(compiled.LibrarySpan, sdk_internals.SpanInternals, trace.NonRecordingSpan):
    pass


class Tracer(compiled.Tracer, sdk.Tracer):
    """Stands for one of the SDK's tracers."""

    def __init__(self, twin: sdk.Tracer, id_generator: object) -> None:
        self.__dict__ = vars(twin)
        self._compile(_RULES, sdk_internals.usual_variables_of(twin) | {"id_generator": id_generator})

    @property
    def instrumentation_scope(self) -> InstrumentationScope:
        return sdk_internals.scope_of(self)


class SdkView:
    """Answers the questions to a compiled span, region or not, whose answers are the SDK's objects."""

    def __init__(self, resource: Callable[[], Resource]) -> None:
        self._resource = resource

    def resource(self, span: Any) -> Resource:
        return cast(Resource, span._tracer.resource) if isinstance(span, compiled.LibrarySpan) else self._resource()

    def scope(self, span: Any) -> InstrumentationScope:
        return sdk_internals.scope_of(span._tracer) if isinstance(span, compiled.LibrarySpan) else _OUR_SCOPE

    def events(self, encoded: bytes) -> tuple[sdk.Event, ...]:
        from otelprof._export.tracing import decoding  # protobuf is slow to load

        return decoding.decode_events(encoded)

    def links(self, encoded: bytes) -> tuple[trace.Link, ...]:
        from otelprof._export.tracing import decoding

        return decoding.decode_links(encoded)

    def to_json(self, span: Any, indent: int | None) -> str:
        return str(take_snapshot(span).to_json(indent))


def take_snapshot(span: Any) -> Snapshot:
    names = "name", "context", "parent", "resource", "events", "links", "kind", "status", "start_time", "end_time"
    snapshot = Snapshot(
        **{name: getattr(span, name) for name in names},
        attributes=dict(span.attributes),
        instrumentation_scope=span.instrumentation_scope,
        instrumentation_info=span._tracer.instrumentation_info if isinstance(span, compiled.LibrarySpan) else None,
    )
    snapshot.dropped_attributes, snapshot.dropped_events = span.dropped_attributes, span.dropped_events
    snapshot.dropped_links = span.dropped_links
    return snapshot


def use_resource(resource: Callable[[], Resource]) -> None:
    """Sets the resource that regions say they have."""
    compiled_spans.set_sdk_view(SdkView(resource))


_RULES = compiled.Rules(
    recording=_Span,
    dropped=_DroppedSpan,
    sdk_tracer=sdk.Tracer,
    processors=sdk_internals.PROCESSORS_ATTRIBUTE,
    make_readable=take_snapshot,
)
sdk.Span.register(ProfilingRegion)
