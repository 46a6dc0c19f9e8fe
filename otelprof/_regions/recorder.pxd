cimport cython
from cpython.object cimport PyObject
from libc.stdint cimport int64_t, uint32_t, uint64_t

from otelprof._regions.attributes cimport Limits
from otelprof._spool.layout cimport Header
from otelprof._regions.names cimport Names
from otelprof._spool.ring cimport Ring
from otelprof._spool.spool cimport Spool


@cython.final
cdef class Recorder:
    cdef readonly Ring ring
    cdef Spool spool
    cdef Header* header
    cdef Names names
    cdef Limits limits
    cdef readonly bint is_open
    cdef public bint paused
    cdef public bint terminating
    cdef readonly int64_t epoch_offset
    cdef public object pipeline
    cdef public int64_t threshold_ns
    cdef public object sampler
    cdef public bint follows_remote
    cdef bint has_ratio
    cdef uint64_t ratio
    cdef public object default_parent
    cdef public object on_start
    cdef public object observer
    cdef uint64_t id_state[2]
    cdef PyObject* newest_open  # each open region holds a reference to itself
    cdef tuple probe_names
    cdef uint32_t totalled_probes
    cdef dict open_sdk_spans
    cdef dict scopes


@cython.final
cdef class Process:
    cdef Recorder recorder
    cdef public bint may_join
    cdef public object join


cdef inline uint64_t next_id(uint64_t* state) noexcept:
    """SplitMix64: no value comes twice in 2**64."""
    state[0] += 0x9E3779B97F4A7C15ULL
    cdef uint64_t mixed = (state[0] ^ state[0] >> 30) * 0xBF58476D1CE4E5B9ULL
    mixed = (mixed ^ mixed >> 27) * 0x94D049BB133111EBULL
    return (mixed ^ mixed >> 31) or 1


cdef inline Recorder current_recorder(Process process):
    if process.recorder is None:
        if not process.may_join:
            return None
    elif process.recorder.is_open and not process.recorder.header.superseded:
        return process.recorder
    process.join()
    return process.recorder if process.recorder is not None and process.recorder.is_open else None
