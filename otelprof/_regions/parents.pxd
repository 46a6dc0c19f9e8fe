from otelprof._regions.recorder cimport Recorder
from otelprof._regions.span cimport Span

cdef int place(Span region, Recorder recorder) except -1
cdef bint follow_native(Span region, current) except -1
cdef int follow_span(Span region, Span parent) except -1
cdef bint follow_context(Span region, origin) except -1
cdef int set_trace_state(Span region, trace_state) except -1
