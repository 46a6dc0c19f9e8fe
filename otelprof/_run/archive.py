"""The totals of a run's processes that have ended, and reading those of one that has not been archived yet."""

import json
from dataclasses import dataclass, field

from otelprof._run.totals import MAX_NAMES, Exemplar, RegionTotals, Sample, SinkTotals, Totals
from otelprof._spool import reader
from otelprof._spool.ring import SINK_NAMES
from otelprof._spool.spool import Spool


@dataclass(eq=False, repr=False)
class Archive:
    totals: Totals = field(default_factory=Totals)
    # Spools that are in the totals though their files may still exist: a kill can come between the two steps.
    folded: list[str] = field(default_factory=list)
    reported: dict[str, int] = field(default_factory=dict)  # how many losses the user has been told of, by sink

    def fold(self, name: str, totals: Totals) -> None:
        totals.processes = totals.buffered_bytes = 0
        self.totals.add(totals)
        self.totals.keep_at_most(MAX_NAMES)
        self.folded.append(name)

    def to_json(self) -> bytes:
        return json.dumps(self, default=vars).encode()

    @staticmethod
    def from_json(text: bytes) -> "Archive":
        """Raises ValueError if it is damaged."""
        try:
            stored = json.loads(text)
            totals = Totals(**stored["totals"])
            totals.regions = {name: RegionTotals(**region) for name, region in stored["totals"]["regions"].items()}
            for region in totals.regions.values():
                region.exemplars = {int(bucket): Exemplar(*kept) for bucket, kept in region.exemplars.items()}
            totals.counters = {name: Sample(*sample) for name, sample in totals.counters.items()}
            totals.sinks = {name: SinkTotals(**sink) for name, sink in stored["totals"]["sinks"].items()}
            return Archive(totals, stored["folded"], stored["reported"])
        except (TypeError, LookupError, AttributeError, RecursionError) as error:
            raise ValueError(repr(error)) from None


def totals_of(spool: Spool, *, with_metrics: bool = True) -> Totals:
    totals = Totals(filtered=reader.read_filtered(spool), processes=1)
    for index, (recorded, exported, dropped, samples_dropped, cursor) in reader.read_sinks(spool).items():
        totals.sinks[SINK_NAMES[index]] = SinkTotals(recorded, exported, dropped)
        totals.samples_dropped += samples_dropped
        totals.buffered_bytes = max(totals.buffered_bytes, reader.read_head(spool) - cursor)
    if with_metrics:
        for name, buckets, sum_ns, errors, exemplars, perf in reader.read_regions(spool):
            latest = {bucket: Exemplar(*exemplar) for bucket, exemplar in exemplars.items()}
            part = RegionTotals(buckets, sum_ns, errors, latest, perf)
            if (known := totals.regions.setdefault(name, part)) is not part:
                known.add(part)
        totals.counters = {name: Sample(time_ns, value) for name, time_ns, value in reader.read_counters(spool)}
    return totals
