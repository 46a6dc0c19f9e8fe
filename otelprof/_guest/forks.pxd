from libc.stdint cimport uint64_t

ctypedef void (*ChildAction)() noexcept

cdef uint64_t generation() noexcept nogil
cdef void in_every_child(ChildAction action) noexcept
cpdef bint on_our_thread() noexcept
cdef void begin_waiting() noexcept nogil
cdef void end_waiting() noexcept nogil
