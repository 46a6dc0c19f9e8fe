"""OpenTelemetry's standard variables for metrics. A bad value warns and gives the default."""

import math
import os

from otelprof import _notices
from otelprof._export.otlp.config import PROTOCOL_OF_EXPORTER
from otelprof.settings import Settings

_EXPORTERS = ("otlp", "prometheus", "console", "none")
_EXEMPLAR_FILTERS = ("trace_based", "always_on", "always_off")


def exporters(settings: Settings) -> set[str]:
    """Where metrics are pushed: some of "otlp" and "console"."""
    named = {name.strip() for name in _read("OTEL_METRICS_EXPORTER").split(",")} - {""}
    named = {"otlp" if name in PROTOCOL_OF_EXPORTER else name for name in named}
    for name in sorted(named.difference(_EXPORTERS)):
        _notices.warn(f"OTEL_METRICS_EXPORTER must name some of {', '.join(_EXPORTERS)}, not {name!r}; ignoring it")
    chosen = named.intersection(_EXPORTERS) or ({"otlp"} if settings.prometheus_port is None else set())
    if settings.filename and not settings.endpoint:
        chosen.discard("otlp")
    if "otlp" in chosen and _read("OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE") not in ("", "cumulative"):
        _notices.warn(
            "metrics are pushed as cumulative, whatever OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE says; "
            "the Collector's cumulativetodelta processor converts them"
        )
    return chosen - {"prometheus", "none"}


def export_interval() -> float:
    # Shorter than the SDK's minute, in which many jobs would give no rate at all.
    return _seconds("OTEL_METRIC_EXPORT_INTERVAL", 10.0)


def export_timeout() -> float:
    return _seconds("OTEL_METRIC_EXPORT_TIMEOUT", 30.0)


def exemplar_filter_name() -> str:
    name = _read("OTEL_METRICS_EXEMPLAR_FILTER") or _EXEMPLAR_FILTERS[0]
    if name in _EXEMPLAR_FILTERS:
        return name
    _notices.warn(
        f"OTEL_METRICS_EXEMPLAR_FILTER must be one of {', '.join(_EXEMPLAR_FILTERS)}, not {name!r}; using the default"
    )
    return _EXEMPLAR_FILTERS[0]


def _read(variable: str) -> str:
    return os.environ.get(variable, "").strip().lower()


def _seconds(variable: str, default: float) -> float:
    if not (text := _read(variable)):
        return default
    try:
        milliseconds = float(text)
    except ValueError:
        milliseconds = math.nan
    if milliseconds > 0:
        return milliseconds / 1000
    _notices.warn(f"{variable} must be a number of milliseconds above 0, not {text!r}; using the default")
    return default
