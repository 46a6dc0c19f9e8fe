"""What the spool asks of a destination that the application never waits for."""

import math
import time
from collections.abc import Mapping
from typing import Protocol

from otelprof._guest import threads

_LONGEST_SLEEP = 0.02


class Deadline:
    """When delivery must stop. It starts out endless, and can be set while another thread waits on it."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._at = time.monotonic() + seconds
        self._was_set = False

    def set(self, seconds: float) -> None:
        """Moves it to `seconds` from now."""
        self._at, self._was_set = time.monotonic() + seconds, True

    def remaining(self) -> float:
        """Returns the seconds that are left, or 0."""
        return max(0.0, self._at - time.monotonic())

    def sleep(self, seconds: float, *, may_shorten: bool = False) -> bool:
        """Waits before a retry; false if no time would be left for it.

        With `may_shorten`, setting the deadline ends the wait, so that a long back-off does not cost the last try.
        """
        wake_at, was_set = time.monotonic() + seconds, self._was_set
        while (left := min(wake_at, self._at) - time.monotonic()) > 0:
            if may_shorten and self._was_set != was_set:
                return True
            if self._was_set and wake_at >= self._at:
                break
            threads.sleep(min(left, _LONGEST_SLEEP))
        return wake_at < self._at


class SpanSink(Protocol):
    """A destination for spans. Each has a thread of its own, which hands it one batch at a time."""

    @property
    def trouble(self) -> str | None:
        """Why the latest attempt failed, with the remedy and no credentials; None after a success."""

    def deliver(self, batch: bytes, spans: int, deadline: Deadline) -> Mapping[str, int]:
        """Delivers an encoded ExportTraceServiceRequest, retrying until the deadline. Never raises.

        Returns how many of its spans were lost, by reason.
        """

    def close(self) -> None:
        """Lets go of its connection or processors. It gets no batch afterwards."""


def may_succeed_later(dropped: Mapping[str, int], spans: int) -> bool:
    """Whether a failed batch may go through once the receiver or the headers are right. A span too large never does."""
    return bool(dropped.get("unreachable") or dropped.get("export_failed") or dropped.get("rejected") == spans)
