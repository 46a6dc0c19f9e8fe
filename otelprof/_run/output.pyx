"""Appending to the one `.otlp` file that all the processes of a run share, so that a kill at any point is harmless.

Appends take turns under a file lock. Each first notes its extent in the ledger, so the next can cut off a torn one.
It also notes its intent in its spool, so that whoever adopts that spool can tell from the file whether it happened.
"""

cimport cython
from cpython.pythread cimport (
    WAIT_LOCK, PyThread_acquire_lock, PyThread_allocate_lock, PyThread_free_lock, PyThread_release_lock,
    PyThread_type_lock,
)
from libc.errno cimport EAGAIN, EINTR, EIO, ENOENT, ENOMEM, ETIMEDOUT, errno
from libc.stdint cimport int64_t, uint64_t
from posix.stat cimport fstat, struct_stat
from posix.unistd cimport close, ftruncate, pread, pwrite, usleep

from otelprof._spool.encoder cimport Batch, batch_free, batch_init, copy_records, encode_records
from otelprof._spool.layout cimport (
    FILE_SINK, OUTPUT_DELETED, WRITE_FAILED, Intent, Progress, Sink, fold, load_acquire, monotonic_ns, store_release,
)
from otelprof._spool.ring cimport Drain, Ring

cdef extern from "<sys/file.h>" nogil:
    int flock(int, int)
    enum:
        LOCK_EX, LOCK_NB, LOCK_UN

cdef enum:
    BATCH_BYTES = 1048576
    RECORD_BYTES = 262144
    DIGEST_BYTES = 4096
    LOCK_SECONDS = 30  # a process that is stopped in the middle of an append must not stop the others for good

cdef struct Extent:
    int64_t start
    int64_t end

cdef int64_t PROVISIONAL = 0x7FFFFFFFFFFFFFFF


cdef uint64_t _digest(const char* first, const char* last, size_t size) noexcept nogil:
    return fold(fold(0, first, size), last, size)


