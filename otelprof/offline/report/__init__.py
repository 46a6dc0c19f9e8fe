"""Where the time went: a call tree and a table of regions, as text, JSON, CSV or one HTML page."""

from otelprof.offline._inputs import Inputs
from otelprof.offline._model import Trace
from otelprof.offline.report._formats import render
from otelprof.offline.report._plain import call_tree
from otelprof.offline.report._summary import CounterSummary, LossSummary, Node, RankSpread, Region, Report, summarize

__all__ = [
    "CounterSummary",
    "LossSummary",
    "Node",
    "RankSpread",
    "Region",
    "Report",
    "render",
    "summarize",
    "tree_text",
]


def tree_text(inputs: Inputs | Trace) -> str:
    """The time-per-region tree as plain text, followed by anything that is missing from it. No final newline."""
    return call_tree(summarize(inputs))
