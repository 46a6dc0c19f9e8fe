"""kernel="ftrace": the scheduler's and processes' events, from a private tracefs instance."""

import bisect
import contextlib
import os
import re
import time
from collections.abc import Collection, Iterator
from pathlib import Path

from otelprof._guest import whole_files
from otelprof._guest.descriptors import Descriptor
from otelprof._guest.wakeup import Wakeup
from otelprof.linux import ftrace_output
from otelprof.linux._ftrace_pages import read_records
from otelprof.linux.errors import FtraceError
from otelprof.linux.ftrace_events import SCHEDULER_EVENTS, SYSCALL_EVENTS, Event, Layout, Threads
from otelprof.linux.output import Output
from otelprof.linux.tracefs import Tracefs, explain

_TOTAL_BUFFER_KB = 32768
_CPU_BUFFER_KB = (512, 4096)  # the least and the most
_LOSSES = re.compile(r"^(?:overrun|commit overrun|dropped events): (\d+)", re.MULTILINE)


def instances_of(run_directory: Path) -> list[str]:
    """The names of the instances that a run's processes have made and not removed."""
    names = []
    for link in run_directory.glob("ftrace-*"):
        with contextlib.suppress(OSError):  # its process has just removed it
            names.append(link.readlink().name)
    return names


def remove_stale_instances(among: Collection[str] | None) -> list[str]:
    """Removes the instances whose process was killed together with its keeper, and names them. Never raises.

    It looks only at those in `among`, or with None at all on the machine.
    """
    if among is not None and not among:
        return []
    try:
        with contextlib.closing(Tracefs()) as tracefs:
            return tracefs.remove_stale(among)
    except (FtraceError, OSError):
        return []


def why_unavailable() -> str | None:
    """Makes and removes an instance, with no event enabled."""
    try:
        with contextlib.closing(Tracefs()) as tracefs:
            tracefs.instance.mkdir()
            (tracefs.instance / "events" / SCHEDULER_EVENTS[0]).stat()
    except OSError as error:
        return str(explain(error))
    except FtraceError as error:
        return str(error)
    return None


def is_traced_already(run_directory: Path) -> bool:
    """Whether another process of the run, such as this one's parent, has it in its instance."""
    for link in run_directory.glob("ftrace-*"):
        try:
            if str(os.getpid()) in whole_files.read(link / "set_event_pid").decode().split():
                return True
        except PermissionError:  # a worker that has given up root
            return True
        except OSError:  # that process has ended
            continue
    return False


