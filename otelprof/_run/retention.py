"""Clearing away what dead runs left, once it is delivered or past the limits of age and size."""

from contextlib import suppress
from pathlib import Path

from otelprof import _notices
from otelprof._run import ancestry, trace_file
from otelprof._run.archive import totals_of
from otelprof._run.run import CONVERSION, Run, ages_in

KEEP_DAYS = 7
KEEP_BYTES = 256 << 20
_BEGINNING_SECONDS = 60  # a folder with no plan may be a run's that is just beginning


def sweep(root: Path) -> None:
    """Removes dead runs that are finished or too old, and the oldest spools past the limit of size."""
    kept_bytes = removed = spans = 0
    for age, path in sorted(ages_in(root)):
        with suppress(OSError):
            is_old = age > KEEP_DAYS * 86400
            if not path.is_dir():
                if is_old:
                    path.unlink()
                continue
            with Run(path) as run:
                if _is_in_use(run, age):
                    continue
                with run.locked(0):
                    if not run.is_at(path) or _is_in_use(run, age):
                        continue
                    for name in sorted(run.spools(), key=lambda name: -(path / name).stat().st_mtime):
                        kept_bytes += run.bytes_of(name)
                        if is_old or kept_bytes > KEEP_BYTES:
                            removed, spans = removed + 1, spans + _count_waiting(run, name)
                            run.unlink(name)
                    if is_old:
                        run.remove()
                    else:
                        remove_if_finished(run)
    if removed:
        _notices.report(
            f"removed {removed} spool(s) of dead runs from {root}, with {spans} undelivered spans: they are kept for "
            f"{KEEP_DAYS} days, up to {KEEP_BYTES >> 20} MB. Run `otelprof recover` after a crash to deliver them"
        )


def remove_if_finished(run: Run) -> None:
    """Under the lock: removes a run, unless its file still awaits conversion or its supervisor lives."""
    try:
        plan = run.read_plan()
    except ValueError:
        return
    if plan and (trace_file.is_unconverted(plan) or ancestry.is_alive(plan.supervisor)):
        return
    if run.end():
        if plan:
            trace_file.remove_if_converted(plan)
        run.remove()


def _count_waiting(run: Run, name: str) -> int:
    spool = run.read_spool(name)
    return (
        max((sink.waiting for sink in totals_of(spool, with_metrics=False).sinks.values()), default=0) if spool else 0
    )


def _is_in_use(run: Run, age: float) -> bool:
    if run.live_spools() or run.is_held(CONVERSION):
        return True
    with suppress(ValueError):
        plan = run.read_plan()
        return age < _BEGINNING_SECONDS if plan is None else ancestry.is_alive(plan.supervisor)
    return False
