"""The graph, the table and the search of a report's page."""

import math

import pytest

from otelprof.offline import Filter
from otelprof.offline.report import _flame, render, summarize
from tests.offline.samples import MS, batch, counter, loss, otlp_file, span
from tests.pages.support import (
    MARKUP,
    SOLVER,
    assert_legible,
    choose,
    expect,
    frame,
    rows,
    wait_for_panel,
    width_of,
    words,
)
from tests.support.programs import run_cli


def chain(depth):
    """Nested calls, of which the innermost has nearly all the time."""
    return batch([span(f"f{n}", n, n, 100 * MS - n, n - 1) for n in range(1, depth + 1)])


def focused(page):
    return page.evaluate("document.activeElement.textContent")


def test_zooming_sorting_and_searching(visit, tmp_path):
    run_cli(tmp_path, "report", otlp_file(tmp_path, SOLVER, loss(1, 0)), "-o", "report.html")
    page = visit((tmp_path / "report.html").read_text())

    def names():
        return page.locator("#regions td:first-child").all_text_contents()

    assert names() == ["solve", "main", "halo", MARKUP]
    assert "1 span lost" in words(page, "#warnings")
    assert width_of(page, "halo") == pytest.approx(0.15, abs=0.01)
    frame(page, "solve").click()
    assert width_of(page, "halo") == pytest.approx(0.25, abs=0.01)
    page.keyboard.press("Escape")
    assert width_of(page, "halo") == pytest.approx(0.15, abs=0.01)
    page.locator("#regions th").get_by_text("total").click()
    assert names() == ["main", "solve", "halo", MARKUP]
    frame(page, MARKUP).hover()
    assert words(page, "#tip") == f"{MARKUP} 1 call, 10.0 ms total, 10.0 ms self, 10.0% of all"
    choose(page, MARKUP)
    page.keyboard.type("/SOLV")
    assert (names(), words(page, "#matched")) == (["solve"], "Matched: 60.0%, in 1 region")
    assert page.locator("img").count() == 0


def test_a_search_finds_what_is_too_small_to_draw(report):
    page = report(SOLVER, batch([span("small", 8, 0, 2000, 3), span("tiny", 9, 0, 31, 8)]))
    page.fill("#search", "tiny")
    assert words(page, "#matched") == "Matched: 0.000031%, in 1 region"
    mark = page.locator("#flame .match")
    assert mark.bounding_box()["width"] >= 2.9
    mark.click()
    expect(mark).to_have_accessible_name("tiny")
    page.press("#search", "Enter")
    wait_for_panel(page, "tiny")
    assert rows(page, "#callers") == ["small 1 31 ns 100.0%"]
    page.get_by_text("Zoom to it").click()
    assert width_of(page, "tiny") == pytest.approx(1)


def test_a_search_reaches_outside_the_zoom_and_gives_it_back(report):
    page = report(SOLVER)
    frame(page, "solve").click()
    page.fill("#search", "script")
    assert page.locator("#flame .match").all_text_contents() == [MARKUP]
    page.fill("#search", "l")
    assert words(page, "#matched") == "Matched: 70.0%, in 3 regions; 10.0% is outside this zoom"
    page.fill("#search", "nothing")
    assert words(page, "#matched") == "No region matches."
    assert width_of(page, "solve") == pytest.approx(1)


def test_each_of_many_small_siblings_can_be_reached(report):
    calls = [span(f"job{n}!", n + 2, n * 10, n * 10 + 10 * (n < 1500), 1) for n in range(3000)]  # half take no time
    page = report(batch([span("main", 1, 0, 15000), *calls]))
    for name in ("job700!", "job2999!"):
        page.get_by_text("all", exact=True).click()
        page.fill("#search", name)
        for _ in range(6):
            page.locator("#flame .match").click()
        assert width_of(page, name) == pytest.approx(1)


