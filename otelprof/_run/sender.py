"""The thread that feeds one sink, from this process's ring and from those that it adopted."""

import inspect
import os
import threading
import time

from otelprof._run.sinks import Deadline, SpanSink
from otelprof._spool.encoder import take_batch
from otelprof._spool.ring import SINK_NAMES, Ring

FILE, OTLP, PROCESSORS = range(3)

# A sender pays for the GIL several times a request, so requests are large. Processors report progress more often.
_BATCH_BYTES = {FILE: 1 << 20, OTLP: 3 << 20, PROCESSORS: 256 << 10}
_IDLE_SECONDS = _SLOW_SECONDS = 1.0
POLL_SECONDS = 0.001  # waits poll, since a signal handler may wait on the thread that it interrupted


def threads_are_greenlets() -> bool:
    """Under gevent or eventlet, a wait in C would stop the whole program."""
    return not inspect.isbuiltin(time.sleep)


def wait_for_backlog(ring: Ring, index: int, seconds: float) -> None:
    if not threads_are_greenlets():
        ring.wait(index, seconds)
        return
    deadline = Deadline(seconds)
    while True:
        time.sleep(0.01)
        if ring.wait(index, 0) or not deadline.remaining():
            return


class Pump:
    def __init__(self, index: int, sink: SpanSink, home: Ring) -> None:
        self.index, self.name, self.sink = index, SINK_NAMES[index], sink
        self.adopted: list[Ring] = []
        self.deadline = Deadline()
        self.cause_of_loss: str | None = None
        self._home = home
        self._pid = os.getpid()
        self._allowance = 0.0
        self._batch_began = time.monotonic()
        self._is_stopping = self._is_paused = self.is_sending = False
        self._thread = threading.Thread(target=self._work, name=f"otelprof-{self.name}", daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._home.wake(self.index)

    def hurry(self, seconds: float) -> None:
        """Starts the clock on the last deliveries."""
        self._allowance, self._is_paused = seconds, False
        self.deadline.set(seconds)
        self.wake()

    def is_behind(self, ring: Ring, position: int) -> bool:
        return ring.feeds(self.index) and ring.cursor(self.index) < position

    def can_deliver(self) -> bool:
        return self._thread.is_alive() and self.deadline.remaining() > 0

    def is_retrying(self) -> bool:
        """Whether one batch has taken longer than any healthy receiver needs."""
        return self.is_sending and time.monotonic() - self._batch_began > _SLOW_SECONDS

    def pause(self) -> None:
        """Takes no new batch until `hurry`."""
        self._is_paused = True

    def stop(self) -> None:
        """Lets a request that is on its way finish, within the deadline, and closes the sink."""
        self._is_stopping = True
        self.wake()
        give_up = time.monotonic() + min(self.deadline.remaining(), 3600) + 0.05
        while self._thread.is_alive() and time.monotonic() < give_up:
            time.sleep(POLL_SECONDS)
        self.cause_of_loss = self.sink.trouble or self.cause_of_loss

    def _work(self) -> None:
        while not self._is_stopping and self._pid == os.getpid():  # a greenlet lives on in a forked child
            wait_for_backlog(self._home, self.index, _IDLE_SECONDS)
            self._batch_began, self.is_sending = time.monotonic(), True
            for ring in [self._home, *self.adopted]:
                head = ring.head
                while self.is_behind(ring, head) and self._may_deliver():
                    self._deliver(ring)
            self.is_sending = False
        if self._pid == os.getpid():
            self.sink.close()

    def _may_deliver(self) -> bool:
        return self.deadline.remaining() > 0 and not (self._is_stopping or self._is_paused)

    def _deliver(self, ring: Ring) -> None:
        spans, self._batch_began = 0, time.monotonic()
        try:
            batch, spans = take_batch(ring, self.index, _BATCH_BYTES[self.index])
            dropped = self.sink.deliver(batch, spans, self.deadline) if spans else {}
            trouble = self.sink.trouble
        except Exception as error:
            dropped, trouble = {"export_failed": spans}, repr(error)
            time.sleep(0.1)
        ring.settle(self.index, spans, dropped)
        if dropped:
            self.cause_of_loss = trouble or self.cause_of_loss
        elif self.index == PROCESSORS and self._allowance and self.deadline.remaining():
            self.deadline.set(self._allowance)  # processors are slow but local: the deadline is for one that hangs
