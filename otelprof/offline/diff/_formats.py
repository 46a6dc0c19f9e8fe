"""A comparison in each of its forms."""

import json

from otelprof.offline._csv_text import as_csv
from otelprof.offline._inputs import Inputs
from otelprof.offline._loading import loaded
from otelprof.offline._model import Trace, TraceError
from otelprof.offline._text import duration, plural, printable, table
from otelprof.offline.diff._comparison import Change
from otelprof.offline.report._summary import add_up

FORMATS = ("text", "json", "csv", "html")


def render(
    changes: list[Change],
    format: str = "text",
    *,
    show_same: bool = False,
    traces: tuple[Inputs | Trace, Inputs | Trace] | None = None,
) -> str:
    """The text leaves out the regions that stayed the same, unless `show_same`; the other forms hold all.

    The HTML page needs the two `traces` that were compared, for its flame graph.
    """
    match format:
        case "text":
            return _text(changes, show_same)
        case "json":
            return json.dumps({"regions": [vars(change) for change in changes]}, indent=1, allow_nan=False) + "\n"
        case "csv":
            return as_csv(Change.__annotations__, map(vars, changes))
        case "html":
            from otelprof.offline.diff._page import page  # slow to import

            if traces is None:
                raise TraceError("the page of a diff draws both traces: pass traces=(old, new)")
            old, new = (add_up(loaded(side)) for side in traces)
            return page(changes, old, new, _summary(changes))
    raise TraceError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")


def _text(changes: list[Change], show_same: bool) -> str:
    def signed(ns: int) -> str:
        return "+" * (ns > 0) + duration(ns)

    lines = [
        [
            printable(change.name, 70),
            change.verdict + f" ({change.basis})" * (change.basis != "mean"),
            *("" if ns is None else duration(ns) for ns in (change.old_ns, change.new_ns)),
            "" if change.change is None else f"{change.change:+.1%}",
            "" if change.noise is None else f"{change.noise:.0%}",
            f"{change.old_calls:,}" + f" -> {change.new_calls:,}" * (change.old_calls != change.new_calls),
            signed(change.total_change_ns),
            signed(change.self_change_ns),
        ]
        for change in changes
        if show_same or change.verdict != "same" or change.old_calls != change.new_calls
    ]
    header = ["region", "verdict", "old/call", "new/call", "change", "noise", "calls", "total", "self"]
    return f"{table(header, lines)}\n\n{_summary(changes)}\n".lstrip()


def _summary(changes: list[Change]) -> str:
    verdicts = [change.verdict for change in changes]
    counts = [f"{verdicts.count(word)} {word}" for word in ("slower", "faster", "added", "removed") if word in verdicts]
    summary = ", ".join([*counts, f"{verdicts.count('same')} within the noise"])
    return f"{plural(len(changes), 'region')}: {summary}"
