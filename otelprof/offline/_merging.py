"""Merges what another profiler, such as PyTorch's, saw of a process into the threads that the process recorded."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import cache

from otelprof.offline._encoding import encode_span
from otelprof.offline._json_keys import SUMMARY_ATTRIBUTE
from otelprof.offline._model import Origin, Trace
from otelprof.offline._readers.chrome_nesting import Slices
from otelprof.offline._spans import Link, Resource, Span

_ORIGINAL_TRACE_ID = "otelprof.original_trace_id"
_TORCH_MARKER_PIDS = ("Spans", "Traces", "")  # not processes, but where PyTorch notes when it profiled
_TORCH_STEP = re.compile(r"ProfilerStep#\d+")


def merge_profiles(trace: Trace) -> None:
    """Gives each process of a profile to the recorded process with its host, pid and time, and nests their spans."""
    profiled = {resource for processes in trace._profiles for resource in processes}
    by_pid: dict[int | str | None, list[Resource]] = defaultdict(list)
    for resource in trace._resources:
        if resource not in profiled and isinstance(pid := _pid(resource), int):
            by_pid[pid].append(resource)
    if not any(_pid(resource) in by_pid for resource in profiled):
        return
    merger = _Merger(trace, profiled)
    owners: dict[Resource, Resource] = {}  # for the resources of one process, the one that stands for all
    for processes in trace._profiles:
        markers = [process for process in processes if _pid(process) in _TORCH_MARKER_PIDS]
        for process in processes:
            if found := merger.matches(process, by_pid.get(_pid(process), ())):
                owners |= dict.fromkeys([process, *markers, *found], owners.get(found[0], found[0]))
    merger.nest(owners)
    _hand_over(trace, {process: owner for process, owner in owners.items() if process in profiled})


def _pid(resource: Resource) -> int | str | None:
    pid = resource.attributes.get("process.pid")
    return pid if isinstance(pid, int | str) else None


class _Merger:
    """Makes one tree of a thread's recorded spans and a profile's slices, by their times."""

    def __init__(self, trace: Trace, profiled: Collection[Resource]) -> None:
        self._trace, self._table, self._profiled = trace, trace._table, profiled
        self._threads: dict[Resource, list[tuple[object, str, Iterable[int]]]] = defaultdict(list)
        for (origin, tid, name), rows in zip(self._table.threads, self._table.rows_by_thread(), strict=True):
            self._threads[trace._origins[origin].resource].append((tid, name, rows))
        self._extent = cache(self._find_extent)
        # A child must be in its parent's trace. So slices change trace, and traces under one slice become one.
        self._trace_of_slice: dict[bytes, bytes] = {}
        self._joined: dict[bytes, bytes] = {}

    def matches(self, process: Resource, same_pid: Iterable[Resource]) -> list[Resource]:
        """The resources of the process that was profiled. A profile need name neither its host nor its rank."""
        found = [
            resource
            for resource in same_pid
            if (process.host == resource.host or "" in (process.host, resource.host))
            and self._overlap(process, resource)
        ]
        if len({(resource.host, resource.rank) for resource in found}) > 1:
            found = [resource for resource in found if resource.rank is not None and resource.rank == process.rank]
            if not found:
                self._trace.warnings.append(
                    f"the profile of pid {_pid(process)} is kept apart, since several hosts or ranks have that pid; "
                    "to merge it, give it with its own process's trace only"
                )
        return found

    def nest(self, owners: dict[Resource, Resource]) -> None:
        """Nests the spans of each thread that both saw."""
        spans: dict[tuple[Resource, object], list[int]] = defaultdict(list)
        slices: dict[tuple[Resource, object], list[int]] = defaultdict(list)
        names = {}
        for resource, owner in owners.items():
            for tid, name, rows in self._threads[resource]:
                (slices if resource in self._profiled else spans)[owner, tid].extend(rows)
                if name and resource not in self._profiled:
                    names[owner, tid] = name
        for thread, rows in slices.items():
            if thread[1] is not None and thread in spans:
                self._nest_thread(spans[thread], [row for row in rows if not self._set_aside(row)], names.get(thread))
        if self._trace_of_slice:
            for row in range(len(self._table)):
                if self._joined or self._trace._resource_of(row) in self._profiled:
                    self._update_trace_ids(row)

    def _find_extent(self, resource: Resource) -> tuple[float, float]:
        return self._extent_of(row for _, _, rows in self._threads[resource] for row in rows)

    def _extent_of(self, rows: Iterable[int]) -> tuple[float, float]:
        first, last = float("inf"), float("-inf")
        for start, end in map(self._table.times_of, rows):
            first, last = min(first, start), max(last, end)
        return first, last

    def _overlap(self, one: Resource, other: Resource) -> bool:
        firsts, lasts = zip(self._extent(one), self._extent(other), strict=True)
        return bool(max(firsts) <= min(lasts))

    def _set_aside(self, row: int) -> bool:
        """PyTorch's steps begin wherever `step()` is called, so they cut across regions. They get a track apart."""
        if not _TORCH_STEP.fullmatch(self._table.name_of(row)):
            return False
        span = self._trace._span(row)
        span.parent_id = b""
        span.attributes |= {"thread.id": "ProfilerStep", "thread.name": "ProfilerStep", SUMMARY_ATTRIBUTE: True}
        self._table.replace(row, encode_span(span))
        return True

    def _nest_thread(self, spans: list[int], slices: list[int], thread_name: str | None) -> None:
        both = Slices()
        first, last = self._extent_of(slices)
        for row in slices + spans:  # of two with the same times, the later is the outer
            start, end = self._table.times_of(row)
            if start <= last and first <= end:  # a profile often covers a small part of a long run
                both.add(start, end, row)
        # For each slice, the innermost recorded span around it, or else its outermost slice.
        holders = {row: row for row in slices}
        parents: dict[int, int] = {}
        trace_ids: dict[int, bytes] = {}  # that outermost slices take from the first recorded root inside them
        for parent, row in both.parents():
            if row in holders:
                parents[row], holders[row] = parent, holders.get(parent, parent)
            elif parent in holders:
                span, holder = self._trace._span(row), holders[parent]
                if span.parent_id != (b"" if holder in holders else self._trace._span(holder).span_id):
                    continue  # its parent is another task's, or another thread's
                if holder in holders and trace_ids.setdefault(holder, span.trace_id) != span.trace_id:
                    self._joined[span.trace_id] = trace_ids[holder]
                    span.attributes[_ORIGINAL_TRACE_ID] = span.trace_id.hex()
                span.parent_id = self._trace._span(parent).span_id
                self._table.replace(row, encode_span(span))
        for row, holder in holders.items():
            span = self._trace._span(row)
            span.parent_id = self._trace._span(parents[row]).span_id if row in parents else b""
            if holder not in trace_ids:
                trace_ids[holder] = self._trace._span(holder).trace_id
            self._trace_of_slice[span.span_id] = trace_ids[holder]
            if thread_name:
                span.attributes["thread.name"] = thread_name
            self._table.replace(row, encode_span(span))

    def _update_trace_ids(self, row: int) -> None:
        span = self._trace._span(row)
        holders: list[Span | Link] = [span, *span.links]
        for holder in holders:
            trace_id = self._trace_of_slice.get(holder.span_id, holder.trace_id)
            holder.trace_id = self._joined.get(trace_id, trace_id)
        self._table.replace(row, encode_span(span))


def _hand_over(trace: Trace, owners: dict[Resource, Resource]) -> None:
    trace._resources = [resource for resource in trace._resources if resource not in owners]
    trace._origins = [Origin(owners.get(resource, resource), scope) for resource, scope in trace._origins]
    for instant in trace.instants:
        instant.resource = owners.get(instant.resource, instant.resource)
    for counter in trace.counters:
        if counter.resource in owners:
            del trace._counters[counter.resource, counter.name]
            for time, value in zip(counter.times_ns, counter.values, strict=True):
                trace._add_sample(owners[counter.resource], counter.name, time, value, counter.unit)
