# Opens and ends spans, and writes them to the spool. Included in span.pyx, since each calls the other.

from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cpython.object cimport PyObject
from cpython.ref cimport Py_DECREF, Py_INCREF
from libc.stdint cimport int64_t, uint32_t, uint64_t

from otelprof._regions.attributes cimport put_attribute, put_attributes, put_text
from otelprof._regions.details cimport Readings, put_each, put_readings, put_status, put_unless_set
from otelprof._spool.layout cimport (
    BUCKETS, HAS_RANDOM_TRACE_ID, ExemplarEntry, RegionEntry, RegionRecord, fence_stores, monotonic_ns, store_release,
)
from otelprof._regions.recorder cimport Recorder
from otelprof._spool.wire cimport (
    SPAN_ATTRIBUTES, SPAN_DROPPED_ATTRIBUTES, SPAN_DROPPED_EVENTS, SPAN_DROPPED_LINKS, SPAN_NAME, SPAN_TRACE_STATE,
    Buffer, buffer_free, buffer_init, put_count, put_raw,
)

from otelprof._spool.constants import BUCKET_BOUNDS_NS

cdef extern from "_guest/cpython.h":
    uint64_t context_switches()
    uint64_t thread_state_id()

cdef uint64_t BUCKET_BOUNDS[BUCKETS]
BUCKET_BOUNDS[:] = [*BUCKET_BOUNDS_NS, 2**64 - 1]


cdef void enlist(Span span) noexcept:
    """Opens the span. Runs no Python, so that no other thread can close the session halfway."""
    cdef Recorder recorder = span.recorder
    cdef Site site = span.site
    Py_INCREF(span)
    span.state = OPEN
    span.older, span.newer = recorder.newest_open, NULL
    if span.older != NULL:
        (<Span>span.older).newer = <PyObject*>span
    recorder.newest_open = <PyObject*>span
    if span.parent_region is not None:
        span.parent_region.open_children += 1
    span.region.site, span.region.thread = site.blob, span.thread.blob
    span.region.record.flags |= HAS_RANDOM_TRACE_ID if span.trace_flags & RANDOM_TRACE_ID else 0
    span.region.start = monotonic_ns() + span.epoch_offset
    if span.trace_flags & SAMPLED:
        span.slot = recorder.spool.open_slot(&span.region, site.utf8, 0 if site.blob else len(site.utf8))
    if span.thread.probe is not None:
        _begin_probe(span)


cdef inline void _begin_probe(Span span) noexcept:
    span.probe_state = PyMem_Malloc(max(span.thread.probe.state_size, 1))
    if span.probe_state != NULL:
        span.probe_thread = thread_state_id()
        span.context_switches = context_switches()
        span.thread.probe.begin(span.probe_state)


cdef inline void _end_probe(Span span, Readings* readings) noexcept:
    if (
        span.marks & HAS_SUSPENDED
        or (span.marks & MAY_SUSPEND and span.context_switches != context_switches())
        or span.probe_thread != thread_state_id()
        or span.recorder.ring.is_sealed
    ):
        span.thread.probe.discard(span.probe_state)
    else:
        readings.present = span.thread.probe.end(span.probe_state, readings.values, &readings.estimated)
    PyMem_Free(span.probe_state)
    span.probe_state = NULL


cdef int finish(Span span, int64_t end) except -1:
    """Ends the span, if it is still open. No Python runs until its record is in the ring."""
    if span.state != OPEN:
        return 0
    cdef Recorder recorder = span.recorder
    cdef Span parent = span.parent_region
    cdef Extras extras = span.extras
    cdef Readings readings
    readings.present = readings.estimated = 0
    if span.probe_state != NULL:
        _end_probe(span, &readings)
    span.state = ENDED
    span.region.end = max(<uint64_t>end, span.region.start)
    if span.older != NULL:
        (<Span>span.older).newer = span.newer
    if span.newer != NULL:
        (<Span>span.newer).older = span.older
    else:
        recorder.newest_open = span.older
    if parent is not None:
        parent.open_children -= 1
    if not recorder.ring.is_sealed:  # else it belongs to a parent process
        _account(span, recorder, &readings)
    cdef bint may_be_written_later = span.marks & IS_UNDER_THRESHOLD  # even by another thread, while the observer runs
    try:
        if extras is not None and extras.observer is not None:
            observer, token = extras.observer, extras.observer_token
            extras.observer = extras.observer_token = None
            observer.end(span, token)
    finally:
        if not may_be_written_later:
            span.recorder = span.thread = span.parent_region = None
        Py_DECREF(span)
    return 0


