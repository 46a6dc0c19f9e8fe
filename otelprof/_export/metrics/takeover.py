"""Taking the place of the meter provider that `opentelemetry-instrument` has just set up."""

from collections.abc import Iterator
from contextlib import contextmanager

from opentelemetry import metrics as api
from opentelemetry.sdk.metrics import MeterProvider

from otelprof._export import sdk_internals
from otelprof._export.current import current_pipeline
from otelprof._export.metrics import environment, shared_instruments
from otelprof.settings import Settings

# Kept for good: an older SDK's fork hooks raise once their reader has been freed.
_replaced: list[MeterProvider] = []


@contextmanager
def meters_taken_over(settings: Settings) -> Iterator[None]:
    """Makes ours the global provider, so that instruments are summed over workers. An error brings the old one back.

    The launcher's stays if it does more than export by OTLP, or if our metrics go nowhere.
    """
    theirs = api.get_meter_provider()
    has_route = settings.prometheus_port is not None or settings.metrics_file or environment.exporters(settings)
    if not (has_route and type(theirs) is MeterProvider and _only_exports_by_otlp(theirs)):
        yield
        return
    sdk_internals.force_global_meters(None)
    try:
        instruments = shared_instruments(lambda: sdk_internals.resource_of(theirs))
        sdk_internals.force_global_meters(instruments.provider)
        yield
    except BaseException:
        sdk_internals.force_global_meters(theirs)
        raise
    instruments.call_at_observables(current_pipeline)  # they record nothing that would make the process join its run
    _replaced.append(theirs)
    theirs.shutdown()


def _only_exports_by_otlp(provider: MeterProvider) -> bool:
    modules = (type(exporter).__module__ for exporter in sdk_internals.metric_exporters_of(provider))
    is_otlp = all(module.startswith("opentelemetry.exporter.otlp.") for module in modules)
    return is_otlp and not sdk_internals.has_views(provider)
