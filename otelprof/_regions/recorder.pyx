"""One process's side of a run: its ring, ids and recording rules, and the way in for spans that are not regions."""

import os
import weakref

cimport cython
from libc.stdint cimport int64_t, uint64_t

from otelprof._guest.forks cimport in_every_child
from otelprof._regions.attributes cimport Limits, clean_name
from otelprof._regions.details cimport encode_scope, encode_sdk_span
from otelprof._spool.layout cimport (
    FIELD_RECORD, FILE_SINK, HAS_RANDOM_TRACE_ID, OTLP_SINK, PROBE_VALUES, PROCESSOR_SINK, REGION_RECORD, REMOTE_PARENT,
    SPAN_KIND_SHIFT, SPAN_RECORD, Record, RegionRecord, Slot, SpanRecord, monotonic_ns,
)
from otelprof._regions.names cimport Names
from otelprof._spool.ring cimport Ring

from otelprof import _notices

cdef enum:
    NOT_THE_FILE = 1 << OTLP_SINK | 1 << PROCESSOR_SINK
    MAX_SCOPES = 1000

cdef uint64_t LOW_BITS = 0xFFFFFFFFFFFFFFFF


@cython.final
cdef class Process:
    """Points the hot path at the current recorder. Only `_runtime` changes it.

    `join` is called before a region while `may_join`, or when the recorder is a parent's or was superseded.
    """

    def activate(self, Recorder recorder):
        self.recorder = recorder


cdef Process _process = Process()
process = _process


cdef void _disown_in_child() noexcept:
    # Python runs destructors in the child before its own fork handlers, and they must not write to the parent's spool.
    _process.may_join = True
    if _process.recorder is not None:
        _process.recorder.is_open = False
        _process.recorder.ring.is_sealed = True


in_every_child(_disown_in_child)


@cython.final
cdef class Recorder:
    """What regions, counters and SDK spans are recorded with: a ring, ids, and the rules that select them."""

    def __cinit__(self, Ring ring not None, int64_t epoch_offset):
        cdef bytes seed = os.urandom(16)
        self.ring = ring
        self.spool = ring.spool
        self.header = ring.spool.header
        self.names = Names(ring.spool)
        self.limits = Limits()
        self.epoch_offset = ring.epoch_offset = epoch_offset
        self.follows_remote = True
        self.id_state[0], self.id_state[1] = int.from_bytes(seed[:8], "big"), int.from_bytes(seed[8:], "big")
        self.probe_names = ()
        self.open_sdk_spans = {}
        self.scopes = {}
        self.is_open = True

    def close(self):
        """No region starts after this. Those that are open can still end, until the ring is sealed."""
        self.is_open = False

    def shift_clock(self, int64_t step_ns):
        """Moves the times of traces that start from now on."""
        self.epoch_offset += step_ns
        self.ring.epoch_offset = self.epoch_offset

    def set_limits(self, limits):
        self.limits = Limits(limits)

    def select(self, selector):
        """`selector(name, group)` says whether a region is recorded; its answers are kept until the next call."""
        self.names.select(selector)

    @property
    def ratio_bound(self):
        return self.ratio if self.has_ratio else None

    @ratio_bound.setter
    def ratio_bound(self, bound):
        self.has_ratio = bound is not None and bound <= LOW_BITS
        self.ratio = bound if self.has_ratio else 0

    @property
    def probe_factory(self):
        return self.names.probe_factory

    @probe_factory.setter
    def probe_factory(self, factory):
        self.names.set_probe_factory(factory)

    def set_probe_values(self, attribute_names):
        if len(attribute_names) > PROBE_VALUES or not all(n.isascii() and len(n) <= 110 for n in attribute_names):
            raise ValueError(f"at most {<int>PROBE_VALUES} ASCII names of at most 110 characters: {attribute_names}")
        self.probe_names = tuple([clean_name(name) for name in attribute_names])
        self.totalled_probes = sum([
            <object>1 << bit for bit, name in enumerate(self.probe_names) if name.startswith("perf.")
        ])
        cdef bytes names = "\n".join([name.removeprefix("perf.") for name in self.probe_names]).encode()
        self.header.probe_names = self.spool.add_blob(names, len(names))

    def record_field(self, bytes field not None):
        """Returns whether the ring took it."""
        cdef Record record = Record(0, FIELD_RECORD, 0, 0)
        return self.ring.feeds(FILE_SINK) and self.ring.append(&record, sizeof(record), field, len(field), NULL)

    def record_span(self, bytes span not None, bytes scope not None, bint to_file, bint to_network):
        cdef int skip_sinks = (0 if to_file else 1 << FILE_SINK) | (0 if to_network else NOT_THE_FILE)
        cdef SpanRecord record = SpanRecord(Record(0, SPAN_RECORD, skip_sinks, 0), len(scope))
        cdef bytes tail = scope + span
        if not self.ring.append(&record.record, sizeof(record), tail, len(tail), NULL):
            self.ring.refuse(&record.record)

    def sdk_span_started(self, span, bint copy_only):
        cdef RegionRecord region
        if copy_only and not self.ring.feeds(FILE_SINK):
            return
        context, parent = span.context, span.parent
        if not context.trace_flags.sampled:
            return
        cdef bytes name = clean_name(span.name).encode()
        region.record = Record(0, REGION_RECORD, <int>span.kind.value << SPAN_KIND_SHIFT, 0)
        region.record.flags |= NOT_THE_FILE if copy_only else 0
        region.record.flags |= REMOTE_PARENT if parent is not None and parent.is_remote else 0
        region.record.flags |= HAS_RANDOM_TRACE_ID if context.trace_flags.random_trace_id else 0
        region.site, region.thread = 0, self.names.thread().blob
        region.trace_high, region.trace_low = context.trace_id >> 64, context.trace_id & LOW_BITS
        region.span_id = context.span_id
        region.parent_id = 0 if parent is None else parent.span_id
        region.start = span.start_time & LOW_BITS
        cdef OpenSdkSpan tracked = OpenSdkSpan(self, context.span_id, copy_only)
        tracked.span = weakref.ref(span, tracked.forget)
        if self.is_open:
            tracked.slot = self.spool.open_slot(&region, name, len(name))
            self.open_sdk_spans[tracked.span_id] = tracked

    def sdk_span_ended(self, span, bint copy_only):
        cdef OpenSdkSpan tracked = self.open_sdk_spans.get(span.context.span_id)
        if span.context.trace_flags.sampled:
            _record_sdk_span(self, span, tracked, copy_only, span.end_time, False)
        elif tracked is not None:
            tracked.forget()

    def end_open_sdk_spans(self):
        cdef OpenSdkSpan tracked
        for tracked in list(self.open_sdk_spans.values()):
            if (span := tracked.span()) is not None:
                end_time = max(span.start_time, monotonic_ns() + self.epoch_offset)
                _record_sdk_span(self, span, tracked, tracked.copy_only, end_time, True)


