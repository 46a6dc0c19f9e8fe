"""A run's totals as OpenTelemetry metrics. Every route starts here, so all show the same names and values."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from opentelemetry.sdk.metrics import Exemplar
from opentelemetry.sdk.metrics.export import (
    AggregationTemporality,
    DataT,
    Gauge,
    Histogram,
    HistogramDataPoint,
    Metric,
    NumberDataPoint,
    ScopeMetrics,
    Sum,
)
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otelprof._export.metrics.environment import exemplar_filter_name
from otelprof._export.sdk_versions import MetricProducer
from otelprof._run.totals import BUCKET_BOUNDS_NS, RegionTotals, Totals
from otelprof._version import VERSION

_SCOPE = InstrumentationScope("otelprof", VERSION)
_BOUNDS = tuple(bound / 1e9 for bound in BUCKET_BOUNDS_NS)
_CUMULATIVE = AggregationTemporality.CUMULATIVE

_Values = Iterable[tuple[dict[str, str], float]]


class TotalsProducer(MetricProducer):
    def __init__(self, read_totals: Callable[[], Totals | None]) -> None:
        self._read_totals = read_totals

    def produce(self, timeout_millis: float = 10_000) -> list[ScopeMetrics]:
        if (totals := self._read_totals()) is None:
            return []
        return [ScopeMetrics(_SCOPE, [metric for metric in metrics_of(totals) if metric.data.data_points], "")]


def metrics_of(totals: Totals) -> list[Metric]:
    now = time.time_ns()
    start = min(totals.start_ns, now)
    with_exemplars = exemplar_filter_name() != "always_off"

    def points(values: _Values) -> list[NumberDataPoint]:
        return [NumberDataPoint(labels, start, now, value) for labels, value in values]

    def counter(values: _Values) -> Sum:
        return Sum(points(values), _CUMULATIVE, is_monotonic=True)

    def durations(name: str, region: RegionTotals) -> HistogramDataPoint:
        # Prometheus files pushed exemplars under their buckets in one ascending pass.
        exemplars = [
            Exemplar({}, kept.duration_ns / 1e9, kept.time_ns, kept.span_id, kept.trace_id)
            for _, kept in (sorted(region.exemplars.items()) if with_exemplars else ())
        ]
        seconds = region.sum_ns / 1e9
        return HistogramDataPoint(
            {"region": name}, start, now, region.count, seconds, region.buckets, _BOUNDS, None, None, exemplars
        )

    regions, sinks = totals.regions.items(), totals.sinks.items()
    # A zero from the start lets a query tell "nothing lost" from "nothing reported".
    dropped = Counter({"buffer_full": 0})
    for sink in totals.sinks.values():
        dropped.update(sink.dropped)
    return [
        _metric(
            "region.duration",
            "How long regions took, whether or not their spans were kept.",
            Histogram([durations(name, region) for name, region in regions], _CUMULATIVE),
            unit="s",
        ),
        _metric(
            "region.errors",
            "Regions that ended with an error.",
            counter(_by("region", {name: region.errors for name, region in regions})),
        ),
        _metric(
            "counter",
            "The latest value given to trace_counter.",
            Gauge(points(_by("counter", {name: sample.value for name, sample in totals.counters.items()}))),
        ),
        _metric(
            "perf.events",
            "Linux perf events counted inside regions.",
            counter(
                ({"region": name, "event": event}, count)
                for name, region in regions
                for event, count in region.perf.items()
            ),
        ),
        _metric(
            "spans.recorded",
            "Spans meant for each sink.",
            counter(_by("sink", {name: sink.recorded for name, sink in sinks})),
        ),
        _metric(
            "spans.exported",
            "Spans delivered to each sink.",
            counter(_by("sink", {name: sink.exported for name, sink in sinks})),
        ),
        _metric("spans.dropped", "Spans lost on the way to a sink.", counter(_by("reason", dropped))),
        _metric("spans.filtered", "Spans left out on purpose.", counter(_by("reason", totals.filtered))),
        _metric("buffered", "Records that wait for delivery.", Gauge(points([({}, totals.buffered_bytes)])), unit="By"),
        _metric("processes", "Live processes in the run.", Gauge(points([({}, totals.processes)]))),
    ]


def _metric(name: str, description: str, data: DataT, unit: str = "") -> Metric:
    return Metric(f"otelprof.{name}", description, unit, data)


def _by(label: str, values: Mapping[str, float]) -> _Values:
    return (({label: key}, value) for key, value in values.items())
