from enum import Enum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from otelprof._errors import OtelprofError
from otelprof.cli import _traces
from otelprof.cli._filters import with_filters

if TYPE_CHECKING:
    from otelprof.offline import Filter


class Format(str, Enum):
    text = "text"
    json = "json"
    csv = "csv"
    html = "html"


@with_filters()
def command(
    inputs: _traces.Inputs,
    format: Annotated[
        Format | None,
        typer.Option("--format", "-f", case_sensitive=False, help="By default, the output's suffix, else text."),
    ] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="Write here, not to standard output.")] = None,
    rows: Annotated[int, typer.Option(min=0, help="The most rows in each table of the text; 0 for all.")] = 40,
    *,
    keep: "Filter",
) -> None:
    """Show where the time went: a call tree, percentiles, ranks, perf counts and counters.

    Example: otelprof report run.otlp -o report.html, for a page with a flame graph.
    """
    from otelprof.offline._output import replacing
    from otelprof.offline.report import render, summarize

    chosen = (format or _format_of(output)).value
    with _traces.progress_bars() as progress:
        trace = _traces.load(inputs, keep=keep, progress=progress)
        progress("Adding up", 0, None)
        report = summarize(trace)
        text = render(report, chosen, rows=rows or None)
    if output or chosen != "text":
        _traces.show_warnings(report.warnings)
    if output:
        with replacing(output, trace.files) as file:
            file.write(text.encode(errors="backslashreplace"))
        _traces.tell(f"Wrote {output}")
    else:
        _traces.show_result(text)


def _format_of(output: Path | None) -> Format:
    from otelprof.settings import TRACE_SUFFIXES

    suffix = output.suffix.lower() if output else ""
    if format := {".json": Format.json, ".csv": Format.csv, ".html": Format.html, ".htm": Format.html}.get(suffix):
        return format
    if suffix in TRACE_SUFFIXES:
        raise OtelprofError(
            f"{output} names a trace, which `otelprof convert` writes; a report ends in .html, .json, .csv or .txt"
        )
    return Format.text
