"""otelprof demo: a first trace, from a small solver."""

import time
from pathlib import Path
from typing import Annotated

import typer

from otelprof._errors import OtelprofError


def command(
    output: Annotated[Path, typer.Option("--output", "-o", help="The .otlp file to write.")] = Path(
        "otelprof-demo.otlp"
    ),
    endpoint: Annotated[str | None, typer.Option(help="Also send the spans to this OTLP collector.")] = None,
    prometheus_port: Annotated[int | None, typer.Option(help="Serve /metrics on this port while it runs.")] = None,
    seconds: Annotated[float, typer.Option(min=0, help="Keep solving for this long, to be scraped.")] = 0,
) -> None:
    """Profile a small multi-threaded solver, and show where its time went."""
    from otelprof.cli import _demo_workload
    from otelprof.offline import convert
    from otelprof.offline.report import tree_text
    from otelprof.session import TracingSession

    if output.suffix.lower() != ".otlp":
        raise OtelprofError(f"--output must end in .otlp, not {output.name}; its Perfetto form is written beside it")
    with TracingSession(
        output, enabled=True, service_name="otelprof-demo", endpoint=endpoint, prometheus_port=prometheus_port
    ) as session:
        if session.filename is None:
            raise OtelprofError("profiling is switched off; unset OTEL_SDK_DISABLED and PYTHON_GIL")
        if session.prometheus_port:
            print(f"Serving http://127.0.0.1:{session.prometheus_port}/metrics", flush=True)
        stop_at = time.monotonic() + seconds
        residual = _demo_workload.solve()
        while time.monotonic() < stop_at:
            residual = _demo_workload.solve()
    stats, trace = session.stats(), output.with_name(Path(session.filename).name)
    timeline = trace.with_suffix(".pftrace")
    convert([trace], timeline)
    print(f"Relaxed a heated plate on 4 threads, to a residual of {residual:.3g}.")
    print(f"Recorded {stats.recorded:,} spans and dropped {stats.dropped:,}.\n")
    print(tree_text([trace]).rstrip())
    print(f"\nTimeline:     open {timeline} at https://ui.perfetto.dev, or run `otelprof view {timeline}`")
    print(f"Flame graph:  otelprof report {trace} -o {trace.with_suffix('.html')}")
    print(f"Jaeger:       otelprof send {trace}")
