"""Stored kernel events as Perfetto packets: tracks for time off the CPU, and Perfetto's own ftrace tracks."""

import itertools
import struct
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from otelprof._errors import OtelprofError
from otelprof._spool.messages import Fields, Message

_SEQUENCE = 1000
_FIRST_UUID = 1 << 63
_SLICE_BEGIN, _SLICE_END = 1, 2
_EVENTS_PER_BUNDLE = 1000

# Fields of Perfetto's TracePacket.
_FTRACE_EVENTS, _PROCESS_TREE, _TRACK_EVENT, _SYSTEM_INFO, _TRACK = 1, 2, 11, 45, 60

# Each event's number in Perfetto's FtraceEvent, and its fields, which are numbered from 1; None marks a gap.
# task_newtask is left out: Perfetto would start a new thread there, apart from the one that has the regions.
_EVENTS: dict[str, tuple[int, tuple[str | None, ...]]] = {
    "sched_switch": (4, ("prev_comm", "prev_pid", "prev_prio", "prev_state", "next_comm", "next_pid", "next_prio")),
    "sched_waking": (20, ("comm", "pid", "prio", None, "target_cpu")),
    "sched_wakeup_new": (114, ("comm", "pid", "prio", None, "target_cpu")),
    "task_rename": (236, ("pid", "oldcomm", "newcomm")),
    "sched_process_exec": (237, ("filename", "pid", "old_pid")),
    "sched_process_exit": (238, ("comm", "pid", None, "prio")),
    "sched_process_fork": (239, ("parent_comm", "parent_pid", "child_comm", "child_pid")),
    "sched_process_free": (240, ("comm", "pid", "prio")),
    "sched_process_hang": (241, ("comm", "pid", "prio")),
    "sched_process_wait": (242, ("comm", "pid", "prio")),
    "sys_enter": (329, ("id", "ret")),
    "sys_exit": (330, ("id", "ret")),
}
_WIDE_FIELDS = ("prev_state", "id", "ret")  # the others have 32 bits


class _Switch(NamedTuple):
    """The time and the fields of one sched_switch."""

    time: int
    prev_comm: str
    prev_pid: int
    prev_prio: int
    prev_state: int
    next_comm: str
    next_pid: int
    next_prio: int


def thread_uuid(pid: int, tid: int) -> int:
    """The uuid of a thread's track. Perfetto takes the same ids under another uuid for another thread."""
    return 1 << 62 | pid << 32 | tid


def perfetto_packets(payloads: Iterable[bytes], process_id: Callable[[str, int], int]) -> Iterator[bytes]:
    """Encoded TracePackets for KernelEvents messages. `process_id` maps (host, pid) to the pid in the trace."""
    converter = _Converter(process_id)
    try:
        for payload in payloads:
            yield from converter.convert(Fields(payload))
        yield from converter.finish()
    except (ValueError, TypeError, OverflowError, struct.error) as error:
        raise OtelprofError(
            f"the kernel events are damaged ({error}); convert to .json, which leaves them out"
        ) from None


