"""Who calls each region, and what it calls."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

from otelprof.offline.report._figures import Node, work_in


@dataclass(slots=True)
class Edge:
    """The calls from one region to another."""

    calls: int = 0
    work_ns: int = 0
    is_recursive: bool = False  # some of its time is counted on another edge


@dataclass
class Neighbours:
    """A region's work, divided among its callers, and again among its callees and its own self time.

    Where it recurses, time goes to the caller of the outermost call and to the callee of the innermost, so that each
    side adds up to `work_ns`. The caller of a root is None.
    """

    work_ns: int = 0
    callers: dict[str | None, Edge] = field(default_factory=lambda: defaultdict(Edge))
    callees: dict[str | None, Edge] = field(default_factory=lambda: defaultdict(Edge))


def neighbours_in(tree: Sequence[Node]) -> dict[str, Neighbours]:
    """By each region's name. A name that is not in the tree has none."""
    found: dict[str, Neighbours] = defaultdict(Neighbours)
    path: list[Node] = []
    depths: dict[str, list[int]] = defaultdict(list)  # at which each name is in the path
    for node, work in zip(tree, work_in(tree), strict=True):
        while len(path) > node.depth:
            depths[path.pop().name].pop()
        region, caller = found[node.name], path[-1].name if path else None
        path.append(node)
        region.callers[caller].calls += node.calls
        if caller is not None:
            edge = found[caller].callees[node.name]
            edge.calls += node.calls
            edge.work_ns += work
        if outer := depths[node.name]:
            leading_here = region.callees[path[outer[-1] + 1].name]
            leading_here.work_ns -= work
            leading_here.is_recursive = region.callers[caller].is_recursive = True
        else:
            region.callers[caller].work_ns += work
            region.work_ns += work
        outer.append(node.depth)
    return found
