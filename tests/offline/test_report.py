import csv
import io
import json
import math
import random
from collections import Counter

import pytest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from otelprof import TracingSession, trace_counter
from otelprof.offline import Filter, load
from otelprof.offline.report import render, summarize, tree_text
from otelprof.offline.report._neighbours import neighbours_in
from tests.offline.samples import EPOCH, MS, TRACE_ID, batch, counter, loss, otlp_file, span
from tests.support.programs import run_cli, run_python

MARKUP = '=1+1</script><img src=x onerror="document.title=1">[bold]\x1b[2J'


def regions(path):
    return {region.name: region for region in summarize(path).regions}


@pytest.fixture
def run(tmp_path):
    spans = [
        span("main", 1, 0, 100 * MS, attributes={"otelprof.unfinished": True}),
        span("solve", 2, 0, 60 * MS, 1),
        span("halo", 3, 0, 15 * MS, 2),
        span(MARKUP, 4, 70 * MS, 80 * MS, 1),
    ]
    samples = counter("residual", [(0, 1.0), (MS, math.nan), (50 * MS, 1e-6)])
    return otlp_file(tmp_path, batch(spans), samples, loss(3, 0), loss(4, 9))


def test_self_time_counts_concurrent_and_late_children_once(tmp_path):
    children = [
        span("task", n, start, end, 1) for n, start, end in [(2, 10, 50), (3, 20, 40), (4, 30, 60), (5, 90, 500)]
    ]
    found = regions(otlp_file(tmp_path, batch([*children, span("root", 1, 0, 100)])))
    assert (found["root"].total_ns, found["root"].self_ns) == (100, 40)
    assert (found["task"].calls, found["task"].total_ns) == (4, 500)


def test_sums_outgrow_64_bits(tmp_path):
    long = 2**61
    ranks = (batch([span("age", 9 * rank + n, 0, long) for n in range(1, 6)], rank=rank) for rank in (0, 1))
    age = regions(otlp_file(tmp_path, *ranks))["age"]
    assert (age.self_ns, age.rank_totals_ns) == (10 * long, {0: 5 * long, 1: 5 * long})


def test_percentiles(tmp_path):
    found = regions(otlp_file(tmp_path, batch([span("f", n, 0, n * 37 % 101) for n in range(1, 101)])))["f"]
    assert (found.min_ns, found.p50_ns, found.p90_ns, found.p99_ns, found.max_ns) == (1, 50, 90, 99, 100)
    assert found.mean_ns == 50.5


def test_imbalance_across_ranks(tmp_path):
    ranks = [batch([span("solve", rank + 1, 0, time)], rank=rank) for rank, time in enumerate([10, 40, 10])]
    path = otlp_file(tmp_path, *ranks, batch([span("io", 9, 0, 6)], rank=0, pid=7))
    found = regions(path)
    assert tuple(vars(found["solve"].ranks).values()) == (10, 20, 40, 1, 1.0)
    assert (found["io"].ranks.min_ns, found["io"].ranks.mean_ns) == (0, 2)
    assert "imbalance" in render(summarize(path))


def test_the_slow_rank_comes_before_those_that_wait_for_it(tmp_path):
    ranks = [
        batch([span("compute", rank + 1, 0, time), span("halo", rank + 5, time, 100)], rank=rank)
        for rank, time in enumerate([10, 60, 10])
    ]
    first_row = render(summarize(otlp_file(tmp_path, *ranks))).partition("Across ranks\n")[2].splitlines()[1].split()
    assert (first_row[0], first_row[-1]) == ("compute", "1")


def test_a_counter_that_overflowed_is_pointed_out(tmp_path):
    with TracingSession(tmp_path / "run.otlp", enabled=True):
        for value in (1, 2, float("inf")):
            trace_counter("residual", value)
    report = summarize(tmp_path / "run.otlp")
    assert report.counters[0].max == 2 and "'residual' had infinite or NaN samples" in report.warnings[0]


