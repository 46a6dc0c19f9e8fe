"""The session: the one line of set-up."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from otelprof import _notices
from otelprof import settings as settings_module
from otelprof._regions import phases
from otelprof._run.totals import Totals
from otelprof._runtime import lifecycle
from otelprof.settings import Settings

if TYPE_CHECKING:
    from opentelemetry.metrics import MeterProvider
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import SpanProcessor
    from opentelemetry.sdk.trace.sampling import Sampler
    from opentelemetry.trace import TracerProvider

    from otelprof._runtime.pipeline import Pipeline, Providers

__all__ = ["SinkStats", "Stats", "TracingSession"]

_Names = str | Iterable[str]


@dataclass(frozen=True)
class SinkStats:
    recorded: int
    exported: int
    dropped: int
    dropped_by_cause: Mapping[str, int]


@dataclass(frozen=True)
class Stats:
    """Counts of spans over all the processes of the run. The first three are those of the sink that fared worst."""

    recorded: int = 0
    exported: int = 0
    dropped: int = 0
    filtered: int = 0
    sinks: Mapping[str, SinkStats] = field(default_factory=dict)  # "file", "otlp", "processors"
    filtered_by_cause: Mapping[str, int] = field(default_factory=dict)  # "sampling", "threshold"


class TracingSession:
    """Records regions and counters from now until `close()`, the end of its `with` block, or the program's exit.

    With a filename, they go to that file; without, to an OTLP collector. It does nothing unless `enabled=True` is
    given or OTELPROF_ENABLE is set. An argument left at None takes its variable's value, or the default.
    """

    def __init__(
        self,
        filename: str | os.PathLike[str] | None = None,
        *,
        enabled: bool | None = None,
        endpoint: str | None = None,
        service_name: str | None = None,
        prometheus_port: int | None = None,
        prometheus_host: str | None = None,
        metrics_file: str | os.PathLike[str] | None = None,
        process_counters: bool | None = None,
        buffer_size_mb: float | None = None,
        threshold: float | str | None = None,
        complete_events: bool | None = None,
        groups: _Names | bool | None = None,
        regions: _Names | None = None,
        exclude: _Names | None = None,
        paused: bool | None = None,
        backends: _Names | None = None,
        trace_marker: str | os.PathLike[str] | None = None,
        events: _Names | None = None,
        perf_auto_group: bool | None = None,
        perf_auto_group_max_size: int | None = None,
        kernel: _Names | None = None,
        report: bool | None = None,
        spool_dir: str | os.PathLike[str] | None = None,
        close_timeout: float | str | None = None,
        span_processors: "Sequence[SpanProcessor]" = (),
        sampler: "Sampler | None" = None,
        resource: "Resource | None" = None,
    ) -> None:
        arguments = {name: value for name, value in locals().items() if name in settings_module.SETTINGS}
        self._settings = _with_known_backends(settings_module.resolve(**arguments | {"filename": filename or None}))
        self._sdk_parts = resource, sampler, span_processors
        self._profiler: Pipeline | None = None
        self._is_open = self._is_owner = self._is_closed = False
        self._pid = os.getpid()
        if self._settings.enabled or ("enabled" not in self._settings.sources and lifecycle.is_invited()):
            self._open()
        else:
            _decline(self._settings)

    def __bool__(self) -> bool:
        """Whether it is open and switched on, paused or not. In a forked child, one that was so at the fork is."""
        if not self._is_open or self._profiler is None:
            return False
        if self._is_inherited():
            return (lifecycle.current() or self._profiler).settings.enabled
        return not self._profiler.is_closed and self._profiler.settings.enabled

    def __enter__(self) -> "TracingSession":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> "TracingSession":
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        """Does nothing: a session starts when it is made."""

    def configure(
        self,
        *,
        enabled: bool | None = None,
        paused: bool | None = None,
        threshold: float | str | None = None,
        groups: _Names | bool | None = None,
        regions: _Names | None = None,
        exclude: _Names | None = None,
        backends: _Names | None = None,
        complete_events: bool | None = None,
    ) -> None:
        """Changes settings in this process and the children that it starts later. None leaves a setting as it is.

        `enabled=True` starts a session that was made while profiling was off. A closed session stays closed.
        """
        given = {name: value for name, value in locals().items() if name != "self" and value is not None}
        changes = {name: settings_module.check_argument(name, value) for name, value in given.items()}
        sources = {**self._settings.sources, **dict.fromkeys(changes, "argument")}
        self._settings = _with_known_backends(replace(self._settings, **changes, sources=sources))
        if self._is_closed:
            return
        if self._is_open:
            if (profiler := self._live_profiler()) and not profiler.is_closed:
                profiler.apply(replace(profiler.settings, **changes))
                lifecycle.refresh_invitation()
        elif changes.get("enabled") and not settings_module.is_sdk_disabled():
            self._open()

    def close(self) -> None:
        """Ends open regions as unfinished and delivers everything. In a forked child, it only flushes."""
        if self._is_open and self._profiler is not None:
            if self._is_inherited():
                TracingSession.flush()
            elif self._is_owner:
                self._profiler.close()
                phases.leave_ended()
            else:
                TracingSession.flush()
                lifecycle.end_session()
        self._is_open, self._is_closed = False, True

    @staticmethod
    def flush(timeout: float | None = None) -> bool:
        """Delivers what every thread of this process has finished, and returns whether all of it arrived.

        It waits for the network for at most `timeout` seconds (close_timeout, by default), and never raises.
        """
        profiler = lifecycle.current()
        try:
            return profiler is None or profiler.flush(profiler.settings.close_timeout if timeout is None else timeout)
        except Exception as error:
            _notices.report(f"flush failed: {error!r}", key="flush")
            return False

    def stats(self) -> Stats:
        profiler = self._live_profiler()
        return _stats_from(profiler.member.totals(with_metrics=False)) if profiler else Stats()

    @property
    def filename(self) -> str | None:
        """The output's absolute path, with {rank}, {pid} and {host} filled in."""
        return self._profiler.member.plan.output if self._profiler else None

    @property
    def prometheus_port(self) -> int | None:
        """The port on which this process serves /metrics, if it does."""
        return self._profiler.metrics.port if self._profiler else None

    @property
    def tracer_provider(self) -> "TracerProvider":
        """The SDK's provider; while profiling is off, the global one."""
        from opentelemetry.trace import get_tracer_provider

        return self._profiler.providers.tracing.provider if self._profiler else get_tracer_provider()

    @property
    def meter_provider(self) -> "MeterProvider":
        from opentelemetry.metrics import get_meter_provider

        return self._profiler.metrics.provider if self._profiler else get_meter_provider()

    def __reduce__(self) -> Any:
        raise TypeError(
            "a TracingSession cannot be sent to another process, and need not be: children join by themselves"
        )

    def _open(self) -> None:
        if not lifecycle.has_gil():
            return
        settings = replace(self._settings, enabled=True)
        if settings.events:
            from otelprof.linux.probes import with_checked_events

            settings = with_checked_events(settings)

        def make_providers(agreed: Settings) -> "Providers":
            from otelprof._runtime.pipeline import Providers

            return Providers(agreed, *self._sdk_parts)

        self._profiler, self._is_owner = lifecycle.open_session(settings, make_providers)
        self._is_open, self._pid = True, os.getpid()

    def _is_inherited(self) -> bool:
        return self._pid != os.getpid()

    def _live_profiler(self) -> "Pipeline | None":
        if self._profiler is not None and self._is_inherited():
            lifecycle.join()
            return lifecycle.current()
        return self._profiler


