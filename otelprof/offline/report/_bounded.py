"""Tells of the functions that were called too often for each call to have a span."""

from collections.abc import Iterator

from otelprof.offline._model import Trace
from otelprof.offline._text import duration, plural
from otelprof.offline.report._figures import Region

_MOST_NAMED = 10


def warnings(trace: Trace, regions: list[Region]) -> Iterator[str]:
    """Yields each one's true totals, longest first. With a filter, the spans that remain would not add up to those."""
    bounded = [
        (region, *trace._calls_left_out[region.name]) for region in regions if region.name in trace._calls_left_out
    ]
    bounded.sort(key=lambda each: -each[2])
    for region, calls, total_ns in bounded[:_MOST_NAMED]:
        if trace._selection and trace._selection.options:
            totals = f"{plural(calls, 'call')} of it in the whole run, taking {duration(total_ns)}, have no span"
        else:
            totals = (
                f"it had {plural(region.calls + calls, 'call')} in all, taking {duration(region.total_ns + total_ns)}. "
                f"The figures here are of the {region.calls:,} that have spans"
            )
        yield f"the spans of {region.name[:200]} were bounded: {totals}; the rest count as their callers' self time"
    if rest := bounded[_MOST_NAMED:]:
        calls, total_ns = sum(each[1] for each in rest), sum(each[2] for each in rest)
        yield (
            f"the spans of {plural(len(rest), 'more function')} were bounded: "
            f"{plural(calls, 'call')}, taking {duration(total_ns)}, have none"
        )
