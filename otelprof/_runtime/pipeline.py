"""Everything that records in one process, wired together: the spool, the SDK's providers, metrics and probes."""

import dataclasses
import sys
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from otelprof._export.tracing import Tracing  # isort: skip (it must be the first to import the SDK)

from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import SpanProcessor
from opentelemetry.sdk.trace.sampling import Sampler

from otelprof import _notices
from otelprof._export import otlp
from otelprof._export.metrics import Metrics
from otelprof._regions import phases
from otelprof._regions.recorder import process
from otelprof._regions.selection import Selection
from otelprof._run import clock, departure
from otelprof._run.member import Member
from otelprof._run.plan import Plan
from otelprof._run.ranks import find_rank
from otelprof._run.sender import OTLP, PROCESSORS
from otelprof._run.sinks import Deadline, SpanSink
from otelprof._run.totals import Totals
from otelprof._runtime import results
from otelprof._runtime.signals import SigtermHandler
from otelprof.backends._dispatch import Dispatcher
from otelprof.settings import Settings

if TYPE_CHECKING:
    from otelprof.linux.probes import LinuxProbes

_CLOCK_STEP_NS = 10**9
_LOSS_PATIENCE_SECONDS = 60  # a short job hears of its losses once, at the end; a service must not wait for that


def sends_spans(settings: Settings) -> bool:
    return settings.endpoint is not None or (settings.filename is None and otlp.spans_wanted())


class Providers:
    """The SDK's side of a session. A forked child keeps it, and makes a new Pipeline around it."""

    def __init__(
        self,
        settings: Settings,
        resource: Resource | None = None,
        sampler: Sampler | None = None,
        span_processors: Sequence[SpanProcessor] = (),
    ) -> None:
        rank = find_rank()
        ranks = rank.attributes if rank else {}
        self.tracing = Tracing(
            settings, resource=resource, sampler=sampler, span_processors=span_processors, process_attributes=ranks
        )
        self.metrics: Metrics | None = None
        self.read_totals: Callable[[], Totals] = Totals

    def start_metrics(self, settings: Settings, run_id: str) -> Metrics:
        self.metrics = self.metrics or Metrics(
            settings, resource=self.tracing.resource, read_totals=lambda: self.read_totals(), run_id=run_id
        )
        return self.metrics


