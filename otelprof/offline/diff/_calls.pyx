"""When each region's calls began and how long they took, and when each process ran."""

from array import array

from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t

from otelprof.offline._span_table cimport Row, SpanTable


def by_name(SpanTable table not None):
    """For each name, the starts and the durations of its calls, earliest first. No duration is under 1 ns."""
    cdef const int32_t[::1] order = table.by_start()
    cdef list starts = [array("q") for _ in table.names], durations = [array("q") for _ in table.names]
    cdef int32_t position
    cdef Row *row
    for position in range(table.count):
        row = &table.rows[order[position]]
        starts[row.name].append(row.start)
        durations[row.name].append(max(row.end - row.start, 1))
    return list(zip(starts, durations))


def extents(SpanTable table not None, int origins):
    """For each origin, its first and its last time. The last is the earlier if it has no spans."""
    cdef int64_t[::1] first = array("q", [INT64_MAX]) * origins, last = array("q", [INT64_MIN]) * origins
    cdef int32_t index, origin
    for index in range(table.count):
        origin = table.origin(index)
        first[origin] = min(first[origin], table.rows[index].start)
        last[origin] = max(last[origin], table.rows[index].end)
    return list(zip(first, last))
