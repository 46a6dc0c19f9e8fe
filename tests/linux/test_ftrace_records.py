"""Decoding, on pages and formats in the kernel's layout. Nothing is traced here."""

import struct

import pytest

from otelprof.linux._ftrace_pages import read_records
from otelprof.linux.ftrace_events import Event, Layout, Threads
from tests.linux.support import scripted_descriptor

PAGE = 4096
FOREVER = 2**63


def entry(kind, delta, body):
    return struct.pack("<I", delta << 5 | kind) + body


def page(time, *entries, flags=0):
    data = b"".join(entries)
    return (struct.pack("@QL", time, len(data) | flags) + data).ljust(PAGE, b"\0")


def read(*cpus, until=FOREVER):
    return read_records([scripted_descriptor(*pages) for pages in cpus], PAGE, until, 10)


def test_every_kind_of_entry_keeps_the_time():
    long = bytes(range(200))
    entries = [
        entry(2, 5, b"12345678"),
        entry(30, 1, struct.pack("<I", 2)),
        entry(0, 0, struct.pack("<I", len(long) + 4) + long),
        entry(29, 1, struct.pack("<I", 8) + b"gone"),
        entry(1, 1, b"next"),
        entry(31, 7, struct.pack("<I", 9)),
        entry(1, 0, b"last"),
        entry(29, 0, bytes(4)),
        entry(1, 0, b"junk"),
    ]
    extended = 1006 + (2 << 27)
    assert read([], [page(1000, *entries)]) == (
        [(1005, 1, b"12345678"), (extended, 1, long), (extended + 2, 1, b"next"), ((9 << 27) + 7, 1, b"last")],
        False,
    )


def test_overwritten_pages_are_noticed():
    assert read([page(1, entry(1, 0, b"kept"), flags=1 << 31)]) == ([(1, 0, b"kept")], True)


def test_reading_stops_at_the_present():
    records, _ = read([page(time, entry(1, 0, b"call")) for time in (10, 20, 30)], until=15)
    assert [time for time, _, _ in records] == [10, 20]


def test_a_record_that_overruns_its_page_is_not_read():
    assert read([page(1, entry(0, 0, struct.pack("<I", 2**32 - 1)))]) == ([], False)


COMMON = """ID: 7
    field:unsigned short common_type;	offset:0;	size:2;	signed:0;
    field:int common_pid;	offset:4;	size:4;	signed:1;
"""


@pytest.mark.parametrize(
    ("fields", "record"),
    [
        (
            "field:char comm[16];	offset:8;	size:16;\n field:pid_t pid;	offset:24;	size:4;",
            struct.pack("<H2xi16si", 7, 1, b"a\xff\0old", 42),
        ),
        (
            "field:__data_loc char[] comm;	offset:8;	size:4;\n field:pid_t pid;	offset:12;	size:4;",
            struct.pack("<H2xiHHi3s", 7, 1, 16, 3, 42, b"a\xff\0"),
        ),
    ],
    ids=["older kernels", "newer kernels"],
)
def test_fields_are_found_wherever_the_kernel_puts_them(fields, record):
    assert Layout("event", COMMON + fields).decode(record) == {"common_pid": 1, "comm": "a\ufffd", "pid": 42}


def switch(previous, following, state=1):
    fields = {"common_pid": previous, "prev_state": state}
    for side, thread in (("prev", previous), ("next", following)):
        fields |= {f"{side}_comm": f"thread {thread}", f"{side}_pid": thread, f"{side}_prio": 100}
    return Event(0, 3, "sched_switch", fields)


def test_other_programs_are_shown_as_idle():
    threads = Threads(whole_system=False)
    threads.add(10, 10)
    event = switch(99, 10)
    assert threads.admit(event)
    assert event.fields == switch(0, 10, state=0).fields | {"prev_comm": "swapper/3", "prev_prio": 120}
    assert not threads.admit(Event(0, 0, "sched_waking", {"common_pid": 10, "pid": 99}))
    assert threads.admit(switch(10, 99, state=0x20))
    assert not threads.admit(switch(10, 99)), "the id of a thread that has ended may be anyone's"


def test_the_whole_system_hides_nothing():
    event = switch(98, 99)
    assert Threads(whole_system=True).admit(event)
    assert event == switch(98, 99)
