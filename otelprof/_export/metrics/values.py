"""The SDK's instruments take values that its encoders refuse, and one of them would cost every metric."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from opentelemetry.sdk.metrics.export import Metric


def encodable_metric(metric: Metric) -> Metric:
    points: list[Any] = []
    for point in metric.data.data_points:
        exemplars = [
            replace(one, value=_number(one.value), filtered_attributes=_encodable(one.filtered_attributes))
            for one in point.exemplars
        ]
        changes = {"attributes": _encodable(point.attributes), "exemplars": exemplars}
        if hasattr(point, "value"):
            changes["value"] = _number(point.value)
        points.append(replace(point, **changes))
    data: Any = metric.data
    return replace(metric, description=_encodable(metric.description), data=replace(data, data_points=points))


def _number(value: float) -> float:
    return value if isinstance(value, int) and abs(value) < 2**63 else float(value)


def _encodable(value: object) -> Any:
    if isinstance(value, Mapping):
        return {_encodable(str(key)): _encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_encodable(item) for item in value]
    if value is None or isinstance(value, float | bytes) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return str(value).encode(errors="backslashreplace").decode()