class Ftrace:
    """Traces this process and those that it starts from now on, or the whole system."""

    def __init__(self, output: Output, run_directory: Path | None, *, syscalls: bool, whole_system: bool) -> None:
        self._output = output
        self._whole_system = whole_system
        self._threads = Threads(whole_system)
        self._spans = ftrace_output.SpanMaker(output, self._threads) if output.has_network else None
        self._held_back: list[tuple[int, int, bytes]] = []
        self._lost = 0
        self._link = run_directory and run_directory / f"ftrace-{os.getpid()}"
        self._tracefs = Tracefs()
        try:
            self._make_instance()
            self._choose_threads()
            self._start(SCHEDULER_EVENTS + SYSCALL_EVENTS if syscalls else SCHEDULER_EVENTS)
        except BaseException as error:
            self._remove()
            if isinstance(error, OSError):
                raise explain(error) from None
            raise

    def drain(self) -> None:
        """Reads the kernel's buffers, and passes their events on in the order of time."""
        self._tracefs.check()
        until = time.monotonic_ns()
        records, missed = read_records(self._pipes, self._page_size, until, self._pages)
        if missed:
            self._count_losses()
        # A CPU that was read early may yet have events from after `until`, so the order is known only up to there.
        records += self._held_back
        records.sort()
        known = bisect.bisect_left(records, (until,))
        self._held_back = records[known:]
        offset = self._output.epoch_offset
        events = []
        for moment, index, record in records[:known]:
            if layout := self._layouts.get(record[:2]):
                event = Event(moment + offset, self._cpus[index], layout.name, layout.decode(record))
                if self._threads.admit(event):
                    events.append(event)
                    if self._spans:
                        self._spans.add(event)
        new_threads = self._threads.take_new()
        if self._output.has_file:
            ftrace_output.store(self._output, events, new_threads, max(self._cpus) + 1)

    def close(self) -> None:
        """Stops tracing, reads the last events, and removes the instance."""
        try:
            self._tracefs.check()
            self._write("tracing_on", 0)
            stopped = time.monotonic_ns() + self._output.epoch_offset
            self.drain()
            self._count_losses()
            if self._spans:
                self._spans.finish(stopped)
        finally:
            self._remove()

    def abandon(self) -> None:
        """Stops without reading."""
        self._tracefs.abandon()

    @property
    def _instance(self) -> Path:
        return self._tracefs.instance

    def _remove(self) -> None:
        self._tracefs.close()
        if self._link:
            self._link.unlink(missing_ok=True)

    def _make_instance(self) -> None:
        if self._link:  # first, so that `otelprof recover` knows of the instance however early the process is killed
            self._link.unlink(missing_ok=True)
            self._link.symlink_to(self._instance)
        self._instance.mkdir()
        self._write("tracing_on", 0)
        self._write("trace_clock", "mono")
        self._write("options/overwrite", 1)
        self._cpus = sorted(int(name.removeprefix("cpu")) for name in _names_in(self._instance / "per_cpu"))
        size_kb = min(max(_TOTAL_BUFFER_KB // len(self._cpus), _CPU_BUFFER_KB[0]), _CPU_BUFFER_KB[1])
        self._write("buffer_size_kb", size_kb)
        self._page_size = os.sysconf("SC_PAGE_SIZE")
        self._pages = 2 * size_kb * 1024 // self._page_size
        # If even the keeper is killed, the kernel stops tracing and frees the buffers as this file closes.
        self._write("options/disable_on_free", 1)
        self._tracefs.hold(self._instance / "free_buffer", os.O_WRONLY)
        self._pipes = [
            self._tracefs.hold(self._instance / f"per_cpu/cpu{cpu}/trace_pipe_raw", os.O_RDONLY | os.O_NONBLOCK)
            for cpu in self._cpus
        ]

    def _choose_threads(self) -> None:
        if not self._whole_system:
            self._write("options/event-fork", 1)
            # The second pass has any thread that began during the first, before its creator was listed.
            for _ in range(2):
                self._write("set_event_pid", " ".join(str(thread) for thread, _ in _threads_of([str(os.getpid())])))

    def _start(self, events: tuple[str, ...]) -> None:
        self._layouts: dict[bytes, Layout] = {}
        for event in events:
            folder = self._instance / "events" / event
            if event == "sched/sched_switch" or folder.exists():
                layout = Layout(folder.name, self._read(f"events/{event}/format"))
                self._layouts[layout.id.to_bytes(2, "little")] = layout
                self._write(f"events/{event}/enable", 1)
        self._write("tracing_on", 1)
        self._look_up_threads()
        Wakeup().wait(1e-4)  # a thread's state is known only from its first switch

    def _look_up_threads(self) -> None:
        if self._whole_system:
            found = dict(_threads_of([name for name in _names_in(Path("/proc")) if name.isdigit()]))
        else:
            traced = self._read("set_event_pid").split()
            found = {}
            for thread in traced:
                if int(thread) not in self._threads.process_of:
                    with contextlib.suppress(OSError):  # it has ended
                        status = whole_files.read(f"/proc/{thread}/status")
                        found[int(thread)] = int(status.partition(b"\nTgid:")[2].split()[0])
        for thread_id, process in found.items():
            self._threads.add(thread_id, process)

    def _count_losses(self) -> None:
        stats = "".join(self._read(f"per_cpu/cpu{cpu}/stats") for cpu in self._cpus)
        lost = sum(map(int, _LOSSES.findall(stats)))
        if lost > self._lost:
            self._output.lose(lost - self._lost)
            self._lost = lost
            self._look_up_threads()  # their births may be among the losses
            if self._spans:
                self._spans.forget()

    def _read(self, name: str) -> str:
        return whole_files.read(self._instance / name).decode()

    def _write(self, name: str, value: object) -> None:
        try:
            # Not truncated: that would empty set_event_pid and, for a moment, trace everything.
            whole_files.write(self._instance / name, f"{value}\n".encode(), flags=0)
        except OSError as error:
            raise OSError(error.errno, error.strerror, name) from None


def _threads_of(processes: list[str]) -> Iterator[tuple[int, int]]:
    for process in processes:
        with contextlib.suppress(OSError):  # it has ended
            yield from [(int(thread), int(process)) for thread in _names_in(Path("/proc", process, "task"))]


def _names_in(path: Path) -> list[str]:
    with Descriptor.open(path, os.O_RDONLY | os.O_DIRECTORY) as folder:
        return folder.names()
