"""Taking the records out of ftrace's per-CPU buffers."""

from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc, PyMem_RawRealloc
from cpython.ref cimport PyObject
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy
from posix.unistd cimport read

from otelprof._guest.descriptors cimport Descriptor


# As tracefs's events/header_page and events/header_event describe them, for a little-endian kernel.
cdef enum:
    DELTA_BITS = 27
    ABSOLUTE_BITS = 59
    LONG_RECORD = 0
    PADDING = 29
    TIME_EXTEND = 30
    TIME_STAMP = 31

cdef struct Page:
    uint64_t time
    unsigned long commit  # the data's size, under two flags

cdef struct Pages:
    char* data  # each page, and then the index of its CPU in 8 bytes
    size_t count
    size_t room


def read_records(list descriptors, size_t page_size, uint64_t until, size_t max_pages):
    """Reads each `trace_pipe_raw` until it is empty or has passed the time `until`, or for `max_pages` pages.

    Returns (time, index of the descriptor, record) for each record, and whether the kernel has overwritten any.
    """
    cdef Pages pages = Pages(NULL, 0, 0)
    cdef size_t cpus = len(descriptors), index
    cdef PyObject** sources = <PyObject**>PyMem_RawMalloc(cpus * sizeof(PyObject*) + 1)
    cdef char* page
    cdef bint missed = False
    records = []
    if sources == NULL:
        raise MemoryError
    try:
        for index in range(cpus):
            sources[index] = <PyObject*><Descriptor?>descriptors[index]
        # Beside a busy thread, each release of the GIL costs a switch interval: one release for all the reads.
        with nogil:
            for index in range(cpus):
                read_cpu(&pages, sources[index], index, page_size, until, max_pages)
        for index in range(pages.count):
            page = pages.data + index * (page_size + 8)
            missed |= ((<Page*>page).commit >> 31) & 1
            split(page, page_size, (<uint64_t*>(page + page_size))[0], records)
    finally:
        PyMem_RawFree(sources)
        PyMem_RawFree(pages.data)
    return records, missed


cdef void read_cpu(
    Pages* pages, PyObject* source, size_t cpu, size_t size, uint64_t until, size_t limit
) noexcept nogil:
    cdef char* page
    cdef void* grown
    while limit > 0:
        if pages.count == pages.room:
            grown = PyMem_RawRealloc(pages.data, (2 * pages.room + 8) * (size + 8))
            if grown == NULL:
                return
            pages.data = <char*>grown
            pages.room = 2 * pages.room + 8
        page = pages.data + pages.count * (size + 8)
        if read((<Descriptor>source).get(), page, size) != <ssize_t>size:
            return
        (<uint64_t*>(page + size))[0] = cpu
        pages.count += 1
        limit -= 1
        # With system calls traced, every read makes more to read.
        if (<Page*>page).time >= until:
            return


cdef split(const char* page, size_t page_size, object cpu, list records):
    cdef uint64_t time = (<Page*>page).time, wide
    cdef size_t at = sizeof(uint64_t) + sizeof(unsigned long)
    cdef size_t end = min(page_size, at + ((<Page*>page).commit & ((1 << DELTA_BITS) - 1)))
    cdef size_t size
    cdef uint32_t[2] words
    cdef uint32_t kind, delta
    while at + sizeof(words) <= end:
        memcpy(words, page + at, sizeof(words))
        kind, delta = words[0] & 31, words[0] >> 5
        if kind == TIME_EXTEND or kind == TIME_STAMP:
            wide = (<uint64_t>words[1] << DELTA_BITS) | delta
            time = time + wide if kind == TIME_EXTEND else (time >> ABSOLUTE_BITS << ABSOLUTE_BITS) | wide
            at += 8
            continue
        # The size of what follows the first word. Where the second word gives it, it counts that word too.
        size = words[1] if kind == LONG_RECORD or kind == PADDING else 4 * kind
        if (kind == PADDING and delta == 0) or size < 4 or size > end - at - 4:
            return
        time += delta
        if kind != PADDING:
            records.append((time, cpu, page[at + (8 if kind == LONG_RECORD else 4):at + 4 + size]))
        at += 4 + size
