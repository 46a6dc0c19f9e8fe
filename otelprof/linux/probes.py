"""A session's perf counters and kernel events, in one process. Whatever cannot work is left out with one message."""

import threading
import weakref
from collections.abc import Callable, Hashable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from otelprof import _notices
from otelprof._errors import OtelprofError
from otelprof._regions.probe import ThreadProbe
from otelprof._regions.recorder import Recorder
from otelprof._spool.constants import MAX_PROBE_VALUES
from otelprof.linux import counters, ftrace, groups, refusals, switches
from otelprof.linux._perf import CounterProbe, Counters
from otelprof.linux.errors import PerfEventsError, why_not_linux
from otelprof.linux.grammar import parse, plan_from
from otelprof.linux.groups import Plan
from otelprof.linux.output import Output
from otelprof.settings import Settings

_Result = TypeVar("_Result")


def with_checked_events(settings: Settings) -> Settings:
    """Raises PerfEventsError for a bad `events=`; warns of a bad variable, and leaves it out."""
    return settings if plan_from(settings).groups else replace(settings, events=None)


class LinuxProbes:
    def __init__(
        self,
        settings: Settings,
        recorder: Recorder,
        *,
        resource: bytes,
        run_directory: Path | None,
        has_file: bool,
        has_network: bool,
        is_first: bool,
    ) -> None:
        self._recorder = recorder
        self._output = Output(recorder, resource, has_file=has_file, has_network=has_network)
        self._lock = threading.RLock()  # a signal handler may flush or close in the middle of its thread's own tick
        self._counters: weakref.WeakSet[Counters] = weakref.WeakSet()
        # What fails at the start fails in every process of the run: the first speaks for all.
        self._is_quiet = not is_first
        if cause := why_not_linux():
            self._report(f"{cause}. Leave out events= and kernel= (OTELPROF_EVENTS, OTELPROF_KERNEL) here")
            settings = replace(settings, events=None, kernel=())
        self._switches = None
        if "switches" in settings.kernel:
            self._switches = self._attempt('kernel="switches"', lambda: switches.Switches(self._output))
        names = list(switches.ATTRIBUTES) if self._switches else []
        self._first_slot = len(names)
        self._plan = self._attempt("events", lambda: self._usable_events(settings)) or Plan()
        names += [f"perf.{name}" for group in self._plan.groups for name in group.event_names]
        tracer = self._attempt('kernel="ftrace"', lambda: self._start_ftrace(settings, run_directory, is_first))
        self._sources = [source for source in (self._switches, tracer) if source]
        self._is_quiet = False
        if names:
            recorder.set_probe_values(names)
            recorder.probe_factory = self._make_probe

    def tick(self) -> None:
        with self._lock:
            for source in list(self._sources):
                try:
                    source.drain()
                except Exception as error:
                    self._report(f"kernel events have stopped: {_explain(error)}")
                    self._sources = [other for other in self._sources if other is not source]
                    self._attempt("kernel", source.close)

    def close(self) -> None:
        self._recorder.probe_factory = None
        self._switches, self._plan = None, Plan()
        for opened in list(self._counters):
            opened.close()
        with self._lock:
            while self._sources:
                self._attempt("kernel", self._sources.pop().close)
        self._output.report_losses()

    def after_fork_in_child(self) -> None:
        self._lock = threading.RLock()
        self._switches, self._plan = None, Plan()
        while self._sources:
            self._sources.pop().abandon()

    def _usable_events(self, settings: Settings) -> Plan:
        if not settings.events:
            return Plan()
        try:
            wanted = parse(settings.events, settings.perf_auto_group, settings.perf_auto_group_max_size)
        except PerfEventsError as error:  # the session has checked them, so this is a child
            _notices.report(f"{error}\nThis process counts no events: call register_event in every process.")
            return Plan()
        trial, plan, failures = counters.open_possible(wanted)
        trial.close()
        room = MAX_PROBE_VALUES - self._first_slot
        plan, left_out = groups.first_events(plan, room)
        failures |= dict.fromkeys(left_out, f"a region has room for {room} events. List fewer")
        if failures:
            self._report(refusals.describe(failures))
        return groups.join_software_groups(plan)

    def _start_ftrace(self, settings: Settings, run_directory: Path | None, is_first: bool) -> ftrace.Ftrace | None:
        whole_system = "system" in settings.kernel
        if set(settings.kernel) <= {"switches"} or not (self._output.has_file or self._output.has_network):
            return None
        if not is_first and (whole_system or run_directory is None or ftrace.is_traced_already(run_directory)):
            return None
        syscalls = "syscalls" in settings.kernel
        return ftrace.Ftrace(self._output, run_directory, syscalls=syscalls, whole_system=whole_system)

    def _make_probe(self) -> ThreadProbe | None:
        probe = self._attempt('kernel="switches"', self._switches.follow_this_thread) if self._switches else None
        opened = self._attempt("events", lambda: counters.open_counters(self._plan)) if self._plan.groups else None
        if opened is None:
            return probe
        self._counters.add(opened)
        opened.set_counting(True)
        return CounterProbe(opened, self._first_slot, probe)

    def _attempt(self, setting: str, action: Callable[[], _Result]) -> _Result | None:
        try:
            return action()
        except Exception as error:
            self._report(f"{setting}: {_explain(error)}", key=(__name__, setting))
            return None

    def _report(self, trouble: str, key: Hashable = None) -> None:
        if not self._is_quiet:
            _notices.report(f"{trouble}. Everything else is recorded.", key=key)


def _explain(error: Exception) -> str:
    if isinstance(error, OtelprofError):
        return str(error)
    return f"{error!r}. `otelprof doctor` says what works on this machine"
