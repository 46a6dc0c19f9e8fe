"""The stream of records in a spool, and how far each sink has read it.

The stream is cut into pages, and a table says which page of memory holds each. A page is reused as soon as every sink
is past it, so the ring takes only as much memory as its largest backlog. The GIL serialises the writers.
"""

cimport cython
from libc.stdint cimport uint64_t
from libc.string cimport memcpy, strncmp, strncpy

from otelprof._guest.forks cimport begin_waiting, end_waiting
from otelprof._guest.wakeup cimport Wakeup
from otelprof._spool.layout cimport (
    BUFFER_FULL, FILE_SINK, MAX_RECORD_BYTES, OTHER, REASON_BYTES, REASONS, SINKS, Header, Progress, Record,
    RegionRecord, Sink, Slot, aligned, is_span_for, load_acquire, monotonic_ns, record_check, store_release,
)
from otelprof._spool.spool cimport Spool

from otelprof._spool.spool import DamagedSpool

cdef enum:
    WAKE_BYTES = 262144

cdef double HEARTBEAT_SECONDS = 0.1

FILE, OTLP, PROCESSORS = range(SINKS)
SINK_NAMES = ("file", "otlp", "processors")
FIRST_REASONS = (b"buffer_full", b"too_large", b"write_failed", b"output_deleted", b"damaged", b"other")


cdef class Drain:
    """Writes a ring's next batch to the file. It is urgent if one of the program's threads is waiting for room."""

    cdef void write_batch(self, Ring ring, bint is_urgent) noexcept nogil:
        pass


