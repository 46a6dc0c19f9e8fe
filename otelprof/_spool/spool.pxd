cimport cython
from libc.stdint cimport uint32_t, uint64_t

from otelprof._guest.descriptors cimport Descriptor
from otelprof._spool.layout cimport CounterEntry, Header, RegionEntry, RegionRecord, Slot


cdef struct Area:
    char* data
    size_t size
    size_t reserved  # how much the file system has promised; touching more could raise SIGBUS


@cython.final
cdef class Spool:
    cdef char* memory
    cdef size_t size
    cdef Descriptor file
    cdef readonly bint is_foreign
    cdef readonly bint is_damaged  # a record was passed over
    cdef Header* header
    cdef uint32_t* page_table
    cdef uint64_t page_count
    cdef Area regions
    cdef Area counters
    cdef Area slots
    cdef Area blobs
    cdef Area pages
    cdef uint32_t* free_slots
    cdef uint32_t free_slot_count

    cdef void _lay_out(self, uint32_t page_shift, uint32_t page_limit) noexcept
    cdef int _map(self) except -1
    cdef bint reserve(self, Area* area, size_t size) noexcept
    cdef bint has_space_to_spare(self, size_t size) noexcept
    cdef uint32_t add_blob(self, const char* data, size_t size) noexcept
    cdef const char* blob(self, uint64_t ref, size_t* size) noexcept nogil
    cdef bytes blob_bytes(self, uint64_t ref)
    cdef RegionEntry* add_region(self, bytes name) noexcept
    cdef CounterEntry* add_counter(self, bytes name) noexcept
    cdef char* _add_entry(self, Area* table, uint64_t* count, size_t size, bytes name) noexcept
    cdef Slot* open_slot(self, const RegionRecord* region, const char* name, size_t size) noexcept
    cdef void close_slot(self, Slot* slot) noexcept
