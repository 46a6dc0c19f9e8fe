cimport cython
from cpython.pythread cimport PyThread_type_lock
from libc.stdint cimport uint64_t

from otelprof._spool.core cimport Outcome, Writer
from otelprof._spool.layout cimport SINKS, Header, Progress, Record, Slot
from otelprof._spool.spool cimport Spool


cdef enum:
    HEARTBEAT_NS = 100000000

cdef struct Reader:
    uint64_t taken  # the end of the batch that is on its way
    bint is_written_off


cdef class Drain:
    cdef void write_batch(self, Ring ring, bint is_urgent) noexcept nogil


@cython.final
cdef class Ring:
    cdef readonly Spool spool
    cdef Header* header
    cdef public Drain drain
    cdef readonly int blocked_writers
    cdef Reader readers[SINKS]
    cdef tuple wakeups
    cdef void* wakeup_of[SINKS]
    cdef PyThread_type_lock sinks_lock  # guards the progress of every sink but the file; held only in C
    cdef bint is_tended, is_resting

    cdef Outcome append(self, Writer*, Record* record, size_t fixed, const char* tail, size_t size, Slot*) noexcept
    cdef void collect(self) noexcept nogil
    cdef bint _make_room(self, uint64_t pages) noexcept nogil
    cdef void _wake_sinks(self) noexcept nogil
    cdef void lock_sinks(self) noexcept nogil
    cdef void unlock_sinks(self) noexcept nogil
    cdef Progress* draft(self, int sink) noexcept nogil
    cdef void commit(self, int sink) noexcept nogil
    cdef uint64_t _count_spans(self, int sink, uint64_t* position, uint64_t until) noexcept nogil
    cdef void set_resting(self, bint is_resting) noexcept nogil
    cdef double _pause(self, double seconds) noexcept nogil
    cpdef void mark_alive(self) noexcept nogil
