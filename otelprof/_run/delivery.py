"""Getting a member's spans, and those of the run's dead, to the sinks: while it runs, and when it leaves."""

import errno
import math
import os
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from functools import partial

from otelprof import _notices
from otelprof._guest import threads
from otelprof._guest.wakeup import Wakeup
from otelprof._run import directory, losses, trace_file
from otelprof._run.adoption import MAX_CLAIMS, Adoptions, Claim, loss_fields, settle
from otelprof._run.archive import totals_of
from otelprof._run.backlog import Backlog
from otelprof._run.member import Member
from otelprof._run.native_spools import is_native
from otelprof._run.output import Output
from otelprof._run.plan import Plan
from otelprof._run.retention import KEEP_BYTES
from otelprof._run.run import LEADER, LEDGER, PATIENCE_SECONDS, Run, RunIsLocked
from otelprof._run.sender import Sender
from otelprof._run.sinks import Deadline, SpanSink
from otelprof._run.totals import Totals
from otelprof._spool import reader
from otelprof._spool.encoder import encode_for_file
from otelprof._spool.ring import FILE, OTLP, PROCESSORS, Ring
from otelprof._spool.spool import Spool

_PEER_SECONDS = 2.0  # a live process answers a request to flush within 0.1 s, unless it is stopped or holds the GIL
_THREAD_SECONDS = 1.0


