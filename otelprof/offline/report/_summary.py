"""The figures of a report. Times are in nanoseconds."""

import math
from array import array
from collections import Counter as Tally
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean, stdev

from otelprof._spool.messages import Fields
from otelprof.offline import _call_tree
from otelprof.offline._inputs import Inputs
from otelprof.offline._loading import loaded
from otelprof.offline._model import Counter, Trace
from otelprof.offline.report._measurements import Measurements

NOISE_BATCHES = 10
_PLOT_COLUMNS = 300


@dataclass
class Node:
    """One call path. Self time is that during which no child ran, however many ran at once."""

    name: str
    parent: int | None  # an index into `Report.tree`
    depth: int
    calls: int
    total_ns: int
    self_ns: int


@dataclass
class RankSpread:
    """A region's total time on each rank; a rank that never ran it counts as zero."""

    min_ns: int
    mean_ns: float
    max_ns: int
    slowest_rank: int
    imbalance: float  # max / mean - 1


@dataclass
class Region:
    """All spans of one name. Where it recurses, `total_ns`, `perf` and `sched` count the outermost call only."""

    name: str
    calls: int = 0
    total_ns: int = 0
    self_ns: int = 0
    mean_ns: float = 0
    min_ns: int = 0
    p50_ns: int = 0
    p90_ns: int = 0
    p99_ns: int = 0
    max_ns: int = 0
    errors: int = 0
    unfinished: int = 0
    perf: dict[str, int] = field(default_factory=dict)
    estimated: list[str] = field(default_factory=list)
    ratios: dict[str, float] = field(default_factory=dict)  # "ipc", "cache_miss_rate", ...
    sched: dict[str, int] = field(default_factory=dict)  # "blocked_ns", "preempted_ns", "switches"
    ranks: RankSpread | None = None
    # Standard errors, for `diff`. None for a single call.
    _mean_error_ns: float | None = field(default=None, repr=False)
    _p50_error_ns: float | None = field(default=None, repr=False)


@dataclass
class CounterSummary:
    """One counter of one process. `min`, `mean` and `max` are of its finite samples."""

    name: str
    process: str
    samples: int
    last: float
    min: float | None
    mean: float | None
    max: float | None
    # For the HTML page: times from `Report.start_ns`; thinned, with the peaks kept.
    _plot: list[tuple[int, float]] = field(repr=False)


@dataclass
class LossSummary:
    """All losses of one cause."""

    item: str
    reason: str
    sink: str
    count: int


@dataclass
class Report:
    inputs: list[str]
    spans: int
    start_ns: int
    wall_ns: int
    ranks: int
    orphans: int
    unfinished: int
    losses: list[LossSummary]
    warnings: list[str]
    regions: list[Region]  # most self time first
    tree: list[Node]  # depth first, and longest first among siblings
    counters: list[CounterSummary]

    def _repr_html_(self) -> str:
        """The page in a frame, which is how a notebook shows a report."""
        from otelprof.offline.report._formats import framed  # which needs this module

        return framed(self)


def summarize(inputs: Inputs | Trace) -> Report:
    """Adds the spans up by name and by call path. To filter, pass what `load` returns."""
    trace = loaded(inputs)
    paths, durations = _call_tree.add_up(trace._table)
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
    start, end = trace.extent_ns
    return Report(
        inputs=[str(file) for file in trace.files],
        spans=len(trace),
        start_ns=start,
        wall_ns=end - start,
        ranks=len(ranks),
        orphans=trace.orphans,
        unfinished=trace.unfinished,
        losses=[LossSummary(*cause, count) for cause, count in trace._lost_by_cause().items()],
        warnings=[*trace.warnings, *_non_finite_warnings(trace)],
        regions=sorted(regions, key=lambda region: (-region.self_ns, region.name)),
        tree=tree,
        counters=sorted((_counter(counter, start) for counter in trace.counters), key=lambda counter: counter.name),
    )


