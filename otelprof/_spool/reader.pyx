"""Reading a spool's tables, while its owner writes them or after it died."""

from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy

from otelprof._spool.layout cimport (
    BUCKETS, INTEGER_VALUE, MAX_NAMES, MAX_SLOTS, PROBE_VALUES, REASON_BYTES, REASONS, REGION_RECORD, SINKS,
    SLOT_NAME_BYTES, TOO_LARGE, CounterEntry, CounterRecord, ExemplarEntry, Header, Progress, Record, RegionEntry,
    RegionRecord, Sink, Slot, aligned, fence_loads, load_acquire, record_check,
)
from otelprof._spool.ring cimport Ring
from otelprof._spool.spool cimport Spool
from otelprof._spool.wire cimport SPAN_NAME, Buffer, buffer_free, buffer_init, put_bytes, put_raw, take_bytes

# The Span field for the attribute otelprof.unfinished = true.
cdef bytes UNFINISHED = b"\x4a\x19\x0a\x13otelprof.unfinished\x12\x02\x10\x01"


cdef uint64_t _copy_whole(uint64_t* version, const char* pair, void* copy, size_t size) noexcept:
    """Copies the current half of a double buffer, again if its writer moved on meanwhile."""
    cdef uint64_t seen
    while True:
        seen = load_acquire(version)
        memcpy(copy, pair + seen % 2 * size, size)
        fence_loads()
        if load_acquire(version) == seen:
            return seen


def read_regions(Spool spool not None):
    """(name, buckets, sum, errors, exemplars by bucket, probe totals by name) for each name that has ended a region."""
    cdef RegionEntry* entry
    cdef ExemplarEntry exemplar
    cdef uint64_t index, span_id
    cdef int bucket
    probe_names = (spool.blob_bytes(spool.header.probe_names) or b"").decode().split("\n")[:PROBE_VALUES]
    regions = []
    for index in range(min(load_acquire(&spool.header.regions), MAX_NAMES + 1)):
        entry = <RegionEntry*>spool.regions.data + index
        name = spool.blob_bytes(entry.name)
        buckets = [entry.buckets[bucket] for bucket in range(BUCKETS)]
        if name is None or not any(buckets):
            continue
        exemplars = {}
        for bucket in range(BUCKETS):
            span_id = load_acquire(&entry.exemplars[bucket].span_id)
            exemplar = entry.exemplars[bucket]
            fence_loads()
            if span_id and span_id == load_acquire(&entry.exemplars[bucket].span_id):
                trace_id = <object>exemplar.trace_high << 64 | exemplar.trace_low
                exemplars[bucket] = (exemplar.time, exemplar.duration, trace_id, span_id)
        probes = {}
        for bit, probe in enumerate(probe_names):
            if entry.probes_seen >> <int>bit & 1:
                probes[probe] = entry.probes[<int>bit]
        regions.append((name.decode(), buckets, entry.sum, entry.errors, exemplars, probes))
    return regions


def read_counters(Spool spool not None):
    """(name, time, value) of each counter's latest sample."""
    cdef CounterEntry* entry
    cdef CounterRecord sample
    cdef uint64_t index
    counters = []
    for index in range(min(load_acquire(&spool.header.counters), MAX_NAMES + 1)):
        entry = <CounterEntry*>spool.counters.data + index
        name = spool.blob_bytes(entry.name)
        if name is None or not _copy_whole(&entry.updates, <char*>entry.sample, &sample, sizeof(sample)):
            continue
        if sample.record.flags & INTEGER_VALUE:
            counters.append((name.decode(), sample.time, <int64_t>sample.bits))
        else:
            counters.append((name.decode(), sample.time, (<double*>&sample.bits)[0]))
    return counters


def read_sinks(Spool spool not None):
    """(recorded, exported, dropped by reason, counter samples dropped, cursor) for each sink that is fed, by number."""
    cdef Header* header = spool.header
    cdef Progress progress
    cdef Sink* sink
    cdef int index, reason
    sinks = {}
    for index in range(SINKS):
        if not header.sinks & 1 << index:
            continue
        sink = &header.sink[index]
        _copy_whole(&sink.commits, <char*>sink.progress, &progress, sizeof(progress))
        progress.dropped[TOO_LARGE] += sink.refused
        dropped = {}
        for reason in range(REASONS):
            if progress.dropped[reason]:
                name = header.reasons[reason][:REASON_BYTES].partition(b"\0")[0]
                dropped[name.decode(errors="replace")] = progress.dropped[reason]
        sinks[index] = (sink.recorded, progress.exported, dropped, progress.samples_dropped, progress.cursor)
    return sinks


def read_filtered(Spool spool not None):
    return {"sampling": spool.header.sampled_out, "threshold": spool.header.under_threshold}


def read_head(Spool spool not None):
    return load_acquire(&spool.header.head)


cdef bint _as_unfinished(Slot* slot, Header* header, RegionRecord* region, Buffer* tail) noexcept:
    """The record that an open slot would have if its region ended now. False if it is free, closed or damaged."""
    region[0] = slot.region
    if region.record.kind != REGION_RECORD or 0 < region.end <= header.head or slot.name_size > SLOT_NAME_BYTES:
        return False
    if region.record.check != record_check(&region.record, sizeof(RegionRecord) - 8, slot.name, slot.name_size):
        return False
    region.end = max(region.start, header.last_seen)
    tail.size = 0
    if not region.site:
        put_bytes(tail, SPAN_NAME, slot.name, slot.name_size)
    put_raw(tail, <const char*>UNFINISHED, len(UNFINISHED))
    return True


def end_open_slots(Ring ring not None):
    """Records the regions that a dead process left open. A second call, even after a kill, adds none again."""
    cdef Header* header = ring.spool.header
    cdef Slot* slots = <Slot*>ring.spool.slots.data
    cdef uint64_t index, count = min(header.slots, MAX_SLOTS)
    cdef RegionRecord region
    cdef Buffer tail
    buffer_init(&tail)
    for index in range(count):
        if slots[index].region.end > header.head:  # its record was never published, and others will take its place
            slots[index].region.end = 0
    for index in range(count):
        if _as_unfinished(&slots[index], header, &region, &tail):
            if not ring.append(&region.record, sizeof(region), tail.data, tail.size, &slots[index]):
                ring.refuse(&region.record)
            slots[index].region.record.kind = 0
    for index in range(SINKS):
        header.sink[index].recorded += min(header.untracked, <uint64_t>1 << 32)
    header.untracked = 0
    buffer_free(&tail)


def open_records(Spool spool not None):
    """Records for the open regions, as unfinished, leaving them open."""
    cdef RegionRecord region
    cdef Buffer tail, records
    cdef uint64_t index, padding = 0
    buffer_init(&tail)
    buffer_init(&records)
    for index in range(min(spool.header.slots, MAX_SLOTS)):
        if _as_unfinished(<Slot*>spool.slots.data + index, spool.header, &region, &tail):
            region.record = Record(sizeof(region) + tail.size, REGION_RECORD, region.record.flags, 0)
            put_raw(&records, &region, sizeof(region))
            put_raw(&records, tail.data, tail.size)
            put_raw(&records, &padding, aligned(tail.size) - tail.size)
    buffer_free(&tail)
    return take_bytes(&records)
