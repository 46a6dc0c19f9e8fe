/* A spool's memory: mapping it, reserving it step by step, and its tables of blobs and names. */
#include "spool.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "writer.h"

enum { AREA_ALIGNMENT = 16384, SMALLEST_PAGE = 4096, ENOUGH_LEFT_FREE = 256 << 20, THREAD_BLOB_BYTES = 256 << 10 };

/* Upper bounds in nanoseconds, inclusive: 1, 2.5 and 5 in each decade from 1 us to 500 s. The last takes the rest. */
#define DECADE(ns) ns##ULL, ns##ULL * 5 / 2, ns##ULL * 5
const uint64_t otelprof_bucket_bounds[BUCKETS] = {
    DECADE(1000),      DECADE(10000),      DECADE(100000),      DECADE(1000000),      DECADE(10000000),
    DECADE(100000000), DECADE(1000000000), DECADE(10000000000), DECADE(100000000000), UINT64_MAX,
};

static char *place(SpoolMap *spool, size_t size) {
    uintptr_t start = (uintptr_t)spool->header + spool->size;
    spool->size += (size + AREA_ALIGNMENT - 1) / AREA_ALIGNMENT * AREA_ALIGNMENT;
    return (char *)start;
}

static Table place_table(SpoolMap *spool, size_t stride, size_t limit, size_t count_offset) {
    uint64_t *count = (uint64_t *)((uintptr_t)spool->header + count_offset);
    return (Table){.entries = place(spool, stride * limit), .stride = stride, .limit = limit, .count = count};
}

/* With no header yet, this only finds the size. */
static void lay_out(SpoolMap *spool, uint32_t version) {
    bool is_first = version == 1;
    spool->size = 0;
    spool->page_count = spool->page_limit + (MAX_RECORD_BYTES >> spool->page_shift) + 2;
    spool->page_table = (uint32_t *)((uintptr_t)spool->header + SPOOL_HEADER_BYTES);
    place(spool, SPOOL_HEADER_BYTES + spool->page_count * sizeof(uint32_t));
    spool->regions = place_table(spool, is_first ? offsetof(RegionEntry, lock) : sizeof(RegionEntry),
                                 is_first ? MAX_NAMES + 1 : MAX_REGION_ENTRIES, offsetof(Header, regions));
    spool->counters = place_table(spool, is_first ? offsetof(CounterEntry, labels) : sizeof(CounterEntry),
                                  is_first ? MAX_NAMES + 1 : MAX_ENTRIES, offsetof(Header, counters));
    spool->slots = place_table(spool, is_first ? offsetof(Slot, scope) : sizeof(Slot), MAX_SLOTS,
                               offsetof(Header, slots));
    spool->blobs = place(spool, BLOB_BYTES);
    spool->pages = place(spool, spool->page_count << spool->page_shift);
    spool->stages = place_table(spool, sizeof(Stage), is_first ? 0 : MAX_STAGES, offsetof(Header, stages));
    spool->stage_bytes = 1 << (spool->page_shift - 2);
    spool->staged = place(spool, spool->stages.limit * spool->stage_bytes);
    if (is_first) {
        spool->instruments.count = spool->stages.count; /* with a limit of 0 */
        return;
    }
    spool->instruments = place_table(spool, sizeof(InstrumentEntry), MAX_ENTRIES, offsetof(Header, instruments));
    spool->cells = place(spool, CELL_BYTES);
    spool->regions.labels_offset = offsetof(RegionEntry, labels);
    spool->counters.labels_offset = offsetof(CounterEntry, labels);
    spool->instruments.labels_offset = offsetof(InstrumentEntry, labels);
}