def _walk(paths: list[_call_tree.PathTotals], names: list[str]) -> Iterator[tuple[_call_tree.PathTotals, Node, bool]]:
    """Each path, its node, and whether no ancestor has its name. Paths can be too deep for recursion."""
    totals = [sum(path.total_ns_by_origin.values()) for path in paths]
    children: dict[int, list[int]] = {}
    for number in sorted(range(len(paths) - 1, -1, -1), key=totals.__getitem__):
        children.setdefault(paths[number].parent, []).append(number)
    pending: list[tuple[int, int | None, int]] = [(number, None, 0) for number in children.get(-1, ())]
    ancestors: list[int] = []
    open_calls: Tally[int] = Tally()
    for position in range(len(paths)):
        number, parent, depth = pending.pop()
        while len(ancestors) > depth:
            open_calls[ancestors.pop()] -= 1
        path = paths[number]
        node = Node(names[path.name], parent, depth, path.calls, totals[number], path.self_ns)
        yield path, node, not open_calls[path.name]
        ancestors.append(path.name)
        open_calls[path.name] += 1
        pending += [(child, position, depth + 1) for child in children.get(number, ())]


class _RegionTally:
    def __init__(self, name: str) -> None:
        self._region = Region(name)
        self._by_rank: dict[int, int] = {}
        self._measurements: Measurements | None = None

    def add(self, path: _call_tree.PathTotals, is_outermost: bool, trace: Trace, rank_of: dict[int, int]) -> None:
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
            self._measurements.add(Fields(trace._table.encoded(row)).attributes(9))

    def finish(self, durations: "array[int]", ranks: list[int]) -> Region:
        region = self._region
        region.mean_ns, region._mean_error_ns = fmean(durations), _standard_error(durations, fmean)
        region._p50_error_ns = _standard_error(durations, _median)
        _call_tree.sort(durations)
        region.min_ns, region.max_ns = durations[0], durations[-1]
        region.p50_ns, region.p90_ns, region.p99_ns = (
            durations[(len(durations) * percent + 99) // 100 - 1] for percent in (50, 90, 99)
        )
        if found := self._measurements:
            region.perf, region.ratios, region.sched = found.perf(), found.ratios(), dict(found.sched)
            region.estimated = sorted(found.estimated)
        if len(ranks) > 1 and self._by_rank:
            totals = [self._by_rank.get(rank, 0) for rank in ranks]
            mean, most = fmean(totals), max(totals)
            region.ranks = RankSpread(
                min(totals), mean, most, ranks[totals.index(most)], most / mean - 1 if mean else 0
            )
        return region


def _median(batch: "array[int]") -> float:
    _call_tree.sort(batch)
    return batch[(len(batch) - 1) // 2]


def _standard_error(durations: "array[int]", statistic: Callable[["array[int]"], float]) -> float | None:
    """From batches: calls close in time are slow or fast together, so single calls would understate the noise."""
    batches = min(len(durations), NOISE_BATCHES)
    if batches < 2:
        return None
    values = [statistic(durations[start:end]) for start, end in _slices(len(durations), batches)]
    return stdev(values) / math.sqrt(batches)


def _slices(length: int, count: int) -> Iterator[tuple[int, int]]:
    return pairwise(length * step // count for step in range(count + 1))


def _non_finite_warnings(trace: Trace) -> Iterator[str]:
    names = sorted({counter.name for counter in trace.counters if not all(map(math.isfinite, counter.values))})
    if names:
        others = f" and {len(names) - 1:,} more" if names[1:] else ""
        yield f"counter {names[0][:80]!r}{others} had infinite or NaN samples, which min, mean and max leave out"


def _counter(counter: Counter, start_ns: int) -> CounterSummary:
    resource = counter.resource
    samples = sorted(zip(counter.times_ns, counter.values, strict=True), key=lambda sample: sample[0])
    finite = [sample for sample in samples if math.isfinite(sample[1])]
    values = [value for _, value in finite]
    process = resource.service if resource.rank is None else f"rank {resource.rank}"
    process += f" pid {pid}" if (pid := resource.attributes.get("process.pid")) and pid != resource.rank else ""
    return CounterSummary(
        counter.name,
        process,
        len(samples),
        samples[-1][1],
        min(values, default=None),
        sum(value / len(values) for value in values) if values else None,
        max(values, default=None),
        [(time - start_ns, value) for time, value in _thinned(finite)],
    )


def _thinned(samples: Sequence[tuple[int, float]]) -> Iterator[tuple[int, float]]:
    for start, end in _slices(len(samples), min(len(samples), _PLOT_COLUMNS)) if samples else ():
        yield from sorted({pick(samples[start:end], key=lambda sample: sample[1]) for pick in (min, max)})
