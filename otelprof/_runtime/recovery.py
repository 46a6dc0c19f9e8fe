"""Adopting the spools of runs that have no survivor."""

import dataclasses
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path

from otelprof import _notices
from otelprof._errors import OtelprofError
from otelprof._guest.environment import Variables
from otelprof._run import directory, losses, trace_file
from otelprof._run.adoption import Adoptions
from otelprof._run.archive import totals_of
from otelprof._run.delivery import open_output
from otelprof._run.output import Output
from otelprof._run.plan import Plan, make_plan
from otelprof._run.run import Run, runs_in
from otelprof._run.sender import BATCH_BYTES
from otelprof._run.sinks import Deadline, SpanSink, may_succeed_later
from otelprof._runtime import results
from otelprof._spool.encoder import take_batch
from otelprof._spool.ring import FILE, OTLP, Ring
from otelprof.settings import Settings


class NotDelivered(OtelprofError):
    """A run could not be recovered. Its spools are kept, for another try."""


@dataclass
class Recovered:
    """What was recovered of one run, and where it went."""

    service: str
    destinations: list[str] = field(default_factory=list)
    file: Path | None = None  # the whole run, as .otlp or in its final format
    processes: int = 0
    spans: int = 0
    was_sent: bool = False
    loss: str | None = None


def find_runs(spool_dir: str | None) -> Iterator[Run]:
    """Each of this user's runs, alive or dead. It is closed when the next is asked for."""
    for root in directory.roots_in_use(spool_dir):
        for run in runs_in(root):
            with run:
                yield run


def find_incomplete(files: Iterable[Path], spool_dir: str | None) -> list[Path]:
    """Those of the files that lack spans which dead processes left in their spools."""
    awaited = set()
    for run in find_runs(spool_dir):
        with suppress(OSError, ValueError):
            plan = run.read_plan()
            if (
                plan
                and plan.output
                and not run.live_spools()
                and run.has_undelivered(FILE)
                and trace_file.is_intact(plan)
            ):
                awaited.add(trace_file.otlp_path(plan.output).resolve())
    return [file for file in files if file.resolve() in awaited]


def recover_run(run: Run, *, copy_to: Path | None, endpoint: str | None, timeout: float) -> Recovered | None:
    """Completes the run's own destinations, or a copy of its file. None if there is nothing of the dead to deliver."""
    with run.locked():
        is_alive = bool(run.live_spools())
        has_dead = len(run.spools()) > len(run.live_spools())
        plan = _read_plan(run, copy_to, has_dead)
        if (
            plan is None
            or (is_alive and (copy_to or not has_dead))
            or not (has_dead or trace_file.is_unconverted(plan))
        ):
            return None
        before = run.totals(with_metrics=False)
        plan = _choose_file(run, plan, copy_to, is_alive)
    recovered = Recovered(plan.settings.service_name or "a program")
    with ExitStack() as cleanup:
        output = _open_file(run, plan, cleanup) if plan.output else None
        sink = _open_sink(plan, endpoint, cleanup) if plan.otlp_url and not copy_to else None
        adoptions = Adoptions(run, output, ())
        cleanup.callback(lambda: adoptions.release(adoptions.claims))
        while adoptions.adopt() or adoptions.claims:
            for claim in adoptions.claims:
                _deliver_the_rest(claim.ring, sink, output, timeout)
            recovered.processes += len(adoptions.claims)
            with run.locked():
                adoptions.retire(adoptions.claims)
        if output:
            output.append(b"")
    after = run.totals(with_metrics=False)
    if not results.finish(plan, run, is_last=not run.spools()):
        raise NotDelivered(f"{plan.output} could not be written")
    gains = [counts.exported - before.sinks.get(name, counts).exported for name, counts in after.sinks.items()]
    recovered.spans = max(gains, default=0)
    recovered.file = Path(plan.output) if plan.output else None
    recovered.was_sent = sink is not None
    recovered.destinations = [place for place in (plan.output, sink and (endpoint or plan.otlp_url)) if place]
    recovered.loss = losses.describe_losses(after, plan, {}, {})
    return recovered


