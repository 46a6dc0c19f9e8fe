cimport cython
from libc.stdint cimport int64_t, uint64_t

from otelprof._spool.layout cimport SINKS, Progress, Record, Slot
from otelprof._spool.spool cimport Spool


cdef struct Reader:
    uint64_t cursor  # as last committed
    uint64_t taken  # the end of the batch that is on its way
    bint is_written_off


cdef class Drain:
    cdef void write_batch(self, Ring ring, bint is_urgent) noexcept nogil


@cython.final
cdef class Ring:
    cdef readonly Spool spool
    cdef public Drain drain
    cdef readonly bint is_sealed
    cdef readonly int blocked_writers
    cdef public int64_t epoch_offset
    cdef Reader readers[SINKS]
    cdef tuple wakeups
    cdef char* next_byte
    cdef size_t left_in_page

    cdef bint append(self, Record* record, size_t fixed, const char* tail, size_t size, Slot* closes) noexcept
    cdef void refuse(self, const Record* record) noexcept
    cdef bint _make_room(self, size_t size) noexcept
    cdef uint64_t _oldest_cursor(self) noexcept
    cdef void _evict(self, int sink, uint64_t until) noexcept
    cdef char* _address(self, uint64_t position, size_t* left) noexcept nogil
    cdef void _copy_in(self, uint64_t position, const char* data, size_t size) noexcept
    cdef void copy_out(self, uint64_t position, char* data, size_t size) noexcept nogil
    cdef Progress* stage(self, int sink) noexcept nogil
    cdef void commit(self, int sink) noexcept nogil
    cdef uint64_t _count_spans(self, int sink, uint64_t* position, uint64_t until) noexcept
    cpdef void mark_alive(self) noexcept nogil
