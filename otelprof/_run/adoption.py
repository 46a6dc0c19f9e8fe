"""Taking over the spools of dead processes: the one mechanism for every way of dying."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from otelprof import _notices
from otelprof._run import trace_file
from otelprof._run.archive import totals_of
from otelprof._run.locks import FileLock
from otelprof._run.output import Output
from otelprof._run.run import Run
from otelprof._run.sender import FILE, Pump
from otelprof._run.totals import Totals
from otelprof._spool import reader
from otelprof._spool.ring import SINK_NAMES, Ring
from otelprof._spool.spool import DamagedSpool, NewerSpool, Spool

# Each ward holds two descriptors and its memory until the slowest sink has taken its spans.
MAX_WARDS = 64
TIMED_OUT = {"file": "write_failed", "otlp": "unreachable", "processors": "timeout"}


@dataclass(eq=False)
class Ward:
    """A spool whose lock this process holds."""

    name: str
    lock: FileLock
    ring: Ring


class Adoptions:
    """Used by one thread at a time."""

    def __init__(self, run: Run, output: Output | None, pumps: Sequence[Pump]) -> None:
        self.wards: list[Ward] = []
        self._run, self._output, self._pumps = run, output, pumps
        self._unreadable: set[str] = set()

    def adopt(self) -> bool:
        """Drains dead spools to the file and queues them for the other sinks. Returns whether any had to wait."""
        claimed, some_wait = self._claim()
        for ward in claimed:
            if self._output:
                self._output.take_over(ward.ring)
            reader.end_open_slots(ward.ring)
            if self._output and ward.ring.feeds(FILE):
                self._output.drain(ward.ring)
            self.wards.append(ward)
            for pump in self._pumps:
                pump.adopted.append(ward.ring)
        if claimed:
            for pump in self._pumps:
                pump.wake()
        return some_wait

    def has_orphans(self) -> bool:
        return any(not self._run.is_held(name) for name in set(self._run.spools()) - self._unreadable)

    def is_delivered(self, ward: Ward) -> bool:
        return not any(pump.is_behind(ward.ring, ward.ring.head) for pump in self._pumps)

    def retire(self, wards: Sequence[Ward]) -> None:
        """Counts what they have not delivered as lost, moves their totals to the archive, and removes them."""
        if not (wards := list(wards)):
            return
        settled = [settle(ward.ring, self._pumps) for ward in wards]
        with self._run.locked():
            archive = self._run.read_archive()
            for ward, totals in zip(wards, settled, strict=True):
                archive.fold(ward.name, totals)
            self._run.write_archive(archive)
            for ward in wards:
                self._run.unlink(ward.name)
            self.release(wards)
        for ward, totals in zip(wards, settled, strict=True):
            note_losses(self._output, ward.ring.spool.resource, totals)

    def release(self, wards: Sequence[Ward]) -> None:
        """Leaves them to another process."""
        for ward in list(wards):
            ward.lock.close()
            if ward in self.wards:
                self.wards.remove(ward)
                for pump in self._pumps:
                    pump.adopted.remove(ward.ring)

    def _claim(self) -> tuple[list[Ward], bool]:
        claimed: list[Ward] = []
        with self._run.locked():
            folded = None
            for name in self._run.spools():
                if name in self._unreadable or self._run.is_held(name):
                    continue
                if len(self.wards) + len(claimed) >= MAX_WARDS:
                    return claimed, True
                folded = self._run.read_archive().folded if folded is None else folded
                if name in folded:
                    self._run.unlink(name)
                elif ring := self._read(name):
                    lock = self._run.lock(name)
                    lock.take()
                    claimed.append(Ward(name, lock, ring))
        return claimed, False

    def _read(self, name: str) -> Ring | None:
        try:
            return Ring(Spool.open(self._run.open(name)))
        except NewerSpool as error:
            _notices.report(f"the spool {self._run.path / name} was left alone: {error}")
            self._unreadable.add(name)
        except DamagedSpool as error:
            _notices.report(f"the spool {self._run.path / name} is damaged ({error}); any spans in it are lost")
            self._run.unlink(name)
        return None


def settle(ring: Ring, pumps: Sequence[Pump]) -> Totals:
    """Closes a ring's books: afterwards recorded == exported + dropped for each sink."""
    served = {FILE, *(pump.index for pump in pumps)}
    for index, name in enumerate(SINK_NAMES):
        if ring.cursor(index) >= ring.head:
            ring.write_off(index, "damaged" if ring.spool.is_foreign else TIMED_OUT[name])
        else:
            ring.write_off(index, TIMED_OUT[name] if index in served else "process_died")
    return totals_of(ring.spool)


def note_losses(output: Output | None, resource: bytes, totals: Totals) -> None:
    now = time.time_ns()
    fields = [
        trace_file.loss(resource, now, count, reason, sink)
        for sink, counts in totals.sinks.items()
        for reason, count in counts.dropped.items()
    ]
    if totals.samples_dropped:
        fields.append(trace_file.loss(resource, now, totals.samples_dropped, "write_failed", "file", "counter_samples"))
    if output and fields:
        output.append(b"".join(fields))
