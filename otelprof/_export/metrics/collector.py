"""OpenTelemetry metrics as prometheus-client families."""

import base64
import json
import math
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import accumulate

from opentelemetry.sdk import metrics as sdk
from opentelemetry.sdk.metrics.export import DataPointT, HistogramDataPoint, NumberDataPoint, ScopeMetrics
from opentelemetry.util.types import Attributes
from prometheus_client import CollectorRegistry, Metric
from prometheus_client.registry import Collector
from prometheus_client.samples import Exemplar, Sample
from prometheus_client.utils import floatToGoString

from otelprof._export.metrics.names import Family, family_of, label_name, without_clashes
from otelprof._export.metrics.producer import metrics_of
from otelprof._run.totals import Totals


class MetricsCollector(Collector):
    def __init__(self, read: Callable[[], Iterable[ScopeMetrics]]) -> None:
        self._read = read

    def describe(self) -> list[Metric]:
        """Lets a registry refuse a second copy, without reading anything."""
        return [Metric(family.name, "", family.kind) for family in map(family_of, metrics_of(Totals()))]

    def collect(self) -> Iterable[Metric]:
        families: dict[Family, Metric] = {}
        places: dict[object, int] = {}
        for family, metric in without_clashes(self._read()):
            if family not in families:
                families[family] = Metric(family.name, metric.description or metric.name, family.kind)
            samples = families[family].samples
            for point in metric.data.data_points:
                labels = _labels(point.attributes, family)
                new = list(_samples(family, labels, point))
                place = places.setdefault((family, frozenset(labels.items())), len(samples))
                # Two meters, or the attributes 1 and "1", can meet in one series, which must not appear twice.
                if family.kind != "gauge":
                    for index, old in enumerate(samples[place : place + len(new)]):
                        new[index] = old._replace(value=old.value + new[index].value)
                samples[place : place + len(new)] = new
        return families.values()


def registry_of(read: Callable[[], Iterable[ScopeMetrics]]) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(MetricsCollector(read))
    return registry


def _samples(family: Family, labels: dict[str, str], point: DataPointT) -> Iterator[Sample]:
    if isinstance(point, NumberDataPoint):
        if family.kind == "counter":
            exemplar = next(filter(None, map(_exemplar, point.exemplars)), None)
            yield Sample(f"{family.name}_total", labels, point.value, exemplar=exemplar)
        else:
            yield Sample(family.name, labels, point.value)
        return
    # The text formats have no exponential buckets: such a histogram keeps its count and sum.
    bounds: Sequence[float] = ()
    counts: Sequence[int] = (point.count,)
    if isinstance(point, HistogramDataPoint):
        bounds, counts = point.explicit_bounds, point.bucket_counts
    exemplars = {bisect_left(bounds, one.value): _exemplar(one) for one in point.exemplars}
    name = f"{family.name}_bucket"
    for index, (bound, count) in enumerate(zip(_bound_labels(tuple(bounds)), accumulate(counts), strict=True)):
        yield Sample(name, {**labels, "le": bound}, count, None, exemplars.get(index))
    yield Sample(f"{family.name}_count", labels, point.count)
    yield Sample(f"{family.name}_sum", labels, point.sum)


@lru_cache(maxsize=64)
def _bound_labels(bounds: tuple[float, ...]) -> list[str]:
    return [floatToGoString(bound) for bound in (*bounds, math.inf)]  # type: ignore[no-untyped-call]


def _exemplar(exemplar: sdk.Exemplar) -> Exemplar | None:
    if not (exemplar.trace_id and exemplar.span_id):
        return None
    ids = {"trace_id": f"{exemplar.trace_id:032x}", "span_id": f"{exemplar.span_id:016x}"}
    return Exemplar(ids, exemplar.value, exemplar.time_unix_nano / 1e9)


def _labels(attributes: Attributes, family: Family) -> dict[str, str]:
    labels: dict[str, str] = {}
    for key, value in sorted((attributes or {}).items()):
        name = "exported_le" if key == "le" and family.kind == "histogram" else label_name(key)
        # To Prometheus an empty label is no label.
        if text := _text(value):
            labels[name] = f"{labels[name]};{text}" if name in labels else text
    return labels


def _text(value: object) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    if isinstance(value, bytes):
        return base64.b64encode(value).decode()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=_text)