def _with_known_backends(settings: Settings) -> Settings:
    if not settings.backends:
        return settings
    from otelprof.backends._registry import checked_names

    return replace(settings, backends=checked_names(settings.backends, settings.sources["backends"]))


def _decline(settings: Settings) -> None:
    source = settings.sources.get("enabled")
    if source is not None and lifecycle.current() is None:
        lifecycle.stay_out()
    given = "a filename" if settings.filename else "a back end" if settings.backends else None
    if given:
        remedy = {"argument": "pass enabled=True, or leave it out and set OTELPROF_ENABLE=1"}.get(
            source or "", "unset OTEL_SDK_DISABLED" if source == "OTEL_SDK_DISABLED" else "set OTELPROF_ENABLE=1"
        )
        _notices.warn(f"{given} was given, but profiling is off and nothing is recorded; {remedy}", key="off")


def _stats_from(totals: Totals) -> Stats:
    sinks = {
        name: SinkStats(sink.recorded, sink.exported, sum(sink.dropped.values()), dict(sink.dropped))
        for name, sink in totals.sinks.items()
    }
    worst = max(sinks.values(), key=lambda sink: (sink.dropped, -sink.exported), default=SinkStats(0, 0, 0, {}))
    filtered = dict(totals.filtered)
    return Stats(worst.recorded, worst.exported, worst.dropped, sum(filtered.values()), sinks, filtered)
