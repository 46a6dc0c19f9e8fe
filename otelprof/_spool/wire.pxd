# Writing protobuf. Nothing here needs the GIL.

from libc.stdint cimport uint32_t, uint64_t
from libc.stdlib cimport free, malloc, realloc
from libc.string cimport memcpy, memmove

cdef extern from *:
    """
    #if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
    #error "otelprof needs a little-endian machine"
    #endif
    """
    uint64_t big_endian "__builtin_bswap64"(uint64_t) nogil

cdef enum:
    VARINT = 0
    FIXED64 = 1
    DELIMITED = 2
    FIXED32 = 5

cdef enum:  # field numbers of OTLP's Span
    SPAN_TRACE_ID = 1
    SPAN_ID = 2
    SPAN_TRACE_STATE = 3
    SPAN_PARENT_ID = 4
    SPAN_NAME = 5
    SPAN_KIND = 6
    SPAN_START = 7
    SPAN_END = 8
    SPAN_ATTRIBUTES = 9
    SPAN_DROPPED_ATTRIBUTES = 10
    SPAN_EVENTS = 11
    SPAN_DROPPED_EVENTS = 12
    SPAN_LINKS = 13
    SPAN_DROPPED_LINKS = 14
    SPAN_STATUS = 15
    SPAN_FLAGS = 16

cdef enum:  # a top-level field of the .otlp file
    COUNTER_SAMPLES_FIELD = 1002

cdef struct Buffer:
    char* data
    size_t size
    size_t capacity
    char local[512]  # most spans fit, and then nothing is allocated; after a word, so that records in it are aligned
    bint failed  # out of memory: what it holds is of no use


cdef inline void buffer_init(Buffer* out) noexcept nogil:
    out.data = out.local
    out.size = 0
    out.capacity = sizeof(out.local)
    out.failed = False


cdef inline void buffer_free(Buffer* out) noexcept nogil:
    if out.data != out.local:
        free(out.data)
    buffer_init(out)


cdef inline bint _grow(Buffer* out, size_t more) noexcept nogil:
    cdef size_t capacity = max(out.size + more, out.capacity * 2)
    cdef bint was_local = out.data == out.local
    cdef char* data = <char*>(malloc(capacity) if was_local else realloc(out.data, capacity))
    if data == NULL:
        out.failed = True
        return False
    if was_local:
        memcpy(data, out.local, out.size)
    out.data = data
    out.capacity = capacity
    return True


cdef inline bint has_room(Buffer* out, size_t more) noexcept nogil:
    return out.size + more <= out.capacity or _grow(out, more)


cdef inline char* write_varint(char* at, uint64_t value) noexcept nogil:
    while value > 127:
        at[0] = <char>(value | 128)
        value >>= 7
        at += 1
    at[0] = <char>value
    return at + 1


cdef inline char* write_word(char* at, uint64_t value) noexcept nogil:
    memcpy(at, &value, 8)
    return at + 8


cdef inline size_t varint_size(uint64_t value) noexcept nogil:
    cdef size_t size = 1
    while value > 127:
        value >>= 7
        size += 1
    return size


cdef inline void put_raw(Buffer* out, const void* data, size_t size) noexcept nogil:
    if has_room(out, size):
        memcpy(out.data + out.size, data, size)
        out.size += size


cdef inline void _put_head(Buffer* out, uint32_t field, int wire_type, uint64_t value) noexcept nogil:
    if has_room(out, 15):
        out.size = write_varint(write_varint(out.data + out.size, field << 3 | wire_type), value) - out.data


cdef inline void put_varint(Buffer* out, uint32_t field, uint64_t value) noexcept nogil:
    _put_head(out, field, VARINT, value)


cdef inline void put_count(Buffer* out, uint32_t field, uint64_t value) noexcept nogil:
    if value:
        put_varint(out, field, value)


cdef inline void put_length(Buffer* out, uint32_t field, size_t size) noexcept nogil:
    _put_head(out, field, DELIMITED, size)


cdef inline void put_bytes(Buffer* out, uint32_t field, const void* data, size_t size) noexcept nogil:
    put_length(out, field, size)
    put_raw(out, data, size)


cdef inline void put_fixed64(Buffer* out, uint32_t field, uint64_t value) noexcept nogil:
    if has_room(out, 13):
        out.size = write_word(write_varint(out.data + out.size, field << 3 | FIXED64), value) - out.data


cdef inline void put_fixed32(Buffer* out, uint32_t field, uint32_t value) noexcept nogil:
    if has_room(out, 9):
        out.size = write_varint(out.data + out.size, field << 3 | FIXED32) - out.data
        put_raw(out, &value, 4)


cdef inline size_t open_message(Buffer* out, uint32_t field) noexcept nogil:
    """Starts a field of unknown length. Give the result to `close_message`."""
    put_length(out, field, 0)
    return out.size


cdef inline void close_message(Buffer* out, size_t start) noexcept nogil:
    cdef size_t size = out.size - start
    cdef size_t extra = varint_size(size) - 1
    if out.failed or not has_room(out, extra):
        return
    if extra:
        memmove(out.data + start + extra, out.data + start, size)
        out.size += extra
    write_varint(out.data + start - 1, size)


cdef inline uint32_t span_flags(uint32_t trace_flags, bint is_remote) noexcept nogil:
    """The `flags` of a Span or a Link: the W3C trace flags, and whether the parent or the linked span is remote."""
    return trace_flags & 0xFF | (0x300 if is_remote else 0x100)


cdef inline bytes take_bytes(Buffer* out):
    try:
        if out.failed:
            raise MemoryError
        return out.data[:out.size]
    finally:
        buffer_free(out)


cdef inline int check_memory(Buffer* out) except -1:
    if out.failed:
        raise MemoryError
    return 0


cdef inline char* extend(Buffer* out, size_t more) except NULL:
    """Adds `more` unset bytes, and returns where they start. It may move all that came before."""
    if not has_room(out, more):
        raise MemoryError
    out.size += more
    return out.data + out.size - more
