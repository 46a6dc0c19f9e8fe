"""Which run this process records into: opening a session, joining a parent's run, forks, and exit."""

import atexit
import dataclasses
import multiprocessing
import os
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from otelprof import _notices
from otelprof._errors import OtelprofError
from otelprof._regions.context import SHARES_CONTEXT, watch_collections
from otelprof._regions.recorder import process
from otelprof._run import directory, joining, launcher, locks, trace_file
from otelprof._run.plan import Plan, make_plan
from otelprof._run.ranks import expand, find_rank, with_tag
from otelprof._runtime import children, terminate
from otelprof.settings import RUN_VARIABLE, SettingError, Settings, is_sdk_disabled, is_switched_off

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from otelprof._runtime.pipeline import Pipeline, Providers


class SessionError(OtelprofError, RuntimeError):
    """A session was opened while another was."""


class _State:
    """A forked child starts with a new one."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.lock = threading.RLock()
        self.profiler: Pipeline | None = None
        self.has_session = False
        self.is_starting = False
        self.is_exiting = False
        self.lineage = os.urandom(8).hex()
        self.earlier_plan: Plan | None = None
        self.successor_note: Path | None = None
        # What a forked child has from its parent, or a pool's worker from a task.
        self.given_plan: Plan | None = None
        self.given_providers: Providers | None = None
        self.given_parent: Span | None = None
        self.followed_json: str | None = None


_state = _State()


def current() -> "Pipeline | None":
    return _state.profiler


def parents_plan() -> Plan | None:
    """The run of the process that started this one."""
    plan = _state.given_plan
    if plan is None:
        text = children.read_ticket()[0]
        try:
            plan = Plan.from_json(text) if text else None
        except ValueError as error:
            _notices.report(f"this process cannot join its parent's run: {error}. {RUN_VARIABLE} is otelprof's own")
    return joining.latest_of(plan) if plan and plan.lineage != _state.lineage else None


def open_session(settings: Settings, make_providers: "Callable[[Settings], Providers]") -> "tuple[Pipeline, bool]":
    """Returns the profiler, and whether the session owns it: a child that has joined by itself already has one."""
    with _state.lock:
        if _state.has_session:
            raise SessionError(
                "a TracingSession is already open in this process; close it first, or use its regions from here"
            )
        inherited = parents_plan()
        if inherited and not _is_same_run(settings, inherited):
            inherited = None
        if _state.profiler and inherited:
            _state.has_session = True
            return _state.profiler, False
        if _state.profiler:
            _state.profiler.close()
        _notices.forget()
        profiler = None
        if inherited and inherited.is_for_this_process():
            given = {name: getattr(settings, name) for name, source in settings.sources.items() if source == "argument"}
            given.pop("filename", None)
            plan = dataclasses.replace(inherited, settings=dataclasses.replace(inherited.settings, **given))
            with suppress(joining.RunIsOver):
                # A session at module level is the parent's, run again: this process is only its worker.
                is_session = not launcher.is_reimporting_main()
                profiler = _start(plan, make_providers(plan.settings), is_child=True, is_session=is_session)
        elif inherited and settings.filename is None:
            settings = _for_another_rank(inherited)
        if profiler is None:
            settings = _with_writable_output(settings)
            profiler = _begin(settings, make_providers(settings), is_session=True)
        _state.has_session = True
        return profiler, True


def end_session() -> None:
    _state.has_session = False


def stay_out() -> None:
    """The user has switched profiling off here, whatever the parent does."""
    process.may_join = False


def join() -> None:
    """Called by the first region that finds no recorder, or one whose run has a successor. Never raises."""
    state = _state
    if state.pid != os.getpid():  # a fork that Python has not finished, or was never told of
        return
    with state.lock:
        if state.is_starting:
            return
        if state.profiler and not state.profiler.member.ring.spool.is_superseded:
            return
        try:
            if state.profiler:
                state.profiler.close()
            if not state.is_exiting and is_invited() and has_gil() and (plan := parents_plan()):
                _join(plan)
        except joining.RunIsOver:
            pass
        except Exception as error:
            _notices.report(f"this process could not join its parent's run, and records nothing: {error!r}")
        process.may_join = state.profiler is None and launcher.is_reimporting_main() and not parents_plan()


def follow(plan_json: str) -> None:
    """A task has come from a run that this worker may not be in yet."""
    if plan_json == _state.followed_json:
        return
    with _state.lock:
        plan, _state.followed_json = Plan.from_json(plan_json), plan_json
        profiler = _state.profiler
        if _state.has_session or plan.host != os.uname().nodename or (profiler and profiler.member.plan.id == plan.id):
            return
        if profiler:
            profiler.close()
        if not (_state.given_plan and _state.given_plan.id == plan.id):
            _state.given_providers = _state.given_parent = None
        _state.given_plan, process.may_join = plan, True


def refresh_invitation() -> None:
    if _state.profiler:
        children.invite_children(_state.profiler.plan_for_children().to_json())


def is_invited() -> bool:
    plan = parents_plan()
    return plan is not None and not is_sdk_disabled() and (plan.overrules_off or not is_switched_off())


def has_gil() -> bool:
    """Nothing else keeps a spool's writers apart."""
    if getattr(sys, "_is_gil_enabled", lambda: True)():
        return True
    _notices.warn("nothing is recorded while the GIL is forced off; unset PYTHON_GIL, and leave out -X gil=0")
    return False


