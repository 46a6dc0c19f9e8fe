"""Random programs give the same OTLP through otelprof as through the stock SDK."""

import contextlib
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from opentelemetry import trace
from opentelemetry.context import Context
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from otelprof import ProfilingRegion, TracingSession
from tests.support.receivers import as_dict, spans_in
from tests.support.traces import read_spans

REMOTE = trace.SpanContext(2**127 + 5, 2**63 + 7, True, trace.TraceFlags(1), trace.TraceState([("vendor", "x")]))
UNSAMPLED = trace.SpanContext(9, 9, True, trace.TraceFlags(0))

texts = st.text(max_size=8)
scalars = (
    st.none() | st.booleans() | st.integers(-(2**63), 2**63 - 1) | st.floats(allow_nan=False) | texts | st.binary()
)
values = st.recursive(scalars, lambda inner: st.lists(inner) | st.dictionaries(texts, inner), max_leaves=4)
keys = st.sampled_from(["a", "b", "é", ""])
attributes = st.none() | st.dictionaries(keys, values) | st.just({f"key {number}": number for number in range(130)})
calls = st.one_of(
    st.tuples(st.just("set_attribute"), keys, values),
    st.tuples(st.just("set_attributes"), st.dictionaries(keys, values)),
    st.tuples(st.just("add_event"), texts, attributes),
    st.tuples(st.just("add_link"), st.sampled_from([UNSAMPLED, trace.INVALID_SPAN_CONTEXT]), attributes),
    st.tuples(st.just("update_name"), texts),
    st.tuples(st.just("set_status"), st.sampled_from(trace.StatusCode), st.none() | texts),
    st.tuples(st.just("record_exception"), st.builds(KeyError, texts)),
    st.tuples(st.just("end")),
    st.tuples(st.just("many_events")),
)


def scopes(steps):
    return st.fixed_dictionaries(
        {
            "name": texts,
            "attributes": attributes,
            "kind": st.sampled_from(trace.SpanKind),
            "parent": st.sampled_from([None, None, None, REMOTE, UNSAMPLED, trace.INVALID_SPAN_CONTEXT]),
            "is_linked": st.booleans(),
            "is_sdk": st.sampled_from([False, False, True]),
            "raises": st.sampled_from([None, None, ValueError, GeneratorExit]),
            "steps": st.lists(steps, max_size=4),
        }
    )


programs = st.lists(scopes(st.recursive(calls, scopes, max_leaves=6)), min_size=1, max_size=3)


def perform(scope, tracer, use_regions):
    parent = scope["parent"] and trace.set_span_in_context(trace.NonRecordingSpan(scope["parent"]), Context())
    links = [trace.Link(UNSAMPLED, {"why": 1})] if scope["is_linked"] else None
    start = ProfilingRegion if use_regions and not scope["is_sdk"] else tracer.start_as_current_span
    options = {"attributes": scope["attributes"], "kind": scope["kind"], "links": links, "context": parent}
    with contextlib.suppress(ValueError, GeneratorExit), start(scope["name"], **options) as span:
        for step in scope["steps"]:
            if isinstance(step, dict):
                perform(step, tracer, use_regions)
            elif step[0] == "many_events":
                for number in range(130):
                    span.add_event(str(number))
            else:
                getattr(span, step[0])(*step[1:])
        if scope["raises"]:
            raise scope["raises"]("on purpose")


def comparable(spans):
    """Everything but times, random ids, our thread attributes and the frames of a traceback."""
    spans = sorted(spans, key=lambda span: span.start_time_unix_nano)
    numbers = {REMOTE.span_id.to_bytes(8, "big"): "remote", REMOTE.trace_id.to_bytes(16, "big"): "remote", b"": None}

    def number(identifier):
        return numbers.setdefault(identifier, len(numbers))

    def without(pairs, *prefixes):
        return {key: repr(value) for key, value in as_dict(pairs).items() if not key.startswith(prefixes)}

    return [
        {
            "ids": [number(span.trace_id), number(span.span_id), number(span.parent_span_id)],
            "fields": [span.name, span.kind, span.flags, span.trace_state, span.status.code, span.status.message],
            "attributes": without(span.message.attributes, "thread."),
            "dropped": [span.dropped_attributes_count, span.dropped_events_count, span.dropped_links_count],
            "events": [
                (event.name, without(event.attributes, "exception.stacktrace"), event.dropped_attributes_count)
                for event in span.events
            ],
            "links": [
                (link.trace_id, link.span_id, link.flags, without(link.attributes), link.dropped_attributes_count)
                for link in span.links
            ],
        }
        for span in spans
    ]


@pytest.mark.filterwarnings("ignore:otelprof")
@settings(max_examples=100)
@given(programs)
def test_random_programs_agree_with_the_sdk(program):
    exporter, stock = InMemorySpanExporter(), TracerProvider(shutdown_on_exit=False)
    stock.add_span_processor(SimpleSpanProcessor(exporter))
    for scope in program:
        perform(scope, stock.get_tracer("test"), use_regions=False)
    expected = spans_in(encode_spans(exporter.get_finished_spans()).SerializeToString())
    # The SDK's encoder leaves out the W3C trace flags, which OTLP asks for.
    originals = {span.context.span_id.to_bytes(8, "big"): span for span in exporter.get_finished_spans()}
    for span in expected:
        span.message.flags |= originals[span.span_id].context.trace_flags
        for link, original in zip(span.links, originals[span.span_id].links, strict=True):
            link.flags |= original.context.trace_flags

    with tempfile.TemporaryDirectory() as folder:
        with TracingSession(Path(folder, "run.otlp"), enabled=True) as session:
            for scope in program:
                perform(scope, session.tracer_provider.get_tracer("test"), use_regions=True)
        assert comparable(read_spans(session.filename)) == comparable(expected)
