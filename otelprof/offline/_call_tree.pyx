"""Adds the rows of a table up by call path."""

from array import array

from libc.stdint cimport INT64_MAX, INT64_MIN, int32_t, int64_t, uint32_t, uint64_t
from libc.stdlib cimport qsort

from otelprof.offline._span_table cimport FAILED, MEASURED, NO_ROW, UNFINISHED, Row, SpanTable


cdef class PathTotals:
    """The sums over the calls of one path. `parent` is a place among the paths, and `name` among the names."""

    cdef readonly int32_t parent
    cdef readonly int32_t name
    cdef readonly int64_t calls
    cdef readonly int64_t errors
    cdef readonly int64_t unfinished
    cdef readonly object self_ns
    cdef readonly dict total_ns_by_origin
    cdef readonly object measured_rows
    # The latest calls, which have one origin. Sums can outgrow 64 bits, but Python's integers are slow to add to.
    cdef uint32_t origin
    cdef int64_t recent_total
    cdef int64_t recent_self

    def __cinit__(self, int32_t parent, int32_t name):
        self.parent, self.name, self.self_ns, self.total_ns_by_origin = parent, name, 0, {}
        self.measured_rows = array("i")

    cdef int add(self, uint32_t origin, int64_t total, int64_t covered) except -1:
        if self.calls and (origin != self.origin or total > INT64_MAX - self.recent_total):
            self.carry()
        self.origin = origin
        self.calls += 1
        self.recent_total += total
        self.recent_self += total - covered
        return 0

    cdef int carry(self) except -1:
        self.total_ns_by_origin[self.origin] = self.total_ns_by_origin.get(self.origin, 0) + self.recent_total
        self.self_ns += self.recent_self
        self.recent_total = self.recent_self = 0
        return 0


def add_up(SpanTable table not None, int64_t start=INT64_MIN, int64_t end=INT64_MAX):
    """Returns the totals of each path, parents first, and each name's durations in the order in which they began.

    Totals count only the time from `start` to `end`. Durations are whole.
    """
    cdef const int32_t[::1] order = table.by_start()
    cdef int64_t[::1] covered = covered_times(table, order, start, end)
    cdef int32_t[::1] path_of = array("i", [-1]) * table.count
    cdef list paths = find_paths(table, order, path_of)
    cdef int32_t index
    cdef PathTotals totals
    cdef Row *row
    for index in range(table.count):  # as they are stored, which keeps an origin's rows together
        row, totals = &table.rows[index], paths[path_of[index]]
        totals.add(table.origin(index), max(0, min(row.end, end) - max(row.start, start)), covered[index])
        totals.errors += row.flags & FAILED != 0
        totals.unfinished += row.flags & UNFINISHED != 0
        if row.flags & MEASURED:
            totals.measured_rows.append(index)
    for totals in paths:
        totals.carry()
    covered = path_of = None
    return paths, durations_by_name(table, order)


cdef list find_paths(SpanTable table, const int32_t[::1] order, int32_t[::1] path_of):
    """Returns the paths in the order in which they were first called, and sets each row's place among them."""
    cdef list paths = [], climbed = []
    cdef dict path_numbers = {}
    cdef int32_t position, above, path
    for position in range(table.count):
        above = order[position]
        while above != NO_ROW and path_of[above] < 0:  # a child may start before its parent
            climbed.append(above)
            above = table.rows[above].parent
        path = -1 if above == NO_ROW else path_of[above]
        while climbed:
            above = climbed.pop()
            key = <uint64_t>(path + 1) * <uint64_t>len(table.names) + table.rows[above].name
            path_of[above] = path_numbers.setdefault(key, len(paths))
            if path_of[above] == len(paths):
                paths.append(PathTotals(path, table.rows[above].name))
            path = path_of[above]
    return paths


cdef list durations_by_name(SpanTable table, const int32_t[::1] order):
    cdef list durations = [array("q") for _ in table.names]
    cdef int32_t position
    cdef Row *row
    for position in range(table.count):
        row = &table.rows[order[position]]
        durations[row.name].append(row.end - row.start)
    return durations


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
    """Sorts an array of 64-bit integers in place."""
    if len(values):
        qsort(&values[0], len(values), sizeof(int64_t), compare)
