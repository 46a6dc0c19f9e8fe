"""Adds a trace up into a report."""

import math
from array import array
from bisect import bisect_left
from collections import Counter as Tally
from collections.abc import Callable, Iterator
from itertools import pairwise
from statistics import fmean, stdev

from otelprof._spool.messages import Fields
from otelprof.offline import _call_tree
from otelprof.offline._inputs import Inputs
from otelprof.offline._loading import loaded
from otelprof.offline._model import Selection, Trace
from otelprof.offline._text import duration
from otelprof.offline.report import _bounded, _calls, _counters, _ranks, _rows
from otelprof.offline.report._figures import LossSummary, Node, Report, work_in, work_of
from otelprof.offline.report._figures import Region as Region
from otelprof.offline.report._measurements import Measurements

NOISE_BATCHES = 10
_HISTOGRAM_BINS = 30
_NOTICEABLE = 0.001  # of all the time; less than this is a foreign trace's rounding


def summarize(inputs: Inputs | Trace) -> Report:
    """Adds the spans up by name and by call path. To filter, pass what `load` returns."""
    trace = loaded(inputs)
    report = add_up(trace)
    by_name = dict(zip(trace._table.names, _rows.by_name(trace._table), strict=True))
    rows = [(region, by_name[region.name]) for region in report.regions]
    _ranks.judge_balance(trace, report._rank_numbers, rows)
    _calls.look_closer(trace, rows)
    report.counters = _counters.summarize(trace, report.start_ns - report._offset_ns)
    return report


def add_up(trace: Trace) -> Report:
    """The sums and percentiles of a report, with none of its single calls or counters."""
    start, end = trace.extent_ns
    selection = trace._selection or Selection([], start, None, False)
    if window := selection.window_ns:
        start = max(start, min(window[0], end))
        end = max(start, min(window[1], end))
    paths, durations = _call_tree.add_up(trace._table, start, end)
    origins = {origin for path in paths for origin in path.total_ns_by_origin}
    rank_of = {origin: rank for origin in origins if (rank := trace._origins[origin].resource.rank) is not None}
    ranks = sorted(set(rank_of.values()))
    tree: list[Node] = []
    tallies: dict[int, _RegionTally] = {}
    for path, node, is_outermost in _walk(paths, trace._table.names):
        tree.append(node)
        if path.name not in tallies:
            tallies[path.name] = _RegionTally(node.name)
        tallies[path.name].add(path, is_outermost, trace, rank_of)
    regions = [tally.finish(durations[name], ranks) for name, tally in tallies.items()]
    return Report(
        inputs=[str(file) for file in trace.files],
        spans=len(trace),
        start_ns=start,
        wall_ns=end - start,
        ranks=len(ranks),
        orphans=trace.orphans,
        unfinished=trace.unfinished,
        losses=[LossSummary(*cause, count) for cause, count in trace._lost_by_cause().items()],
        warnings=[*trace.warnings, *_counters.non_finite_warnings(trace), *_bounded.warnings(trace, regions)],
        regions=sorted(regions, key=lambda region: (-region.self_ns, region.name)),
        tree=tree,
        counters=[],
        filters=selection.options,
        notes=list(_notes(tree, selection)),
        _rank_numbers=ranks,
        _offset_ns=start - selection.beginning_ns if start else 0,
        _has_window=bool(window),
    )


def _notes(tree: list[Node], selection: Selection) -> Iterator[str]:
    if selection.window_ns:
        yield (
            "Total, self, share and the time on each rank count only the time inside the window. Durations are of "
            "whole calls, which list only the children that reach into the window."
        )
    if selection.drops_callees:
        yield "The time of a span that was filtered out counts as its caller's self time."
    whole = sum(node.self_ns for node in tree)
    if any(abs(work - node.total_ns) > whole * _NOTICEABLE for node, work in zip(tree, work_in(tree), strict=True)):
        yield (
            "Some calls ran at once, or outlasted their callers, so shares do not follow totals. A share is the self "
            f"time of a region and of all that it called, out of {duration(whole)} in all."
        )


