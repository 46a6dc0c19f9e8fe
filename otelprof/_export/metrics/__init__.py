"""A session's metrics: served on a port, pushed over OTLP or written to a text file, beside the application's own."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import ScopeMetrics
from opentelemetry.sdk.resources import Resource

from otelprof import _notices
from otelprof._export.current import current_pipeline
from otelprof._export.metrics import carrying, environment
from otelprof._export.metrics.console import Console
from otelprof._export.metrics.instruments import Instruments
from otelprof._export.metrics.periodic import Periodic
from otelprof._export.metrics.process import ProcessCounters
from otelprof._export.metrics.producer import Durations
from otelprof._export.metrics.snapshot import Snapshots
from otelprof._export.metrics.sources import Sources
from otelprof._run.member import Member
from otelprof._run.port_sharing import PortSharing
from otelprof._run.sinks import Deadline
from otelprof._run.totals import Totals
from otelprof.settings import Settings

if TYPE_CHECKING:
    from otelprof._export.metrics.push import OtlpPush
    from otelprof._export.metrics.server import MetricsPort

__all__ = ["Metrics", "current_totals", "expect_scrapes", "scrape", "shared_instruments"]

_PUSHED = "pushed"

_instruments: Instruments | None = None
_scrapes_expected = False


class Metrics:
    """A session's routes for metrics. Each route's libraries are imported here, and only if it is used.

    An import on a background thread could be caught half done by a fork, or come too late at exit.
    """

    def __init__(
        self, settings: Settings, *, resource: Callable[[], Resource], read_totals: Callable[[], Totals], run_id: str
    ) -> None:
        instruments = shared_instruments(resource)
        if _scrapes_expected or settings.prometheus_port is not None or settings.metrics_file:
            instruments.watch()
        self.sources = sources = Sources(read_totals, instruments)
        self._closed = False
        interval, timeout = environment.export_interval(), environment.export_timeout()

        self._port: MetricsPort | None = None
        if settings.prometheus_port is not None:
            from otelprof._export.metrics import server

            self._port = server.MetricsPort(settings.prometheus_host, settings.prometheus_port, sources)

        self._deliveries: list[Periodic] = []
        if settings.metrics_file:
            from otelprof._export.metrics.text_file import TextFile

            # Writing at once shows a bad path before the long job, not after it.
            text_file = TextFile(settings.metrics_file, sources)
            self._deliveries.append(Periodic(text_file, interval, timeout, at_once=True))
        exporters = environment.exporters(settings)
        snapshots = Snapshots(sources, resource, run_id)
        if "console" in exporters:
            self._deliveries.append(Periodic(Console(snapshots), interval, timeout))
        self._push: OtlpPush | None = None
        if "otlp" in exporters:
            from otelprof._export.metrics import push

            self._push = push.OtlpPush(snapshots, settings.endpoint, read_totals)
            self._deliveries.append(Periodic(self._push, interval, timeout))

        self._process = ProcessCounters() if settings.process_counters else None

    @property
    def provider(self) -> MeterProvider:
        """The meter provider of the application's instruments."""
        return self.sources.instruments.provider

    @property
    def port(self) -> int | None:
        """The bound port, if this process serves."""
        return self._port.port if self._port else None

    def join(self, member: Member) -> None:
        """Takes up what is in the run's spool and folder. A forked child does so again, as a member of its own."""
        carrying.bring_into(member)
        if self._port and member.run and member.plan.settings.prometheus_port:
            self._port.sharing = PortSharing(member.plan, member.run)
        if self._push and self._push.run_deltas and member.run:
            # It is opened now, since the last push comes after the folder is gone.
            self._push.run_deltas.file = file = member.run.open(_PUSHED, os.O_RDWR | os.O_CREAT)
            file.reopen_from(member.run.path / _PUSHED, os.O_RDWR)

    def keep_instruments(self, member: Member) -> None:
        """Remembers what an ended run's instruments counted, for this process's next session."""
        carrying.keep_from(member)

    def tick(self, leader: bool) -> None:
        """Starts the deliveries, serves the port if this process leads, and samples the process's counters."""
        if self._closed:
            return
        try:
            for delivery in self._deliveries:
                delivery.leader = leader
                delivery.start()
            if self._port and leader:
                self._port.serve()
            elif self._port:
                self._port.stand_by()
            if self._process:
                self._process.sample()
        except Exception as error:
            _notices.report(
                f"metrics are held up by {error!r}, and otelprof goes on trying; "
                "check the limits on threads and open files (`ulimit -u -n`)",
                key="metrics tick",
            )

    def needs_ticks(self, leader: bool) -> bool:
        """Whether `tick` has work even in an idle process: samples to take, or a port to get."""
        return bool(self._process or (leader and self._port and self._port.is_wanted))

    def flush(self, deadline: Deadline) -> bool:
        """Pushes and writes the present values, and says whether all arrived in time."""
        if self._closed:
            return True
        if self._process:
            self._process.sample()
        return self._deliver(deadline, final=False)

    def stop_serving(self) -> None:
        """Frees the port."""
        if self._port:
            self._port.close()

    def close(self, deadline: Deadline, leader: bool) -> None:
        """Frees the port, and delivers the final values. It starts no thread."""
        if self._closed:
            return
        self._closed = True
        self.stop_serving()
        if self._process:
            self._process.close()
        for delivery in self._deliveries:
            delivery.leader = leader
        self._deliver(deadline, final=True)

    def after_fork_in_child(self) -> None:
        """Lets go of the parent's port, threads and connection. The next tick starts the child's own."""
        if self._port:
            self._port.drop_listener()
        if self._process:
            self._process.reset()
        for delivery in self._deliveries:
            delivery.after_fork_in_child()

    def _deliver(self, deadline: Deadline, *, final: bool) -> bool:
        requests = [delivery.request(deadline, final=final) for delivery in self._deliveries]
        outcomes = [request.wait() for request in requests]
        for delivery, request in zip(self._deliveries, requests, strict=True):
            if final and delivery.leader and not request.is_done:
                delivery.destination.report_overdue()
        return all(outcomes)


def shared_instruments(resource: Callable[[], Resource]) -> Instruments:
    """The process's meter provider and its readers, which the first call makes."""
    global _instruments
    _instruments = _instruments or Instruments(resource, _flush_current)
    return _instruments


def current_totals() -> Totals | None:
    """The totals of the run that this process records into."""
    return pipeline.member.totals() if (pipeline := current_pipeline()) else None


def expect_scrapes() -> None:
    """Notes that the application serves the metrics itself, so that its own provider is worth reading."""
    global _scrapes_expected
    _scrapes_expected = True
    if _instruments:
        _instruments.watch()


def scrape(durations: Durations, *, adopted_too: bool = True) -> list[ScopeMetrics]:
    """What the current session would serve; nothing, if there is none."""
    if (pipeline := current_pipeline()) is None:
        return []
    return pipeline.metrics.sources.of_run(durations) + pipeline.metrics.sources.of_process(adopted_too=adopted_too)


def _flush_current(seconds: float) -> bool:
    return pipeline.metrics.flush(Deadline(seconds)) if (pipeline := current_pipeline()) else True