def _is_same_run(settings: Settings, inherited: Plan) -> bool:
    """A session in a child joins its parent's run, unless it names another destination."""
    if launcher.is_reimporting_main():
        return True
    theirs = inherited.settings
    is_argument = settings.sources.get("filename") == "argument"
    # The same relative name in another folder is another file, unless the child merely inherited the variable.
    same_name = settings.filename == theirs.filename and (not is_argument or "{pid}" in str(settings.filename))
    same_file = settings.filename is None or same_name or expand(settings.filename) == inherited.output
    same_rest = settings.endpoint in (None, theirs.endpoint) and settings.prometheus_port in (
        None,
        theirs.prometheus_port,
    )
    return (same_file and same_rest) or (same_file and settings.filename is not None)


def _for_another_rank(plan: Plan) -> Settings:
    filename = plan.settings.filename
    if filename and find_rank() is None and "{host}" not in filename:
        filename = with_tag(filename, "{host}")
    return dataclasses.replace(plan.settings, filename=filename)


def _with_writable_output(settings: Settings) -> Settings:
    if settings.filename is None:
        return settings
    output = expand(settings.filename)
    try:
        trace_file.check_writable(output)
    except OSError as error:
        source = settings.sources.get("filename", "argument")
        message = f"cannot write the trace to {output}: {error.strerror}. Choose a file in a folder that can be written"
        if source == "argument":
            raise UnwritableOutput(error.errno, message) from None
        # A typo in a job script must cost neither the job nor its trace.
        spare = Path(tempfile.gettempdir(), f"otelprof-{os.getpid()}-{os.urandom(3).hex()}-{Path(output).name}")
        _notices.warn(f"{source}: {message}; writing to {spare} instead")
        return dataclasses.replace(settings, filename=str(spare))
    return settings


class UnwritableOutput(SettingError, OSError):
    def __init__(self, number: int | None, message: str) -> None:
        super().__init__(message)
        self.errno = number


def _join(plan: Plan) -> None:
    from otelprof._runtime.pipeline import Providers

    _state.is_starting = True
    try:
        if not plan.is_for_this_process():
            settings = _for_another_rank(plan)
            _begin(settings, Providers(settings), is_session=False)
            return
        providers, _state.given_providers = _state.given_providers, None
        if providers is None or not (_state.given_plan and _state.given_plan.id == plan.id):
            providers = Providers(plan.settings)
        _start(plan, providers, is_child=True, is_session=False)
    finally:
        _state.is_starting = False