@cython.final
cdef class Ring:
    """Appends to a spool and keeps each sink's cursor, for the spool's owner or for whoever adopted it."""

    def __cinit__(self, Spool spool not None):
        cdef Header* header = spool.header
        cdef uint64_t mapped = header.pages >> 24, held = header.pages & 0xFFFFFF
        cdef int sink
        self.spool = spool
        self.wakeups = tuple([Wakeup() for _ in range(SINKS)])
        if held > min(mapped, spool.page_count) or header.head % 8 or header.head > mapped << header.page_shift:
            raise DamagedSpool("its header is damaged")
        cdef uint64_t oldest = (mapped - held) << header.page_shift
        if oldest > header.head:
            raise DamagedSpool("its header is damaged")
        for index, reason in enumerate(FIRST_REASONS):
            strncpy(header.reasons[<int>index], reason, REASON_BYTES)
        for sink in range(SINKS):
            self.readers[sink].cursor = self.readers[sink].taken = max(
                oldest, min(header.head, aligned(header.sink[sink].progress[header.sink[sink].commits % 2].cursor))
            )

    cdef bint append(self, Record* record, size_t fixed, const char* tail, size_t size, Slot* closes) noexcept:
        """False if the record cannot be held. Releases the GIL while a full ring is drained, and runs no Python."""
        cdef Header* header = self.spool.header
        cdef size_t stride = aligned(fixed + size)
        cdef int sink
        if stride > MAX_RECORD_BYTES or self.is_sealed:
            return False
        record.size = fixed + size
        if fixed == sizeof(RegionRecord):  # a known size is summed, and copied below, without a loop
            record.check = record_check(record, sizeof(RegionRecord), tail, size)
        else:
            record.check = record_check(record, fixed, tail, size)
        if stride <= self.left_in_page:
            if fixed == sizeof(RegionRecord):
                memcpy(self.next_byte, record, sizeof(RegionRecord))
            else:
                memcpy(self.next_byte, record, fixed)
            if size:
                memcpy(self.next_byte + fixed, tail, size)
            self.next_byte += stride
            self.left_in_page -= stride
        elif self._make_room(stride):
            self._copy_in(header.head, <char*>record, fixed)
            self._copy_in(header.head + fixed, tail, size)
            self.next_byte = self._address(header.head + stride - 1, &self.left_in_page) + 1
            self.left_in_page -= 1
        else:
            return False
        if closes != NULL:
            closes.region.end = header.head + stride
        store_release(&header.head, header.head + stride)
        for sink in range(SINKS):
            header.sink[sink].recorded += is_span_for(record, sink)
        return True

    cdef void refuse(self, const Record* record) noexcept:
        """Counts a span that `append` could not hold."""
        cdef int sink
        for sink in range(SINKS):
            if is_span_for(record, sink) and not self.is_sealed:
                self.spool.header.sink[sink].recorded += 1
                self.spool.header.sink[sink].refused += 1

    cdef bint _make_room(self, size_t size) noexcept:
        cdef Spool spool = self.spool
        cdef Header* header = spool.header
        cdef int shift = header.page_shift, sink
        cdef uint64_t limit = header.page_limit + ((size >> shift) + 2 if size >> shift else 0)
        cdef uint64_t worth_waking = min(<uint64_t>WAKE_BYTES, limit << shift >> 2)
        cdef uint64_t mapped, held, oldest_end
        while not self.is_sealed:
            mapped, held = header.pages >> 24, header.pages & 0xFFFFFF
            if header.head + size <= mapped << shift:
                for sink in range(SINKS):
                    if header.sinks & 1 << sink and header.head - self.readers[sink].cursor >= worth_waking:
                        (<Wakeup>self.wakeups[sink]).notify()
                return True
            oldest_end = (mapped - held + 1) << shift
            if held and oldest_end <= self._oldest_cursor():
                spool.page_table[mapped % spool.page_count] = spool.page_table[(mapped - held) % spool.page_count]
                store_release(&header.pages, (mapped + 1) << 24 | held)
            elif (
                held < limit
                and (held < 2 or spool.has_space_to_spare(1 << shift))
                and spool.reserve(&spool.pages, (held + 1) << shift)
            ):
                spool.page_table[mapped % spool.page_count] = held
                store_release(&header.pages, (mapped + 1) << 24 | held + 1)
            elif oldest_end > header.head:
                return False
            elif header.sinks & 1 << FILE_SINK and load_acquire(&self.readers[FILE_SINK].cursor) < oldest_end:
                if self.drain is None:
                    return False
                drain = self.drain
                self.blocked_writers += 1
                with nogil:
                    drain.write_batch(self, True)
                self.blocked_writers -= 1
            else:
                for sink in range(FILE_SINK + 1, SINKS):
                    if header.sinks & 1 << sink and self.readers[sink].cursor < oldest_end:
                        self._evict(sink, oldest_end)
        return False

    cdef uint64_t _oldest_cursor(self) noexcept:
        cdef uint64_t oldest = self.spool.header.head
        cdef int sink
        for sink in range(SINKS):
            if self.spool.header.sinks & 1 << sink:
                oldest = min(oldest, load_acquire(&self.readers[sink].cursor))
        return oldest

    cdef void _evict(self, int sink, uint64_t until) noexcept:
        """Drops a slow sink's oldest spans. Children end before their parents, so this makes the fewest orphans."""
        cdef Progress* progress = self.stage(sink)
        progress.cursor = max(self.readers[sink].cursor, self.readers[sink].taken)
        progress.dropped[BUFFER_FULL] += self._count_spans(sink, &progress.cursor, until)
        self.commit(sink)

    cdef uint64_t _count_spans(self, int sink, uint64_t* position, uint64_t until) noexcept:
        """Moves `position` on by whole records until it has reached `until`, and counts the sink's spans among them."""
        cdef uint64_t spans = 0
        cdef Record record
        while position[0] < until:
            self.copy_out(position[0], <char*>&record, sizeof(record))
            spans += is_span_for(&record, sink)
            position[0] = min(self.spool.header.head, position[0] + max(aligned(record.size), 8))
        return spans

    cdef char* _address(self, uint64_t position, size_t* left) noexcept nogil:
        cdef int shift = self.spool.header.page_shift
        cdef uint64_t page = self.spool.page_table[(position >> shift) % self.spool.page_count]
        cdef size_t offset = position & ((1 << shift) - 1)
        left[0] = (1 << shift) - offset
        return self.spool.pages.data + (page % self.spool.page_count << shift) + offset

    cdef void _copy_in(self, uint64_t position, const char* data, size_t size) noexcept:
        cdef size_t done = 0, left
        while done < size:
            page = self._address(position + done, &left)
            left = min(left, size - done)
            memcpy(page, data + done, left)
            done += left

    cdef void copy_out(self, uint64_t position, char* data, size_t size) noexcept nogil:
        cdef size_t done = 0, left
        while done < size:
            page = self._address(position + done, &left)
            left = min(left, size - done)
            memcpy(data + done, page, left)
            done += left

    cdef Progress* stage(self, int sink) noexcept nogil:
        """A copy of the sink's progress to change. One store in `commit` makes all the changes true together."""
        cdef Sink* state = &self.spool.header.sink[sink]
        store_release(&state.intent.commits, 0)
        state.progress[(state.commits + 1) % 2] = state.progress[state.commits % 2]
        return &state.progress[(state.commits + 1) % 2]

    cdef void commit(self, int sink) noexcept nogil:
        cdef Sink* state = &self.spool.header.sink[sink]
        store_release(&state.commits, state.commits + 1)
        store_release(
            &self.readers[sink].cursor,
            max(self.readers[sink].cursor, min(state.progress[state.commits % 2].cursor, self.spool.header.head)),
        )

    cpdef void mark_alive(self) noexcept nogil:
        if not self.is_sealed:
            self.spool.header.last_seen = monotonic_ns() + self.epoch_offset

    def tend(self, Wakeup has_begun not None):
        """Marks the owner alive and drains to the file, until the ring is sealed. The GIL cannot hold this up."""
        cdef Wakeup wakeup = self.wakeups[FILE_SINK]
        cdef Drain drain = self.drain
        cdef uint64_t head
        with nogil:
            begin_waiting()
            has_begun.notify()
            while not self.is_sealed:
                self.mark_alive()
                wakeup.sleep(HEARTBEAT_SECONDS)
                head = load_acquire(&self.spool.header.head)
                while drain is not None and load_acquire(&self.readers[FILE_SINK].cursor) < head:
                    drain.write_batch(self, False)
                    self.mark_alive()
            end_waiting()

    def wake(self, int sink):
        self.wakeups[sink].notify()

    def wait(self, int sink, double seconds):
        """Sleeps until the sink's backlog is worth a batch, or until `wake`. False if neither came."""
        return self.wakeups[sink].wait(seconds)

    def feeds(self, int sink):
        return self.spool.header.sinks & 1 << sink != 0

    @property
    def head(self):
        return self.spool.header.head

    def cursor(self, int sink):
        return load_acquire(&self.readers[sink].cursor)

    def has_spans_for(self, int sink):
        cdef uint64_t position = self.readers[sink].cursor
        return self._count_spans(sink, &position, self.spool.header.head) > 0

    def settle(self, int sink, uint64_t spans, dropped):
        """Commits the batch that was last taken for a sink other than the file."""
        counts = [(_reason_index(self.spool.header, reason), count) for reason, count in dropped.items() if count]
        if self.readers[sink].is_written_off:
            return
        cdef Progress* progress = self.stage(sink)
        progress.cursor = max(self.readers[sink].cursor, self.readers[sink].taken)
        for index, count in counts:
            progress.dropped[<int>index] += min(<uint64_t>count, spans)
            spans -= min(<uint64_t>count, spans)
        progress.exported += spans
        self.commit(sink)

    def write_off(self, int sink, reason, bint keep_backlog=False):
        """Counts all that the sink has not settled as lost; with `keep_backlog`, only what the ring no longer holds."""
        cdef int index = _reason_index(self.spool.header, reason)
        cdef Sink* state = &self.spool.header.sink[sink]
        cdef Progress* progress = self.stage(sink)
        cdef uint64_t settled = progress.exported + state.refused
        cdef uint64_t position = self.readers[sink].cursor
        if keep_backlog:
            settled += self._count_spans(sink, &position, self.spool.header.head)
        else:
            progress.cursor = self.spool.header.head
        for known in range(REASONS):
            settled += progress.dropped[known]
        # A kill between publishing a record and counting it leaves the count one short.
        state.recorded = max(state.recorded, settled)
        progress.dropped[index] += state.recorded - settled
        self.commit(sink)
        self.readers[sink].is_written_off = True

    def disown(self):
        """Another process will deliver the rest: a late answer must no longer be written into the spool."""
        for sink in range(SINKS):
            self.readers[sink].is_written_off = True

    def seal(self):
        """No record is taken after this."""
        self.is_sealed = True
        self.wake(FILE_SINK)


cdef int _reason_index(Header* header, str reason) except -1:
    cdef bytes name = reason.encode()[:REASON_BYTES - 1]
    cdef int index
    for index in range(REASONS):
        if not header.reasons[index][0]:
            strncpy(header.reasons[index], name, REASON_BYTES)
        if strncmp(header.reasons[index], name, REASON_BYTES) == 0:
            return index
    return OTHER
