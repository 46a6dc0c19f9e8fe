"""ftrace's events as tables for the file, and as spans for the network."""

import os
from collections.abc import Mapping, Sequence

from otelprof._spool.messages import Message
from otelprof.linux.ftrace_events import ASLEEP, ENDED, UNINTERRUPTIBLE, Event, Threads
from otelprof.linux.output import EVENTS_PER_FIELD, FTRACE, Output, packed_times


def store(output: Output, events: Sequence[Event], new_threads: Mapping[int, int], cpu_count: int) -> None:
    """Stores the new threads, and the events as a table for each kind."""

    def store_each(count: int, number: int, contents: list[bytes]) -> None:
        ftrace = Message().text(1, os.uname().machine).integer(2, cpu_count)
        for content in contents:
            ftrace.message(number, content)
        output.store(count, FTRACE, ftrace)

    threads = [Message().integer(1, thread).integer(2, process).encode() for thread, process in new_threads.items()]
    for first in range(0, len(threads), EVENTS_PER_FIELD):
        store_each(0, 3, threads[first : first + EVENTS_PER_FIELD])
    for first in range(0, len(events), EVENTS_PER_FIELD):
        by_name: dict[str, list[Event]] = {}
        for event in events[first : first + EVENTS_PER_FIELD]:
            by_name.setdefault(event.name, []).append(event)
        store_each(sum(map(len, by_name.values())), 4, [_table(alike) for alike in by_name.values()])


def _table(events: list[Event]) -> bytes:
    times, cpus, names, rows = zip(*events, strict=True)
    columns = dict(zip(rows[0], zip(*(row.values() for row in rows), strict=True), strict=True))
    table = Message().text(1, names[0]).data(2, packed_times(times)).varints(3, cpus)
    table.varints(4, columns.pop("common_pid"))
    for name, values in columns.items():
        column = Message().text(1, name)
        if isinstance(values[0], str):
            for text in values:
                column.message(3, text.encode())
        else:
            column.varints(2, [value << 1 ^ value >> 63 for value in values])  # sint64's zigzag
        table.message(5, column.encode())
    return table.encode()


class SpanMaker:
    """A span for each state that a thread passes through, each system call, and each process event."""

    def __init__(self, output: Output, threads: Threads) -> None:
        self._output = output
        self._threads = threads
        self._states: dict[int, tuple[str, int, dict[str, int | str]]] = {}
        self._calls: dict[int, Event] = {}

    def add(self, event: Event) -> None:
        """Takes the next event, and sends the spans that it ends."""
        fields = event.fields
        thread = fields["common_pid"]
        if event.name == "sched_switch":
            state = _state_after(fields["prev_state"])
            self._enter(fields["prev_pid"], state, event.time, {"thread.name": fields["prev_comm"]})
            running = {"thread.name": fields["next_comm"], "cpu.logical_number": event.cpu}
            self._enter(fields["next_pid"], "running", event.time, running)
        elif event.name in ("sched_waking", "sched_wakeup_new"):
            # A thread can be woken on its way to sleep, before it has left the CPU.
            if self._states.get(fields["pid"], ("",))[0] not in ("running", "runnable"):
                self._enter(fields["pid"], "runnable", event.time, {"thread.name": fields["comm"]})
        elif event.name == "sys_enter":
            self._calls[thread] = event
        elif event.name == "sys_exit":
            if entered := self._calls.pop(thread, None):
                call = {"syscall.number": entered.fields["id"], "syscall.result": fields["ret"]}
                self._output.send("syscall", thread, entered.time, event.time, self._process(thread) | call)
        else:
            details = {f"ftrace.{name}": value for name, value in fields.items() if name != "common_pid"}
            self._output.send(event.name, thread, event.time, event.time, self._process(thread) | details)

    def forget(self) -> None:
        """Forgets what each thread was doing, which is unknown after a loss."""
        self._states.clear()
        self._calls.clear()

    def finish(self, time: int) -> None:
        """Ends each thread's last state at this time."""
        for thread in list(self._states):
            self._enter(thread, None, time, {})

    def _enter(self, thread: int, state: str | None, time: int, attributes: dict[str, int | str]) -> None:
        if previous := self._states.pop(thread, None):
            self._output.send(previous[0], thread, previous[1], time, previous[2])
        if state is None:
            self._calls.pop(thread, None)
        elif thread:
            self._states[thread] = state, time, self._process(thread) | attributes

    def _process(self, thread: int) -> dict[str, int | str]:
        process = self._threads.process_of.get(thread)
        return {"process.pid": process} if process else {}


def _state_after(bits: int) -> str | None:
    if bits & ENDED:
        return None
    if bits & UNINTERRUPTIBLE:
        return "uninterruptible"
    return "sleeping" if bits & ASLEEP else "runnable"
