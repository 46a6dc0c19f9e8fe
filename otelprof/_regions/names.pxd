cimport cython
from libc.stdint cimport uint32_t

from otelprof._regions.probe cimport ThreadProbe
from otelprof._spool.core cimport Writer
from otelprof._spool.spool cimport Spool


@cython.final
cdef class Source:
    cdef readonly str name
    cdef dict attributes


cdef class Shared:
    cdef dict attributes
    cdef bytes fields
    cdef uint32_t blob  # 0 if each record must carry the fields itself


@cython.final
cdef class Site(Shared):
    cdef str name
    cdef bytes utf8
    cdef str group
    cdef int totals  # the number of its entry, or -1
    cdef bint is_selected
    cdef object name_given  # the very objects by which it was last asked for
    cdef object group_given


@cython.final
cdef class Thread(Shared):
    cdef dict variables
    cdef object name_seen
    cdef Py_ssize_t name_position
    cdef ThreadProbe probe
    cdef Writer* writer
    cdef Spool writers_spool  # if the writer is this thread's alone
    cdef uint32_t id


@cython.final
cdef class Counter:
    cdef str name
    cdef bytes utf8
    cdef int latest  # the number of its entry
    cdef uint32_t blob
    cdef object unit  # as last written to the file


@cython.final
cdef class Names:
    cdef Spool spool
    cdef Writer* writer  # for every thread that has the GIL
    cdef object selector
    cdef object probe_factory
    cdef dict sites
    cdef dict grouped_sites
    cdef list recent_sites  # by the address of the name, which for a literal never changes
    cdef Py_ssize_t site_count
    cdef dict counters
    cdef object threads
    cdef Thread last_thread
    cdef unsigned long long last_thread_state

    cdef Site site(self, name, group)
    cdef Site _find_site(self, name, group)
    cdef Site new_site(self, name, group, dict attributes)
    cdef void find_totals(self, Site site) except *
    cdef Counter counter(self, name)
    cdef Thread thread(self)
    cdef Thread _find_thread(self)
