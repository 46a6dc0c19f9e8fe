"""The names that Prometheus gives to OTLP metrics and attributes, so that a scrape and a push agree."""

import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Literal, NamedTuple

from opentelemetry.sdk.metrics.export import Gauge, Metric, ScopeMetrics, Sum
from opentelemetry.sdk.util.instrumentation import InstrumentationScope

from otelprof import _notices
from otelprof._version import VERSION

OWN_SCOPE = InstrumentationScope("otelprof", VERSION)

Kind = Literal["counter", "gauge", "histogram"]

_UNITS = {
    "1": "",
    "%": "percent",
    "ns": "nanoseconds",
    "us": "microseconds",
    "ms": "milliseconds",
    "s": "seconds",
    "min": "minutes",
    "h": "hours",
    "d": "days",
    "By": "bytes",
    "KBy": "kilobytes",
    "MBy": "megabytes",
    "GBy": "gigabytes",
    "TBy": "terabytes",
    "KiBy": "kibibytes",
    "MiBy": "mebibytes",
    "GiBy": "gibibytes",
    "TiBy": "tibibytes",  # as Prometheus spells it
    "A": "amperes",
    "Cel": "celsius",
    "g": "grams",
    "Hz": "hertz",
    "J": "joules",
    "m": "meters",
    "V": "volts",
    "W": "watts",
}
_DIVISORS = {"s": "second", "m": "minute", "h": "hour", "d": "day", "w": "week", "mo": "month", "y": "year"}
_SERIES_SUFFIXES = {"counter": ("_total",), "gauge": (), "histogram": ("_bucket", "_sum", "_count")}


class Family(NamedTuple):
    """A metric's name and type in Prometheus."""

    name: str  # a counter's is without `_total`
    kind: Kind


def family_of(metric: Metric) -> Family:
    """Returns the family of a metric, with its unit in its name."""
    kind: Kind = "histogram"
    if isinstance(metric.data, Sum | Gauge):
        kind = "counter" if isinstance(metric.data, Sum) and metric.data.is_monotonic else "gauge"
    words = _words(metric.name)
    words += [word for word in _unit_words(metric.unit or "") if word not in words]
    if kind == "counter":
        words = [word for word in words if word != "total"] or words
    elif isinstance(metric.data, Gauge) and metric.unit == "1":
        words = [*(word for word in words if word != "ratio"), "ratio"]
    name = "_".join(words)
    return Family(name if name[:1].isalpha() else f"_{name}", kind)


@lru_cache(maxsize=1024)
def label_name(key: str) -> str:
    """Returns the label that an attribute's key becomes."""
    name = re.sub(r"[^a-zA-Z0-9]", "_", key)
    if not name or name[0].isdigit() or name.startswith("__"):
        return f"key_{name}"
    return f"key{name}" if name.startswith("_") else name


def without_clashes(scopes: Iterable[ScopeMetrics]) -> Iterator[tuple[Family, Metric]]:
    """Each metric with its family, leaving out (and reporting) any whose series an earlier metric has taken."""
    owners: dict[str, tuple[str, Kind, bool, object]] = {}
    metrics = ((metric, scope.scope is OWN_SCOPE) for scope in scopes for metric in scope.metrics)
    for metric, is_ours in (each for each in metrics if each[0].data.data_points):
        family = family_of(metric)
        # otelprof's own histograms may come twice, with each kind of bucket.
        bounds = () if is_ours else getattr(metric.data.data_points[0], "explicit_bounds", ())
        identity = (metric.name, family.kind, is_ours, tuple(bounds))
        series = [family.name + suffix for suffix in ("", *_SERIES_SUFFIXES[family.kind])]
        if taken := next((name for name in series if owners.get(name, identity) != identity), None):
            _notices.report(
                f"the metrics {owners[taken][0]!r} and {metric.name!r} are both {taken} in Prometheus, so a scrape "
                "leaves out the second and a push mixes them up; rename one"
            )
            continue
        owners |= dict.fromkeys(series, identity)
        yield family, metric


def _words(text: str) -> list[str]:
    return re.findall(r"[a-zA-Z0-9:]+", text)


def _unit_words(unit: str) -> list[str]:
    # Braces hold an annotation, such as {request}, which is no unit.
    main, _, divisor = (part.strip() if "{" not in part else "" for part in unit.partition("/"))
    parts = (_UNITS.get(main, main), divisor and f"per_{_DIVISORS.get(divisor, divisor)}")
    return ["_".join(words) for part in parts if (words := _words(part))]