static int map(SpoolMap *spool, int file, const char *folder, uint32_t version) {
    struct stat status;
    struct rlimit limit;
    lay_out(spool, version);
    if (file >= 0 && !spool->is_foreign && !getrlimit(RLIMIT_FSIZE, &limit) && limit.rlim_cur < spool->size)
        return EFBIG; /* without the SIGXFSZ, which would end a native program */
    /* What was cut off a file then reads as zeros, not as SIGBUS. */
    if (file >= 0 && (fstat(file, &status) || ((size_t)status.st_size < spool->size && ftruncate(file, spool->size))))
        return errno;
    int sharing = file < 0 ? MAP_PRIVATE | MAP_ANON : MAP_SHARED;
    bool is_read_only = file >= 0 && (fcntl(file, F_GETFL) & O_ACCMODE) == O_RDONLY;
    void *memory = mmap(NULL, spool->size, PROT_READ | (is_read_only ? 0 : PROT_WRITE), sharing, file, 0);
    if (memory == MAP_FAILED)
        return errno;
    spool->header = memory;
    spool->folder = folder ? strdup(folder) : NULL;
    pthread_mutex_init(&spool->mutex, NULL);
    lay_out(spool, version);
    return 0;
}

/* What only the owner needs. It is mapped, since from the heap its many unused pages would stay resident. */
typedef struct Private {
    Index regions, counters, instruments;
    uint32_t free_slots[MAX_SLOTS];
} Private;

int otelprof_create(SpoolMap *spool, int file, const char *folder, size_t buffer_bytes, uint32_t sinks) {
    spool->page_shift = buffer_bytes >= 1 << 20 ? 16 : 12;
    spool->page_limit = buffer_bytes >> spool->page_shift > 2 ? buffer_bytes >> spool->page_shift : 2;
    int error = map(spool, file, folder, SPOOL_VERSION);
    if (error)
        return error;
    Private *private = mmap(NULL, sizeof *private, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON, -1, 0);
    if (private == MAP_FAILED)
        return ENOMEM;
    spool->regions.index = &private->regions;
    spool->counters.index = &private->counters;
    spool->instruments.index = &private->instruments;
    spool->free_slots = private->free_slots;
    Header *header = spool->header;
    if (!otelprof_reserve((char *)header, spool->regions.entries - (char *)header) ||
        !otelprof_reserve(spool->pages, 2 << spool->page_shift) || !otelprof_reserve(spool->blobs, 1) ||
        !otelprof_reserve(spool->cells, 1))
        return ENOSPC;
    header->version = SPOOL_VERSION;
    header->sinks = sinks;
    header->page_shift = spool->page_shift;
    header->page_limit = spool->page_limit;
    header->blob_bytes = 8; /* so that no blob is at 0 */
    header->cell_bytes = CACHE_LINE;
    ((Octave *)spool->cells)->exponent = UINT32_MAX; /* what an empty list leads to */
    char span_overflow[32];
    size_t size = snprintf(span_overflow, sizeof span_overflow, SPAN_MARK "%s", otelprof_overflow_name) - 1;
    if (otelprof_find_name(spool, &spool->regions, otelprof_overflow_name, size) != OVERFLOW_ENTRY ||
        otelprof_find_name(spool, &spool->regions, span_overflow, size + 1) != SPAN_OVERFLOW_ENTRY ||
        otelprof_find_name(spool, &spool->counters, otelprof_overflow_name, size) != OVERFLOW_ENTRY)
        return ENOSPC;
    store_release(&header->magic, SPOOL_MAGIC);
    return 0;
}

int otelprof_open(SpoolMap *spool, int file, const char *folder, const Header *checked) {
    spool->is_foreign = true;
    spool->page_shift = checked->page_shift;
    spool->page_limit = checked->page_limit;
    return map(spool, file, folder, checked->version);
}

void otelprof_blank(SpoolMap *spool) {
    store_release(&spool->is_sealed, true);
    mmap(spool->header, spool->size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_FIXED | MAP_NORESERVE, -1, 0);
}

void otelprof_close(SpoolMap *spool) {
    if (spool->header)
        munmap(spool->header, spool->size);
    for (Writer *writer = spool->writers, *older; writer; writer = older) {
        older = writer->older;
        free(writer);
    }
    if (spool->regions.index)
        munmap(spool->regions.index, sizeof(Private));
    free(spool->folder);
}

