"""Chrome's format has no parents: what belongs to a slice follows from the times on its thread."""

from array import array
from collections.abc import Iterator, Sequence
from heapq import merge
from typing import TypeVar

Point = TypeVar("Point")


class Slices:
    """The slices of one thread, or of one async track."""

    __slots__ = ("_ends", "_rows", "_starts")

    def __init__(self) -> None:
        self._starts, self._ends, self._rows = array("q"), array("q"), array("i")

    def add(self, start: int, end: int, row: int) -> None:
        """Adds the slice that has this row in the table."""
        self._starts.append(start)
        self._ends.append(max(start, end))
        self._rows.append(row)

    def parents(self, *, loosely: bool = False) -> Iterator[tuple[int, int]]:
        """(parent, child) for each slice that lies wholly inside another or, if `loosely`, for its first half."""
        starts, ends = self._starts, self._ends
        enclosing: list[int] = []
        for index in self._order():
            end = (starts[index] + ends[index]) // 2 if loosely else ends[index]
            # One that only touches the end of a slice comes after it, unless both have no length.
            while enclosing and (
                ends[enclosing[-1]] < end or starts[enclosing[-1]] < ends[enclosing[-1]] == starts[index]
            ):
                enclosing.pop()
            if enclosing:
                yield self._rows[enclosing[-1]], self._rows[index]
            enclosing.append(index)

    def bind(self, points: Sequence[tuple[int, bool, Point]]) -> Iterator[tuple[int | None, Point]]:
        """For each (time, wants the next, point): the row of the innermost slice then, or of the next to begin."""
        if not points:
            return
        beginnings = ((self._starts[index], 1, index) for index in self._order())
        moments = sorted((time, 0 if wants_next else 2, index) for index, (time, wants_next, _) in enumerate(points))
        enclosing: list[int] = []
        waiting: list[int] = []
        for time, kind, index in merge(beginnings, moments, key=lambda step: step[:2]):
            if kind == 0:
                waiting.append(index)
            elif kind == 1:
                enclosing.append(index)
                yield from ((self._rows[index], points[point][2]) for point in waiting)
                waiting.clear()
            else:
                while enclosing and self._ends[enclosing[-1]] < time:
                    enclosing.pop()
                yield self._rows[enclosing[-1]] if enclosing else None, points[index][2]

    def _order(self) -> list[int]:
        """Of equal slices the later one is the outer, since slices are added as they end."""
        order = sorted(range(len(self._rows) - 1, -1, -1), key=self._ends.__getitem__, reverse=True)
        return sorted(order, key=self._starts.__getitem__)
