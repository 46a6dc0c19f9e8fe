# The bytes of a spool. It holds offsets, never pointers, so that another process can read it after its owner died.
# Any change here needs a new SPOOL_VERSION, and a way to read the old one.
#
#   Header | page table | RegionEntry[] | CounterEntry[] | Slot[] | blobs | pages of the ring

from libc.stdint cimport int64_t, uint8_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memcpy
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from *:
    """
    #define load_acquire(p) __atomic_load_n(p, __ATOMIC_ACQUIRE)
    #define store_release(p, v) __atomic_store_n(p, v, __ATOMIC_RELEASE)
    #define fence_stores() __atomic_thread_fence(__ATOMIC_RELEASE)
    #define fence_loads() __atomic_thread_fence(__ATOMIC_ACQUIRE)
    #define SPOOL_MAGIC 0x666f72706c65746fULL
    """
    uint64_t load_acquire(uint64_t*) nogil
    void store_release(uint64_t*, uint64_t) nogil
    void fence_stores() nogil
    void fence_loads() nogil
    const uint64_t SPOOL_MAGIC

cdef enum:
    SPOOL_VERSION = 1
    HEADER_BYTES = 4096
    MAX_NAMES = 2000  # of regions, and of counters; entry 0 takes the rest
    MAX_SLOTS = 65536
    BLOB_BYTES = 8388608
    MAX_RECORD_BYTES = 16777216
    BUCKETS = 28
    PROBE_VALUES = 32
    REASONS = 24
    REASON_BYTES = 32
    SLOT_NAME_BYTES = 127

cdef enum:
    FILE_SINK = 0
    OTLP_SINK = 1
    PROCESSOR_SINK = 2
    SINKS = 3

cdef enum:  # the first reasons for a loss; sinks add their own after these
    BUFFER_FULL = 0
    TOO_LARGE = 1
    WRITE_FAILED = 2
    OUTPUT_DELETED = 3
    DAMAGED = 4
    OTHER = 5

cdef enum:
    REGION_RECORD = 1  # RegionRecord, then more Span fields
    COUNTER_RECORD = 2  # CounterRecord, then its name if that has no blob
    SPAN_RECORD = 3  # SpanRecord, the scope's fields of a ScopeSpans, then a whole Span
    FIELD_RECORD = 4  # Record, then a top-level field of the file

cdef enum:  # Record.flags
    SKIP_SINKS = 7  # bit i: not for sink i
    SPAN_KIND_SHIFT = 3  # three bits
    REMOTE_PARENT = 64
    INTEGER_VALUE = 128  # of a counter
    HAS_RANDOM_TRACE_ID = 128  # of a region

cdef struct Record:
    uint32_t size  # the next record starts at the next multiple of 8
    uint8_t kind
    uint8_t flags
    uint16_t check

cdef struct RegionRecord:
    Record record
    uint32_t site  # blobs of Span fields, or 0
    uint32_t thread
    uint64_t trace_high
    uint64_t trace_low
    uint64_t span_id
    uint64_t parent_id
    uint64_t start
    uint64_t end

cdef struct CounterRecord:
    Record record
    uint64_t name
    uint64_t time
    uint64_t bits

cdef struct SpanRecord:
    Record record
    uint64_t scope_size

cdef struct Slot:  # an open region; free while its record's kind is 0
    RegionRecord region  # `end` is 0, or the ring position after its finished record: closed once the head is there
    uint8_t name_size  # for a name that has no blob
    char name[SLOT_NAME_BYTES]

cdef struct Blob:
    uint32_t size
    uint32_t check

cdef struct ExemplarEntry:
    uint64_t span_id  # 0 while the rest is being written
    uint64_t trace_high
    uint64_t trace_low
    uint64_t time
    uint64_t duration

cdef struct RegionEntry:
    uint32_t name
    uint32_t probes_seen
    uint64_t errors
    uint64_t sum
    uint64_t buckets[BUCKETS]
    ExemplarEntry exemplars[BUCKETS]
    uint64_t probes[PROBE_VALUES]

cdef struct CounterEntry:
    uint64_t name
    uint64_t updates  # sample[updates % 2] is whole
    CounterRecord sample[2]

cdef struct Progress:
    uint64_t cursor
    uint64_t exported
    uint64_t dropped[REASONS]
    uint64_t samples_dropped

cdef struct Intent:  # an append to the output that may or may not have happened
    uint64_t commits  # it stands while this is one ahead of Sink.commits
    uint64_t offset
    uint64_t size
    uint64_t digest

cdef struct Sink:
    uint64_t recorded
    uint64_t refused  # too large for the ring
    uint64_t commits  # progress[commits % 2] is whole
    Progress progress[2]
    Intent intent

cdef struct Header:
    uint64_t magic
    uint32_t version
    uint32_t sinks  # bit i: sink i is fed
    uint32_t page_shift
    uint32_t page_limit  # the buffer's size; only a record larger than a page takes more
    uint32_t resource  # blobs
    uint32_t probe_names
    uint64_t head
    uint64_t pages  # stream pages mapped so far << 24 | pages of memory; one word, so that a kill cannot split them
    uint64_t last_seen  # the latest time at which the owner is known to have lived
    uint64_t flush_requests  # these two are written by other processes
    uint64_t superseded
    uint64_t regions
    uint64_t counters
    uint64_t slots
    uint64_t blob_bytes
    uint64_t untracked  # open regions that found no slot
    uint64_t sampled_out
    uint64_t under_threshold
    Sink sink[SINKS]
    char reasons[REASONS][REASON_BYTES]


cdef inline uint64_t aligned(uint64_t size) noexcept nogil:
    return (size + 7) & ~(<uint64_t>7)


cdef inline int64_t monotonic_ns() noexcept nogil:
    cdef timespec now
    clock_gettime(CLOCK_MONOTONIC, &now)
    return <int64_t>now.tv_sec * 1000000000 + now.tv_nsec


cdef inline uint64_t fold(uint64_t total, const void* data, size_t size) noexcept nogil:
    """Finds damage, not forgery. Data may be folded piece by piece, if all but the last are whole words."""
    cdef const char* at = <const char*>data
    cdef uint64_t word
    cdef size_t i
    while size >= 8:
        memcpy(&word, at, 8)
        total = ((total << 7) | (total >> 57)) + word
        at += 8
        size -= 8
    for i in range(size):
        total = ((total << 7) | (total >> 57)) + <uint8_t>at[i]
    return total


cdef inline uint32_t digest(uint64_t total) noexcept nogil:
    return ((total ^ (total >> 32)) * 0x9E3779B97F4A7C15ULL) >> 32


cdef inline uint16_t record_check(const Record* record, size_t fixed, const char* tail, size_t size) noexcept nogil:
    cdef uint64_t total = (<uint64_t>record.size << 16) | (record.kind << 8) | record.flags
    return digest(fold(fold(total, record + 1, fixed - sizeof(Record)), tail, size)) >> 16


cdef inline bint is_span_for(const Record* record, int sink) noexcept nogil:
    return (record.kind == REGION_RECORD or record.kind == SPAN_RECORD) and not record.flags & (1 << sink)
