"""The process's meter provider, which outlives sessions, and a view of the application's own instruments."""

import os
import threading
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
    give_instruments_real_locks,
    meter_provider_is_unset,
    meter_stand_in_as_global,
)
from otelprof._regions.region import active_recorder

# How long a fork or a second reader waits for a collection, which runs the application's callbacks.
_PATIENCE = 2.0
_FILTERS: dict[str, Callable[[], ExemplarFilter]] = {
    "trace_based": TraceBasedExemplarFilter,
    "always_on": AlwaysOnExemplarFilter,
    "always_off": AlwaysOffExemplarFilter,
}


class _JoiningFilter(ExemplarFilter):
    """The SDK's one hook on every measurement. A forked child that only counts must join the run, to be pushed."""

    def __init__(self) -> None:
        self._filter = _FILTERS[exemplar_filter_name()]()

    def should_sample(self, value: float, time_unix_nano: int, attributes: Attributes, context: Context) -> bool:
        active_recorder()
        return self._filter.should_sample(value, time_unix_nano, attributes, context)


class _Provider(MetersWithoutDetectionAtFork, MeterProvider):
    """Passes the application's flushes on to whichever session is current."""

    def __init__(self, resource: Resource, reader: MetricReader, flush: Callable[[float], bool]) -> None:
        super().__init__(resource=resource, exemplar_filter=_JoiningFilter(), shutdown_on_exit=False)
        super().add_metric_reader(reader)
        self._flush_session = flush
        self.has_other_readers = False

    def add_metric_reader(self, metric_reader: MetricReader) -> None:
        self.has_other_readers = True
        super().add_metric_reader(metric_reader)

    def start_afresh(self, reader: MetricReader) -> None:
        self.remove_metric_reader(reader)
        super().add_metric_reader(reader)

    def force_flush(self, timeout_millis: float = 10_000) -> bool:
        return super().force_flush(timeout_millis) and self._flush_session(timeout_millis / 1000)

    def shutdown(self, timeout_millis: float = 30_000) -> None:
        self._flush_session(timeout_millis / 1000)
        super().shutdown(timeout_millis)


class Instruments:
    """Makes a provider, unless the application has one, and lets it stand in as the global one until it does."""

    def __init__(self, resource: Callable[[], Resource], flush: Callable[[float], bool]) -> None:
        self._collecting = threading.RLock()
        self._forking = threading.local()
        self._usable = True
        self._watching = False
        self._ours: _Provider | None = None
        self._our_reader = InMemoryMetricReader()
        self._adopted_reader: InMemoryMetricReader | None = None

        give_instruments_real_locks()
        if isinstance(installed := api.get_meter_provider(), MeterProvider):
            self.provider = installed
        else:
            self.provider = self._ours = _Provider(resource(), self._our_reader, flush)
            if meter_provider_is_unset():
                meter_stand_in_as_global(self.provider, self._adopt_global)
        os.register_at_fork(before=self._before_fork, after_in_parent=self._in_parent, after_in_child=self._in_child)

    def watch(self) -> None:
        """Starts reading the application's own provider: on request only, as it adds to each measurement's cost."""
        self._watching = True
        if self.provider is not self._ours and not self._adopted_reader:
            reader = InMemoryMetricReader()
            self.provider.add_metric_reader(reader)
            self._adopted_reader = reader

    def collect(self, *, adopted_too: bool = True) -> list[ScopeMetrics]:
        """The instruments' present values; nothing, if a callback hangs or fails."""
        readers = [self._ours and self._our_reader, self._adopted_reader if adopted_too else None]
        if not (self._usable and self._collecting.acquire(timeout=_PATIENCE)):
            return []
        try:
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

    def _before_fork(self) -> None:
        # A collection holds the SDK's locks, and a child would inherit them held for ever.
        self._forking.is_quiet = self._collecting.acquire(timeout=_PATIENCE)

    def _in_parent(self) -> None:
        if self._forking.is_quiet:
            self._collecting.release()

    def _in_child(self) -> None:
        self._collecting = threading.RLock()
        self._usable &= self._forking.is_quiet
        # The parent goes on reporting what it had counted. Another reader's thread may have held the SDK's lock.
        if self._usable and self._ours and not self._ours.has_other_readers:
            self._ours.start_afresh(self._our_reader)


def _read(reader: InMemoryMetricReader) -> list[ScopeMetrics]:
    data = reader.get_metrics_data()
    return [
        replace(scope, metrics=[encodable_metric(metric) for metric in scope.metrics])
        for resource in (data.resource_metrics if data else ())
        for scope in resource.scope_metrics
    ]
