"""The process's meter provider, which outlives sessions, and a view of the application's own instruments."""

from collections.abc import Callable
from dataclasses import replace

from opentelemetry import metrics as api
from opentelemetry.context import Context
from opentelemetry.sdk.metrics import (
    AlwaysOffExemplarFilter,
    AlwaysOnExemplarFilter,
    ExemplarFilter,
    MeterProvider,
    TraceBasedExemplarFilter,
)
from opentelemetry.sdk.metrics.export import InMemoryMetricReader, MetricReader, ScopeMetrics
from opentelemetry.sdk.resources import Resource
from opentelemetry.util.types import Attributes

from otelprof import _notices
from otelprof._export.metrics.environment import exemplar_filter_name
from otelprof._export.metrics.values import encodable_metric
from otelprof._export.sdk_internals import (
    MetersWithoutDetectionAtFork,
    attach_reader,
    give_instruments_real_locks,
    lasting_gauges,
    meter_provider_is_unset,
    meter_stand_in_as_global,
)
from otelprof._guest import forks, threads
from otelprof._guest.fork_gate import gate
from otelprof._regions.region import active_recorder

# How long a second reader waits for a collection, which runs the application's callbacks.
_PATIENCE = 2.0
_FILTERS: dict[str, Callable[[], ExemplarFilter]] = {
    "trace_based": TraceBasedExemplarFilter,
    "always_on": AlwaysOnExemplarFilter,
    "always_off": AlwaysOffExemplarFilter,
}


class _WatchingFilter(ExemplarFilter):
    """The configured filter, with a call in front of it: this is the SDK's one hook on every measurement."""

    def __init__(self, before: Callable[[], None]) -> None:
        self._before = before
        self._filter = _FILTERS[exemplar_filter_name()]()

    def should_sample(self, value: float, time_unix_nano: int, attributes: Attributes, context: Context) -> bool:
        self._before()
        return self._filter.should_sample(value, time_unix_nano, attributes, context)


class _Provider(MetersWithoutDetectionAtFork, MeterProvider):
    """Passes the application's flushes on to whichever session is current."""

    def __init__(
        self, resource: Resource, reader: MetricReader, flush: Callable[[float], bool], watcher: _WatchingFilter
    ) -> None:
        super().__init__(resource=resource, exemplar_filter=watcher, shutdown_on_exit=False)
        attach_reader(self, reader)
        self._flush_session = flush
        self.has_other_readers = False

    def add_metric_reader(self, metric_reader: MetricReader) -> None:
        self.has_other_readers = True
        super().add_metric_reader(metric_reader)

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return super().force_flush(timeout_millis) and self._flush_session(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000) -> None:
        self._flush_session(timeout_millis / 1000)
        super().shutdown(timeout_millis)


class Instruments:
    """Makes a provider, unless the application has one, and lets it stand in as the global one until it does."""

    def __init__(self, resource: Callable[[], Resource], flush: Callable[[float], bool]) -> None:
        self._collecting = threads.RLock()
        self._forks = forks.count()
        self._usable = True
        self._watching = False
        self._ours: _Provider | None = None
        self._our_reader = InMemoryMetricReader(preferred_aggregation=lasting_gauges())
        self._adopted_reader: InMemoryMetricReader | None = None

        give_instruments_real_locks()
        if isinstance(installed := api.get_meter_provider(), MeterProvider):
            self.provider = installed
        else:
            watcher = _WatchingFilter(self._before_measurement)
            self.provider = self._ours = _Provider(resource(), self._our_reader, flush, watcher)
            if meter_provider_is_unset():
                meter_stand_in_as_global(self.provider, self._adopt_global)

    def watch(self) -> None:
        """Starts reading the application's own provider: on request only, as it adds to each measurement's cost."""
        self._watching = True
        if self.provider is not self._ours and not self._adopted_reader:
            reader = InMemoryMetricReader(preferred_aggregation=lasting_gauges())
            attach_reader(self.provider, reader)
            self._adopted_reader = reader

    def collect(self, *, adopted_too: bool = True) -> list[ScopeMetrics]:
        """The instruments' present values; nothing, if a callback hangs or fails."""
        self._follow_fork()
        readers = [self._ours and self._our_reader, self._adopted_reader if adopted_too else None]
        if not (self._usable and self._collecting.acquire(timeout=_PATIENCE)):
            return []
        try:
            with gate.passing():
                return [scope for reader in readers if reader for scope in _read(reader)]
        except Exception as error:
            _notices.report(
                f"the application's own metrics are left out, as reading them raised {error!r}; "
                "check what its instruments and their callbacks are given",
                key="instruments",
            )
            return []
        finally:
            self._collecting.release()

    def _adopt_global(self) -> None:
        if isinstance(installed := api.get_meter_provider(), MeterProvider):
            self.provider = installed
            if self._watching:
                self.watch()

    def _follow_fork(self) -> None:
        """In a forked child, forgets what the parent had counted: the parent goes on reporting that."""
        if self._forks == forks.count():
            return
        # A collection that was under way holds the SDK's locks for ever; so may another reader's thread.
        self._usable &= self._collecting.acquire(blocking=False)
        self._forks, self._collecting = forks.count(), threads.RLock()
        if self._usable and self._ours and not self._ours.has_other_readers:
            attach_reader(self._ours, self._our_reader)

    def _before_measurement(self) -> None:
        self._follow_fork()
        active_recorder()  # a forked child that only counts must join the run, to be pushed


def _read(reader: InMemoryMetricReader) -> list[ScopeMetrics]:
    data = reader.get_metrics_data()
    return [
        replace(scope, metrics=[encodable_metric(metric) for metric in scope.metrics])
        for resource in (data.resource_metrics if data else ())
        for scope in resource.scope_metrics
    ]
