cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport uint64_t

from otelprof._regions.recorder cimport Recorder
from otelprof._regions.span cimport Span
from otelprof._spool.layout cimport REGION_RECORD, Slot
from otelprof._spool.spool cimport Spool


@cython.final
cdef class SpanWatch:
    cdef Spool spool
    cdef Slot* slot
    cdef uint64_t span_id


cdef inline bint is_still_open(PyObject* watch) noexcept nogil:
    cdef Slot* slot = (<SpanWatch>watch).slot
    return (
        slot != NULL and slot.region.record.kind == REGION_RECORD and slot.region.span_id == (<SpanWatch>watch).span_id
    )


cdef int place(Span region, Recorder recorder) except -1
cdef bint follow_native(Span region, current) except -1
cdef int follow_span(Span region, Span parent) except -1
cdef bint follow_context(Span region, origin) except -1
cdef int set_trace_state(Span region, trace_state) except -1
