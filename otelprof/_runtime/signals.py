"""SIGTERM: deliver what there is, then do what would have happened without us."""

import signal
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from otelprof._runtime import terminate

_GRACE_SECONDS = 2  # beyond close_timeout, for a main thread that is stuck in C code with the GIL
_LONGEST_CLOSE_SECONDS = 60


class SigtermHandler:
    """`close` is for a process that the signal would kill; `flush` for one that has a handler of its own."""

    def __init__(self, close: Callable[[], bool], flush: Callable[[], None], close_timeout: float) -> None:
        self._close, self._flush, self._close_timeout = close, flush, close_timeout
        self._is_active = True
        self._previous = signal.getsignal(signal.SIGTERM)
        while isinstance(self._previous, SigtermHandler):  # left by a session that closed on another thread
            self._previous = self._previous._previous
        # None is a handler that was set from C, which we could not call.
        if self._previous not in (signal.SIG_IGN, None):
            with suppress(ValueError):  # not the main thread
                signal.signal(signal.SIGTERM, self)
                if self._previous is signal.SIG_DFL:
                    terminate.guard(int(close_timeout) + _GRACE_SECONDS)

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if callable(self._previous):
            if self._is_active:
                self._flush()
            self._previous(number, frame)
        elif self._is_installed():
            terminate.note_signal()
            self.end_process()
        elif self._is_active:  # a later handler chains to us, and would have done nothing for the default
            self._flush()

    def end_process_if_signalled(self) -> None:
        if terminate.was_signalled():
            self.end_process()

    def end_process(self) -> None:
        terminate.postpone(int(self._close_timeout) + _LONGEST_CLOSE_SECONDS)
        is_closed = True
        try:
            is_closed = not self._is_active or self._close()
        finally:
            if is_closed:  # else the signal interrupted a close on this thread, which comes back here when it is done
                terminate.die()

    def remove(self) -> None:
        self._is_active = False
        if self._is_installed():
            with suppress(ValueError):
                signal.signal(signal.SIGTERM, self._previous)

    def _is_installed(self) -> bool:
        return signal.getsignal(signal.SIGTERM) is self

    def after_fork_in_child(self) -> None:
        terminate.forget()
        self.remove()
