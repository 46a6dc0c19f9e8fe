"""A report as one HTML page."""

import html
import json

from otelprof.offline._strict_json import with_finite_numbers
from otelprof.offline.report._figures import Report, flattened
from otelprof.offline.report._formats import render


def page(report: Report) -> str:
    """The whole document."""
    import jinja2

    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__, "page"), autoescape=True)
    pages.policies["json.dumps_kwargs"] = {"separators": (",", ":")}  # unsorted: the keys' order is the columns'
    data = {**json.loads(render(report, "json")), "regions": [flattened(region) for region in report.regions]}
    for shown, counter in zip(data["counters"], report.counters, strict=True):
        shown["plot"] = [sample for sample in counter._plot if with_finite_numbers(sample[1]) == sample[1]]
    return pages.get_template("report.html").render(report=report, data=data)


def framed(report: Report) -> str:
    """The page as an element of another. Neither one's scripts or styles reach the other."""
    return (
        f'<iframe title="otelprof report" sandbox="allow-scripts" srcdoc="{html.escape(page(report))}" '
        'style="width: 100%; height: 640px; border: 0; resize: vertical"></iframe>'
    )
