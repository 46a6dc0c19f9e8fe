"""The base class of probes, which measure a thread from a region's start to its end."""


cdef class ThreadProbe:
    """A probe that measures nothing. Each is made on its thread, and released when that thread or the session ends."""

    cdef void begin(self, void* state) noexcept:
        pass

    cdef uint32_t end(self, void* state, uint64_t* values, uint32_t* estimated) noexcept:
        return 0

    cdef void discard(self, void* state) noexcept:
        pass
