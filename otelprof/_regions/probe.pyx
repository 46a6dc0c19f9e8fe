"""The base of whatever measures a thread from a region's start to its end."""


cdef class ThreadProbe:
    """Measures nothing. It is made on its thread, and released when that thread or the session ends."""

    cdef void begin(self, void* state) noexcept:
        pass

    cdef uint32_t end(self, void* state, uint64_t* values, uint32_t* estimated) noexcept:
        return 0

    cdef void discard(self, void* state) noexcept:
        pass