@cython.final
cdef class OpenSdkSpan:
    cdef Recorder recorder
    cdef object span_id
    cdef object span
    cdef bint copy_only
    cdef Slot* slot

    def __cinit__(self, Recorder recorder, span_id, bint copy_only):
        self.recorder, self.span_id, self.copy_only = recorder, span_id, copy_only

    def forget(self, _reference=None):
        """Also called for a span that was thrown away without being ended, which the SDK never exports."""
        if self.recorder.open_sdk_spans.pop(self.span_id, None) is self and not self.recorder.ring.is_sealed:
            self.recorder.spool.close_slot(self.slot)
        self.span = _gone


def _gone():
    return None


cdef _record_sdk_span(Recorder recorder, span, OpenSdkSpan tracked, bint copy_only, end_time, bint is_unfinished):
    cdef int skip_sinks = NOT_THE_FILE if copy_only else 0
    cdef SpanRecord record = SpanRecord(Record(0, SPAN_RECORD, skip_sinks, 0), 0)
    cdef bytes scope, tail = None
    cdef Slot* slot = NULL
    if not recorder.header.sinks & ~skip_sinks:
        return
    cdef dict extra = {"otelprof.unfinished": True} if is_unfinished else {}
    try:
        scope = _scope_fields(recorder, span.instrumentation_scope)
        tail = scope + encode_sdk_span(span, end_time, extra)
        record.scope_size = len(scope)
    except Exception as error:
        _notices.report(f"a span could not be encoded and was dropped: {error!r}", key="unencodable")
    if tracked is not None:
        if recorder.open_sdk_spans.pop(tracked.span_id, None) is None:
            return  # another thread recorded it meanwhile
        slot = tracked.slot
    if tail is None or not recorder.ring.append(&record.record, sizeof(record), tail, len(tail), slot):
        recorder.ring.refuse(&record.record)
    if tracked is not None:
        if not recorder.ring.is_sealed:
            recorder.spool.close_slot(slot)
        tracked.span = _gone


cdef bytes _scope_fields(Recorder recorder, scope):
    # By identity, since scopes are slow to hash. The entry keeps its scope alive.
    known = recorder.scopes.get(id(scope))
    if known is None:
        if len(recorder.scopes) >= MAX_SCOPES:
            recorder.scopes.clear()
        known = recorder.scopes[id(scope)] = (scope, encode_scope(scope))
    return known[1]
