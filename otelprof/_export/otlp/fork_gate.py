"""Keeps forks and our gRPC calls apart.

gRPC skips its fork handlers while any thread is inside a call. It says so on stderr, the child inherits its state in
mid-step, and with GRPC_ENABLE_FORK_SUPPORT=1 the fork can hang. An idle channel is safe.
"""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# A fork waits until a call is this old, then cancels it. The request is sent again, so it may arrive twice.
PATIENCE_SECONDS = 1.0


class ForkGate:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._calls: dict[int, tuple[float, Callable[[], None]]] = {}
        self._forking: set[int] = set()

    @contextmanager
    def passing(self, cancel: Callable[[], None]) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._forking)
            self._calls[threading.get_ident()] = time.monotonic(), cancel
        try:
            yield
        finally:
            with self._changed:
                del self._calls[threading.get_ident()]
                self._changed.notify_all()

    def shut(self) -> None:
        with self._changed:
            self._forking.add(threading.get_ident())
            newest = max((started for started, _ in self._calls.values()), default=0.0)
            if self._changed.wait_for(lambda: not self._calls, newest + PATIENCE_SECONDS - time.monotonic()):
                return
            for _, cancel in self._calls.values():
                cancel()
            self._changed.wait_for(lambda: not self._calls, PATIENCE_SECONDS)

    def open(self) -> None:
        with self._changed:
            self._forking.discard(threading.get_ident())
            self._changed.notify_all()


gate = ForkGate()
os.register_at_fork(before=gate.shut, after_in_parent=gate.open, after_in_child=gate.reset)
