from libc.stdint cimport int64_t

from otelprof._spool.wire cimport Buffer
from otelprof._spool.wire_reader cimport View

cdef enum:
    BLOCK_SIZE = 16384
    BLOCKS = 1024


cdef class SpanStore:
    cdef Buffer tail
    cdef Buffer straddling
    cdef Buffer cache
    cdef int64_t cached[BLOCKS]
    cdef int64_t spilled
    cdef object file

    cdef int64_t append(self, View record) except -1
    cdef const char *read(self, int64_t offset, size_t size) except NULL
    cdef int spill(self) except -1
    cdef int fetch(self, char *into, int64_t offset, size_t size) except -1
