cimport cython
from cpython.pythread cimport PyThread_type_lock


@cython.final
cdef class Wakeup:
    cdef PyThread_type_lock lock
    cdef int is_pending

    cpdef void notify(self) noexcept nogil
    cdef bint sleep(self, double seconds) noexcept nogil
