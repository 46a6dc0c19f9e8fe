"""otelprof report: where a trace's time went."""

from typing import TYPE_CHECKING, Annotated

import typer

from otelprof.cli import _results, _traces
from otelprof.cli._filters import with_filters

if TYPE_CHECKING:
    from otelprof.offline import Filter


@with_filters()
def command(
    inputs: _traces.Inputs,
    format: _results.FormatOption = None,
    output: _results.OutputOption = None,
    rows: Annotated[int, typer.Option(min=0, help="The most rows in each table of the text; 0 for all.")] = 40,
    *,
    keep: "Filter",
) -> None:
    """Show where the time went: a call tree, percentiles, the slowest calls, ranks, perf counts and counters.

    Example: otelprof report run.otlp -o report.html, for a page with a flame graph.
    """
    from otelprof.offline.report import render, summarize

    chosen = _results.choose_format(format, output)
    with _traces.progress_bars() as progress:
        trace = _traces.load(inputs, keep=keep, progress=progress)
        progress("Adding up", 0, None)
        report = summarize(trace)
        text = render(report, chosen, rows=rows or None)
    if output or chosen != "text":
        _traces.show_warnings(report.warnings)
    _results.deliver(text, output, trace.files)
