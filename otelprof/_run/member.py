"""One process's membership of a run: its spool, its deliveries and its turn as leader."""

import errno
import os
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from otelprof._regions.recorder import Recorder
from otelprof._regions.span import end_open_regions
from otelprof._run import directory, joining, losses, trace_file
from otelprof._run.adoption import MAX_WARDS, Adoptions, Ward
from otelprof._run.archive import totals_of
from otelprof._run.locks import FileLock
from otelprof._run.output import Output
from otelprof._run.plan import Plan
from otelprof._run.run import LEADER, LEDGER, SESSIONS, SPOOL_SUFFIX, Run
from otelprof._run.sender import FILE, POLL_SECONDS, Pump, threads_are_greenlets, wait_for_backlog
from otelprof._run.sinks import Deadline, SpanSink
from otelprof._run.totals import Totals
from otelprof._spool import reader
from otelprof._spool.encoder import encode_for_file
from otelprof._spool.ring import Ring
from otelprof._spool.spool import Spool

TICK_SECONDS = 0.1


class Member:
    """`is_session`: the user asked for it here. Otherwise this is a child that joined its parent's run by itself."""

    def __init__(
        self, plan: Plan, resource: bytes, sinks: Mapping[int, SpanSink], *, is_child: bool, is_session: bool
    ) -> None:
        self.plan, self.is_session = plan, is_session
        self.is_first, self.is_leader = not is_child, False
        self.run: Run | None = None
        self.own: Ward | None = None
        self._locks: dict[str, FileLock] = {}
        self.final: Totals | None = None  # once it has left the run
        self.adopting = threading.Lock()
        self._flushes_seen = self._lost_at_flush = 0
        mask = sum(1 << index for index in sinks) | (1 << FILE if plan.output else 0)
        self.ring = self._join(
            lambda fd: Ring(Spool.create(fd, int(plan.settings.buffer_size_mb * 2**20), mask, resource)), is_child
        )
        self.output = self.ring.drain = open_output(self.plan, self.run) if self.plan.output else None
        self.inode = trace_file.inode_of(self.plan)
        self.recorder = Recorder(self.ring, self.plan.epoch_offset if self.plan.output else plan.epoch_offset)
        self.pumps = [Pump(index, sink, self.ring) for index, sink in sinks.items()]
        self.adoptions = Adoptions(self.run, self.output, self.pumps) if self.run else None

    def _join(self, make_ring: Callable[[int], Ring], is_child: bool) -> Ring:
        def sign_in(run: Run, plan: Plan, is_first: bool) -> Ring | None:
            self.run, self.plan, self.is_first = run, plan, is_first
            name = f"{os.getpid()}-{os.urandom(4).hex()}{SPOOL_SUFFIX}"
            try:
                # Under another name until it is whole and locked.
                ring = make_ring(run.open("joining", os.O_RDWR | os.O_CREAT | os.O_TRUNC))
                self.own = Ward(name, run.lock("joining"), ring)
                self.own.lock.take()
                run.rename("joining", name)
                if self.is_session:
                    self._locks[SESSIONS] = run.lock(SESSIONS)
                    self._locks[SESSIONS].take(shared=True)
            except OSError as error:
                run.unlink("joining")
                directory.report_anonymous(f"{run.path} ({error.strerror})")
                return None
            return ring

        try:
            if self.plan.root is not None:
                return joining.meet(self.plan, is_child=is_child, sign_in=sign_in) or make_ring(-1)
        except OSError as error:
            directory.report_anonymous(f"{self.plan.root} ({error.strerror or error})")
        if not is_child:
            joining.begin_output(self.plan)
        return make_ring(-1)

    def idle(self) -> None:
        """Waits for one tick, draining the ring to the file whenever that is worth it."""
        if self.output and not threads_are_greenlets():
            self.output.follow(self.ring, TICK_SECONDS)
            return
        wait_for_backlog(self.ring, FILE, TICK_SECONDS)
        if self.output and not self.ring.is_sealed:
            self.output.drain(self.ring)

    def tick(self) -> None:
        self.recorder.mark_alive()
        if self._flushes_seen != (requests := self.ring.spool.flush_requests):
            self._flushes_seen = requests
            for pump in self.pumps:
                pump.wake()
        if self.try_to_lead() and self.adoptions and self.adopting.acquire(blocking=False):
            try:
                some_wait = self.adoptions.adopt()
                wards = self.adoptions.wards
                # While a sink is down, the dead must not pile up in shared memory: the oldest go.
                is_stuck = some_wait and any(pump.is_retrying() for pump in self.pumps)
                oldest = wards[: MAX_WARDS // 2] if is_stuck else []
                self.adoptions.retire([each for each in wards if each in oldest or self.adoptions.is_delivered(each)])
            finally:
                self.adopting.release()

    def try_to_lead(self) -> bool:
        if not self.is_leader and self.run:
            if LEADER not in self._locks:
                self._locks[LEADER] = self.run.lock(LEADER)
            self.is_leader = self._locks[LEADER].take()
        return self.is_leader or self.run is None

    def totals(self, *, with_metrics: bool = True) -> Totals:
        totals = self.final
        if totals is None:
            try:
                totals = self.run.totals(with_metrics=with_metrics) if self.run else Totals()
            except OSError:
                if self.final is None:
                    raise
                return self.final
            if self.own is None or (self.run and self.own.name not in self.run.spools() and not self.ring.is_sealed):
                totals.add(totals_of(self.ring.spool, with_metrics=with_metrics))
        totals.start_ns = self.plan.start_ns
        return totals

    def flush(self, deadline: Deadline) -> bool:
        """Whether all that had ended in this process since the last flush was delivered."""
        head = self.ring.head
        if self.output:
            self.output.drain(self.ring)
        for pump in self.pumps:
            pump.wake()
        while (behind := any(pump.is_behind(self.ring, head) for pump in self.pumps)) and deadline.remaining():
            time.sleep(POLL_SECONDS)
        lost_before, self._lost_at_flush = self._lost_at_flush, self.count_own_losses()
        return not behind and self._lost_at_flush == lost_before

    def note_open_regions(self) -> None:
        """Puts them in the file as unfinished, until anything else is written: the process may be about to die."""
        if self.output:
            self.recorder.mark_alive()
            self.output.append(encode_for_file(self.ring.spool, reader.open_records(self.ring.spool)), provisional=True)

    def stop_recording(self) -> None:
        self.recorder.close()
        end_open_regions(self.recorder)
        self.recorder.end_open_sdk_spans()

    def seal(self) -> None:
        while self.ring.blocked_writers:
            time.sleep(POLL_SECONDS)
        self.ring.seal()
        self.ring.wake(FILE)
        if self.output:
            self.output.drain(self.ring)
            self.output.append(b"")  # takes back what was provisional, and notices a deleted file

    def give_up_roles(self) -> None:
        """As leader, and as one of the run's sessions."""
        while self._locks:
            self._locks.popitem()[1].close()

    def release(self) -> None:
        """Lets go of everything. A spool that is still there is then a dead process's."""
        for pump in self.pumps:
            pump.hurry(min(pump.deadline.remaining(), self.plan.settings.close_timeout))
            pump.stop()
        if self.final is None:
            self.final = totals_of(self.ring.spool)
        if self.adoptions:
            self.adoptions.release([*filter(None, [self.own]), *self.adoptions.wards])
        self.give_up_roles()
        if self.output:
            self.output.close()
        if self.run:
            self.run.close()

    def after_fork_in_child(self) -> None:
        self.ring.spool.after_fork_in_child()
        if self.adoptions:
            for ward in self.adoptions.wards:
                ward.ring.spool.after_fork_in_child()
        if self.output:
            self.output.after_fork_in_child()
        if self.run:
            self.run.close()
        self.final = Totals()

    def describe_losses(self, totals: Totals, already_told: Mapping[str, int]) -> str | None:
        causes = {pump.name: pump.sink.trouble or pump.cause_of_loss for pump in self.pumps}
        causes["file"] = losses.explain_write_error(self.output.error) if self.output else None
        return losses.describe_losses(totals, self.plan, causes, already_told)

    def count_own_losses(self) -> int:
        return sum(losses.count_losses(totals_of(self.ring.spool, with_metrics=False)).values())


def open_output(plan: Plan, run: Run | None) -> Output:
    """If the file cannot be opened, an output that counts every span as lost."""
    ledger = -1
    with suppress(OSError):
        if run:
            ledger = run.open(LEDGER, os.O_RDWR | os.O_CREAT)
    try:
        return Output(trace_file.open_ours(plan, os.O_RDWR), ledger)
    except OSError as error:
        return Output(-1, ledger, error.errno or errno.EIO)