def _begin(settings: Settings, providers: "Providers", *, is_session: bool) -> "Pipeline":
    from otelprof._export.otlp import resolve_config
    from otelprof._runtime.pipeline import sends_spans

    if root := directory.choose(settings.spool_dir):
        joining.sweep(root)
    config = resolve_config("traces", settings.endpoint) if sends_spans(settings) else None
    service = str(providers.tracing.resource().attributes["service.name"])
    settings = dataclasses.replace(settings, service_name=service, sources={})
    plan = make_plan(settings, root, _state.lineage, (config.display_url, config.protocol) if config else None, service)
    profiler = _start(plan, providers, is_child=False, is_session=is_session)
    if _state.earlier_plan:
        _state.successor_note = joining.announce_successor(_state.earlier_plan, profiler.plan_for_children())
    _state.earlier_plan = profiler.plan_for_children()
    return profiler


def _start(plan: Plan, providers: "Providers", *, is_child: bool, is_session: bool) -> "Pipeline":
    from otelprof._runtime.pipeline import Pipeline

    if not SHARES_CONTEXT:
        _notices.warn("OTEL_PYTHON_CONTEXT is set, so regions and SDK spans do not nest in each other; unset it")
    process.watch_forks()
    watch_collections()
    was_starting, _state.is_starting = _state.is_starting, True
    try:
        profiler = _state.profiler = Pipeline(plan, providers, is_child=is_child, is_session=is_session)
    except BaseException:
        providers.tracing.close()
        raise
    finally:
        _state.is_starting = was_starting
    profiler.on_close = _forget
    if launcher.is_reimporting_main():
        profiler.recorder.default_parent = children.LateParent()
    elif is_child or not is_session:
        profiler.recorder.default_parent = _state.given_parent or children.parse_span(children.read_ticket()[1])
    profiler.start()
    refresh_invitation()
    atexit.unregister(_at_exit)
    atexit.register(_at_exit)
    if multiprocessing.parent_process():  # these end by os._exit
        from multiprocessing.util import Finalize

        Finalize(None, _at_worker_exit, exitpriority=-1000)
    return profiler


def _forget(profiler: "Pipeline") -> None:
    if _state.profiler is profiler:
        process.activate(None)
        process.may_join = False
        _state.profiler, _state.has_session = None, False
        children.stop_inviting()
        if _state.successor_note:
            with suppress(OSError):
                _state.successor_note.unlink()
            _state.successor_note = None
    elif profiler.is_closed and _state.profiler is None:
        process.may_join = not (_state.is_exiting or terminate.was_signalled()) and parents_plan() is not None


def _at_exit() -> None:
    _state.is_exiting = True
    if _state.profiler and _state.pid == os.getpid():
        _state.profiler.close()


def _at_worker_exit() -> None:
    with suppress(OSError):
        if _state.profiler:
            _state.profiler.before_worker_exit()


def _before_fork() -> None:
    if _state.profiler and (span := children.launching_span()):
        with suppress(Exception):
            span.get_span_context()  # the child's regions will name it as their parent


def _after_fork_in_child() -> None:
    global _state
    parent, _state = _state, _State()
    locks.after_fork_in_child()
    process.activate(None)
    if profiler := parent.profiler:
        _state.given_plan, _state.given_providers = profiler.plan_for_children(), profiler.providers
        _state.given_parent = profiler.recorder.default_parent
        profiler.after_fork_in_child()
        _abandoned.append(profiler)
    else:
        _state.given_plan, _state.given_providers = parent.given_plan, parent.given_providers
        _state.given_parent = parent.given_parent
    process.may_join = True


# A parent's connections and threads are never finalised in its child, where that could close or wait for them.
_abandoned: "list[Pipeline]" = []

os.register_at_fork(before=_before_fork, after_in_child=_after_fork_in_child)
process.join = join
