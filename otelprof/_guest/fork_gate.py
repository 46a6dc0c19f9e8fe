"""Keeps Python's forks out of work that a child must not inherit half done.

gRPC skips its fork handlers while any thread is inside a call, and the SDK holds its locks while it collects metrics.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from otelprof._guest import forks, threads

# A fork waits until the work is this old, then cancels it. A request is sent again, so it may arrive twice.
PATIENCE_SECONDS = 1.0


class _Work(NamedTuple):
    """What one thread is doing inside the gate."""

    forks: int
    thread: int
    started: float
    cancel: Callable[[], None]


class ForkGate:
    """Lets work and forks take turns. Each announces itself and then looks for the other, so it needs no lock."""

    def __init__(self) -> None:
        self._passing: dict[object, _Work] = {}

    @contextmanager
    def passing(self, cancel: Callable[[], None] = lambda: None) -> Iterator[None]:
        """Holds forks off for the block. A fork that has waited long enough calls `cancel`."""
        key = object()
        try:
            while True:
                self._passing[key] = _Work(forks.count(), threads.get_ident(), time.monotonic(), cancel)
                if not forks.is_another_thread_forking():
                    break
                del self._passing[key]
                threads.sleep(threads.POLL_SECONDS)
            yield
        finally:
            self._passing.pop(key, None)

    def wait_until_clear(self) -> None:
        """Waits, in a thread that is about to fork, for the other threads to leave the gate."""
        newest = max((work.started for work in self._others()), default=0.0)
        if not threads.wait_until(lambda: not self._others(), newest + PATIENCE_SECONDS - time.monotonic()):
            for work in self._others():
                work.cancel()
            threads.wait_until(lambda: not self._others(), PATIENCE_SECONDS)

    def _others(self) -> list[_Work]:
        passing = self._passing.copy().values()
        return [work for work in passing if work.forks == forks.count() and work.thread != threads.get_ident()]


gate = ForkGate()
