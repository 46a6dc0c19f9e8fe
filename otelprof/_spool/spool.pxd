cimport cython
from libc.stdint cimport uint64_t

from otelprof._spool.core cimport SpoolMap
from otelprof._spool.layout cimport Header


@cython.final
cdef class Spool:
    cdef SpoolMap map
    cdef Header* header
    cdef readonly bint is_foreign
    cdef readonly bint is_damaged  # a record was passed over
    cdef readonly bytes resource
    cdef const char* resource_data
    cdef size_t resource_size

    cdef bytes blob_bytes(self, uint64_t ref)
    cpdef set_resource(self, bytes resource)
