"""A report as plain text."""

import heapq

from otelprof.offline._text import duration, plural, printable, table
from otelprof.offline.report._summary import Region, Report

DEFAULT_ROWS = 40

_NAME_WIDTH = 70
_MAX_INDENT = 30


def full_text(report: Report, rows: int | None) -> str:
    regions = report.regions[:rows]
    ranks = f" on {report.ranks} ranks" if report.ranks > 1 else ""
    sections = {
        "Call tree": _tree(report, rows),
        "Regions, by self time": _regions(regions) + _more(len(report.regions) - len(regions), "region"),
        "Across ranks": _ranks(regions),
        "Perf counts": _perf(regions),
        "Off the CPU": _off_cpu(regions),
        "Counters": _counters(report, rows),
        "Warnings": "\n".join(map(printable, report.warnings)),
    }
    heading = f"{plural(report.spans, 'span')} in {duration(report.wall_ns)}{ranks}"
    return "\n\n".join([heading, *(f"{title}\n{text}" for title, text in sections.items() if text)]) + "\n"


def call_tree(report: Report) -> str:
    tree = _tree(report, DEFAULT_ROWS) or "No regions were recorded."
    return "\n".join([tree, *(f"warning: {printable(warning)}" for warning in report.warnings)])


def _name(name: str) -> str:
    return printable(name, _NAME_WIDTH)


def _more(count: int, noun: str) -> str:
    return f"\n... and {plural(count, f'shorter {noun}')}" if count else ""


def _tree(report: Report, rows: int | None) -> str:
    nodes = report.tree
    whole = sum(node.total_ns for node in nodes if node.parent is None) or 1
    weights = [node.total_ns for node in nodes]
    for index in reversed(range(len(nodes))):  # a path is shown with its ancestors, even those that took less
        if (parent := nodes[index].parent) is not None:
            weights[parent] = max(weights[parent], weights[index])
    shown = sorted(heapq.nlargest(len(nodes) if rows is None else rows, range(len(nodes)), key=weights.__getitem__))
    lines = [
        [
            "  " * min(node.depth, _MAX_INDENT)
            + (f"[{node.depth}] " if node.depth > _MAX_INDENT else "")
            + _name(node.name),
            f"{node.calls:,}",
            duration(node.total_ns),
            f"{node.total_ns / whole:.1%}",
            duration(node.self_ns),
            duration(node.total_ns / node.calls),
        ]
        for node in map(nodes.__getitem__, shown)
    ]
    text = table(["region", "calls", "total", "share", "self", "mean"], lines) + _more(len(nodes) - len(shown), "path")
    if any(nodes[index].total_ns > whole for index in shown):
        text += "\nCalls that ran at once all count, so a share can pass 100%."
    return text


def _regions(regions: list[Region]) -> str:
    times = ["total", "self", "mean", "p50", "p90", "p99", "max"]
    lines = [
        [
            _name(region.name),
            f"{region.calls:,}",
            *(duration(getattr(region, f"{time}_ns")) for time in times),
            *(f"{count:,}" if count else "" for count in (region.errors, region.unfinished)),
        ]
        for region in regions
    ]
    return table(["region", "calls", *times, "errors", "unfinished"], lines)


def _ranks(regions: list[Region]) -> str:
    spreads = [(region.name, region.ranks) for region in regions if region.ranks]
    spreads.sort(key=lambda each: each[1].mean_ns - each[1].max_ns)  # first, what balancing would save most on
    lines = [
        [
            _name(name),
            *map(duration, (spread.min_ns, spread.mean_ns, spread.max_ns)),
            f"{spread.imbalance:.1%}",
            str(spread.slowest_rank),
        ]
        for name, spread in spreads
    ]
    note = "\nA region that waits for other ranks is longest on the fast ones." * bool(lines)
    return table(["region", "min", "mean", "max", "imbalance", "slowest rank"], lines) + note


def _perf(regions: list[Region]) -> str:
    events = sorted({event for region in regions for event in region.perf})
    ratios = sorted({ratio for region in regions for ratio in region.ratios})
    lines = [
        [
            _name(region.name),
            *(
                f"{'~' * (event in region.estimated)}{region.perf[event]:,}" if event in region.perf else ""
                for event in events
            ),
            *(
                format(region.ratios[ratio], ".2f" if ratio == "ipc" else ".2%") if ratio in region.ratios else ""
                for ratio in ratios
            ),
        ]
        for region in regions
        if region.perf
    ]
    header = ["region", *map(_name, events), *("IPC" if ratio == "ipc" else _name(ratio) for ratio in ratios)]
    estimated = any(region.estimated for region in regions if region.perf)
    return table(header, lines) + "\n~ scaled up from part of the time" * estimated


def _off_cpu(regions: list[Region]) -> str:
    lines = []
    for region in regions:
        if region.sched:
            blocked, preempted, switches = (
                region.sched.get(key, 0) for key in ("blocked_ns", "preempted_ns", "switches")
            )
            share = (blocked + preempted) / (region.total_ns or 1)
            lines.append([_name(region.name), duration(blocked), duration(preempted), f"{share:.1%}", f"{switches:,}"])
    return table(["region", "blocked", "preempted", "of total", "switches"], lines)


def _counters(report: Report, rows: int | None) -> str:
    several = len({counter.process for counter in report.counters}) > 1
    lines = [
        [
            _name(counter.name),
            _name(counter.process) if several else "",
            f"{counter.samples:,}",
            *map(_number, (counter.min, counter.mean, counter.max, counter.last)),
        ]
        for counter in report.counters[:rows]
    ]
    left_out = len(report.counters) - len(lines)
    text = table(["counter", "process", "samples", "min", "mean", "max", "last"], lines)
    return f"{text}\n... and {left_out:,} more" if left_out else text


def _number(value: float | None) -> str:
    return "" if value is None else f"{value:,}" if isinstance(value, int) else f"{value:.6g}"