def _read_plan(run: Run, copy_to: Path | None, has_dead: bool) -> Plan | None:
    try:
        if (plan := run.read_plan()) or not has_dead:
            return plan
        cause = "it is missing"
    except ValueError as error:
        cause = str(error)
    if copy_to is None:
        raise NotDelivered(f"the description of the run in {run.path} cannot be read: {cause}. Give -o FILE")
    return make_plan(Settings(), run.path.parent, "", None, "")


def _choose_file(run: Run, plan: Plan, copy_to: Path | None, is_alive: bool) -> Plan:
    """The plan with the file that will be completed, which then exists."""
    is_intact = plan.output is not None and trace_file.is_intact(plan)
    if copy_to:
        if plan.output and is_intact:
            shutil.copyfile(trace_file.otlp_path(plan.output), copy_to)
        else:
            trace_file.create(str(copy_to), plan.id)
        return dataclasses.replace(plan, output=str(copy_to), supervisor=None)
    if plan.output is None or is_intact or is_alive:
        return plan
    wanted, lost = Path(plan.output), trace_file.otlp_path(plan.output)
    is_taken = wanted.exists() or lost.exists()
    # In front, so that a glob for the later run's ranks does not take it in.
    output = str(wanted.with_name(f"recovered-{plan.id[:8]}.{wanted.name}") if is_taken else wanted)
    _notices.report(
        f"{lost} was {'overwritten' if is_taken else 'removed'} after its run died, so only that run's last spans are "
        "left. Next time, recover before running again"
    )
    try:
        trace_file.create(output, plan.id)
    except OSError as error:
        raise NotDelivered(f"cannot write {output}: {error.strerror}. Give -o FILE") from None
    plan = dataclasses.replace(plan, output=output)
    run.write_plan(plan)
    return plan


def _open_file(run: Run, plan: Plan, cleanup: ExitStack) -> Output:
    """Opens the run's file, unless writing is likely to fail: a drain counts what it cannot write as lost."""
    output = open_output(plan, run)
    cleanup.callback(output.close)
    path = trace_file.otlp_path(plan.output or "")
    if output.error:
        raise NotDelivered(f"cannot write {path}: {os.strerror(output.error)}. Give -o FILE")
    spools = filter(None, map(run.read_spool, run.spools()))
    most = plan.settings.buffer_size_mb * 2**20  # a damaged spool may claim anything
    needed = 3 * sum(min(totals_of(spool, with_metrics=False).buffered_bytes, most) for spool in spools) + (1 << 16)
    if shutil.disk_usage(path).free < needed:
        raise NotDelivered(f"there is no room for the rest of {path}. Make some, or give -o FILE")
    return output


def _open_sink(plan: Plan, endpoint: str | None, cleanup: ExitStack) -> SpanSink:
    from otelprof._export.otlp import open_span_sink

    as_the_run_had = {
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": plan.otlp_url or "",
        "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL": plan.otlp_protocol or "",
    }
    variables = Variables()
    variables.set({} if endpoint else as_the_run_had)
    try:
        sink = open_span_sink(endpoint)
    finally:
        variables.restore()
    cleanup.callback(sink.close)
    return sink


def _deliver_the_rest(ring: Ring, sink: SpanSink | None, output: Output | None, timeout: float) -> None:
    """What was bound for the network goes there, or into the file that takes its place."""
    while ring.is_behind(OTLP):
        batch, spans = take_batch(ring, OTLP, BATCH_BYTES[OTLP])
        dropped = sink.deliver(batch, spans, Deadline(timeout)) if sink and spans else {}
        if sink and may_succeed_later(dropped, spans):
            raise NotDelivered(f"{sink.trouble}. The spools are kept: try again, or give -o FILE")
        if not sink and output and not ring.feeds(FILE) and not output.append(batch):
            raise NotDelivered(f"cannot write the file: {os.strerror(output.error)}")
        ring.settle(OTLP, spans, dropped)
