"""`trace_counter`, which writes a counter's samples to the spool."""

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.stdint cimport uint64_t

from otelprof._regions.attributes cimport clean_text
from otelprof._regions.names cimport Counter
from otelprof._regions.recorder cimport Process, Recorder, current_recorder
from otelprof._spool.core cimport otelprof_set_latest
from otelprof._spool.layout cimport COUNTER_RECORD, FILE_SINK, INTEGER_VALUE, CounterRecord, Record, monotonic_ns

from otelprof import _notices
from otelprof._regions import recorder as recorder_module

cdef Process process = recorder_module.process


def trace_counter(name, value):
    """Records an absolute value: a sample on the timeline, and the latest value of a gauge."""
    cdef Recorder recorder = current_recorder(process)
    cdef CounterRecord sample
    cdef double number
    cdef int overflow = 0
    if recorder is None or recorder.header.paused:
        return
    if type(value) is not float and type(value) is not int and (value := _as_number(name, value)) is None:
        return
    sample.record = Record(0, COUNTER_RECORD, INTEGER_VALUE, 0)
    if type(value) is int:
        sample.bits = PyLong_AsLongLongAndOverflow(value, &overflow)
        if overflow:
            value = float(value) if value.bit_length() < 1024 else overflow * float("inf")
    if type(value) is float:
        number = PyFloat_AS_DOUBLE(value)
        sample.record.flags, sample.bits = 0, (<uint64_t*>&number)[0]
    cdef Counter counter = recorder.names.counter(name)
    if not recorder.is_open:
        return
    sample.name, sample.time = counter.blob, monotonic_ns() + recorder.epoch_offset
    otelprof_set_latest(&recorder.spool.map, counter.latest, &sample)
    if recorder.header.sinks & 1 << FILE_SINK:
        recorder.write(&sample.record, sizeof(sample), counter.utf8, 0 if counter.blob else len(counter.utf8), NULL)
    if (observer := recorder.observer) is not None:
        observer.counter(counter.name, value)


cdef _as_number(name, value):
    try:
        if getattr(getattr(value, "dtype", None), "kind", "") == "b":  # older NumPy warns if one is used as an index
            return int(value)
        if not isinstance(value, (str, bytes, bytearray)):
            try:
                return int(value.__index__())
            except (AttributeError, TypeError):
                return float(value)
    except Exception:
        pass
    _notices.warn(f"trace_counter({clean_text(name)[:80]!r}) needs a number, not {type(value).__name__}; it is skipped")
