"""A delivery that is repeated on a thread of its own, so that nobody waits for it past their deadline."""

import queue
import threading
import time
from dataclasses import dataclass, field

from otelprof import _notices
from otelprof._run.sinks import Deadline

_LONGEST_WAIT = 0.05  # a deadline can be moved while it is waited for


class Destination:
    def deliver(self, deadline: Deadline, *, leader: bool, final: bool) -> bool:
        raise NotImplementedError

    def report_overdue(self) -> None:
        """Called on the closing thread, if the final delivery is still under way at the deadline."""

    def close(self) -> None:
        pass

    def after_fork_in_child(self) -> None:
        pass


@dataclass
class Request:
    deadline: Deadline
    final: bool = False
    delivered: bool = False
    done: threading.Event = field(default_factory=threading.Event)

    def wait(self) -> bool:
        while not self.done.wait(min(_LONGEST_WAIT, self.deadline.remaining())) and self.deadline.remaining():
            pass
        return self.delivered


class Periodic:
    def __init__(self, destination: Destination, interval: float, timeout: float, *, at_once: bool = False) -> None:
        self.destination = destination
        self.leader = False
        self._interval, self._timeout, self._at_once = interval, timeout, at_once
        self._reset()

    def _reset(self) -> None:
        self._requests: queue.SimpleQueue[Request] = queue.SimpleQueue()  # safe in a signal handler
        self._routine = Deadline(0)
        self._started = False

    def start(self) -> None:
        if not self._started:
            threading.Thread(target=self._run, name="otelprof-metrics", daemon=True).start()
            self._started = True

    def request(self, deadline: Deadline, *, final: bool = False) -> Request:
        request = Request(deadline, final)
        if self._started:
            self._requests.put(request)
            self._routine.set(0)  # newer values are wanted, so the older are not worth a retry
        else:
            request.done.set()
        return request

    def after_fork_in_child(self) -> None:
        self.leader = False
        self._reset()
        self.destination.after_fork_in_child()

    def _run(self) -> None:
        due = time.monotonic() + (0 if self._at_once else self._interval)
        while True:
            try:
                request = self._requests.get(timeout=min(max(0.0, due - time.monotonic()), threading.TIMEOUT_MAX))
            except queue.Empty:
                due = time.monotonic() + self._interval
                self._routine = Deadline(self._timeout)
                if not self._requests.empty():
                    continue
                request = Request(self._routine)
            try:
                request.delivered = self.destination.deliver(request.deadline, leader=self.leader, final=request.final)
            except Exception as error:
                _notices.report(
                    f"cannot export metrics: {error!r}. Choose another route, such as OTELPROF_PROMETHEUS_PORT, "
                    "and set OTEL_METRICS_EXPORTER=none",
                    key="metrics export",
                )
            request.done.set()
            if request.final:
                self.destination.close()
                return
