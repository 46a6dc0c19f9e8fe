"""A report in each of its forms."""

import html
import json
from typing import Any

from otelprof.offline._csv_text import as_csv
from otelprof.offline._model import TraceError
from otelprof.offline._strict_json import with_finite_numbers
from otelprof.offline.report._plain import DEFAULT_ROWS, full_text
from otelprof.offline.report._summary import Region, Report

FORMATS = ("text", "json", "csv", "html")

_PLAIN_COLUMNS = (
    "name calls total_ns self_ns mean_ns min_ns p50_ns p90_ns p99_ns max_ns errors unfinished".split()  # noqa: SIM905
)


def render(report: Report, format: str = "text", *, rows: int | None = DEFAULT_ROWS) -> str:
    """`rows` bounds each table of the text form; the other forms hold everything."""
    match format:
        case "text":
            return full_text(report, rows)
        case "json":
            return json.dumps(_as_json(report), indent=1, allow_nan=False) + "\n"
        case "csv":
            return as_csv(_PLAIN_COLUMNS, map(_flat, report.regions))
        case "html":
            return _html(report)
    raise TraceError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")


def framed(report: Report) -> str:
    """The page as an element of another. Neither one's scripts or styles reach the other."""
    return (
        f'<iframe title="otelprof report" sandbox="allow-scripts" srcdoc="{html.escape(_html(report))}" '
        'style="width: 100%; height: 640px; border: 0; resize: vertical"></iframe>'
    )


def _flat(region: Region) -> dict[str, object]:
    row = {column: getattr(region, column) for column in _PLAIN_COLUMNS}
    groups = {"ranks.": vars(region.ranks) if region.ranks else {}, "perf.": region.perf, "sched.": region.sched}
    for prefix, group in groups.items():
        row.update({prefix + key: value for key, value in group.items()})
    return {**row, **region.ratios, **({"perf.estimated": " ".join(region.estimated)} if region.estimated else {})}


def _public(figures: object) -> dict[str, Any]:
    return {name: value for name, value in vars(figures).items() if not name.startswith("_")}


def _as_json(report: Report) -> dict[str, Any]:
    return {
        **vars(report),
        "losses": [vars(loss) for loss in report.losses],
        "regions": [{**_public(region), "ranks": region.ranks and vars(region.ranks)} for region in report.regions],
        "tree": [vars(node) for node in report.tree],
        "counters": [with_finite_numbers(_public(counter)) for counter in report.counters],
    }


def _html(report: Report) -> str:
    import jinja2  # slow to import, and a session's summary at exit has no use for it

    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "page"), autoescape=True)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # unsorted: the keys' order is the columns'
    data = {**_as_json(report), "regions": [_flat(region) for region in report.regions]}
    for shown, counter in zip(data["counters"], report.counters, strict=True):
        shown["plot"] = counter._plot
    return pages.get_template("report.html").render(report=report, data=data)
