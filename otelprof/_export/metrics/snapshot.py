"""What one process pushes: the run's totals if it leads, and its own observable instruments."""

import os
from collections.abc import Callable, Iterator

from opentelemetry.sdk.metrics.export import MetricsData, ResourceMetrics, ScopeMetrics
from opentelemetry.sdk.resources import Resource

from otelprof._export.metrics.environment import histogram_aggregation
from otelprof._export.metrics.names import without_clashes
from otelprof._export.metrics.producer import Conversion, Durations
from otelprof._export.metrics.sources import Sources

_INSTANCE = "service.instance.id"
# A receiver that keys series by the whole resource would otherwise start new ones with each leader.
_OF_ONE_PROCESS = ("process.pid", "process.parent_pid", "process.creation.time")
_DURATIONS = {None: Durations.APART, "explicit": Durations.FIXED, "exponential": Durations.EXPONENTIAL}


class Snapshots:
    """Reads the metrics, and gives them their resources."""

    def __init__(self, sources: Sources, resource: Callable[[], Resource], run_id: str) -> None:
        self._sources, self._resource, self._run_id = sources, resource, run_id
        self._durations = _DURATIONS[histogram_aggregation()]

    def take(self, leader: bool) -> Iterator[tuple[MetricsData, bool]]:
        """Yields the data, and whether it is the run's. That is first, to be out before any callback can hang."""
        sources, of_run = self._sources, []
        if leader:
            of_run = Conversion(sources.read_totals(), sources.rank).scopes(self._durations, is_pushed=True)
            list(without_clashes(of_run))  # for its reports
            yield self._data(of_run, self._run_id, leave_out=_OF_ONE_PROCESS), True
        # A provider that the application made has exporters of its own.
        if observed := sources.of_process(adopted_too=False):
            list(without_clashes(of_run + observed))
            yield self._data(observed, f"{self._run_id}-{os.getpid()}"), False

    def _data(self, scopes: list[ScopeMetrics], instance: str, leave_out: tuple[str, ...] = ()) -> MetricsData:
        resource = self._resource()
        attributes = {key: value for key, value in resource.attributes.items() if key not in leave_out}
        resource = Resource(attributes | {_INSTANCE: instance}, resource.schema_url)
        return MetricsData([ResourceMetrics(resource, scopes, resource.schema_url)])