/* Whether `size` more bytes would leave half of the file system free, or 256 MB of a large one. */
bool otelprof_has_space_to_spare(const char *folder, size_t size) {
    struct statvfs space;
    if (!folder || statvfs(folder, &space))
        return true;
    uint64_t half = (uint64_t)space.f_blocks * space.f_frsize / 2;
    return (uint64_t)space.f_bavail * space.f_frsize >= (half < ENOUGH_LEFT_FREE ? half : ENOUGH_LEFT_FREE) + size;
}

/* Has the kernel write to each page that begins in this unused range. A full file system then gives an error here,
 * where our own first touch would raise SIGBUS; and unlike pwrite it needs no descriptor, which may get closed. */
bool otelprof_reserve(char *start, size_t size) {
    for (char *page = start + -(uintptr_t)start % SMALLEST_PAGE; page < start + size; page += SMALLEST_PAGE) {
        if (getrlimit(RLIMIT_CORE, (struct rlimit *)page))
            return false;
        memset(page, 0, sizeof(struct rlimit));
    }
    return true;
}

uint32_t otelprof_add_blob_locked(SpoolMap *spool, const char *data, size_t size, size_t limit) {
    uint64_t ref = spool->header->blob_bytes, end = aligned(ref + sizeof(Blob) + size);
    if (end > limit || !otelprof_reserve(spool->blobs + ref, end - ref))
        return 0;
    Blob *blob = (Blob *)(spool->blobs + ref);
    *blob = (Blob){size, digest(fold(size + 1, data, size))};
    memcpy(blob + 1, data, size);
    store_release(&spool->header->blob_bytes, end);
    return ref;
}

static uint32_t add_blob_within(SpoolMap *spool, const char *data, size_t size, size_t limit) {
    if (is_sealed(spool))
        return 0;
    pthread_mutex_lock(&spool->mutex);
    uint32_t ref = otelprof_add_blob_locked(spool, data, size, limit);
    pthread_mutex_unlock(&spool->mutex);
    return ref;
}

uint32_t otelprof_add_blob(SpoolMap *spool, const char *data, size_t size) {
    return add_blob_within(spool, data, size, BLOB_BYTES);
}

/* Half of the blobs are kept for the names that totals go by. */
uint32_t otelprof_add_site_blob(SpoolMap *spool, const char *data, size_t size) {
    return add_blob_within(spool, data, size, BLOB_BYTES / 2);
}

/* A program may start threads without end. */
uint32_t otelprof_add_thread_blob(SpoolMap *spool, const char *data, size_t size) {
    bool has_room = add_shared(&spool->thread_blob_bytes, aligned(sizeof(Blob) + size)) <= THREAD_BLOB_BYTES;
    return has_room ? otelprof_add_site_blob(spool, data, size) : 0;
}

const char *otelprof_blob(const SpoolMap *spool, uint64_t ref, size_t *size) {
    *size = 0;
    if (ref == 0)
        return spool->blobs;
    if (ref % 8 || ref > BLOB_BYTES - sizeof(Blob))
        return NULL;
    const Blob *blob = (const Blob *)(spool->blobs + ref);
    if (spool->is_foreign && (blob->size > BLOB_BYTES - sizeof(Blob) - ref ||
                              blob->check != digest(fold(blob->size + 1, blob + 1, blob->size))))
        return NULL;
    *size = blob->size;
    return (const char *)(blob + 1);
}

uint32_t otelprof_add_cells(SpoolMap *spool, size_t size) {
    if (is_sealed(spool))
        return 0;
    pthread_mutex_lock(&spool->mutex);
    uint64_t start = spool->header->cell_bytes, end = start + (size + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE;
    bool has_room = end <= CELL_BYTES && otelprof_reserve(spool->cells + start, end - start);
    if (has_room)
        store_release(&spool->header->cell_bytes, end);
    pthread_mutex_unlock(&spool->mutex);
    return has_room ? start : 0;
}
