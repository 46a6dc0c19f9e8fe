"""Opening perf events for the calling thread."""

import errno
import os
import resource
import weakref

from otelprof.linux import _perf as perf
from otelprof.linux import refusals
from otelprof.linux._switch_ring import SwitchRing
from otelprof.linux.errors import PerfError, why_not_linux
from otelprof.linux.events import SOFTWARE, PerfEventDescriptor, happens_in_kernel
from otelprof.linux.groups import PerfEventGroupInfo, Plan

# The last quarter of the process's descriptors is left to the application.
_DESCRIPTOR_SHARE = 0.75
_DUMMY = PerfEventDescriptor(SOFTWARE, 9)

_open: weakref.WeakSet[perf.Counters | SwitchRing] = weakref.WeakSet()


def _close_inherited() -> None:
    """A forked child's descriptors still count the parent's threads."""
    for inherited in list(_open):
        inherited.close()


os.register_at_fork(after_in_child=_close_inherited)


def open_counters(plan: Plan) -> perf.Counters:
    """All of the plan's events, not yet counting, or one error about all those that cannot be opened."""
    if cause := why_not_linux():
        raise PerfError(f"{cause}. Catch otelprof.linux.PerfError to go on without PerfData")
    counters, _, failures = open_possible(plan)
    if failures:
        counters.close()
        raise PerfError(refusals.describe(failures))
    return counters


def open_possible(plan: Plan) -> tuple[perf.Counters, Plan, dict[str, str]]:
    """The events that can be opened, the plan of just those, and the cause and remedy for each of the others."""
    descriptors: list[list[int]] = []
    opened = Plan([], plan.events)
    failures = {}
    for group in plan.groups:
        members: dict[str, int] = {}
        for name in group.event_names:
            event = plan.events[name]
            try:
                members[name] = _open_event(event, next(iter(members.values()), -1), group.pinned)
            except OSError as error:
                fits_alone = members and error.errno in (errno.EINVAL, errno.ENOSPC) and not why_unavailable(event)
                failures[name] = refusals.too_many(group) if fits_alone else refusals.explain(error, event)
        if members:
            descriptors.append(list(members.values()))
            opened.groups.append(PerfEventGroupInfo(group.group_name, group.source, list(members), group.pinned))
    counters = perf.Counters(descriptors)
    _open.add(counters)
    return counters, opened, failures


def open_switch_ring(pages: int) -> SwitchRing:
    try:
        ring = SwitchRing(pages)
        _leave_room(ring.descriptor)
    except OSError as error:
        raise PerfError(f"cannot follow context switches: {refusals.explain(error, _DUMMY)}") from None
    except MemoryError:
        raise PerfError(
            "cannot follow the context switches of every thread: there is no more memory that may be locked. "
            "Raise `ulimit -l` or kernel.perf_event_mlock_kb"
        ) from None
    _open.add(ring)
    return ring


def why_unavailable(event: PerfEventDescriptor) -> str | None:
    try:
        os.close(_open_event(event, -1, False))
    except OSError as error:
        return refusals.explain(error, event)
    return None


def _open_event(event: PerfEventDescriptor, leader: int, pinned: bool) -> int:
    descriptor = perf.open_event(event.type, event.config, leader, pinned, happens_in_kernel(event))
    try:
        _leave_room(descriptor)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def _leave_room(descriptor: int) -> None:
    """The kernel gives out the lowest free number, so a high one means that most are in use."""
    if descriptor > resource.getrlimit(resource.RLIMIT_NOFILE)[0] * _DESCRIPTOR_SHARE:
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))