def test_deep_leaves_and_their_callers_are_marked_and_reached(report):
    page = report(chain(70))
    page.get_by_text("39 more levels; the hottest is f70").click()
    assert page.locator("#flame button").all_text_contents() == [
        "all",
        "\u22ef 63 more callers",
        *(f"f{n}" for n in range(64, 71)),
    ]
    page.fill("#search", "f20")
    assert words(page, "#flame .match") == "f20"
    page.fill("#search", "")
    for _ in range(3):
        page.locator("#flame").get_by_text("more callers").click()
    assert page.locator("#flame button").all_text_contents() == ["all", *(f"f{n}" for n in range(1, 71))]


def test_paths_left_out_of_the_page_are_marked_and_still_counted(report, monkeypatch):
    monkeypatch.setattr(_flame, "MOST_PATHS", 6)
    outer = [span(f"task{n}", n, n * 10 * MS, n * 10 * MS + 8 * MS) for n in range(1, 6)]
    inner = [span("log", n + 10, n * 10 * MS, n * 10 * MS + n * MS, n) for n in range(1, 6)]
    page = report(batch([*outer, *inner]))
    assert (frame(page, "log").count(), page.locator("#flame .absent").count()) == (1, 4)
    page.fill("#search", "log")
    assert words(page, "#matched") == "Matched: 37.5%, in 1 region"
    choose(page, "log")
    assert [row.split()[0] for row in rows(page, "#callers")] == [f"task{n}" for n in (5, 4, 3, 2, 1)]


def test_a_window_is_named_and_cuts_self_time(report):
    steps = [span("step", n + 2, n * MS, n * MS + MS - 1000, 1) for n in range(1000)]
    page = report(batch([span("main", 1, 0, 1000 * MS), *steps]), keep=Filter(start=500 * MS, end=502 * MS))
    assert words(page, "#filters") == "--start 500ms --end 502ms"
    assert "inside the window" in words(page, "#notes")
    assert rows(page, "#regions")[1].startswith("main 2.00 \u00b5s 2.00 ms")


@pytest.mark.parametrize(("name", "end", "share"), [("pool", 100 * MS, "88.9%"), ("mpi.job", 100_000, "99.9%")])
def test_calls_at_once_or_past_their_caller_have_the_texts_share(visit, tmp_path, name, end, share):
    tasks = [span("task", n, 20 * MS, 100 * MS, 1) for n in (2, 3)]
    summary = summarize(otlp_file(tmp_path, batch([span(name, 1, 0, end), *tasks])))
    page, text = visit(render(summary, "html")), " ".join(render(summary).split())
    assert f"task 2 160 ms {share}" in text
    assert rows(page, "#regions")[0].startswith(f"task 160 ms 160 ms {share}")
    assert width_of(page, "task") == pytest.approx(float(share[:-1]) / 100, abs=0.002)
    assert "ran at once" in words(page, "#notes") and words(page, "#notes") in text


def test_a_phone_shows_figures_and_whole_names(report):
    name = "std::vector<" + "allocator<element>" * 12 + ">::push_back"
    calls = [span(name, 1, 0, MS, attributes={"sql": "x" * 300}), span("orphan", 2, 0, 5, 9)]
    page = report(batch(calls), counter(name, [(0, 1.0), (MS, 2.0)]), loss(7, 0), width=390)
    for cell in page.locator("#regions tbody tr").first.locator("td").all()[:3]:
        box = cell.bounding_box()
        assert box["x"] + box["width"] <= 390
    choose(page, name)
    expect(page.locator("#region .tiles")).to_be_in_viewport()
    cut_off = """all => all.filter(each => each.scrollWidth > each.clientWidth + 1).map(each => each.outerHTML)"""
    assert page.eval_on_selector_all("html, #warnings, #region, #region h2, .name, figure, dd", cut_off) == []
    page.get_by_text("Close").click()
    expect(page.locator("#region")).to_be_hidden()
    assert focused(page) == name


