/* Reading what writers change, with no lock. A spool may be another process's, and may be damaged. */
#include "spool.h"

enum { READINGS = 4 };

uint64_t otelprof_stream_end(const SpoolMap *spool) {
    uint64_t head, end, readings = 0;
    do { /* records that move meanwhile are missed, never counted twice */
        end = head = load_acquire(&spool->header->head);
        for (size_t index = 0; index < entry_count(&spool->stages); index++) {
            const Stage *stage = entry_at(&spool->stages, index);
            end += staged_bytes(spool, stage, stage_tail(stage, head));
        }
    } while (load_acquire(&spool->header->head) != head && ++readings < READINGS);
    head = load_acquire(&spool->header->head);
    return end > head ? end : head;
}

void otelprof_read_counts(const SpoolMap *spool, Counts *counts) {
    const Header *header = spool->header;
    *counts = (Counts){.sampled_out = load_relaxed(&header->sampled_out),
                       .under_threshold = load_relaxed(&header->under_threshold),
                       .last_seen = load_relaxed(&header->last_seen)};
    for (int sink = 0; sink < SINKS; sink++)
        counts->recorded[sink] = load_relaxed(&header->sink[sink].recorded);
    for (size_t index = 0; index < entry_count(&spool->stages); index++) {
        const Counts *own = &((const Stage *)entry_at(&spool->stages, index))->counts;
        for (int sink = 0; sink < SINKS; sink++)
            counts->recorded[sink] += load_relaxed(&own->recorded[sink]);
        counts->sampled_out += load_relaxed(&own->sampled_out);
        counts->under_threshold += load_relaxed(&own->under_threshold);
        uint64_t seen = load_relaxed(&own->last_seen);
        counts->last_seen = seen > counts->last_seen ? seen : counts->last_seen;
    }
}

static void copy_words(void *copy, const void *source, size_t size) {
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word = load_acquire((const uint64_t *)((const char *)source + at));
        memcpy((char *)copy + at, &word, 8);
    }
}

void otelprof_read_region(const SpoolMap *spool, size_t index, RegionEntry *copy) {
    const RegionEntry *entry = entry_at(&spool->regions, index);
    copy_words(copy, entry, offsetof(RegionEntry, lock));
    for (int bucket = 0; bucket < BUCKETS; bucket++)
        if (copy->exemplars[bucket].span_id != load_acquire(&entry->exemplars[bucket].span_id))
            copy->exemplars[bucket].span_id = 0;
}

uint64_t otelprof_read_pair(const uint64_t *version, const void *pair, void *copy, size_t size) {
    uint64_t seen;
    do {
        seen = load_acquire(version);
        copy_words(copy, (const char *)pair + seen % 2 * size, size);
    } while (load_acquire(version) != seen);
    return seen;
}

bool otelprof_has_finished(const SpoolMap *spool, const Slot *slot) {
    uint64_t end = load_acquire(&slot->region.end), stage = end >> STAGE_SHIFT, position = end - (stage << STAGE_SHIFT);
    if (!position || stage > entry_count(&spool->stages))
        return false;
    const uint64_t *head = stage ? &((Stage *)entry_at(&spool->stages, stage - 1))->head : &spool->header->head;
    return position <= load_acquire(head);
}
