from otelprof._regions.recorder cimport Recorder
from otelprof._regions.span cimport Span

cdef int place(Span region, Recorder recorder) except -1