@dataclass
class _Converter:
    """Makes the packets. Switches are held back until all are known, so that their halves can be joined."""

    process_id: Callable[[str, int], int]
    tracks: dict[tuple[int, int], int] = field(default_factory=dict)
    first_cpus: dict[str, int] = field(default_factory=dict)  # each host's CPUs are numbered after the last one's
    cpu_count: int = 0
    switches: dict[int, list[_Switch]] = field(default_factory=lambda: defaultdict(list))

    def convert(self, events: Fields) -> Iterator[bytes]:
        """Yields the packets of one KernelEvents message, but for its switches."""
        resource = Fields(events.data(1)).attributes(1)
        host = resource.get("host.name", "")
        for thread in events.repeated(2):
            yield from self._off_cpu(Fields(thread), self.process_id(host, resource.get("process.pid", 0)))
        for ftrace in events.repeated(3):
            yield from self._ftrace(Fields(ftrace), host)

    def finish(self) -> Iterator[bytes]:
        """Yields the switches of each CPU."""
        for cpu, switches in self.switches.items():
            joined = _join_halves(sorted(switches))
            events = (_event("sched_switch", switch.time, switch.prev_pid, switch._asdict()) for switch in joined)
            while bundle := list(itertools.islice(events, _EVENTS_PER_BUNDLE)):
                yield _bundle(cpu, bundle)

    def _off_cpu(self, thread: Fields, pid: int) -> Iterator[bytes]:
        tid = thread.integer(1)
        track = self.tracks.get((pid, tid))
        if track is None:
            parent = thread_uuid(pid, tid)
            track = self.tracks[pid, tid] = _FIRST_UUID + len(self.tracks)
            ids = Message().signed(1, pid).signed(2, tid)
            yield _packet(_TRACK, Message().integer(1, parent).message(4, ids.encode()))
            yield _packet(_TRACK, Message().integer(1, track).text(2, "off CPU").integer(5, parent))
        end = Message().integer(9, _SLICE_END).integer(11, track)
        for start, duration, preempted in zip(
            _times(thread.data(3)), thread.varints(4), thread.varints(5), strict=True
        ):
            begin = Message().integer(9, _SLICE_BEGIN).integer(11, track).text(22, "kernel")
            yield _packet(_TRACK_EVENT, begin.text(23, "preempted" if preempted else "blocked"), start)
            yield _packet(_TRACK_EVENT, end, start + duration)

    def _ftrace(self, ftrace: Fields, host: str) -> Iterator[bytes]:
        if not self.first_cpus:  # Perfetto names system calls by the architecture
            utsname = Message().text(1, "Linux").text(4, ftrace.text(1))
            yield _packet(_SYSTEM_INFO, Message().message(1, utsname.encode()))
        if host not in self.first_cpus:
            self.first_cpus[host] = self.cpu_count
            self.cpu_count += ftrace.integer(2)
        if threads := ftrace.repeated(3):
            tree = Message()
            for ids in map(Fields, threads):
                pid = self.process_id(host, ids.integer(2))
                tree.message(2, Message().signed(1, ids.integer(1)).signed(3, pid).encode())
            yield _packet(_PROCESS_TREE, tree)
        bundles = defaultdict(list)
        for table in map(Fields, ftrace.repeated(4)):
            name = table.text(1)
            for time, cpu, thread, fields in _rows(table) if name in _EVENTS else ():
                cpu += self.first_cpus[host]
                if name == "sched_switch":
                    self.switches[cpu].append(_Switch(time, **fields))
                else:
                    bundles[cpu].append(_event(name, time, thread, fields))
        for cpu, bundle in bundles.items():
            yield _bundle(cpu, bundle)


def _rows(table: Fields) -> Iterator[tuple[int, int, int, dict[str, Any]]]:
    """The time, CPU and thread of each event of a table, and those of its fields that Perfetto has."""
    _, wanted = _EVENTS[table.text(1)]
    columns: dict[str, Any] = {
        column.text(1): [text.decode() for text in column.repeated(3)] or [n >> 1 ^ -(n & 1) for n in column.varints(2)]
        for column in map(Fields, table.repeated(5))
        if column.text(1) in wanted
    }
    for time, cpu, thread, *values in zip(
        _times(table.data(2)), table.varints(3), table.varints(4), *columns.values(), strict=True
    ):
        yield time, cpu, thread, dict(zip(columns, values, strict=True))


def _times(packed: bytes) -> list[int]:
    return [time for (time,) in struct.iter_unpack("<Q", packed)]


def _join_halves(switches: list[_Switch]) -> Iterator[_Switch]:
    """Two processes that each traced themselves (ranks on one host) each saw half of a switch between them.

    Their two records are an instant apart, in either order. If the arrival came first, it would be undone.
    """
    running = 0
    index = 0
    while index < len(switches):
        switch = switches[index]
        index += 1
        if running and not switch.prev_pid and index < len(switches):
            departure = switches[index]
            if departure.prev_pid == running and not departure.next_pid:
                switch = _Switch(switch.time, *departure[1:5], *switch[5:])
                index += 1
        running = switch.next_pid
        yield switch


def _event(name: str, time: int, thread: int, values: dict[str, Any]) -> bytes:
    kind, keys = _EVENTS[name]
    fields = Message()
    for number, key in enumerate(keys, 1):
        if key is None or (value := values.get(key)) is None:
            continue
        if isinstance(value, str):
            fields.message(number, value.encode())
        elif key in _WIDE_FIELDS or -(2**31) <= value < 2**31:
            fields.signed(number, value)
        else:
            raise ValueError(f"{key} is out of range")
    return Message().signed(1, time).signed(2, thread).message(kind, fields.encode()).encode()


def _bundle(cpu: int, events: list[bytes]) -> bytes:
    bundle = Message().signed(1, cpu)
    for event in events:
        bundle.message(2, event)
    return _packet(_FTRACE_EVENTS, bundle)


def _packet(kind: int, content: Message, time: int = 0) -> bytes:
    return Message().integer(8, time).integer(10, _SEQUENCE).message(kind, content.encode()).encode()
