"""Sums of the `perf.*` and `sched.*` attributes of one region's calls, and the ratios that follow from them."""

from collections import Counter

from otelprof.offline._spans import Attributes

_NAMED_RATIOS = {
    "ipc": ("instructions", ("cycles", "cpu_cycles")),
    "cache_miss_rate": ("cache_misses", ("cache_references",)),
    "branch_miss_rate": ("branch_misses", ("branch_instructions", "branches")),
}


class Measurements:
    """The sums over the calls that were added so far."""

    def __init__(self) -> None:
        self.estimated: set[str] = set()
        self.sched: Counter[str] = Counter()
        # Kept apart by which events a call counted, so that a ratio never sets some calls against others.
        self._sums: dict[frozenset[str], Counter[str]] = {}

    def add(self, attributes: Attributes) -> None:
        """Adds one call, by its attributes."""
        counts = {}
        for key, value in attributes.items():
            if type(value) is int and key.startswith("perf."):
                counts[key.removeprefix("perf.")] = value
            elif type(value) is int and key.startswith("sched."):
                self.sched[key.removeprefix("sched.")] += value
        if (events := frozenset(counts)) not in self._sums:
            self._sums[events] = Counter()
        self._sums[events].update(counts)
        if isinstance(estimated := attributes.get("perf.estimated"), list):
            self.estimated.update(str(name).removeprefix("perf.") for name in estimated)

    def perf(self) -> dict[str, int]:
        """Returns each event's total."""
        totals: Counter[str] = Counter()
        for sums in self._sums.values():
            totals.update(sums)
        return dict(sorted(totals.items()))

    def ratios(self) -> dict[str, float]:
        """Returns IPC and the miss rates, each over the calls that counted both of its events."""
        recipes = dict(_NAMED_RATIOS)
        for event in self.perf():
            if event.endswith("_misses"):  # l1_dcache_load_misses goes with l1_dcache_loads
                stem = event.removesuffix("_misses")
                recipes.setdefault(f"{stem}_miss_rate", (event, (f"{stem}s", f"{stem}es", f"{stem}_accesses")))
        found = {}
        for name, (part, wholes) in recipes.items():
            for whole in wholes:
                both = [sums for sums in self._sums.values() if part in sums and whole in sums]
                if denominator := sum(sums[whole] for sums in both):
                    found[name] = sum(sums[part] for sums in both) / denominator
        return found