def test_perf_ratios_come_only_from_calls_that_counted_both_events(tmp_path):
    counts = {"instructions": 300, "cycles": 200, "cache_misses": 1, "cache_references": 4}
    counts |= {"l1_dcache_load_misses": 1, "l1_dcache_loads": 10, "branch_misses": 5}
    both = {f"perf.{event}": count for event, count in counts.items()} | {"perf.estimated": ["perf.cycles"]}
    one = {"perf.instructions": 1000, "sched.blocked_ns": 5 * MS, "sched.preempted_ns": 0, "sched.switches": 2}
    path = otlp_file(
        tmp_path, batch([span("f", 1, 0, 10 * MS, attributes=both), span("f", 2, 0, 10 * MS, attributes=one)])
    )
    found = regions(path)["f"]
    assert found.perf == {**counts, "instructions": 1300}
    assert found.ratios == {"ipc": 1.5, "cache_miss_rate": 0.25, "l1_dcache_load_miss_rate": 0.1}
    text = " ".join(render(summarize(path)).split())
    assert all(part in text for part in ("IPC", "1.50", "~200", "f 5.00 ms 0 ns 25.0% 2"))


def test_the_tree_as_text(run):
    lines = tree_text(run).splitlines()
    assert [" ".join(line.split()) for line in lines[:4]] == [
        "region calls total share self mean",
        "main 1 100 ms 100.0% 30.0 ms 100 ms",
        "solve 1 60.0 ms 60.0% 45.0 ms 60.0 ms",
        "halo 1 15.0 ms 15.0% 15.0 ms 15.0 ms",
    ]
    assert lines[3].startswith("    halo")
    assert lines[4].startswith("  " + MARKUP.replace("\x1b", "\\x1b"))
    assert lines[5:] == [
        "warning: 1 unfinished span: still open when the recording ended, or when the process died",
        "warning: 7 spans lost (buffer_full, file sink)",
        "warning: counter 'residual' had infinite or NaN samples, which min, mean and max leave out",
    ]


