import csv
import io
import json
import math

import pytest

from otelprof import TracingSession, trace_counter
from otelprof.offline.report import render, summarize, tree_text
from tests.offline.samples import MS, batch, counter, loss, otlp_file, span
from tests.support import browser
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


def test_the_page_in_chromium(run, tmp_path):
    run_cli(tmp_path, "report", run, "-o", "report.html")
    with browser.serve(tmp_path) as origin, browser.page(origin) as page:
        errors, requests = [], []
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        page.goto(f"{origin}/report.html")

        def names():
            return page.locator("#regions td:first-child").all_text_contents()

        def frame(name):
            return page.locator("#flame").get_by_text(name, exact=True)

        def share(name):
            return frame(name).bounding_box()["width"] / frame("all").bounding_box()["width"]

        assert names() == ["solve", "main", "halo", MARKUP]
        assert "7 spans lost" in page.inner_text("#warnings")
        assert page.locator("#counters path").bounding_box()["height"] > 50
        assert share("halo") == pytest.approx(0.15, abs=0.01)
        frame("solve").click()
        assert share("halo") == pytest.approx(0.25, abs=0.01)
        page.keyboard.press("Escape")
        assert share("halo") == pytest.approx(0.15, abs=0.01)
        page.locator("th").get_by_text("total").click()
        assert names() == ["main", "solve", "halo", MARKUP]
        page.fill("#search", "SOL")
        assert (names(), page.inner_text("#matched")) == (["solve"], "Matched: 60.0%")
        assert (errors, requests, page.locator("img").count()) == ([], [f"{origin}/report.html"], 0)


def test_two_reports_display_themselves_in_one_page(run, tmp_path):
    other = otlp_file(tmp_path, batch([span("alone", 1, 0, MS)]), name="other.otlp")
    (tmp_path / "both.html").write_text(
        "<meta charset=utf-8>" + "".join(summarize(p)._repr_html_() for p in (run, other))
    )
    with browser.serve(tmp_path) as origin, browser.page(origin) as page:
        page.goto(f"{origin}/both.html")
        for index, name in enumerate(["halo", "alone"]):
            page.frame_locator("iframe").nth(index).locator("#flame").get_by_text(name).click()