class Pipeline:
    def __init__(self, plan: Plan, providers: Providers, *, is_child: bool, is_session: bool) -> None:
        self.settings = settings = plan.settings
        self.providers = providers
        self.is_closed = False
        self._is_closing = False
        self._closing = threading.RLock()
        self._close_timeout = settings.close_timeout
        self._wall_offset = clock.epoch_offset()
        self._losing_since: float | None = None
        self.on_close: Callable[[Pipeline], None] = lambda _: None

        sinks: dict[int, SpanSink] = {OTLP: otlp.open_span_sink(settings.endpoint)} if sends_spans(settings) else {}
        if processor_sink := providers.tracing.processor_sink():
            sinks[PROCESSORS] = processor_sink
        resource = providers.tracing.encoded_resource()
        self.member = Member(plan, resource, sinks, is_child=is_child, is_session=is_session)
        self.recorder = self.member.recorder
        self._summary = results.Summary(self.member) if settings.report and is_session else None
        providers.read_totals = self.member.totals
        providers.tracing.attach(self.recorder)
        providers.tracing.flush = self.flush
        self.metrics = providers.start_metrics(settings, self.member.plan.id)
        self.backends = Dispatcher(self.recorder)
        self.apply(settings)
        self._probes = self._start_probes(resource, has_network=bool(sinks))
        self._sigterm = SigtermHandler(self.close, self._before_users_handler, settings.close_timeout)
        self._thread = threading.Thread(target=self._work, name="otelprof", daemon=True)

    def start(self) -> None:
        process.activate(self.recorder)
        self.metrics.tick(self.member.try_to_lead())
        self._thread.start()

    def apply(self, settings: Settings) -> None:
        """The settings that can change while the program runs."""
        self.settings = settings
        self.recorder.threshold_ns = round(settings.threshold * 1e9)
        self.recorder.select(Selection(settings))
        self.backends.apply(settings)
        self.recorder.paused = settings.paused or not settings.enabled

    def plan_for_children(self) -> Plan:
        return dataclasses.replace(self.member.plan, settings=self.settings, epoch_offset=self.recorder.epoch_offset)

    def flush(self, seconds: float) -> bool:
        if self._is_closing:
            return self.is_closed
        deadline = Deadline(seconds)
        if self._probes:
            self._probes.tick()
        return self.member.flush(deadline) & self.metrics.flush(deadline)

    def close(self) -> bool:
        """False if a signal handler has called this in the middle of a close on its own thread."""
        with self._closing:
            if self._is_closing:
                return self.is_closed
            self._is_closing = True
            try:
                self._shut_down()
            except Exception as error:
                _notices.report(f"the session did not close cleanly ({error!r}); `otelprof recover` delivers the rest")
            finally:
                self.member.release()
                self.providers.tracing.close()
                self.is_closed = True
                self._sigterm.remove()
                self.on_close(self)
        self._sigterm.end_process_if_signalled()
        return True

    def before_worker_exit(self) -> None:
        """A multiprocessing child is ending. If other threads may still record, it is left to be adopted."""
        has_threads = sum(not thread.daemon and thread.is_alive() for thread in threading.enumerate()) > 1
        if (
            not has_threads
            or self.providers.tracing.processors.all
            or not departure.is_watched_by_a_session(self.member)
        ):
            self.close()
        else:
            phases.warn_of_unended()
            self.backends.close()
            if self._probes:
                self._probes.close()
            departure.pause_sending(self.member, self._close_timeout)
            self.member.flush(Deadline(0))
            self.metrics.close(Deadline(self._close_timeout), leader=False)

    def after_fork_in_child(self) -> None:
        self._is_closing = self.is_closed = True
        self._closing = threading.RLock()
        self.backends.abandon()
        self.member.after_fork_in_child()
        self.metrics.after_fork_in_child()
        self._sigterm.after_fork_in_child()
        if self._probes:
            self._probes.after_fork_in_child()

    def _shut_down(self) -> None:
        member = self.member
        self.on_close(self)
        phases.warn_of_unended()
        member.stop_recording()
        self.backends.close()
        if self._probes:
            self._probes.close()
        member.seal()
        if self._thread.is_alive() and self._thread is not threading.current_thread():
            self._thread.join(0.5)
        deadline = Deadline(self._close_timeout * 0.95)  # the rest is for giving up
        if not member.is_session:
            self.metrics.stop_serving()
        if not member.is_session and departure.hand_over(member, deadline.remaining()):
            self.metrics.close(deadline, leader=False)
            return
        # Spans go first, so that the last metrics count their losses; but a dead collector must leave time for both.
        is_leader = member.try_to_lead()
        departure.deliver(member, deadline.remaining() * 0.9)
        plan = dataclasses.replace(member.plan, settings=self.settings)
        self.metrics.stop_serving()  # once this process has left the run, its totals go stale
        was_last = departure.leave(
            member, lambda run, is_last: results.finish(plan, run, is_last=is_last, summary=self._summary)
        )
        self.metrics.close(Deadline(max(deadline.remaining(), self._close_timeout * 0.09)), is_leader or was_last)
        if self._summary:
            print(self._summary.text(), file=sys.stderr)

    def _before_users_handler(self) -> None:
        """It may let the program wind down, or end it at once."""
        self.recorder.terminating = True
        with suppress(Exception):
            if not self._is_closing:
                began = time.monotonic()
                self.member.flush(Deadline(self._close_timeout / 3))
                self.member.note_open_regions()
                self._close_timeout = max(0, self._close_timeout - (time.monotonic() - began))

    def _start_probes(self, resource: bytes, *, has_network: bool) -> "LinuxProbes | None":
        if not (self.settings.events or self.settings.kernel):
            return None
        from otelprof.linux.probes import LinuxProbes

        run_directory: Path | None = self.member.run.path if self.member.run else None
        return LinuxProbes(
            self.settings,
            self.recorder,
            resource=resource,
            run_directory=run_directory,
            has_file=self.member.output is not None,
            has_network=has_network,
            is_first=self.member.is_first,
        )

    def _work(self) -> None:
        while True:
            self.member.idle()
            if self._is_closing:
                return
            self._sigterm.end_process_if_signalled()
            try:
                self._tick()
            except Exception as error:
                if not self._is_closing:
                    _notices.report(f"the background thread is in trouble: {error!r}", key="tick")

    def _tick(self) -> None:
        if self._probes:
            self._probes.tick()
        self.metrics.tick(self.member.try_to_lead())
        self.member.tick()
        self._follow_wall_clock()
        if self.member.count_own_losses():
            self._losing_since = self._losing_since or time.monotonic()
            if time.monotonic() - self._losing_since > _LOSS_PATIENCE_SECONDS:
                self._losing_since = float("inf")
                _notices.report(f"so far, {self.member.describe_losses(self.member.totals(with_metrics=False), {})}")

    def _follow_wall_clock(self) -> None:
        """After a suspend or a step, a service's new traces get the right time. A file keeps one timeline."""
        step = time.time_ns() - clock.monotonic_ns() - self._wall_offset
        if abs(step) > _CLOCK_STEP_NS and not self.member.plan.output:
            step = clock.epoch_offset() - self._wall_offset
            self._wall_offset += step
            self.recorder.epoch_offset += step