@cython.final
cdef class Output(Drain):
    """Takes over both descriptors. With no ledger (-1), the file itself is locked. With no file, `error` says why."""

    cdef int fd
    cdef int ledger
    cdef PyThread_type_lock mutex  # only ever held without the GIL, so no Python code can wait on its own thread
    cdef Batch batch
    cdef readonly int error  # of the latest append that failed; ENOENT if the file was deleted
    cdef bint is_stalled

    def __cinit__(self, int fd, int ledger, int error=0):
        self.fd, self.ledger, self.error = fd, ledger, error
        batch_init(&self.batch)
        self.mutex = PyThread_allocate_lock()
        if self.mutex == NULL:
            raise MemoryError

    def __dealloc__(self):
        self._close_descriptors()
        batch_free(&self.batch)
        if self.mutex != NULL:
            PyThread_free_lock(self.mutex)

    cdef void _close_descriptors(self) noexcept nogil:
        if self.fd >= 0:
            close(self.fd)
        if self.ledger >= 0:
            close(self.ledger)
        self.fd = self.ledger = -1

    cdef int _lock(self, int64_t* size) noexcept nogil:
        """Takes the file's lock and cuts off a torn append. Returns 0 or an errno."""
        cdef int64_t give_up = monotonic_ns() + (0 if self.is_stalled else <int64_t>LOCK_SECONDS * 1000000000)
        cdef struct_stat status
        cdef Extent last
        cdef int error = 0
        while flock(self.ledger if self.ledger >= 0 else self.fd, LOCK_EX | LOCK_NB) != 0 and errno == EAGAIN:
            if monotonic_ns() > give_up:
                self.is_stalled = True
                return ETIMEDOUT
            usleep(200)
        self.is_stalled = False
        if fstat(self.fd, &status) != 0:
            error = errno if self.fd >= 0 else self.error or ENOENT
        elif status.st_nlink == 0:
            error = ENOENT
        size[0] = status.st_size
        if not error and pread(self.ledger, &last, sizeof(last), 0) == sizeof(last) and last.start < size[0] < last.end:
            size[0] = last.start
            if ftruncate(self.fd, last.start) != 0:
                error = errno
        if error:
            self._unlock()
        return error

    cdef void _unlock(self) noexcept nogil:
        flock(self.ledger if self.ledger >= 0 else self.fd, LOCK_UN)

    cdef int _append(self, const char* data, size_t size, Sink* sink, bint is_provisional) noexcept nogil:
        cdef Extent extent
        cdef size_t done = 0, edge = min(size, <size_t>DIGEST_BYTES)
        cdef long written
        cdef int error = self._lock(&extent.start)
        if error:
            self.error = error
            return error
        extent.end = PROVISIONAL if is_provisional else extent.start + size
        pwrite(self.ledger, &extent, sizeof(extent), 0)
        if sink != NULL:
            sink.intent = Intent(0, extent.start, size, _digest(data, data + size - edge, edge))
            store_release(&sink.intent.commits, sink.commits + 1)
        while done < size and not error:
            written = pwrite(self.fd, data + done, size - done, extent.start + done)
            if written > 0:
                done += written
            elif written == 0 or errno != EINTR:
                self.error = error = errno if written else EIO
                ftruncate(self.fd, extent.start)
        self._unlock()
        return error

    cdef void _drain(self, Ring ring, bint only_one_batch) noexcept nogil:
        cdef uint64_t head = load_acquire(&ring.spool.header.head), start
        cdef Batch* batch = &self.batch
        cdef Progress* progress
        cdef int error
        PyThread_acquire_lock(self.mutex, WAIT_LOCK)
        while ring.readers[FILE_SINK].cursor < head:
            start = ring.readers[FILE_SINK].cursor
            copy_records(batch, ring, start, head, RECORD_BYTES)
            encode_records(batch, ring.spool, FILE_SINK, BATCH_BYTES)
            progress = ring.stage(FILE_SINK)
            progress.cursor = start + batch.consumed if batch.consumed else head
            progress.exported += batch.spans
            error = 0
            if batch.out.failed:
                self.error = error = ENOMEM
            elif batch.out.size:
                error = self._append(batch.out.data, batch.out.size, &ring.spool.header.sink[FILE_SINK], False)
            if error:
                progress = ring.stage(FILE_SINK)
                progress.cursor = start + batch.consumed if batch.consumed else head
                progress.dropped[OUTPUT_DELETED if error == ENOENT else WRITE_FAILED] += batch.spans
                progress.samples_dropped += batch.sample_count
            ring.commit(FILE_SINK)
            if only_one_batch:
                break
        if batch.records.capacity > 4 * BATCH_BYTES or batch.out.capacity > 4 * BATCH_BYTES:
            batch_free(batch)
        PyThread_release_lock(self.mutex)

    cdef void make_room(self, Ring ring) noexcept nogil:
        self._drain(ring, True)

    cdef bint _holds(self, const Intent* intent) noexcept nogil:
        cdef char first[DIGEST_BYTES]
        cdef char last[DIGEST_BYTES]
        cdef long edge = min(intent.size, <uint64_t>DIGEST_BYTES)
        cdef int64_t size
        if self._lock(&size):
            return False
        cdef bint holds = (
            pread(self.fd, first, edge, intent.offset) == edge
            and pread(self.fd, last, edge, intent.offset + intent.size - edge) == edge
            and _digest(first, last, edge) == intent.digest
        )
        self._unlock()
        return holds

    def take_over(self, Ring ring not None):
        """Becomes a dead process's drain, and commits its last append if that reached the file whole."""
        cdef Sink* sink = &ring.spool.header.sink[FILE_SINK]
        ring.drain = self
        with nogil:
            PyThread_acquire_lock(self.mutex, WAIT_LOCK)
            if sink.intent.commits == sink.commits + 1 and self._holds(&sink.intent):
                ring.commit(FILE_SINK)
            PyThread_release_lock(self.mutex)

    def drain(self, Ring ring not None):
        with nogil:
            self._drain(ring, False)

    def follow(self, Ring ring not None, double seconds):
        """Drains the ring whenever it has a backlog, for a while or until it is sealed, and never needs the GIL."""
        cdef int64_t until = monotonic_ns() + <int64_t>(seconds * 1e9)
        with nogil:
            while monotonic_ns() < until and not ring.is_sealed:
                ring.await_bell(FILE_SINK, max(0, until - monotonic_ns()) / 1e9)
                self._drain(ring, False)

    def append(self, bytes fields not None, bint provisional=False):
        """Appends whole fields; provisional ones stand only until the next append. Returns whether it could."""
        cdef const char* data = fields
        cdef size_t size = len(fields)
        cdef int error
        if provisional and self.ledger < 0:
            return False
        with nogil:
            PyThread_acquire_lock(self.mutex, WAIT_LOCK)
            error = self._append(data, size, NULL, provisional)
            PyThread_release_lock(self.mutex)
        return not error

    def close(self):
        with nogil:
            PyThread_acquire_lock(self.mutex, WAIT_LOCK)
            self._close_descriptors()
            batch_free(&self.batch)
            PyThread_release_lock(self.mutex)

    def after_fork_in_child(self):
        self._close_descriptors()
        batch_init(&self.batch)  # another thread may have been resizing these buffers, so they are not freed
