"""OTLP protobuf: the .otlp file, and the batches that go to a collector."""

from collections.abc import Iterable, Iterator
from itertools import chain
from typing import BinaryIO

from otelprof._run import trace_file
from otelprof._spool.constants import COUNTER_UNIT_FIELD
from otelprof._spool.messages import Message
from otelprof.offline._encoding import encode_resource, encode_scope, starting_with
from otelprof.offline._model import Counter, Origin, Progress, Trace, TraceError
from otelprof.offline._text import plural

_BATCH_BYTES = 1 << 20
_SAMPLES_IN_A_RECORD = 10_000


def write_otlp(trace: Trace, file: BinaryIO, progress: Progress) -> None:
    """Writes an .otlp file, with the counters, losses and kernel events."""
    check_fits_otlp(trace)
    file.write(trace_file.header())
    for origin, spans in chain.from_iterable(batches(trace, "Writing", progress)):
        file.write(encode_batch(origin, spans))
    for counter in trace.counters:
        if counter.unit:
            file.write(
                trace_file.record(COUNTER_UNIT_FIELD, Message().text(1, counter.name).text(2, counter.unit).encode())
            )
        for samples in sample_runs(counter):
            message = starting_with(counter.resource)
            for time, value in samples:
                sample = Message().text(1, counter.name).fixed64(2, time)
                message.message(
                    2, (sample.fixed64(4, value) if isinstance(value, int) else sample.real(3, value)).encode()
                )
            file.write(trace_file.record(trace_file.COUNTERS, message.encode()))
    for loss in trace.losses:
        resource = Message().attributes(1, loss.resource.attributes).encode()
        file.write(trace_file.loss(resource, loss.time_ns, loss.lost, loss.reason, loss.sink, loss.item))
    for name, totals in trace._calls_left_out.items():
        file.write(trace_file.calls_left_out(name, *totals))
    for payload in trace._kernel_events:
        file.write(trace_file.record(trace_file.KERNEL_EVENTS, payload))


def check_fits_otlp(trace: Trace) -> None:
    """Raises TraceError for negative times, and warns of the instants that OTLP has no place for."""
    if (first := trace.extent_ns[0]) < 0:
        raise TraceError(f"OTLP has no negative times, and this trace starts at {first:,} ns: add --shift +{-first}ns")
    if trace.instants:
        trace.warnings.append(f"{plural(len(trace.instants), 'instant')} outside any span left out: OTLP has no such")


def batches(trace: Trace, stage: str, progress: Progress) -> Iterator[list[tuple[Origin, list[bytes]]]]:
    """Encoded spans, about a megabyte at a time, grouped by origin."""
    table = trace._table
    held: dict[int, list[bytes]] = {}
    size = 0
    for row in range(len(table)):
        span = table.encoded(row)
        held.setdefault(table.origin_of(row), []).append(span)
        size += len(span)
        if size >= _BATCH_BYTES or row == len(table) - 1:
            yield [(trace._origins[origin], spans) for origin, spans in held.items()]
            progress(stage, row + 1, len(table))
            held, size = {}, 0


def encode_batch(origin: Origin, spans: Iterable[bytes]) -> bytes:
    """Returns the spans as a record of an .otlp file, which is an ExportTraceServiceRequest too."""
    members = Message()
    for span in spans:
        members.message(2, span)
    scope_spans = trace_file.record(2, encode_scope(origin.scope) + members.encode())
    return trace_file.record(trace_file.BATCH, encode_resource(origin.resource) + scope_spans)


def sample_runs(counter: Counter) -> Iterator[Iterable[tuple[int, float]]]:
    """Yields a counter's times and values, in parts that each suit one record."""
    for start in range(0, len(counter.values), _SAMPLES_IN_A_RECORD):
        run = slice(start, start + _SAMPLES_IN_A_RECORD)
        yield zip(counter.times_ns[run], counter.values[run], strict=True)
