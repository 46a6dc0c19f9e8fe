"""A spool's memory: mapping it, reserving it step by step, and its tables of names and open regions."""

import os

cimport cython
from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.errno cimport ENOSPC, errno
from libc.stdint cimport uint32_t, uint64_t
from libc.string cimport memcpy
from posix.mman cimport (
    MAP_ANON, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap,
)
from posix.unistd cimport pread, pwrite

from otelprof._guest.descriptors cimport Descriptor
from otelprof._spool.layout cimport (
    BLOB_BYTES, HEADER_BYTES, MAX_NAMES, MAX_RECORD_BYTES, MAX_SLOTS, SINKS, SLOT_NAME_BYTES, SPOOL_MAGIC,
    SPOOL_VERSION, Blob, CounterEntry, Header, RegionEntry, RegionRecord, Slot, aligned, digest, fence_stores, fold,
    record_check, store_release,
)

from otelprof._spool.constants import OVERFLOW

cdef extern from "<sys/statvfs.h>" nogil:
    struct statvfs:
        unsigned long f_frsize, f_blocks, f_bavail
    int fstatvfs(int, statvfs*)

cdef enum:
    STEP = 16384
    ENOUGH_LEFT_FREE = 268435456

cdef char ZEROS[STEP]

assert sizeof(RegionRecord) == 64 and sizeof(Header) <= HEADER_BYTES


class DamagedSpool(Exception):
    pass


class NewerSpool(Exception):
    pass


cdef size_t _place(Area* area, size_t offset, size_t size) noexcept:
    area.data = <char*>offset  # until the memory is mapped
    area.size = (size + STEP - 1) // STEP * STEP
    return offset + area.size


