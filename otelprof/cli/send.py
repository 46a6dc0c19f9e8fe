"""otelprof send: delivers stored spans to a collector."""

from typing import TYPE_CHECKING, Annotated

import typer

from otelprof.cli import _traces
from otelprof.cli._filters import with_filters

if TYPE_CHECKING:
    from otelprof.offline import Filter


@with_filters()
def command(
    inputs: _traces.Inputs,
    endpoint: Annotated[
        str | None,
        typer.Option(
            metavar="URL",
            help="The collector's base URL. By default OTEL_EXPORTER_OTLP_ENDPOINT, else http://localhost:4318. "
            "The other OTEL_EXPORTER_OTLP_* variables set the protocol, headers and TLS.",
        ),
    ] = None,
    timeout: Annotated[str, typer.Option(metavar="TIME", help="How long to keep retrying one request.")] = "10s",
    shift: _traces.Shifts = None,
    parent: _traces.Parent = None,
    *,
    keep: "Filter",
) -> None:
    """Send stored spans to an OTLP endpoint, such as Jaeger's. Exits with 1 if any are not delivered.

    Example: otelprof send run.*.otlp --endpoint http://localhost:4318
    """
    from otelprof.offline import TraceError, send
    from otelprof.offline._text import parse_duration, plural
    from otelprof.settings import check_argument

    if endpoint is not None:
        endpoint = check_argument("endpoint", endpoint)
    if (seconds := parse_duration(timeout) / 1e9) <= 0:
        raise TraceError(f"--timeout must be more than zero, not {timeout!r}")
    with _traces.progress_bars() as progress:
        trace = _traces.load(inputs, keep=keep, shifts_ns=_traces.parse_shifts(shift), parent=parent, progress=progress)
        delivery = send(trace, endpoint, timeout=seconds, progress=progress)
    _traces.show_warnings(trace.warnings)
    if delivery.lost:
        reasons = ", ".join(f"{count:,} {reason}" for reason, count in delivery.lost.items())
        cause = f": {delivery.trouble}" if delivery.trouble else ""
        _traces.tell(f"otelprof: sent {delivery.sent:,} of {plural(len(trace), 'span')} ({reasons}){cause}")
        raise typer.Exit(1)
    _traces.tell(f"Sent {plural(delivery.sent, 'span')}")
