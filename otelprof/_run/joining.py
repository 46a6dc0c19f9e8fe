"""Finding the run that a process belongs to, or beginning it; and clearing away runs that nobody recovered."""

import dataclasses
import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from otelprof import _notices
from otelprof._run import directory, launcher, trace_file
from otelprof._run.plan import Plan
from otelprof._run.ranks import with_tag
from otelprof._run.run import SESSIONS, Run

KEEP_DAYS = 7
KEEP_BYTES = 256 << 20
_SUCCESSOR_SUFFIX = ".next"

_Joined = TypeVar("_Joined")


class RunIsOver(Exception):
    """A child came too late: its parent's run has ended, and the file is gone or is another run's."""


def meet(plan: Plan, *, is_child: bool, sign_in: Callable[[Run, Plan, bool], _Joined]) -> _Joined:
    """Calls `sign_in(run, the run's plan, whether this process began it)` under the run's lock."""
    assert plan.root is not None
    path = Path(plan.root, plan.key)
    directory.check_private(path.parent)
    while True:
        path.mkdir(mode=0o700, exist_ok=True)
        try:
            run = Run(path)
        except FileNotFoundError:  # its last process has just removed it
            continue
        try:
            with run.locked():
                if run.is_at(path) and (found := _settle_plan(run, plan, is_child)):
                    return sign_in(run, *found)
        except FileNotFoundError:
            if run.is_at(path):
                run.close()
                raise
        except BaseException:
            run.close()
            raise
        run.close()


def _settle_plan(run: Run, plan: Plan, is_child: bool) -> tuple[Plan, bool] | None:
    """None if the folder was another run's, and has been moved out of the way."""
    try:
        existing = run.read_plan()
    except ValueError:
        run.set_aside(plan.id[:8])
        return None
    if existing is None:
        if is_child:
            plan = _revive(run, plan)
        else:
            begin_output(plan)
        run.write_plan(plan)
        return plan, not is_child
    is_sibling = plan.patron is not None and plan.patron == existing.patron
    if is_child or run.is_held(SESSIONS) or (is_sibling and (not existing.output or trace_file.is_intact(existing))):
        return existing, False
    if live := run.live_spools():
        if existing.output:
            with suppress(OSError):
                trace_file.create(existing.output, plan.id, is_in_use=True)
        supersede(run, live)
    elif run.spools():
        _notices.report("an earlier run died without closing its session; `otelprof recover` delivers what it left")
    else:
        run.remove()
        return None
    run.set_aside(existing.id[:8])
    return None


def begin_output(plan: Plan) -> None:
    if plan.output:
        with suppress(OSError):  # a full disk: the appends will fail too, and be counted
            trace_file.create(plan.output, plan.id)


def _revive(run: Run, plan: Plan) -> Plan:
    """A child may outlive its parent's session, as a daemon does."""
    if not plan.output or trace_file.is_intact(plan):
        return plan
    if not trace_file.needs_conversion(plan.output) or not Path(plan.output).exists():
        run.remove()
        raise RunIsOver
    late = dataclasses.replace(plan, output=with_tag(plan.output, str(os.getpid())))
    _notices.report(f"{plan.output} was finished before this process began to record, so it writes {late.output}")
    begin_output(late)
    return late


def supersede(run: Run, spools: list[str]) -> None:
    for spool in filter(None, map(run.read_spool, spools)):
        spool.supersede()


def announce_successor(earlier: Plan, plan: Plan) -> Path | None:
    """Sends the children of a process's earlier session, such as a pool that lives on, to its new one."""
    if earlier.root is None:
        return None
    path = Path(earlier.root, earlier.lineage + _SUCCESSOR_SUFFIX)
    with suppress(OSError, ValueError):
        draft = path.with_suffix(".new")
        draft.write_text(plan.to_json())
        draft.replace(path)
        with Run(Path(earlier.root, earlier.key)) as run, run.locked():
            if (found := run.read_plan()) and found.id == earlier.id != plan.id and not run.is_held(SESSIONS):
                supersede(run, run.live_spools())
    return path


def latest_of(plan: Plan) -> Plan:
    with suppress(OSError, ValueError):
        if plan.root is not None:
            directory.check_private(Path(plan.root))
            return Plan.from_json(Path(plan.root, plan.lineage + _SUCCESSOR_SUFFIX).read_bytes())
    return plan


def sweep(root: Path) -> None:
    """Removes what dead runs left: at once if it is all delivered, else past an age or a total size."""
    kept_bytes = removed = 0
    for age, path in sorted(_ages_in(root)):
        with suppress(OSError):
            if not path.is_dir():
                if age > KEEP_DAYS * 86400:
                    path.unlink()
                continue
            with Run(path) as run, run.locked(wait=0):
                if not run.is_at(path) or run.live_spools() or _is_awaited(run, age):
                    continue
                kept_bytes += sum(512 * (path / name).lstat().st_blocks for name in run.spools())
                if age > KEEP_DAYS * 86400 or (kept_bytes > KEEP_BYTES and run.spools()):
                    removed += bool(run.spools())
                    run.remove()
                elif not run.spools() and _is_finished(run):
                    run.remove()
    if removed:
        _notices.report(
            f"removed the spools of {removed} dead run(s) from {root}: they are kept for {KEEP_DAYS} days, up to "
            f"{KEEP_BYTES >> 20} MB. Run `otelprof recover` after a crash to deliver their spans"
        )


def _ages_in(root: Path) -> list[tuple[float, Path]]:
    ages = []
    for path in root.iterdir():
        with suppress(OSError):
            ages.append((time.time() - path.lstat().st_mtime, path))
    return ages


def _is_awaited(run: Run, age: float) -> bool:
    with suppress(ValueError):
        plan = run.read_plan()
        return age < 60 if plan is None else launcher.is_alive(plan.patron)
    return False


def _is_finished(run: Run) -> bool:
    """Not if its conversion failed or was cut short, which `otelprof recover` can do again."""
    try:
        plan = run.read_plan()
    except ValueError:
        return False
    if plan and trace_file.is_unconverted(plan):
        return False
    if plan and plan.output and trace_file.needs_conversion(plan.output) and trace_file.is_intact(plan):
        trace_file.otlp_path(plan.output).unlink()
    return True