def test_json_and_csv_from_the_command(run, tmp_path):
    report = json.loads(run_cli(tmp_path, "report", run, "--format", "json").stdout, parse_constant=pytest.fail)
    assert report["losses"] == [{"item": "spans", "reason": "buffer_full", "sink": "file", "count": 7}]
    assert [report["counters"][0][key] for key in ("samples", "min", "max", "last")] == [3, 1e-6, 1.0, 1e-6]
    run_cli(tmp_path, "report", run, "-o", "out.csv")
    rows = csv.DictReader(io.StringIO((tmp_path / "out.csv").read_text()))
    assert [(row["name"], int(row["self_ns"]) // MS) for row in rows] == [
        ("solve", 45),
        ("main", 30),
        ("halo", 15),
        ("'" + MARKUP, 10),
    ]


def test_the_summary_at_exit_needs_no_file(tmp_path):
    program = """
        from otelprof import ProfilingRegion, TracingSession
        session = TracingSession(enabled=True, close_timeout=0.1)
        with ProfilingRegion("outer"), ProfilingRegion("inner"):
            pass
    """
    assert {"outer", "inner"} <= set(run_python(tmp_path, program, env={"OTELPROF_REPORT": "1"}).stderr.split())


def test_the_slowest_and_failed_calls_in_text_and_json(tmp_path):
    calls = [span("query", n, n * MS, n * MS + n * 37 % 101, thread=7, attributes={"n": n}) for n in range(1, 101)]
    events = [Span.Event(name="retry", time_unix_nano=EPOCH + 200 * MS + 1)]
    failure = Status(code=Status.STATUS_CODE_ERROR, message="no such table")
    calls += [span("query", 200, 200 * MS, 200 * MS + 9, status=failure, events=events), span("parse", 201, 0, 4, 30)]
    report = summarize(otlp_file(tmp_path, batch(calls)))
    [query, _] = json.loads(render(report, "json"))["regions"]
    assert [call["duration_ns"] for call in query["slowest"]] == [100, 99, 98, 97, 96]
    assert query["slowest"][0] == {
        "start_ns": EPOCH + 30 * MS,
        "duration_ns": 100,
        "process": "app pid 100",
        "host": "node1",
        "thread": "worker-7",
        "caller": None,
        "trace_id": TRACE_ID.hex(),
        "span_id": f"{30:016x}",
        "error": None,
        "unfinished": False,
        "attributes": {"n": 30},
        "events": [],
        "child_calls": 1,
        "children": [{"name": "parse", "calls": 1, "total_ns": 4}],
    }
    assert [(call["error"], call["events"][0]["name"]) for call in query["failed"]] == [("no such table", "retry")]
    text = " ".join(render(report).split())
    assert f"query 100 ns 30.0 ms app pid 100, worker-7 {TRACE_ID.hex()} n=30" in text
    assert f"query 9 ns 200 ms app pid 100 {TRACE_ID.hex()} failed: no such table" in text


def test_a_window_cuts_self_time_and_is_named(tmp_path):
    steps = [span("step", n + 2, n * MS, n * MS + MS - 1000, 1) for n in range(1000)]
    path = otlp_file(tmp_path, batch([span("main", 1, 0, 1000 * MS), *steps]))
    window = ["--start", "500.5ms", "--end", "502.5ms"]
    report = json.loads(run_cli(tmp_path, "report", path, *window, "-f", "json").stdout)
    assert (report["filters"], report["wall_ns"]) == (["--start 500.5ms", "--end 502.5ms"], 2 * MS)
    found = [(region["name"], region["total_ns"], region["self_ns"], region["max_ns"]) for region in report["regions"]]
    assert found == [("step", 2 * MS - 2000, 2 * MS - 2000, MS - 1000), ("main", 2 * MS, 2000, 1000 * MS)]
    text = render(summarize(load(path, keep=Filter(start=500 * MS, exclude=["a b"]))))
    assert text.splitlines()[0].endswith("filtered by --start 500ms --exclude 'a b'")
    assert "inside the window" in text and "filtered out" in text


def test_a_counters_unit_is_in_text_and_json(tmp_path):
    with TracingSession(tmp_path / "run.otlp", enabled=True):
        trace_counter("queue", 12345, attributes={"queue": "mail"}, unit="{item}")
    report = summarize(tmp_path / "run.otlp")
    [found] = json.loads(render(report, "json"))["counters"]
    assert (found["name"], found["unit"]) == ('queue{queue="mail"}', "{item}")
    assert render(report).split()[-2:] == ["12,345", "{item}"]


def test_callers_and_callees_divide_a_regions_work_even_where_it_recurses(tmp_path):
    chance, spans, stacks = random.Random(3), [], []

    def call(stack, start, end):
        spans.append(span(stack[-1][0], stack[-1][1], start, end, stack[-2][1] if stack[1:] else 0))
        cuts = sorted(chance.sample(range(start, end), 4)) if len(stack) < 7 and end - start > 4 else []
        for first, last in zip(cuts[::2], cuts[1::2], strict=True):
            call([*stack, (chance.choice("abcd"), len(spans) + 1)], first, last)
        stacks.append(([name for name, _ in stack], end - start - sum(cuts[1::2]) + sum(cuts[::2])))

    call([("a", 1)], 0, 10**9)
    found = neighbours_in(summarize(otlp_file(tmp_path, batch(spans))).tree)
    for name in "abcd":
        callers, callees = Counter(), Counter()
        for stack, self_ns in stacks:
            if name in stack:
                callers[[None, *stack][stack.index(name)]] += self_ns
                callees[[None, *stack[::-1]][stack[::-1].index(name)]] += self_ns
        del callees[None]
        assert found[name].work_ns == callers.total() > 0
        for edges, expected in [(found[name].callers, callers), (found[name].callees, callees)]:
            assert Counter({other: edge.work_ns for other, edge in edges.items()}) == expected
