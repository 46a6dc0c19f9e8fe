"""The events that have names: the kernel's generic ones, raw codes, and those that users register."""

import re
from dataclasses import dataclass

from otelprof.linux.errors import PerfEventsError

HARDWARE, SOFTWARE, TRACEPOINT, HARDWARE_CACHE, RAW = range(5)


@dataclass(frozen=True)
class PerfEventDescriptor:
    """`type` and `config` are those of `perf_event_attr`. Auto-grouping joins events with the same `auto_group`."""

    type: int
    config: int
    auto_group: str = ""


_HARDWARE_EVENTS = (
    ("cycles", "compute"),
    ("instructions", "compute"),
    ("cache_references", "cache"),
    ("cache_misses", "cache"),
    ("branch_instructions", "branch"),
    ("branch_misses", "branch"),
    ("bus_cycles", "clock"),
    ("stalled_cycles_frontend", "stall"),
    ("stalled_cycles_backend", "stall"),
    ("ref_cycles", "clock"),
)
_SOFTWARE_EVENTS = {
    "cpu_clock": 0,
    "task_clock": 1,
    "page_faults": 2,
    "context_switches": 3,
    "cpu_migrations": 4,
    "minor_faults": 5,
    "major_faults": 6,
    "alignment_faults": 7,
    "emulation_faults": 8,
    "cgroup_switches": 11,
}
_IN_SCHEDULER = {_SOFTWARE_EVENTS[name] for name in ("context_switches", "cpu_migrations", "cgroup_switches")}
_CACHES = ("l1_dcache", "l1_icache", "llc", "dtlb", "itlb", "branch", "node")
_CACHE_OPERATIONS = (("loads", "load_misses"), ("stores", "store_misses"), ("prefetches", "prefetch_misses"))
_ALIASES = {
    "cpu_cycles": "cycles",
    "branches": "branch_instructions",
    "idle_cycles_frontend": "stalled_cycles_frontend",
    "idle_cycles_backend": "stalled_cycles_backend",
    "faults": "page_faults",
    "cs": "context_switches",
    "migrations": "cpu_migrations",
}
_PERF_CAPITALS = re.compile(r"^(L1|LLC|dTLB|iTLB)(?=_)")
_RAW_CODE = re.compile(r"r(?:0x)?([0-9a-fA-F]{1,16})")

_table = {
    **{name: PerfEventDescriptor(HARDWARE, config, group) for config, (name, group) in enumerate(_HARDWARE_EVENTS)},
    **{name: PerfEventDescriptor(SOFTWARE, config, "software") for name, config in _SOFTWARE_EVENTS.items()},
    **{
        f"{cache}_{outcome}": PerfEventDescriptor(HARDWARE_CACHE, cache_id | operation << 8 | missed << 16, cache)
        for cache_id, cache in enumerate(_CACHES)
        for operation, outcomes in enumerate(_CACHE_OPERATIONS)
        for missed, outcome in enumerate(outcomes)
    },
}


def register_event(name: str, type: int, config: int, auto_group: str = "") -> None:
    """Gives a name to an event of `perf_event_open(2)`, for every later PerfData and session of this process."""
    if not (isinstance(name, str) and re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,99}", name)):
        raise PerfEventsError(f"an event's name must be a letter and then letters, digits, _ or -, not {name!r}")
    for label, number, bits in (("type", type, 32), ("config", config, 64)):
        if not (isinstance(number, int) and 0 <= number < 1 << bits):
            raise PerfEventsError(f"{label} must be a whole number from 0 to 2**{bits} - 1, not {number!r}")
    if not isinstance(auto_group, str):
        raise PerfEventsError(f"auto_group must be a string, not {auto_group!r}")
    name = canonical_name(name)
    descriptor = PerfEventDescriptor(type, config, auto_group)
    if name == "estimated" or find_event(name) not in (None, descriptor):
        raise PerfEventsError(f"the name {name!r} is taken; choose another")
    _table[name] = descriptor


def canonical_name(spelling: str) -> str:
    """The name that results carry: `L1-dcache-loads` is `l1_dcache_loads`, and `r01C2` is `r1c2`."""
    if raw := _RAW_CODE.fullmatch(spelling):
        return f"r{int(raw[1], 16):x}"
    name = _PERF_CAPITALS.sub(lambda found: found[0].lower(), spelling.replace("-", "_"))
    return _ALIASES.get(name, name)


def find_event(name: str) -> PerfEventDescriptor | None:
    """Returns the event with this canonical name or raw code, or None."""
    if raw := _RAW_CODE.fullmatch(name):
        return PerfEventDescriptor(RAW, int(raw[1], 16))
    return _table.get(name)


def known_events() -> dict[str, PerfEventDescriptor]:
    """Returns every event that has a name."""
    return dict(_table)


def happens_in_kernel(event: PerfEventDescriptor) -> bool:
    """Whether counting user mode alone would always give 0."""
    return event.type == TRACEPOINT or (event.type == SOFTWARE and event.config in _IN_SCHEDULER)
