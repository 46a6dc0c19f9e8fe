"""SIGTERM: wake the background thread to deliver what there is, then do what would have happened without us."""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from types import FrameType
from typing import Any

from otelprof._guest import threads
from otelprof._guest.wakeup import Wakeup
from otelprof._runtime import state, terminate
from otelprof._runtime.wrapping import wrap

_GRACE_SECONDS = 2  # beyond close_timeout, for a main thread that is stuck in C code with the GIL
_LONGEST_CLOSE_SECONDS = 60
_FILE_SECONDS = 1.0  # the file is worth this much, however short close_timeout is


class SigtermHandler:
    """Stands in for the default action, or in front of the program's handler. It takes no lock and drains nothing."""

    def __init__(self, close_timeout: float) -> None:
        self._close_timeout = close_timeout
        self._undo = ExitStack()
        self._previous = signal.getsignal(signal.SIGTERM)
        while isinstance(self._previous, SigtermHandler):  # left by a session that closed on another thread
            self._previous = self._previous._previous

    def install(self) -> None:
        """Installs it, if this is the main thread. An ignored signal, and a handler in C, are left alone."""
        wrap(signal, "signal", self._set_handler, self._undo)
        with suppress(ValueError):
            if callable(self._previous):
                terminate.replace_python_handler(self)
            elif self._previous is signal.SIG_DFL:
                if isinstance(signal.getsignal(signal.SIGTERM), SigtermHandler):
                    terminate.stop_guarding()
                self._guard()

    def remove(self) -> None:
        """Puts back what was there before, unless the program has set a handler since."""
        self._undo.close()
        if self._is_installed():
            with suppress(ValueError):
                if callable(self._previous):
                    terminate.replace_python_handler(self._previous)
                else:
                    terminate.stop_guarding()

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self._previous is signal.SIG_DFL and self._is_installed():
            self._end_process()
            return
        # The program's handler may end it at once. So may a later one that chains to us.
        here = state.current()
        if here.sigterm is self and (pipeline := here.pipeline):
            pipeline.request_flush()
            _stand_still(lambda: not pipeline.is_flush_wanted, self._close_timeout / 3 + _FILE_SECONDS)
        if callable(self._previous):
            self._previous(number, frame)

    def _guard(self) -> None:
        terminate.guard(self, int(self._close_timeout) + _GRACE_SECONDS)

    def _set_handler(self, set_handler: Callable[[int, Any], Any], signalnum: int, handler: Any) -> Any:
        """`signal.signal`. Servers put the default back in each new worker, and we stand in for it again."""
        replaced = set_handler(signalnum, handler)
        is_default = signalnum == signal.SIGTERM and signal.getsignal(signalnum) is signal.SIG_DFL
        if is_default and state.current().sigterm is self and not terminate.was_signalled():
            self._previous = signal.SIG_DFL
            self._guard()
        return replaced

    def _end_process(self) -> None:
        terminate.note_signal()
        unclosed = state.current().unclosed
        if not unclosed:
            terminate.die()
            return
        allow_time_to_close(self._close_timeout)
        for pipeline in unclosed:
            pipeline.wakeup.notify()
        # The last close ends the process. It may need a lock that the interrupted code holds, so the wait is bounded.
        if not (state.current().is_locked_here() or any(each.closer == threads.get_ident() for each in unclosed)):
            _stand_still(lambda: not terminate.was_signalled(), self._close_timeout + _GRACE_SECONDS)

    def _is_installed(self) -> bool:
        return signal.getsignal(signal.SIGTERM) is self


def allow_time_to_close(close_timeout: float) -> None:
    """Puts off the timer that would kill the process, now that Python code is seen to run."""
    terminate.postpone(int(close_timeout) + _LONGEST_CLOSE_SECONDS)


def _stand_still(is_done: Callable[[], bool], seconds: float) -> None:
    """Keeps the program from going on, its other greenlets too."""
    give_up, never = time.monotonic() + seconds, Wakeup()
    while not is_done() and time.monotonic() < give_up:
        never.wait(threads.POLL_SECONDS)
