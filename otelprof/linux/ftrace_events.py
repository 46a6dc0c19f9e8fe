"""ftrace's records as values, and which of them belong to the run."""

import re
import struct
from typing import Any, NamedTuple

SCHEDULER_EVENTS = (
    "sched/sched_switch",
    "sched/sched_waking",
    "sched/sched_wakeup_new",
    "sched/sched_process_fork",
    "sched/sched_process_exec",
    "sched/sched_process_wait",
    "sched/sched_process_hang",
    "sched/sched_process_exit",
    "sched/sched_process_free",
    "task/task_newtask",
    "task/task_rename",
)
SYSCALL_EVENTS = ("raw_syscalls/sys_enter", "raw_syscalls/sys_exit")

# Bits of sched_switch's prev_state.
ASLEEP, UNINTERRUPTIBLE, ENDED = 0xFF, 0x02, 0x30

_FIELD = re.compile(r"field:([^;]*?)(\w+)(\[\w*\])?;\s*offset:(\d+);\s*size:(\d+);")
_INTEGERS = {1: "b", 2: "h", 4: "i", 8: "q"}
_CLONE_THREAD = 0x10000
_IDLE_PRIORITY = 120


class Event(NamedTuple):
    """One decoded record. Its time is in nanoseconds since the epoch."""

    time: int
    cpu: int
    name: str
    fields: dict[str, Any]  # "common_pid" is the thread that was running


class Layout:
    """One kind of record, from its `format` file: fields move and change type between kernels."""

    def __init__(self, name: str, description: str) -> None:
        self.name = name
        self.id = int(description.partition("ID:")[2].split()[0])
        self._names: list[str] = []
        self._inline_texts: list[str] = []
        self._trailing_texts: list[str] = []
        codes = "<"
        for kind, field, is_array, offset, size in _FIELD.findall(description):
            if kind.startswith("__data_loc char"):
                code = "I"
                self._trailing_texts.append(field)
            elif is_array and kind.strip() == "char":
                code = f"{size}s"
                self._inline_texts.append(field)
            elif is_array or (field.startswith("common_") and field != "common_pid") or int(size) not in _INTEGERS:
                continue
            else:
                code = _INTEGERS[int(size)]
            codes += f"{int(offset) - struct.calcsize(codes)}x{code}"
            self._names.append(field)
        self._struct = struct.Struct(codes)

    def decode(self, record: bytes) -> dict[str, Any]:
        """Returns a record's fields by name."""
        fields = dict(zip(self._names, self._struct.unpack_from(record), strict=False))
        for name in self._inline_texts:
            fields[name] = _text(fields[name])
        for name in self._trailing_texts:
            size, offset = divmod(fields[name], 1 << 16)
            fields[name] = _text(record[offset : offset + size])
        return fields


class Threads:
    """The traced threads and their processes, kept up to date from events in the order of time."""

    def __init__(self, whole_system: bool) -> None:
        self._whole_system = whole_system
        self.process_of: dict[int, int] = {}
        self._unannounced: dict[int, int] = {}

    def add(self, thread: int, process: int) -> None:
        """Notes a traced thread and its process."""
        self.process_of[thread] = self._unannounced[thread] = process

    def take_new(self) -> dict[int, int]:
        """Returns the threads that were added since the last call, with their processes."""
        new, self._unannounced = self._unannounced, {}
        return new

    def admit(self, event: Event) -> bool:
        """Whether to keep the event. Other programs' threads are rewritten as the idle thread.

        The kernel reports a switch if either side is traced, but not what the other side does next: left in, a
        stranger would seem to run until one of ours came back.
        """
        fields, ours = event.fields, self.process_of
        if event.name == "task_newtask":
            shares_process = fields["clone_flags"] & _CLONE_THREAD
            creator = fields["common_pid"]
            self.add(fields["pid"], ours.get(creator, creator) if shares_process else fields["pid"])
        elif event.name == "sched_process_exec":  # a thread that execs takes over its process's id
            ours[fields["pid"]] = fields["pid"]
        is_kept = self._whole_system or self._hide_strangers(event)
        if event.name == "sched_switch" and fields["prev_state"] & ENDED:
            ours.pop(fields["prev_pid"], None)
        return is_kept

    def _hide_strangers(self, event: Event) -> bool:
        fields, ours = event.fields, self.process_of
        if fields["common_pid"] not in ours:
            fields["common_pid"] = 0
        if event.name == "sched_switch":
            for side in ("prev", "next"):
                if fields[f"{side}_pid"] not in ours:
                    fields[f"{side}_pid"], fields[f"{side}_prio"] = 0, _IDLE_PRIORITY
                    fields[f"{side}_comm"] = f"swapper/{event.cpu}"
            if not fields["prev_pid"]:
                fields["prev_state"] = 0
            return bool(fields["prev_pid"] or fields["next_pid"])
        if event.name in ("sched_waking", "sched_wakeup_new", "sched_process_hang", "sched_process_free"):
            return fields["pid"] in ours
        return bool(fields["common_pid"])


def _text(raw: bytes) -> str:
    return raw.partition(b"\0")[0].decode(errors="replace")
