"""Adds the rows of a table up by call path."""

from array import array

from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint64_t
from libc.stdlib cimport qsort

from otelprof.offline._span_table cimport FAILED, MEASURED, NO_ROW, UNFINISHED, Row, SpanTable


cdef class PathTotals:
    cdef readonly int32_t parent
    cdef readonly int32_t name
    cdef readonly int64_t calls
    cdef readonly int64_t errors
    cdef readonly int64_t unfinished
    cdef readonly object self_ns
    cdef readonly dict total_ns_by_origin
    cdef readonly object measured_rows

    def __cinit__(self, int32_t parent, int32_t name):
        self.parent, self.name, self.self_ns, self.total_ns_by_origin = parent, name, 0, {}
        self.measured_rows = array("i")


def add_up(SpanTable table not None, int64_t start=INT64_MIN, int64_t end=INT64_MAX):
    """Returns the totals of each path, parents first, and each name's durations in the order in which they began.

    Totals count only the time from `start` to `end`. Durations are whole.
    """
    cdef const int32_t[::1] order = table.by_start()
    cdef int64_t[::1] covered = covered_times(table, order, start, end)
    cdef int32_t[::1] path_of = array("i", [-1]) * table.count
    cdef list paths = [], climbed = [], durations = [array("q") for _ in table.names]
    cdef dict path_numbers = {}
    cdef int32_t position, index, above, path
    cdef int64_t inside
    cdef PathTotals totals
    cdef Row *row
    for position in range(table.count):
        above = index = order[position]
        while above != NO_ROW and path_of[above] < 0:  # a child may start before its parent
            climbed.append(above)
            above = table.rows[above].parent
        path = -1 if above == NO_ROW else path_of[above]
        while climbed:
            above = climbed.pop()
            key = <uint64_t>(path + 1) << 32 | table.rows[above].name
            path_of[above] = path_numbers.setdefault(key, len(paths))
            if path_of[above] == len(paths):
                paths.append(PathTotals(path, table.rows[above].name))
            path = path_of[above]

        row, totals = &table.rows[index], paths[path_of[index]]
        inside, origin = max(0, min(row.end, end) - max(row.start, start)), <object>table.origin(index)
        totals.calls += 1
        totals.errors += row.flags & FAILED != 0
        totals.unfinished += row.flags & UNFINISHED != 0
        totals.self_ns += inside - covered[index]
        totals.total_ns_by_origin[origin] = totals.total_ns_by_origin.get(origin, 0) + inside
        if row.flags & MEASURED:
            totals.measured_rows.append(index)
        durations[row.name].append(row.end - row.start)
    return paths, durations


cdef object covered_times(SpanTable table, const int32_t[::1] order, int64_t first, int64_t last):
    """For each row, how much of it lies under at least one child: children that overlap count once."""
    times = array("q", [0]) * table.count
    cdef int64_t[::1] covered = times
    cdef int64_t[::1] reached = array("q", [0]) * table.count
    cdef int32_t position
    cdef int64_t start, end
    cdef Row *child
    for position in range(table.count):
        reached[position] = max(table.rows[position].start, first)
    for position in range(table.count):
        child = &table.rows[order[position]]
        if child.parent != NO_ROW:
            start, end = max(child.start, reached[child.parent]), min(child.end, table.rows[child.parent].end, last)
            if end > start:
                covered[child.parent] += end - start
                reached[child.parent] = end
    return times


cdef int compare(const void *one, const void *other) noexcept nogil:
    return ((<int64_t *>one)[0] > (<int64_t *>other)[0]) - ((<int64_t *>one)[0] < (<int64_t *>other)[0])


def sort(int64_t[::1] values not None):
    if len(values):
        qsort(&values[0], len(values), sizeof(int64_t), compare)
