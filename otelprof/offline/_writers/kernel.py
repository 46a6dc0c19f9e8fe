"""Stored kernel events as Perfetto packets: tracks for time off the CPU, and Perfetto's own ftrace tracks."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError
from opentelemetry.proto.resource.v1.resource_pb2 import Resource

from otelprof._errors import OtelprofError
from otelprof.linux.messages import define_messages, stored

_SEQUENCE = 1000
_FIRST_UUID = 1 << 63
_SLICE_BEGIN, _SLICE_END = 1, 2
_EVENTS_PER_BUNDLE = 1000

# The part of Perfetto's trace format that is written here. Fields of ftrace events have the kernel's names.
# task_newtask is left out: Perfetto would start a new thread there, apart from the one that has the regions.
_perfetto = define_messages(
    "proto2",
    {
        "Packet": """Bundle ftrace_events = 1; ProcessTree process_tree = 2; uint64 timestamp = 8;
            uint32 trusted_packet_sequence_id = 10; TrackEvent track_event = 11; SystemInfo system_info = 45;
            Track track_descriptor = 60""",
        "TrackEvent": "int32 type = 9; uint64 track_uuid = 11; string name = 23; repeated string categories = 22",
        "Track": "uint64 uuid = 1; string name = 2; TrackThread thread = 4; uint64 parent_uuid = 5",
        "TrackThread": "int32 pid = 1; int64 tid = 2",
        "ProcessTree": "repeated TreeThread threads = 2",
        "TreeThread": "int32 tid = 1; int32 tgid = 3",
        "SystemInfo": "Utsname utsname = 1",
        "Utsname": "string sysname = 1; string machine = 4",
        "Bundle": "uint32 cpu = 1; repeated Event event = 2",
        "Event": """uint64 timestamp = 1; uint32 pid = 2; Switch sched_switch = 4; Waking sched_waking = 20;
            Waking sched_wakeup_new = 114; Rename task_rename = 236; Exec sched_process_exec = 237;
            Exit sched_process_exit = 238; Fork sched_process_fork = 239; Task sched_process_free = 240;
            Task sched_process_hang = 241; Task sched_process_wait = 242; Call sys_enter = 329; Call sys_exit = 330""",
        "Switch": """string prev_comm = 1; int32 prev_pid = 2; int32 prev_prio = 3; int64 prev_state = 4;
            string next_comm = 5; int32 next_pid = 6; int32 next_prio = 7""",
        "Waking": "string comm = 1; int32 pid = 2; int32 prio = 3; int32 target_cpu = 5",
        "Rename": "int32 pid = 1; string oldcomm = 2; string newcomm = 3",
        "Exec": "string filename = 1; int32 pid = 2; int32 old_pid = 3",
        "Exit": "string comm = 1; int32 pid = 2; int32 prio = 4",
        "Fork": "string parent_comm = 1; int32 parent_pid = 2; string child_comm = 3; int32 child_pid = 4",
        "Task": "string comm = 1; int32 pid = 2; int32 prio = 3",
        "Call": "int64 id = 1; int64 ret = 2",
    },
)
_EVENT_FIELDS = {
    event.name: set(event.message_type.fields_by_name)
    for event in _perfetto.Event.DESCRIPTOR.fields
    if event.message_type
}


class _Switch(NamedTuple):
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
            yield from converter.convert(stored.KernelEvents.FromString(payload))
        yield from converter.finish()
    except (DecodeError, ValueError, TypeError) as error:
        raise OtelprofError(
            f"the kernel events are damaged ({error}); convert to .json, which leaves them out"
        ) from None


@dataclass
class _Converter:
    process_id: Callable[[str, int], int]
    tracks: dict[tuple[int, int], int] = field(default_factory=dict)
    first_cpus: dict[str, int] = field(default_factory=dict)  # each host's CPUs are numbered after the last one's
    cpu_count: int = 0
    switches: dict[int, list[_Switch]] = field(default_factory=lambda: defaultdict(list))

    def convert(self, events: Any) -> Iterator[bytes]:
        resource = {pair.key: pair.value for pair in Resource.FromString(events.resource).attributes}
        host = resource["host.name"].string_value if "host.name" in resource else ""
        pid = resource["process.pid"].int_value if "process.pid" in resource else 0
        for thread in events.off_cpu:
            yield from self._off_cpu(thread, self.process_id(host, pid))
        if events.HasField("ftrace"):
            yield from self._ftrace(events.ftrace, host)

    def finish(self) -> Iterator[bytes]:
        for cpu, switches in self.switches.items():
            events = (
                {
                    "timestamp": time,
                    "pid": values[1],
                    "sched_switch": dict(zip(_Switch._fields[1:], values, strict=True)),
                }
                for time, *values in _join_halves(sorted(switches))
            )
            while bundle := list(itertools.islice(events, _EVENTS_PER_BUNDLE)):
                yield _packet(ftrace_events={"cpu": cpu, "event": bundle})

    def _off_cpu(self, thread: Any, pid: int) -> Iterator[bytes]:
        track = self.tracks.get((pid, thread.thread_id))
        if track is None:
            parent = thread_uuid(pid, thread.thread_id)
            track = self.tracks[pid, thread.thread_id] = _FIRST_UUID + len(self.tracks)
            yield _packet(track_descriptor={"uuid": parent, "thread": {"pid": pid, "tid": thread.thread_id}})
            yield _packet(track_descriptor={"uuid": track, "parent_uuid": parent, "name": "off CPU"})
        for start, duration, preempted in zip(
            thread.start_time_unix_nano, thread.duration_nano, thread.preempted, strict=True
        ):
            begin = {"name": "preempted" if preempted else "blocked", "categories": ["kernel"]}
            yield _packet(timestamp=start, track_event={"type": _SLICE_BEGIN, "track_uuid": track, **begin})
            yield _packet(timestamp=start + duration, track_event={"type": _SLICE_END, "track_uuid": track})

    def _ftrace(self, ftrace: Any, host: str) -> Iterator[bytes]:
        if not self.first_cpus:  # Perfetto names system calls by the architecture
            yield _packet(system_info={"utsname": {"sysname": "Linux", "machine": ftrace.machine}})
        if host not in self.first_cpus:
            self.first_cpus[host] = self.cpu_count
            self.cpu_count += ftrace.cpu_count
        if ftrace.threads:
            threads = [{"tid": t.id, "tgid": self.process_id(host, t.process_id)} for t in ftrace.threads]
            yield _packet(process_tree={"threads": threads})
        bundles = defaultdict(list)
        for table in ftrace.tables:
            for time, cpu, thread, fields in _rows(table):
                cpu += self.first_cpus[host]
                if table.event == "sched_switch":
                    self.switches[cpu].append(_Switch(time, **fields))
                else:
                    bundles[cpu].append({"timestamp": time, "pid": thread, table.event: fields})
        for cpu, bundle in bundles.items():
            yield _packet(ftrace_events={"cpu": cpu, "event": bundle})


def _rows(table: Any) -> Iterator[tuple[int, int, int, dict[str, Any]]]:
    """The events of a table, with the fields that Perfetto has. None, if it does not have the event."""
    if wanted := _EVENT_FIELDS.get(table.event):
        columns = {column.name: column.texts or column.integers for column in table.columns if column.name in wanted}
        for time, cpu, thread, *values in zip(
            table.time_unix_nano, table.cpu, table.thread_id, *columns.values(), strict=True
        ):
            yield time, cpu, thread, dict(zip(columns, values, strict=True))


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


def _packet(**contents: object) -> bytes:
    encoded: bytes = _perfetto.Packet(trusted_packet_sequence_id=_SEQUENCE, **contents).SerializeToString()
    return encoded
