"""Tying the monotonic clock, which times regions, to the epoch."""

import time


def epoch_offset() -> int:
    """What to add to the monotonic clock to get the wall clock's time, from the tightest of a few readings."""
    readings = []
    for _ in range(5):
        before, wall, after = monotonic_ns(), time.time_ns(), monotonic_ns()
        readings.append((after - before, wall - (before + after) // 2))
    return min(readings)[1]


def monotonic_ns() -> int:
    """Reads the clock that compiled and native code read."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)