class Delivery:
    """Owns the trace file, a sender for each other sink, and the adopted spools."""

    def __init__(self, member: Member, sinks: Mapping[int, SpanSink], undo: ExitStack) -> None:
        self._member, self._ring, plan, run = member, member.ring, member.plan, member.run
        self._keeps_backlog = plan.keeps_backlog and run is not None and OTLP in sinks
        self.output = self._ring.drain = open_output(plan, run) if plan.output else None
        if self.output:
            undo.callback(self.output.close)
        self._inode = trace_file.inode_of(plan)
        self._senders = [
            Sender(index, sink, self._ring, keeps_backlog=self._keeps_backlog and index == OTLP)
            for index, sink in sinks.items()
        ]
        self._adoptions = Adoptions(run, self.output, self._senders) if run else None
        self._backlog = next((Backlog(plan, s) for s in self._senders if self._keeps_backlog and s.index == OTLP), None)
        self._file_thread: threads.Thread | None = None
        self._adopting = threads.RLock()
        self._lock_trouble: RunIsLocked | None = None
        self._flushes_seen = self._lost_at_flush = self._waiting = 0

    def start(self) -> None:
        """Starts the file's thread and the senders."""
        has_begun = Wakeup()
        self._file_thread = threads.Thread("file", partial(self._ring.tend, has_begun))
        self._file_thread.start()
        for sender in self._senders:
            sender.start()
        has_begun.wait(_THREAD_SECONDS)  # it needs the GIL once, and the program may never let go of that again

    def tick(self) -> None:
        """Answers other processes' requests to flush. The leader also follows native processes, and adopts the dead."""
        if self._flushes_seen != (requests := self._ring.spool.flush_requests):
            self._flushes_seen = requests
            for sender in self._senders:
                sender.wake()
        if self.output and self.output.was_emptied:
            self._report_emptied()
        adoptions = self._adoptions
        if not (self._member.is_leader and adoptions and self._adopting.acquire(blocking=False)):
            return
        try:
            if self._ring.is_sealed:
                return
            adoptions.follow(self._ring)
            # While a sink is down, the dead must not pile up without end: the oldest go.
            is_stuck = adoptions.adopt() and any(sender.is_retrying() for sender in self._senders)
            oldest = adoptions.claims[: MAX_CLAIMS // 2] if is_stuck and not self._has_room(adoptions.run) else []
            if done := [claim for claim in adoptions.claims if claim in oldest or adoptions.is_delivered(claim)]:
                with suppress(RunIsLocked), adoptions.run.locked(0):
                    adoptions.retire(done)
            if self._backlog:
                self._backlog.advance()
        finally:
            self._adopting.release()

    def seconds_of_rest(self) -> float:
        """How long there is no work here, unless a record is made, or a process joins the run or dies."""
        adoptions = self._adoptions
        if adoptions is None or adoptions.claims or any(map(self._ring.is_behind, (FILE, OTLP, PROCESSORS))):
            return 0
        return self._backlog.seconds_until_due() if self._backlog and self._member.is_leader else math.inf

    def locks_to_watch(self) -> list[str] | None:
        """The run's files whose locks are let go at a death that makes work here. None if watching is not enough."""
        adoptions, own = self._adoptions, self._member.own
        if not (adoptions and own) or adoptions.followers:
            return None
        if not self._member.is_leader:
            return [LEADER]
        peers = [name for name in adoptions.run.spools() if name != own.name and name not in adoptions.left_alone]
        return None if any(map(is_native, peers)) else peers

    def flush(self, deadline: Deadline) -> bool:
        """Delivers what has ended in this process. Returns whether all since the last flush has arrived."""
        self._ring.gather()  # else a busy thread's later records could pass those of a quiet one
        head = self._ring.head
        if self.output:
            self.output.drain(self._ring)
        for sender in self._senders:
            sender.wake()
        is_sent = threads.wait_until(
            lambda: not any(sender.is_behind(self._ring, head) for sender in self._senders), deadline.remaining()
        )
        lost_before, self._lost_at_flush = self._lost_at_flush, self.count_own_losses()
        return is_sent and self._lost_at_flush == lost_before

    def note_open_regions(self) -> None:
        """Writes the open regions as unfinished, until the next append: the process may be about to die."""
        if self.output:
            self._ring.mark_alive()
            spool = self._ring.spool
            self.output.append(encode_for_file(spool, reader.open_records(spool)), provisional=True)

    def seal(self) -> None:
        """Takes no more records, and writes the file's."""
        threads.wait_until(lambda: not self._ring.blocked_writers, float("inf"))
        self._ring.seal()
        self._ring.gather()
        if self.output:
            self.output.drain(self._ring)
            self.output.append(b"")  # takes back what was provisional, and notices a deleted file

    def pause_sending(self, seconds: float) -> None:
        """Waits for the answer to a request that is on its way: whoever adopts the spool would send that again."""
        for sender in self._senders:
            sender.pause()
        threads.wait_until(lambda: not any(s.is_sending and not s.is_retrying() for s in self._senders), seconds)

    def hand_over(self, seconds: float) -> bool:
        """Leaves the spool for a live process to deliver, so that a worker's exit never waits on the network."""
        member, adoptions = self._member, self._adoptions
        if not (member.own and adoptions) or any(sender.index == PROCESSORS for sender in self._senders):
            return False
        if not adoptions.run.has(member.own.name):  # the folder was deleted
            return False
        self.pause_sending(seconds)
        with self._adopting:
            try:
                with adoptions.run.locked():  # so that the peer cannot leave unaware
                    if not self._live_peers():
                        return False
                    self._let_go(adoptions, member.own)
            except RunIsLocked:
                if not adoptions.run.has_open_session():  # the peers may all be leaving too
                    return False
                self._let_go(adoptions, member.own)
        for sender in self._senders:
            sender.hurry(0)
        return True

    def finish(self, seconds: float) -> None:
        """Delivers this process's spans and the dead's, and lets live processes deliver what they have so far."""
        for sender in self._senders:
            sender.hurry(seconds)
        awaited = self._ask_peers_to_flush() if self._member.is_session else {}
        peers_deadline, sinks_deadline = Deadline(_PEER_SECONDS), Deadline(seconds)
        with self._adopting:
            followed = self._catch_up_with_native_processes()
            while True:
                live = self._live_peers() if awaited else ()
                awaited = {
                    name: (spool, head)
                    for name, (spool, head) in awaited.items()
                    if name in live and _is_behind(spool, head, peers_deadline, sinks_deadline)
                }
                has_backlog = self._backlog and any(self._working_senders()) and self._backlog.advance()
                is_sending = any(s.is_behind(*position) for s in self._working_senders() for position in followed)
                if not (self._deliver_a_step() or awaited or has_backlog or is_sending):
                    return
                threads.sleep(threads.POLL_SECONDS * (5 if awaited else 1))

    def leave(self) -> bool:
        """Archives this process's totals, and says what the run has lost. Returns whether no process is left."""
        member, adoptions = self._member, self._adoptions
        if not (member.own and adoptions):
            totals = settle(self._ring, self._senders)
            if self.output and (fields := loss_fields(self._ring.spool.resource, totals)):
                self.output.append(fields)
            self._report(totals, {})
            return member.is_first
        with self._adopting:
            if (is_last := self._try_to_sign_out(adoptions, member.own)) is None:
                threads.wait_until(lambda: not self._is_busy(self._ring), float("inf"))
                self._let_go(adoptions, member.own)
                adoptions.left_alone.add(member.own.name)
                self._report(member.totals(), adoptions.run.read_archive().reported)
            # Each process lets go of its spool before it looks for others, so the last to do so knows that it is.
            if is_last or self._live_peers() or not (is_last is None or any(adoptions.orphans())):
                return bool(is_last)
            self._deliver_all()
            if is_last is None:
                _notices.report(f"{self._lock_trouble} Afterwards, `otelprof recover` finishes the run")
            return True

    def release(self, seconds: float) -> None:
        """Stops the threads, and closes the sinks and the file."""
        self._ring.seal()
        for sender in self._senders:
            sender.stop(seconds)
        if self._file_thread:
            self._file_thread.join(_THREAD_SECONDS)
        with self._adopting:
            if self._backlog:
                self._backlog.release()
            if self._adoptions:
                self._adoptions.stop_following()
                self._adoptions.release(self._adoptions.claims)
        self._ring.disown()
        if self.output:
            self.output.close()

    def after_fork_in_child(self) -> None:
        """Unmaps the parent's spools, which the child must neither write to nor keep in memory."""
        followed = [follower.ring for follower in self._adoptions.followers.values()] if self._adoptions else []
        for ring in (self._ring, *followed, *(ring for sender in self._senders for ring in sender.adopted)):
            ring.spool.blank()

    def describe_losses(self, totals: Totals, already_told: Mapping[str, int]) -> str | None:
        """Returns the message for the losses beyond those already told, or None."""
        return losses.describe_losses(totals, self._member.plan, self._causes(), already_told)

    def count_own_losses(self) -> int:
        """Returns how many spans and counter samples this process has lost."""
        return sum(losses.count_losses(totals_of(self._ring.spool, with_metrics=False)).values())

    def _causes(self) -> dict[str, str | None]:
        causes = {sender.name: sender.sink.trouble or sender.cause_of_loss for sender in self._senders}
        return causes | {"file": losses.explain_write_error(self.output.error) if self.output else None}

    def _let_go(self, adoptions: Adoptions, own: Claim) -> None:
        self._member.final = self._member.final or self._member.totals()
        adoptions.stop_following()
        adoptions.release([own, *adoptions.claims])
        self._member.give_up_roles()

    def _catch_up_with_native_processes(self) -> list[tuple[Ring, int]]:
        """Writes what they have recorded so far, and returns how far the other sinks must get in each ring."""
        if not self._adoptions:
            return []
        self._follow_or_dismiss(self._adoptions)
        rings = [follower.ring for follower in self._adoptions.followers.values()]
        for ring in rings:
            ring.gather()
            if self.output:
                self.output.drain(ring)
        for sender in self._senders:
            sender.wake()
        return [(ring, ring.head) for ring in rings]

    def _follow_or_dismiss(self, adoptions: Adoptions) -> bool:
        """Native processes record for only as long as one is left that can drain them. True if any were dismissed."""
        with suppress(threads.NoMoreThreads):
            adoptions.follow(self._ring)
        return not self._live_peers() and adoptions.dismiss_followed()

    def _live_peers(self) -> list[str]:
        """The other live processes that can deliver spans."""
        if not (self._adoptions and self._member.own):
            return []
        ours = {claim.name for claim in (self._member.own, *self._adoptions.claims)}
        return [name for name in self._adoptions.run.live_spools() if name not in ours and not is_native(name)]

    def _ask_peers_to_flush(self) -> dict[str, tuple[Spool, int]]:
        awaited = {}
        for name in self._live_peers():
            if self._member.run and (spool := self._member.run.read_spool(name)):
                spool.request_flush()
                awaited[name] = spool, reader.read_head(spool)
        return awaited

    def _working_senders(self) -> list[Sender]:
        return [sender for sender in self._senders if sender.can_deliver()]

    def _is_busy(self, ring: Ring) -> bool:
        return any(sender.is_behind(ring) for sender in self._working_senders())

    def _deliver_a_step(self) -> bool:
        """Returns whether there is more to wait for."""
        some_wait, adoptions = False, self._adoptions
        if adoptions:
            some_wait = adoptions.adopt()
            if done := [claim for claim in adoptions.claims if not self._is_busy(claim.ring)]:
                try:
                    with adoptions.run.locked(self._patience()):
                        self._retire_or_keep(adoptions, done)
                except RunIsLocked as error:
                    self._lock_trouble = error
                    adoptions.leave_alone(done)
        return some_wait or self._is_busy(self._ring) or bool(adoptions and adoptions.claims)

    def _deliver_all(self) -> None:
        threads.wait_until(lambda: not self._deliver_a_step(), float("inf"))

    def _patience(self) -> float:
        """A stopped holder of the run's lock is waited for only once."""
        return 0 if self._lock_trouble else PATIENCE_SECONDS

    def _has_room(self, run: Run) -> bool:
        return self._keeps_backlog and sum(map(run.bytes_of, run.spools())) <= KEEP_BYTES

    def _try_to_sign_out(self, adoptions: Adoptions, own: Claim) -> bool | None:
        """Returns whether this was the last process; or None, if the run's lock cannot be had."""
        has_dismissed = False  # once only, since new processes may keep coming
        try:
            while True:
                with adoptions.run.locked(self._patience()):
                    if not any(adoptions.orphans()):
                        if has_dismissed or not self._follow_or_dismiss(adoptions):
                            return self._sign_out(adoptions, own)
                        has_dismissed = True
                self._deliver_all()
        except RunIsLocked as error:
            self._lock_trouble = error
            return None

    def _retire_or_keep(self, adoptions: Adoptions, claims: list[Claim]) -> None:
        kept = [
            claim
            for claim in (claims if self._keeps_backlog else ())
            if claim.ring.feeds(OTLP) and claim.ring.has_spans_for(OTLP) and adoptions.run.has(claim.name)
        ]
        self._waiting += sum(map(adoptions.keep, kept))
        adoptions.retire([claim for claim in claims if claim not in kept])

    def _sign_out(self, adoptions: Adoptions, own: Claim) -> bool:
        """Under the run's lock."""
        member, run = self._member, adoptions.run
        adoptions.stop_following()
        member.final = member.totals()
        self._retire_or_keep(adoptions, [*adoptions.claims, own])
        member.give_up_roles()
        totals, archive = run.totals(), run.read_archive()
        totals.counters = member.final.counters  # in its last push, this process is still one of the living
        if self._report(totals, archive.reported):
            archive.reported = losses.count_losses(totals)
            run.write_archive(archive)
        return not set(run.spools()) - adoptions.left_alone

    def _report(self, totals: Totals, already_told: Mapping[str, int]) -> bool:
        """Makes `totals` the final ones. Returns whether there was a loss to tell of."""
        plan = self._member.plan
        if self._is_output_gone():
            losses.count_deleted_output(totals)
        for name, sink in totals.sinks.items():  # processes that live on answer for the rest
            sink.recorded = sink.exported + sum(sink.dropped.values()) + (self._waiting if name == "otlp" else 0)
        self._member.final = totals
        if message := self.describe_losses(totals, already_told):
            _notices.say(message)
        if self._waiting:
            _notices.say(losses.describe_backlog(self._waiting, plan, self._causes()["otlp"]))
        return message is not None

    def _is_output_gone(self) -> bool:
        plan = self._member.plan
        if self.output is None or self._ring.spool.is_superseded:
            return False
        if self.output.was_emptied:
            self._report_emptied()
        if not self.output.error and not trace_file.is_intact(plan):
            if trace_file.inode_of(plan) == self._inode:  # the same file, overwritten since the last append
                return True
            path = trace_file.otlp_path(plan.output or "")
            _notices.report(f"{path} was moved while the program ran; its spans went with it, as .otlp")
        return self.output.error == errno.ENOENT

    def _report_emptied(self) -> None:
        path = trace_file.otlp_path(self._member.plan.output or "")
        _notices.report(f"{path} was emptied while the program ran, as by log rotation; it has only the later spans")


def open_output(plan: Plan, run: Run | None) -> Output:
    """Opens the run's trace file. If that fails, it returns an output that counts every span as lost."""
    ledger, identity = None, (trace_file.header(plan.id), plan.id.encode())
    with suppress(OSError):
        if run:
            ledger = run.open(LEDGER, os.O_RDWR | os.O_CREAT)
            ledger.reopen_from(run.path / LEDGER, os.O_RDWR)
    try:
        return Output(trace_file.open_for_appending(plan), ledger, *identity)
    except OSError as error:
        if error.errno in directory.OUT_OF_DESCRIPTORS:
            raise
        return Output(None, ledger, *identity, error.errno or errno.EIO)


def _is_behind(spool: Spool, head: int, file: Deadline, others: Deadline) -> bool:
    behind = [index for index, (*_, cursor) in reader.read_sinks(spool).items() if cursor < head]
    return any((file if index == FILE else others).remaining() for index in behind)
