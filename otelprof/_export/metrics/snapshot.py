"""What one process pushes: the run's totals if it leads, and the application's instruments."""

import os
from collections.abc import Callable, Iterator

from opentelemetry.sdk.metrics.export import MetricsData, ResourceMetrics, ScopeMetrics
from opentelemetry.sdk.resources import Resource

from otelprof._export.metrics.instruments import Instruments
from otelprof._export.metrics.names import without_clashes
from otelprof._export.metrics.producer import TotalsProducer

_INSTANCE = "service.instance.id"
# A receiver that keys series by the whole resource would otherwise start new ones with each leader.
_OF_ONE_PROCESS = ("process.pid", "process.parent_pid", "process.creation.time")


class Snapshots:
    def __init__(
        self, totals: TotalsProducer, instruments: Instruments, resource: Callable[[], Resource], run_id: str
    ) -> None:
        self._totals, self._instruments, self._resource, self._run_id = totals, instruments, resource, run_id

    def take(self, leader: bool) -> Iterator[MetricsData]:
        """The totals come first, so that they are on their way before any callback of the application's can hang."""
        ours = self._totals.produce() if leader else []
        if ours:
            yield self._data(ours, self._run_id, leave_out=_OF_ONE_PROCESS)
        # A provider that the application made has exporters of its own.
        if theirs := self._instruments.collect(adopted_too=False):
            list(without_clashes(ours + theirs))  # for its reports
            yield self._data(theirs, f"{self._run_id}-{os.getpid()}")

    def _data(self, scopes: list[ScopeMetrics], instance: str, leave_out: tuple[str, ...] = ()) -> MetricsData:
        resource = self._resource()
        attributes = {key: value for key, value in resource.attributes.items() if key not in leave_out}
        resource = Resource(attributes | {_INSTANCE: instance}, resource.schema_url)
        return MetricsData([ResourceMetrics(resource, scopes, resource.schema_url)])