def _walk(paths: list[_call_tree.PathTotals], names: list[str]) -> Iterator[tuple[_call_tree.PathTotals, Node, bool]]:
    """Each path, its node, and whether no ancestor has its name. Paths can be too deep for recursion."""
    work = work_of([path.parent if path.parent >= 0 else None for path in paths], [path.self_ns for path in paths])
    children: dict[int, list[int]] = {}
    for number in sorted(range(len(paths) - 1, -1, -1), key=work.__getitem__):
        children.setdefault(paths[number].parent, []).append(number)
    pending: list[tuple[int, int | None, int]] = [(number, None, 0) for number in children.get(-1, ())]
    ancestors: list[int] = []
    open_calls: Tally[int] = Tally()
    for position in range(len(paths)):
        number, parent, depth = pending.pop()
        while len(ancestors) > depth:
            open_calls[ancestors.pop()] -= 1
        path = paths[number]
        node = Node(names[path.name], parent, depth, path.calls, sum(path.total_ns_by_origin.values()), path.self_ns)
        yield path, node, not open_calls[path.name]
        ancestors.append(path.name)
        open_calls[path.name] += 1
        pending += [(child, position, depth + 1) for child in children.get(number, ())]


class _RegionTally:
    """Adds up the call paths that end in one region."""

    def __init__(self, name: str) -> None:
        self._region = Region(name)
        self._by_rank: dict[int, int] = {}
        self._measurements: Measurements | None = None

    def add(self, path: _call_tree.PathTotals, is_outermost: bool, trace: Trace, rank_of: dict[int, int]) -> None:
        """Adds one path. In a recursion, only the outermost call's time and measurements count."""
        region = self._region
        region.calls += path.calls
        region.self_ns += path.self_ns
        region.errors += path.errors
        region.unfinished += path.unfinished
        if not is_outermost:
            return
        for origin, total in path.total_ns_by_origin.items():
            region.total_ns += total
            if origin in rank_of:
                self._by_rank[rank_of[origin]] = self._by_rank.get(rank_of[origin], 0) + total
        for row in path.measured_rows:
            self._measurements = self._measurements or Measurements()
            span = Fields(trace._table.encoded(row))
            self._measurements.add(span.attributes(9))
            region._measured_ns += max(span.integer(8) - span.integer(7), 0)

    def finish(self, durations: "array[int]", ranks: list[int]) -> Region:
        """Returns the region with its percentiles. It sorts `durations`."""
        region = self._region
        region.mean_ns, region._mean_error_ns = fmean(durations), _standard_error(durations, fmean)
        region._p50_error_ns = _standard_error(durations, _median)
        _call_tree.sort(durations)
        region.min_ns, region.max_ns = durations[0], durations[-1]
        region.p50_ns, region.p90_ns, region.p99_ns = (
            durations[(len(durations) * percent + 99) // 100 - 1] for percent in (50, 90, 99)
        )
        region._histogram = _histogram(durations)
        if found := self._measurements:
            region.perf, region.ratios, region.sched = found.perf(), found.ratios(), dict(found.sched)
            region.estimated = sorted(found.estimated)
        if len(ranks) > 1 and self._by_rank:
            region.rank_totals_ns = dict(sorted(self._by_rank.items()))
            region.ranks = _ranks.spread(self._by_rank, ranks)
        return region


def _histogram(in_order: "array[int]") -> list[int]:
    low, high = max(in_order[0], 1), in_order[-1]
    if high <= low:
        return []
    bounds = (math.ceil(low * (high / low) ** (step / _HISTOGRAM_BINS)) for step in range(1, _HISTOGRAM_BINS))
    below = [0, *(bisect_left(in_order, bound) for bound in bounds), len(in_order)]
    return [end - start for start, end in pairwise(below)]


def _median(batch: "array[int]") -> float:
    _call_tree.sort(batch)
    return batch[(len(batch) - 1) // 2]


def _standard_error(durations: "array[int]", statistic: Callable[["array[int]"], float]) -> float | None:
    """From batches: calls close in time are slow or fast together, so single calls would understate the noise."""
    batches = min(len(durations), NOISE_BATCHES)
    if batches < 2:
        return None
    values = [statistic(durations[start:end]) for start, end in slices(len(durations), batches)]
    return stdev(values) / math.sqrt(batches)


def slices(length: int, count: int) -> Iterator[tuple[int, int]]:
    """The bounds of `count` equal parts."""
    return pairwise(length * step // count for step in range(count + 1))
