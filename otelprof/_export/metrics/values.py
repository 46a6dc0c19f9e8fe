"""The SDK's instruments take values that its encoders refuse, and one of them would cost every metric."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from opentelemetry.sdk.metrics.export import Metric


def encodable_metric(metric: Metric, label: Callable[[dict[str, Any]], dict[str, Any]]) -> Metric:
    """Returns a copy that any encoder takes. Each point's attributes go through `label`."""
    points: list[Any] = []
    for point in metric.data.data_points:
        exemplars = [
            replace(one, value=_number(one.value), filtered_attributes=encodable(one.filtered_attributes))
            for one in point.exemplars
        ]
        changes: dict[str, Any] = {"attributes": label(encodable(point.attributes or {})), "exemplars": exemplars}
        if hasattr(point, "value"):
            changes["value"] = _number(point.value)
        points.append(replace(point, **changes))
    data: Any = metric.data
    return replace(metric, description=encodable(metric.description), data=replace(data, data_points=points))


def _number(value: float) -> float:
    return value if isinstance(value, int) and abs(value) < 2**63 else float(value)


def encodable(value: object) -> Any:
    """Returns a value in the types of OTLP, with valid text."""
    if isinstance(value, Mapping):
        return {encodable(str(key)): encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encodable(item) for item in value]
    if value is None or isinstance(value, float | bytes) or (isinstance(value, int) and abs(value) < 2**63):
        return value
    return str(value).encode(errors="backslashreplace").decode()
