"""Holds encoded spans: the latest in memory, the rest in a temporary file, so that attributes cost no memory."""

import tempfile

from cpython.buffer cimport PyBUF_READ, PyBUF_WRITE
from cpython.memoryview cimport PyMemoryView_FromMemory
from libc.string cimport memcpy

from otelprof._spool.wire cimport buffer_free, buffer_init, extend

cdef size_t TAIL_LIMIT = 32 << 20


cdef class SpanStore:
    """Records that are only ever appended, and are read by their offset and size."""

    def __cinit__(self):
        buffer_init(&self.tail)
        buffer_init(&self.straddling)
        buffer_init(&self.cache)

    def __dealloc__(self):
        buffer_free(&self.tail)
        buffer_free(&self.straddling)
        buffer_free(&self.cache)
        if self.file is not None:
            self.file.close()

    cdef int64_t append(self, View record) except -1:
        if self.tail.size > TAIL_LIMIT:
            self.spill()
        memcpy(extend(&self.tail, record.size), record.data, record.size)
        return self.spilled + self.tail.size - record.size

    cdef const char *read(self, int64_t offset, size_t size) except NULL:
        """The result is good until the next call to this store."""
        cdef int64_t block = offset // BLOCK_SIZE
        cdef int64_t base = block * BLOCK_SIZE
        cdef size_t slot = block % BLOCKS
        if offset >= self.spilled:
            return self.tail.data + (offset - self.spilled)
        if offset - base + size > BLOCK_SIZE or base + BLOCK_SIZE > self.spilled:
            self.straddling.size = 0
            self.fetch(extend(&self.straddling, size), offset, size)
            return self.straddling.data
        if self.cached[slot] != block + 1:
            self.fetch(self.cache.data + slot * BLOCK_SIZE, base, BLOCK_SIZE)
            self.cached[slot] = block + 1
        return self.cache.data + slot * BLOCK_SIZE + (offset - base)

    cdef int spill(self) except -1:
        try:
            if self.file is None:
                self.file = tempfile.TemporaryFile(buffering=512)
                extend(&self.cache, BLOCKS * BLOCK_SIZE)
            self.file.seek(self.spilled)
            self.file.write(PyMemoryView_FromMemory(self.tail.data, self.tail.size, PyBUF_READ))
            self.file.flush()
        except OSError as error:
            raise OSError(
                error.errno, f"{error.strerror}: a large trace needs temporary space; point TMPDIR at a roomier folder"
            ) from None
        self.spilled += self.tail.size
        self.tail.size = 0
        return 0

    cdef int fetch(self, char *into, int64_t offset, size_t size) except -1:
        self.file.seek(offset)
        self.file.readinto(PyMemoryView_FromMemory(into, size, PyBUF_WRITE))
        return 0
