"""Kernel events in Perfetto's real trace processor."""

import pytest
from opentelemetry.proto.resource.v1.resource_pb2 import Resource
from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

from otelprof._errors import OtelprofError
from otelprof.offline._writers.kernel import perfetto_packets
from tests.linux.messages import stored
from tests.linux.support import THREAD_AND_CHILD, assert_is_time_blocked, needs_perf, run
from tests.support.perfetto import checked_query

SLICES = """
    select slice.name, ts, dur, depth, thread_track.name as track, utid, tid
    from slice join thread_track on track_id = thread_track.id join thread using (utid) order by ts
"""


def within(region, rows):
    end = region["ts"] + region["dur"]
    return [row for row in rows if row["utid"] == region["utid"] and region["ts"] <= row["ts"] < end and row != region]


@needs_perf
def test_time_off_the_cpu_is_a_track_of_the_regions_thread(tmp_path):
    run(tmp_path, THREAD_AND_CHILD, "run.pftrace", env={"OTELPROF_ENABLE": "1", "OTELPROF_KERNEL": "switches"})
    slices, [attribute] = checked_query(
        tmp_path / "run.pftrace", SLICES, "select int_value from args where key glob '*sched?blocked_ns'"
    )
    (nap,) = [row for row in slices if row["name"] == "nap"]
    blocked = [row for row in within(nap, slices) if row["name"] == "blocked"]
    assert {(row["track"], row["depth"]) for row in blocked} == {("off CPU", 0)}
    assert_is_time_blocked(attribute["int_value"], [row["dur"] for row in blocked])


def test_ftrace_fills_perfettos_own_tracks(tmp_path, namespace):
    env = {"OTELPROF_ENABLE": "1", "OTELPROF_KERNEL": "syscalls"}
    source = THREAD_AND_CHILD + "        ProfilingRegion('left open').__enter__()\n"
    ids, _ = run(tmp_path, source, "run.pftrace", prefix=namespace.prefix, env=env)
    slices, states, threads = checked_query(
        tmp_path / "run.pftrace",
        SLICES,
        "select utid, ts, dur, state, cpu from thread_state",
        "select tid, thread.name, pid from thread join process using (upid) where tid != 0",
    )
    (nap,) = [row for row in slices if row["name"] == "nap"]
    during = within(nap, states)
    assert {"S", "R", "Running"} <= {row["state"] for row in during}
    assert sum(row["dur"] for row in during if row["state"] != "Running") > 45e6
    assert all(row["cpu"] is not None for row in during if row["state"] == "Running")
    assert any("sleep" in row["name"] or "select" in row["name"] for row in within(nap, slices))
    assert [row["dur"] >= 0 for row in slices if row["name"] == "left open"] == [True]
    assert [row["pid"] for row in threads if row["tid"] == ids["thread"]] == [ids["pid"]]
    assert [row["name"] for row in threads if row["pid"] == ids["child"]] == ["true"]


def switches(host, *rows):
    """A payload with a switch on CPU 1 for each (time, previous thread, next thread)."""
    times, previous, following = zip(*rows, strict=True)
    columns = [{"name": "prev_state", "integers": [int(thread != 0) for thread in previous]}]
    for side, threads in (("prev", previous), ("next", following)):
        columns += [
            {"name": f"{side}_pid", "integers": threads},
            {"name": f"{side}_prio", "integers": [120] * len(rows)},
            {"name": f"{side}_comm", "texts": [f"thread {thread}" for thread in threads]},
            {"name": f"{side}_future", "integers": threads},
        ]
    table = {"time_unix_nano": times, "cpu": [1] * len(rows), "thread_id": previous, "columns": columns}
    resource = Resource(attributes=[{"key": "host.name", "value": {"string_value": host}}])
    tables = [{"event": "sched_switch", **table}, {"event": "future", **table}]
    ftrace = {"machine": "x86_64", "cpu_count": 4, "tables": tables}
    return stored.KernelEvents(resource=resource.SerializeToString(), ftrace=ftrace).SerializeToString()


def test_ranks_that_traced_themselves_merge_into_one_schedule(tmp_path):
    payloads = [
        switches("a", (100, 0, 11), (201, 11, 0), (301, 0, 11), (400, 11, 0)),
        switches("a", (200, 0, 12), (300, 12, 0)),
        switches("b", (150, 0, 13), (250, 13, 0)),
    ]
    trace = Trace()
    for packet in perfetto_packets(payloads, lambda host, pid: pid):
        trace.packet.add().MergeFromString(packet)
    (tmp_path / "run.pftrace").write_bytes(trace.SerializeToString())
    [rows] = checked_query(
        tmp_path / "run.pftrace", "select cpu, tid, ts, dur from sched join thread using (utid) where tid order by 1, 3"
    )
    assert [tuple(row.values()) for row in rows] == [
        (1, 11, 100, 100),
        (1, 12, 200, 100),
        (1, 11, 301, 99),
        (5, 13, 150, 100),
    ]


@pytest.mark.parametrize(
    "payload",
    [
        b"\x12\xff",
        stored.KernelEvents(off_cpu=[{"start_time_unix_nano": [1, 2], "duration_nano": [1]}]).SerializeToString(),
        switches("a", (1, 1, 2**40)),
        switches("a", (1, 1, 2)).replace(b"next_pid", b"next_xyz"),
    ],
    ids=["cut short", "uneven lists", "out of range", "missing column"],
)
def test_damaged_events_get_a_message(payload):
    with pytest.raises(OtelprofError, match="kernel events are damaged"):
        list(perfetto_packets([payload], lambda host, pid: pid))