cdef inline void _account(Span span, Recorder recorder, Readings* readings) noexcept:
    """Adds an ended span to its name's totals, and writes it unless the sampler or the threshold leaves it out."""
    cdef RegionEntry* totals = span.site.totals
    cdef uint64_t duration = span.region.end - span.region.start
    cdef uint32_t totalled = readings.present & recorder.totalled_probes
    cdef int bucket = 0, bit
    cdef ExemplarEntry* exemplar
    while duration > BUCKET_BOUNDS[bucket]:
        bucket += 1
    totals.buckets[bucket] += 1
    totals.sum += duration
    totals.errors += span.status == STATUS_ERROR
    if totalled:
        totals.probes_seen |= totalled
        for bit in range(len(recorder.probe_names)):
            if totalled >> bit & 1:
                totals.probes[bit] += readings.values[bit]
    if span.region.end > recorder.header.last_seen:
        recorder.header.last_seen = span.region.end
    if not span.trace_flags & SAMPLED:
        recorder.header.sampled_out += 1
        return
    if (
        recorder.threshold_ns and duration <= <uint64_t>recorder.threshold_ns
        and not (span.marks & (IS_SPARED | IS_UNFINISHED) or span.open_children or span.status == STATUS_ERROR)
    ):
        span.marks |= IS_UNDER_THRESHOLD
        recorder.header.under_threshold += 1
        recorder.spool.close_slot(span.slot)
        return
    exemplar = &totals.exemplars[bucket]
    exemplar.span_id = 0
    fence_stores()
    exemplar.trace_high, exemplar.trace_low = span.region.trace_high, span.region.trace_low
    exemplar.time, exemplar.duration = span.region.end, duration
    store_release(&exemplar.span_id, span.region.span_id)
    if span.parent_region is not None:
        span.parent_region.marks |= IS_SPARED
    _write(span, recorder, readings)
    if not recorder.ring.is_sealed:
        recorder.spool.close_slot(span.slot)


cdef inline void _write(Span span, Recorder recorder, Readings* readings) noexcept:
    cdef RegionRecord* region = &span.region
    cdef Buffer tail
    cdef bint is_written
    region.site, region.thread = span.site.blob, span.thread.blob
    if (
        span.values is None and span.extras is None and region.site and region.thread
        and not (span.marks & IS_UNFINISHED or readings.present)
    ):
        is_written = recorder.ring.append(&region.record, sizeof(RegionRecord), NULL, 0, span.slot)
    else:
        buffer_init(&tail)
        _put_tail(&tail, span, recorder, readings, True)
        is_written = not tail.failed and recorder.ring.append(
            &region.record, sizeof(RegionRecord), tail.data, tail.size, span.slot
        )
        if not is_written:  # too large: the span is worth more than its details, whose loss it shows
            buffer_free(&tail)
            _put_tail(&tail, span, recorder, readings, False)
            is_written = recorder.ring.append(&region.record, sizeof(RegionRecord), tail.data, tail.size, span.slot)
        buffer_free(&tail)
    if not is_written:
        recorder.ring.refuse(&region.record)


cdef void _put_tail(Buffer* out, Span span, Recorder recorder, Readings* readings, bint with_details) noexcept:
    """Encodes the Span fields that neither the record nor its blobs hold."""
    cdef Extras extras = span.extras
    cdef Py_ssize_t dropped = 0 if extras is None else extras.dropped_attributes
    if span.marks & SHADOWS_OURS and with_details:
        span.region.site = span.region.thread = 0
        put_text(out, SPAN_NAME, span.site.name)
        put_unless_set(out, span.site.attributes, span.values)
        put_unless_set(out, span.thread.attributes, span.values)
    else:
        if not span.region.site:
            put_raw(out, <const char*>span.site.fields, len(span.site.fields))
        if not span.region.thread:
            put_raw(out, <const char*>span.thread.fields, len(span.thread.fields))
    if span.values is not None:
        if with_details:
            put_attributes(out, SPAN_ATTRIBUTES, span.values)
        else:
            dropped += len(span.values)
    if span.marks & IS_UNFINISHED:
        put_attribute(out, SPAN_ATTRIBUTES, "otelprof.unfinished", True)
    if readings.present:
        put_readings(out, recorder.probe_names, readings)
    put_count(out, SPAN_DROPPED_ATTRIBUTES, dropped)
    if extras is not None:
        if extras.trace_state_header:
            put_text(out, SPAN_TRACE_STATE, extras.trace_state_header)
        put_count(out, SPAN_DROPPED_EVENTS, extras.dropped_events + put_each(out, extras.events, with_details))
        put_count(out, SPAN_DROPPED_LINKS, extras.dropped_links + put_each(out, extras.links, with_details))
        put_status(out, span.status, extras.description if with_details else None)


cdef void _keep_after_all(Span span) noexcept:
    """Writes a region that fell under the threshold, and its ancestors, because a later span may name it as parent."""
    cdef Readings readings
    readings.present = readings.estimated = 0
    while span is not None:
        span.marks |= IS_SPARED
        if not span.marks & IS_UNDER_THRESHOLD or not span.recorder.is_open:
            return
        span.marks &= ~IS_UNDER_THRESHOLD
        span.slot = NULL
        span.recorder.header.under_threshold -= 1
        _write(span, span.recorder, &readings)
        span = span.parent_region


def end_open_regions(Recorder recorder not None):
    """Records every region that is still open as unfinished, innermost first."""
    cdef Span span
    while recorder.newest_open != NULL:
        span = <Span>recorder.newest_open
        span.marks |= IS_UNFINISHED
        finish(span, monotonic_ns() + span.epoch_offset)
