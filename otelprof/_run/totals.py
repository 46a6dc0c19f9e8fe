"""The exact counts behind every metric and `session.stats()`, summed over the processes of a run."""

from dataclasses import dataclass, field
from typing import NamedTuple

from otelprof._spool.constants import BUCKET_BOUNDS_NS as BUCKET_BOUNDS_NS
from otelprof._spool.constants import MAX_NAMES as MAX_NAMES
from otelprof._spool.constants import OVERFLOW as OVERFLOW


class Exemplar(NamedTuple):
    time_ns: int
    duration_ns: int
    trace_id: int
    span_id: int


class Sample(NamedTuple):
    time_ns: int
    value: int | float


@dataclass
class RegionTotals:
    buckets: list[int] = field(default_factory=lambda: [0] * (len(BUCKET_BOUNDS_NS) + 1))  # not cumulative
    sum_ns: int = 0
    errors: int = 0
    exemplars: dict[int, Exemplar] = field(default_factory=dict)  # the latest, by bucket index
    perf: dict[str, int] = field(default_factory=dict)  # an event that was never counted is absent

    @property
    def count(self) -> int:
        return sum(self.buckets)

    def add(self, other: "RegionTotals") -> None:
        self.buckets = [ours + theirs for ours, theirs in zip(self.buckets, other.buckets, strict=True)]
        self.sum_ns += other.sum_ns
        self.errors += other.errors
        _add_counts(self.perf, other.perf)
        for bucket, exemplar in other.exemplars.items():
            self.exemplars[bucket] = max(exemplar, self.exemplars.get(bucket, exemplar))


@dataclass
class SinkTotals:
    recorded: int = 0
    exported: int = 0
    dropped: dict[str, int] = field(default_factory=dict)  # by reason

    @property
    def waiting(self) -> int:
        return max(0, self.recorded - self.exported - sum(self.dropped.values()))

    def add(self, other: "SinkTotals") -> None:
        self.recorded += other.recorded
        self.exported += other.exported
        _add_counts(self.dropped, other.dropped)


@dataclass
class Totals:
    start_ns: int = 0  # when the run began, since the epoch
    regions: dict[str, RegionTotals] = field(default_factory=dict)
    counters: dict[str, Sample] = field(default_factory=dict)  # the latest, from any process
    sinks: dict[str, SinkTotals] = field(default_factory=dict)  # "file", "otlp", "processors"
    filtered: dict[str, int] = field(default_factory=dict)  # "sampling", "threshold"
    buffered_bytes: int = 0
    processes: int = 0
    samples_dropped: int = 0  # counter samples that did not reach the file

    def add(self, other: "Totals") -> None:
        for name, region in other.regions.items():
            self.regions.setdefault(name, RegionTotals()).add(region)
        for name, sample in other.counters.items():
            if name not in self.counters or sample.time_ns >= self.counters[name].time_ns:
                self.counters[name] = sample
        for name, sink in other.sinks.items():
            self.sinks.setdefault(name, SinkTotals()).add(sink)
        _add_counts(self.filtered, other.filtered)
        self.buffered_bytes += other.buffered_bytes
        self.processes += other.processes
        self.samples_dropped += other.samples_dropped

    def keep_at_most(self, names: int) -> None:
        """Workers that come and go may each bring new names. The latest go to the overflow."""
        for name in [name for name in self.regions if name != OVERFLOW][names:]:
            self.regions.setdefault(OVERFLOW, RegionTotals()).add(self.regions.pop(name))
        for name in [name for name in self.counters if name != OVERFLOW][names:]:
            self.counters[OVERFLOW] = self.counters.pop(name)


def _add_counts(counts: dict[str, int], more: dict[str, int]) -> None:
    for name, count in more.items():
        counts[name] = counts.get(name, 0) + count