def test_the_keyboard_keeps_its_place(report):
    page = report(SOLVER)
    page.keyboard.press("/")
    steps = [("Tab", "all"), ("ArrowDown", "main"), ("ArrowDown", "solve"), ("ArrowRight", MARKUP)]
    steps += [("ArrowLeft", "solve"), ("Enter", "solve"), ("ArrowDown", "halo"), ("Enter", "halo")]
    steps += [("ArrowUp", "solve"), ("Escape", "all"), ("Tab", "region"), ("Enter", "region")]
    for key, name in steps:
        page.keyboard.press(key)
        assert focused(page) == name, key
    page.locator("#regions").get_by_text("solve").press("Enter")
    wait_for_panel(page, "solve")
    page.keyboard.press("Enter")
    expect(page.locator("#region h2")).to_be_focused()
    page.locator("#callers").get_by_text("main").press("Enter")
    wait_for_panel(page, "main")
    expect(page.locator("#region h2")).to_be_focused()


def test_the_focus_outlasts_a_change_of_width(report):
    page = report(SOLVER)
    frame(page, "halo").focus()
    drawn = frame(page, "halo").element_handle()
    page.set_viewport_size({"width": 700, "height": 900})
    drawn.wait_for_element_state("hidden")
    assert focused(page) == "halo"


def test_the_view_outlasts_a_reload_and_goes_back(report):
    page = report(SOLVER)
    frame(page, "solve").click()
    page.locator("#regions th").get_by_text("total").click()
    page.fill("#search", "al")
    choose(page, "halo")
    page.reload()
    wait_for_panel(page, "halo")
    assert (page.input_value("#search"), words(page, "th[aria-sort]")) == ("al", "total")
    assert width_of(page, "halo") == pytest.approx(0.25, abs=0.01)
    page.go_back()
    wait_for_panel(page, "solve")
    page.goto(page.url.partition("#")[0] + "#zoom=99.7.x&sort=nothing&region=nobody")
    expect(page.locator("#reset")).to_be_hidden()
    assert len(rows(page, "#regions")) == 4


def test_all_text_is_legible(report):
    page = report(SOLVER, counter("queue", [(0, 1), (MS, 50)]), loss(7, 0))
    frame(page, "solve").click()
    wait_for_panel(page, "solve")
    assert_legible(page)
    page.fill("#search", "main")
    assert_legible(page)


@pytest.mark.parametrize("spans", [[], [span("", 1, 0, 0), span("__proto__", 2, 0, 0, 1), span("", 3, 0, 0)]])
def test_a_trace_with_no_time_in_it(report, spans):
    page = report(batch(spans))
    page.fill("#search", "proto")
    assert len(rows(page, "#regions")) == bool(spans)
    assert "NaN" not in page.inner_html("main") + page.inner_html("aside")


def test_two_reports_display_themselves_in_one_page(visit, tmp_path):
    files = [otlp_file(tmp_path, SOLVER), otlp_file(tmp_path, batch([span("alone", 1, 0, MS)]), name="other.otlp")]
    head = '<meta charset="utf-8"><link rel="icon" href="data:,">'
    page = visit(head + "".join(summarize(file)._repr_html_() for file in files), width=900)
    for index, name in enumerate(["halo", "alone"]):
        inner = page.frame_locator("iframe").nth(index)
        frame(inner, name).click()
        wait_for_panel(inner, name)
    assert "#" not in page.url


def test_a_notebooks_frame_follows_its_page(visit, tmp_path):
    shown = summarize(otlp_file(tmp_path, batch([span("alone", 1, 0, MS)])))._repr_html_()
    page = visit(f'<meta charset="utf-8"><link rel="icon" href="data:,">{shown}', width=900)
    outer, inner = page.locator("iframe"), page.frame_locator("iframe")
    fitting = math.ceil(inner.locator("main").bounding_box()["height"])
    assert fitting < 400
    expect(outer).to_have_css("height", f"{fitting}px")
    choose(inner, "alone")
    expect(outer).to_have_css("height", f"{round(0.7 * page.evaluate('screen.height'))}px")
    inner.get_by_text("Close").click()
    expect(outer).to_have_css("height", f"{fitting}px")