cdef bint _has_space_to_spare(int fd, size_t size) noexcept:
    cdef statvfs space
    if fstatvfs(fd, &space) != 0:
        return True
    cdef uint64_t keep = min(<uint64_t>space.f_blocks * space.f_frsize // 2, <uint64_t>ENOUGH_LEFT_FREE)
    return <uint64_t>space.f_bavail * space.f_frsize >= keep + size


def has_space_to_spare(int fd, size_t size):
    """Whether `size` more bytes would leave half of the file system free, or 256 MB of a large one."""
    return _has_space_to_spare(fd, size)


@cython.final
cdef class Spool:
    """A mapped spool, made by `create` or `open`. It can grow only while its descriptor is open."""

    def __dealloc__(self):
        if self.memory != NULL:
            munmap(self.memory, self.size)
        PyMem_RawFree(self.free_slots)

    @staticmethod
    def create(Descriptor file, size_t buffer_bytes, uint32_t sinks, bytes resource):
        """A new spool in an empty file, or in anonymous memory (None)."""
        cdef Spool self = Spool.__new__(Spool)
        self.file = file
        cdef uint32_t page_shift = 16 if buffer_bytes >= 1 << 20 else 12
        cdef uint32_t page_limit = max(buffer_bytes >> page_shift, 2)
        cdef Area front
        self._lay_out(page_shift, page_limit)
        if file is not None:
            os.ftruncate(file.fileno(), self.size)
        self._map()
        front = Area(self.memory, self.regions.data - self.memory, 0)
        self.free_slots = <uint32_t*>PyMem_RawMalloc(MAX_SLOTS * sizeof(uint32_t))
        if self.free_slots == NULL:
            raise MemoryError
        if not (self.reserve(&front, front.size) and self.reserve(&self.pages, 2 << page_shift)):
            raise OSError(errno or ENOSPC, os.strerror(errno or ENOSPC))
        self.header.version = SPOOL_VERSION
        self.header.sinks = sinks
        self.header.page_shift = page_shift
        self.header.page_limit = page_limit
        self.header.blob_bytes = 8  # so that no blob is at 0
        self.header.resource = self.add_blob(resource, len(resource))
        cdef bytes overflow = OVERFLOW.encode()
        if not self.header.resource or self.add_region(overflow) == NULL or self.add_counter(overflow) == NULL:
            raise OSError(ENOSPC, os.strerror(ENOSPC))
        store_release(&self.header.magic, SPOOL_MAGIC)
        return self

    @staticmethod
    def open(Descriptor file not None):
        """Another process's spool. Nothing that is read from it is trusted."""
        cdef Spool self = Spool.__new__(Spool)
        cdef Header header
        self.is_foreign = True
        self.file = file
        cdef long size = pread(file.fileno(), &header, sizeof(header), 0)
        if size < 0:
            raise OSError(errno, os.strerror(errno))
        if size != sizeof(header) or header.magic != SPOOL_MAGIC:
            raise DamagedSpool("its header is missing")
        if header.version != SPOOL_VERSION:
            raise NewerSpool(f"it has format version {header.version}; upgrade otelprof to read it")
        if header.page_shift not in (12, 16) or not 2 <= header.page_limit <= 1 << 20 or header.sinks >> SINKS:
            raise DamagedSpool("its header is damaged")
        self._lay_out(header.page_shift, header.page_limit)
        if os.fstat(file.fileno()).st_size < self.size:
            os.ftruncate(file.fileno(), self.size)  # what was cut off then reads as zeros, not as SIGBUS
        self._map()
        self.pages.reserved = min((header.pages & 0xFFFFFF) << header.page_shift, self.pages.size)
        return self

    def after_fork_in_child(self):
        """Swaps the parent's memory for blank pages: inherited regions point into it, and must not keep it alive."""
        mmap(self.memory, self.size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANON | MAP_FIXED, -1, 0)

    cdef void _lay_out(self, uint32_t page_shift, uint32_t page_limit) noexcept:
        cdef Area front
        self.page_count = page_limit + (MAX_RECORD_BYTES >> page_shift) + 2
        cdef size_t offset = _place(&front, 0, HEADER_BYTES + self.page_count * sizeof(uint32_t))
        offset = _place(&self.regions, offset, (MAX_NAMES + 1) * sizeof(RegionEntry))
        offset = _place(&self.counters, offset, (MAX_NAMES + 1) * sizeof(CounterEntry))
        offset = _place(&self.slots, offset, MAX_SLOTS * sizeof(Slot))
        offset = _place(&self.blobs, offset, BLOB_BYTES)
        self.size = _place(&self.pages, offset, self.page_count << page_shift)

    cdef int _map(self) except -1:
        cdef int fd = -1 if self.file is None else self.file.fileno()
        cdef int flags = MAP_SHARED if fd >= 0 else MAP_PRIVATE | MAP_ANON
        cdef void* memory = mmap(NULL, self.size, PROT_READ | PROT_WRITE, flags, fd, 0)
        if memory == MAP_FAILED:
            raise OSError(errno, os.strerror(errno))
        self.memory = <char*>memory
        self.header = <Header*>memory
        self.page_table = <uint32_t*>(self.memory + HEADER_BYTES)
        self.regions.data = self.memory + <size_t>self.regions.data
        self.counters.data = self.memory + <size_t>self.counters.data
        self.slots.data = self.memory + <size_t>self.slots.data
        self.blobs.data = self.memory + <size_t>self.blobs.data
        self.pages.data = self.memory + <size_t>self.pages.data
        return 0

    cdef bint reserve(self, Area* area, size_t size) noexcept:
        """Writes zeros ahead of use: a full file system then gives an error here, and no SIGBUS later."""
        cdef size_t step, offset
        if size > area.size:
            return False
        while area.reserved < size:
            step = STEP - area.reserved % STEP
            offset = area.data - self.memory + area.reserved
            if self.file is not None and pwrite(self.file.get(), ZEROS, step, offset) != <long>step:
                return False
            area.reserved += step
        return True

    cdef bint has_space_to_spare(self, size_t size) noexcept:
        return self.file is None or _has_space_to_spare(self.file.get(), size)

    cdef uint32_t add_blob(self, const char* data, size_t size) noexcept:
        """Keeps bytes that many records share. Returns 0 if there is no room."""
        cdef uint64_t ref = self.header.blob_bytes
        cdef uint64_t end = aligned(ref + sizeof(Blob) + size)
        if not self.reserve(&self.blobs, end):
            return 0
        cdef Blob* blob = <Blob*>(self.blobs.data + ref)
        blob[0] = Blob(size, digest(fold(size + 1, data, size)))
        memcpy(blob + 1, data, size)
        store_release(&self.header.blob_bytes, end)
        return ref

    cdef const char* blob(self, uint64_t ref, size_t* size) noexcept nogil:
        """NULL if it is damaged. Reference 0 is empty."""
        size[0] = 0
        if ref == 0:
            return self.blobs.data
        if ref % 8 or ref > BLOB_BYTES - sizeof(Blob):
            return NULL
        cdef Blob* blob = <Blob*>(self.blobs.data + ref)
        if self.is_foreign and (
            blob.size > BLOB_BYTES - sizeof(Blob) - ref
            or blob.check != digest(fold(blob.size + 1, blob + 1, blob.size))
        ):
            return NULL
        size[0] = blob.size
        return <const char*>(blob + 1)

    cdef bytes blob_bytes(self, uint64_t ref):
        cdef size_t size
        cdef const char* data = self.blob(ref, &size)
        return data[:size] if ref and data != NULL else None

    cdef RegionEntry* add_region(self, bytes name) noexcept:
        return <RegionEntry*>self._add_entry(&self.regions, &self.header.regions, sizeof(RegionEntry), name)

    cdef CounterEntry* add_counter(self, bytes name) noexcept:
        return <CounterEntry*>self._add_entry(&self.counters, &self.header.counters, sizeof(CounterEntry), name)

    cdef char* _add_entry(self, Area* table, uint64_t* count, size_t size, bytes name) noexcept:
        """Both kinds of entry begin with their name. NULL if there is no room."""
        if count[0] > MAX_NAMES or not self.reserve(table, (count[0] + 1) * size):
            return NULL
        cdef char* entry = table.data + count[0] * size
        cdef uint32_t blob = self.add_blob(name, len(name))
        if not blob:
            return NULL
        memcpy(entry, &blob, sizeof(blob))
        store_release(count, count[0] + 1)
        return entry

    cdef Slot* open_slot(self, const RegionRecord* region, const char* name, size_t size) noexcept:
        """Notes an open region, for whoever finds this spool after a crash. NULL if there is no room."""
        cdef uint64_t index = self.header.slots
        if self.free_slot_count:
            self.free_slot_count -= 1
            index = self.free_slots[self.free_slot_count]
        elif self.reserve(&self.slots, (index + 1) * sizeof(Slot)):
            self.header.slots += 1
        else:
            self.header.untracked += 1
            return NULL
        cdef Slot* slot = <Slot*>self.slots.data + index
        if size > SLOT_NAME_BYTES:
            size = SLOT_NAME_BYTES
            while name[size] & 0xC0 == 0x80:  # not inside a character
                size -= 1
        slot.name_size = size
        if size:
            memcpy(slot.name, name, size)
        memcpy(&slot.region.site, &region.site, sizeof(RegionRecord) - sizeof(region.record))
        slot.region.end = 0
        slot.region.record.size = region.record.size
        slot.region.record.flags = region.record.flags
        slot.region.record.check = record_check(&region.record, sizeof(RegionRecord) - 8, name, size)
        fence_stores()
        slot.region.record.kind = region.record.kind
        return slot

    cdef void close_slot(self, Slot* slot) noexcept:
        if slot == NULL:
            self.header.untracked -= 1
            return
        fence_stores()
        slot.region.record.kind = 0
        self.free_slots[self.free_slot_count] = slot - <Slot*>self.slots.data
        self.free_slot_count += 1

    @property
    def resource(self):
        return self.blob_bytes(self.header.resource) or b""

    @property
    def is_superseded(self):
        return self.header.superseded != 0

    @property
    def flush_requests(self):
        return self.header.flush_requests

    def request_flush(self):
        self.header.flush_requests += 1

    def supersede(self):
        """Tells the owner, at its next region, that its run has a successor."""
        self.header.superseded = 1
