"""Starting under `opentelemetry-instrument`, after it has set up the SDK and before it instruments anything."""

from dataclasses import replace
from typing import TYPE_CHECKING

from otelprof import _notices, settings
from otelprof._run.plan import Plan
from otelprof._runtime import planning, state
from otelprof.session import TracingSession

if TYPE_CHECKING:
    from otelprof._export.tracing.takeover import Takeover


def start() -> None:
    """Makes otelprof the tracer and meter provider, if OTELPROF_AUTOSTART says so. It never raises."""
    here = state.current()
    if not settings.wants_autostart() or here.pipeline or here.autostart:
        return
    try:
        if planning.is_invited():
            _start(here, planning.parents_plan())
        elif not (settings.is_switched_off() or settings.is_sdk_disabled()):
            _start(here, None)
    except Exception as error:  # the launcher would give up, and instrument nothing
        _notices.report(f"could not start, so spans stay with opentelemetry-instrument's provider: {error!r}")


def _start(here: state.State, plan: Plan | None) -> None:
    from otelprof._export.tracing.takeover import Takeover

    takeover = Takeover()
    if takeover.obstacle:
        _notices.report(f"spans stay with opentelemetry-instrument's provider, as {takeover.obstacle}")
        return
    from otelprof._export.metrics.takeover import meters_taken_over

    with takeover, meters_taken_over(plan.settings if plan else settings.resolve()):
        if plan:
            _prepare_to_join(here, plan, takeover)
        else:
            _begin_run(here, takeover)
    here.autostart = takeover


def _prepare_to_join(here: state.State, plan: Plan, takeover: "Takeover") -> None:
    """As in a forked child, the first span joins: a server's master and its helpers need no spool, and no threads."""
    from otelprof._runtime.providers import Providers

    if takeover.service_name:
        plan = replace(plan, settings=replace(plan.settings, service_name=takeover.service_name))
    _check_collector(plan)
    here.given_plan, here.given_providers = plan, Providers(plan.settings, takeover.resource, takeover.sampler)


def _begin_run(here: state.State, takeover: "Takeover") -> None:
    TracingSession(enabled=True, resource=takeover.resource, sampler=takeover.sampler)
    if here.pipeline is None:
        raise RuntimeError("no session could be opened")
    here.treat_run_as_parents()


def _check_collector(plan: Plan) -> None:
    from otelprof._export import otlp

    if plan.otlp_url:
        own = otlp.resolve_config("traces", plan.settings.endpoint)
        if (own.display_url, own.protocol) != (plan.otlp_url, plan.otlp_protocol):
            _notices.report(
                f"this process sends to {own.display_url} by {own.protocol}, but its parent, which delivers its last "
                f"spans, to {plan.otlp_url} by {plan.otlp_protocol}; set OTEL_EXPORTER_OTLP_ENDPOINT and "
                "OTEL_EXPORTER_OTLP_PROTOCOL for both"
            )
