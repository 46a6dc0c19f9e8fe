"""How a member leaves its run: by handing its spool to a live process, or by delivering it and signing out."""

import errno
import time
from collections.abc import Callable
from contextlib import nullcontext

from otelprof import _notices
from otelprof._run import losses, trace_file
from otelprof._run.adoption import note_losses, settle
from otelprof._run.archive import Archive, totals_of
from otelprof._run.member import Member
from otelprof._run.run import SESSIONS, Run
from otelprof._run.sender import FILE, POLL_SECONDS
from otelprof._run.sinks import Deadline
from otelprof._spool import reader
from otelprof._spool.ring import Ring
from otelprof._spool.spool import Spool

_PEER_SECONDS = 2.0  # a live process answers a request to flush within a tick, unless it is stopped or holds the GIL


def is_watched_by_a_session(member: Member) -> bool:
    if member.run is None or member.is_session:
        return False
    with member.run.locked():
        return member.run.is_held(SESSIONS)


def hand_over(member: Member, seconds: float) -> bool:
    """Leaves the spool for a live process to deliver, so that a worker's exit never waits on the network."""
    run, own, adoptions = member.run, member.own, member.adoptions
    if not (run and own and adoptions) or any(pump.name == "processors" for pump in member.pumps):
        return False
    pause_sending(member, seconds)
    with member.adopting, run.locked():
        if not _live_peers(member):
            return False
        for pump in member.pumps:
            pump.hurry(0)
        for ward in (own, *adoptions.wards):
            ward.ring.disown()
        member.final = totals_of(member.ring.spool)
        adoptions.release([own, *adoptions.wards])
    return True


def pause_sending(member: Member, seconds: float) -> None:
    """Waits for the answer to a request that is on its way: whoever adopts the spool would send that again."""
    deadline = Deadline(seconds)
    for pump in member.pumps:
        pump.pause()
    while any(pump.is_sending and not pump.is_retrying() for pump in member.pumps) and deadline.remaining():
        time.sleep(POLL_SECONDS)


def deliver(member: Member, seconds: float) -> None:
    """Delivers this process's spans and the dead's, and lets live processes deliver what they have so far."""
    for pump in member.pumps:
        pump.hurry(seconds)
    awaited = _ask_peers_to_flush(member) if member.is_session else {}
    peers_deadline, sinks_deadline = Deadline(_PEER_SECONDS), Deadline(seconds)
    with member.adopting:
        while True:
            awaited = {
                name: waits
                for name, waits in awaited.items()
                if _is_behind(*waits, peers_deadline, sinks_deadline) and name in _live_peers(member)
            }
            if not (_deliver_a_step(member) or awaited):
                return
            time.sleep(POLL_SECONDS * (5 if awaited else 1))


def leave(member: Member, finish_output: Callable[[Run | None, bool], object]) -> bool:
    """Returns whether this was the run's last process.

    `finish_output(run, is_last)` is called once no session is left: under the run's lock, if it is the last.
    """
    run = member.run
    with member.adopting:
        while True:
            with run.locked() if run else nullcontext():
                if not (member.adoptions and member.adoptions.has_orphans()):
                    is_last = _sign_out(member)
                    no_session_left = not (run and run.is_held(SESSIONS))
                    if is_last:
                        finish_output(run, True)
                    break
            while _deliver_a_step(member):
                time.sleep(POLL_SECONDS)
    if not is_last and no_session_left and member.is_session:
        finish_output(run, False)
    return is_last


def _live_peers(member: Member) -> list[str]:
    run = member.run
    if not (run and member.adoptions):
        return []
    ours = {ward.name for ward in (member.own, *member.adoptions.wards) if ward}
    with run.locked():
        return [name for name in run.spools() if name not in ours and run.is_held(name)]


def _ask_peers_to_flush(member: Member) -> dict[str, tuple[Spool, int]]:
    awaited = {}
    for name in _live_peers(member):
        if member.run and (spool := member.run.read_spool(name)):
            spool.request_flush()
            awaited[name] = spool, reader.read_head(spool)
    return awaited


def _is_behind(spool: Spool, head: int, file: Deadline, others: Deadline) -> bool:
    behind = [index for index, (*_, cursor) in reader.read_sinks(spool).items() if cursor < head]
    return any((file if index == FILE else others).remaining() for index in behind)


def _deliver_a_step(member: Member) -> bool:
    """Returns whether there is more to wait for."""
    working = [pump for pump in member.pumps if pump.can_deliver()]

    def is_busy(ring: Ring) -> bool:
        return any(pump.is_behind(ring, ring.head) for pump in working)

    some_wait, adoptions = False, member.adoptions
    if adoptions:
        some_wait = adoptions.adopt()
        adoptions.retire([ward for ward in adoptions.wards if not is_busy(ward.ring)])
    return some_wait or is_busy(member.ring) or bool(adoptions and adoptions.wards)


def _is_output_gone(member: Member) -> bool:
    if member.output is None or member.ring.spool.is_superseded:
        return False
    if member.output.error or trace_file.is_intact(member.plan):
        return member.output.error == errno.ENOENT
    if trace_file.inode_of(member.plan) == member.inode:  # the same file, with another run's header
        return True
    path = trace_file.otlp_path(member.plan.output or "")
    _notices.report(f"{path} was moved while the program ran; its spans went with it, as .otlp")
    return False


def _sign_out(member: Member) -> bool:
    """Archives this process's totals, and says what the run has lost. Returns whether no process is left."""
    run = member.run
    if member.own and member.adoptions and run:
        member.adoptions.retire([member.own])
        totals, archive = run.totals(), run.read_archive()
    else:
        totals, archive = settle(member.ring, member.pumps), Archive()
        note_losses(member.output, member.ring.spool.resource, totals)
    member.give_up_roles()
    if _is_output_gone(member):
        losses.count_deleted_output(totals)
    for sink in totals.sinks.values():  # processes that live on answer for the rest
        sink.recorded = sink.exported + sum(sink.dropped.values())
    member.final = totals
    if message := member.describe_losses(totals, archive.reported):
        _notices.report(message)
        if member.own and run:
            archive.reported = losses.count_losses(totals)
            run.write_archive(archive)
    return not run.spools() if run else member.is_first
