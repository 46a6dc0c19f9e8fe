"""What a report's page shows of the chosen region."""

import random

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from otelprof.offline.report import _page, render, summarize
from tests.offline.samples import EPOCH, MS, TRACE_ID, batch, otlp_file, pairs, span
from tests.pages.support import MARKUP, assert_legible, choose, frame, rows, wait_for_panel, words


def test_callers_and_callees_with_their_shares(report):
    spans = [span("load", 1, 0, 50 * MS), span("save", 2, 50 * MS, 100 * MS), span("zip", 5, 0, 8 * MS, 3)]
    spans += [span("io", 3, 0, 30 * MS, 1), span("io", 4, 50 * MS, 60 * MS, 2)]
    page = report(batch(spans))
    frame(page, "io").first.click()
    wait_for_panel(page, "io")
    assert rows(page, "#callers") == ["load 1 30.0 ms 75.0%", "save 1 10.0 ms 25.0%"]
    assert rows(page, "#callees") == ["self 32.0 ms 80.0%", "zip 1 8.00 ms 20.0%"]
    page.locator("#callees").get_by_text("zip").click()
    wait_for_panel(page, "zip")
    assert page.locator("#flame .chosen").all_text_contents() == ["zip"]


def test_a_recursive_call_is_not_said_to_take_no_time(report):
    page = report(batch([span(name, n + 1, 0, (9 - n) * MS, n) for n, name in enumerate(["main", "walk", "walk"])]))
    choose(page, "walk")
    assert rows(page, "#callers") == ["main 1 8.00 ms 100.0%", "walk 1 recursive"]
    assert rows(page, "#callees") == ["self 8.00 ms 100.0%", "walk 1 recursive"]


def test_one_slow_call_shows_in_the_spread_and_in_time(report):
    page = report(batch([span("step", n + 1, n * MS, n * MS + (900_000 if n == 3999 else 1000)) for n in range(4000)]))
    choose(page, "step")
    bars = page.locator("#spread rect")
    bars.last.hover()
    assert (bars.count(), words(page, "#tip")) == (2, "717 \u00b5s to 900 \u00b5s 1 call, 0.025%")
    page.locator("#over-time svg").press("End")
    assert words(page, "#tip") == "3.90 s to 4.00 s 100 calls began: mean 9.99 \u00b5s, longest 900 \u00b5s"


def test_a_failed_call_shows_all_that_was_recorded(report):
    event = Span.Event(name="exception", time_unix_nano=EPOCH + 14 * MS, attributes=pairs({MARKUP: "at line 3"}))
    status = Status(code=Status.STATUS_CODE_ERROR, message=MARKUP)
    failed = span("save", 2, 10 * MS, 15 * MS, 1, 7, {"path": MARKUP, "sizes": [1, 2]}, status=status, events=[event])
    others = [span("main", 1, 0, 90 * MS), span("save", 3, 20 * MS, 80 * MS, 1), span("open", 4, 10 * MS, 12 * MS, 2)]
    page = report(batch([failed, *others]))
    choose(page, "save")
    assert words(page, "#failed details") == (
        f"5.00 ms at 10.0 ms, app pid 100 failed error {MARKUP} began 2026-09-21T14:13:20.133Z "
        f"where node1, app pid 100, worker-7 caller main trace id {TRACE_ID.hex()} span id {2:016x} "
        f"Attributes path {MARKUP} sizes [1, 2] Events exception after 4.00 ms {MARKUP} at line 3 "
        "children calls total open 1 2.00 ms"
    )
    assert page.locator("#slowest summary b").all_text_contents() == ["60.0 ms", "5.00 ms"]
    assert_legible(page)


def test_a_rank_is_named_only_where_it_is_the_cause(visit, tmp_path):
    def rank(number, computing):
        spans = [("compute", 0, computing), ("halo", computing, 70), ("even", 70, 170 + (number == 2))]
        spans += [("write", 180, 190)] * (number == 0)
        calls = [span(name, 9 * number + n + 1, a * MS, b * MS) for n, (name, a, b) in enumerate(spans)]
        return batch(calls, rank=number)

    summary = summarize(otlp_file(tmp_path, rank(0, 10), rank(1, 60), rank(2, 12)))
    page, text = visit(render(summary, "html")), " ".join(render(summary).split())
    for name, cells, verdict in [
        ("even", "0.7% none", "too little to call any rank slow"),
        ("halo", "40.6% waits for 1", "they wait for rank 1"),
        ("compute", "119.5% 1", "it is longest on rank 1. If this region waits"),
        ("write", "200.0% only 0 ran it", "Only rank 0 ran it"),
    ]:
        assert f" {cells} " in next(row for row in rows(page, "#regions") if row.startswith(name))
        assert f" {cells} " in text
        choose(page, name)
        assert verdict in words(page, "#ranks")
    assert rows(page, "#ranks") == ["rank 0 10.0 ms", "rank 1 never ran it", "rank 2 never ran it"]


def test_the_page_rounds_as_the_text_does(visit, tmp_path):
    ranks = (batch([span("solve", n + 1, 0, ns)], rank=n) for n, ns in enumerate([1_098_504, 1_098_000, 803_496]))
    summary = summarize(otlp_file(tmp_path, *ranks))
    assert " 9.9% 0 and 1 other" in " ".join(render(summary).split())
    assert " 9.9% 0 and 1 other " in rows(visit(render(summary, "html")), "#regions")[0]


def test_of_many_ranks_the_slowest_come_first(report):
    page = report(*(batch([span("solve", n + 1, 0, (n * 7 % 300 + 1) * MS)], rank=n) for n in range(300)))
    choose(page, "solve")
    page.locator("#ranks").get_by_text("Show").click()
    found = rows(page, "#ranks")
    assert (found[0], found[128], found[-1]) == ("rank 257 300 ms", "44 more", "rank 0 1.00 ms")


def test_the_page_keeps_its_size_by_holding_less_of_the_shortest_regions(visit, tmp_path, monkeypatch):
    monkeypatch.setattr(_page, "_PAGE_BYTES", 400_000)
    chance = random.Random(1)
    calls = [
        span(f"r{n // 5}", n + 1, 0, 5000 - n, attributes={"blob": chance.randbytes(1500).hex()}) for n in range(2000)
    ]
    html = render(summarize(otlp_file(tmp_path, batch(calls))), "html")
    assert len(html) < 550_000  # the blobs alone have 3 MB of entropy
    page = visit(html)
    kept = []
    for number in (0, 397, 398, 399):
        page.fill("#search", f"r{number}")
        page.press("#search", "Enter")
        wait_for_panel(page, f"r{number}")
        kept.append((page.locator("#slowest details").count(), "holds less" in words(page, "#region")))
    assert kept[0] == (5, False) and (1, True) in kept
