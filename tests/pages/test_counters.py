"""The plots of counters."""

import math
import re

import pytest

from otelprof import TracingSession, trace_counter
from otelprof.offline.report import render, summarize
from tests.offline.samples import MS, counter
from tests.pages.support import expect, words


def sampled(values, name="level", **process):
    return counter(name, [(n * 10 * MS, value) for n, value in enumerate(values)], **process)


def labels(page, axis):
    expect(page.locator("#counters svg .x").first).to_be_visible()
    return page.locator(f"#counters svg .{axis}").all_text_contents()


def tip_at(page, place):
    """What the pointer shows at a part of the way along the time axis."""
    page.locator("#counters svg").first.scroll_into_view_if_needed()
    left, top, width = page.locator("#counters svg line").first.evaluate(
        "line => ['x', 'y', 'width'].map(key => line.getBoundingClientRect()[key])"
    )
    page.mouse.move(left + place * width, top)
    return words(page, "#tip")


def test_the_pointer_and_the_keys_read_a_time_and_a_value(report):
    page = report(sampled([n * n for n in range(11)]))
    assert labels(page, "x") == ["0", "20 ms", "40 ms", "60 ms", "80 ms", "100 ms"]
    assert [tip_at(page, place) for place in (0.3, 0.38, 0.4)] == ["9 at 30.0 ms", "9 at 30.0 ms", "16 at 40.0 ms"]
    page.locator("#counters svg").press("End")
    assert words(page, "#tip") == "100 at 100.0 ms"


def test_a_phone_has_several_time_labels_that_do_not_touch(report):
    page = report(counter("level", [(0, 1), (5500 * MS, 2)]), width=390)
    assert labels(page, "x") == ["0", "1 s", "2 s", "3 s", "4 s", "5 s"]
    page = report(counter("level", [(0, 1), (790 * MS, 2)]), width=390)
    assert labels(page, "x") == ["0", "200 ms", "400 ms", "600 ms"]


@pytest.mark.parametrize(("odd", "word"), [(math.nan, "NaN"), (math.inf, "Infinity"), (-math.inf, "-Infinity")])
def test_a_value_that_is_not_finite_breaks_the_line(report, odd, word):
    page = report(sampled([5.0, 6.0, odd, odd, odd, odd, odd, odd, 6.0, 5.0, 6.0]))
    assert tip_at(page, 0.55) == f"{word} at 50.0 ms"
    line, gap = page.locator("#counters .line"), page.locator("#counters .gap")
    assert gap.bounding_box()["width"] / line.bounding_box()["width"] == pytest.approx(0.6, abs=0.02)
    [(_, stops), (resumes, _)] = [
        (float(xs[0]), float(xs[-1]))
        for part in line.get_attribute("d").split("M")[1:]
        if (xs := re.findall(r"(?:^|H)([\d.]+)", part))
    ]
    assert resumes - stops == pytest.approx(gap.bounding_box()["width"], abs=1)
    assert "NaN or infinite" in words(page, "figure")


def test_a_zero_has_its_own_level_on_a_log_scale(report):
    page = report(sampled([0.0 if n == 4 else 10.0**-n for n in range(10)]))
    assert labels(page, "y") == ["0", "1e-9", "1e-6", "0.001", "1"]
    page.get_by_label("log scale").uncheck()
    assert labels(page, "y") == ["0", "0.5", "1.0"]


@pytest.mark.parametrize(
    ("values", "axis", "last"),
    [
        ([0, 7000, 12345], ["0", "5,000", "10,000", "15,000"], "12,345"),
        ([10**9, 1_012_000_000], ["1.000G", "1.005G", "1.010G", "1.015G"], "1,012,000,000"),
        ([0, 1, 0], ["0", "1"], "0"),
        ([-0.25, 0.5], ["-0.4", "-0.2", "0", "0.2", "0.4", "0.6"], "0.5"),
        ([1e-9, 1.001e-9], ["1.0000e-9", "1.0005e-9", "1.0010e-9"], "1.001e-09"),
        ([2**60 + 1], ["1.15292e+18"], "1,152,921,504,606,846,977"),
        ([-1.7e308, 1.7e308], ["-1e+308", "0", "1e+308"], "1.7e+308"),
        ([math.nan], [], "nan"),
    ],
)
def test_labels_tell_values_apart(report, values, axis, last):
    page = report(sampled(values))
    assert (labels(page, "y"), words(page, ".legend b")) == (axis, last)
    assert not re.search(r'="[^"]*(NaN|Infinity)', page.inner_html("#counters"))


def test_slow_samples_outlast_many_quick_ones(report):
    quick = [(n * 100, float(n % 7)) for n in range(30_000)]
    page = report(counter("level", [*quick, *((n * 100 * MS, 100.0 + n % 3 + n / 100) for n in range(1, 11))]))
    tips = [tip_at(page, n / 10 - 0.002) for n in range(1, 11)]
    assert [float(tip.split()[0]) for tip in tips] == [100.0 + n % 3 + n / 100 for n in range(1, 11)]
    assert "of 30,010 samples" in words(page, "figure")


def test_a_rank_has_one_colour_and_is_in_the_legend(report):
    tracks = [("a", 0), ("a", 1), ("a", 2), ("b", 2), ("b", 1)]
    page = report(*(sampled([rank, 9], name, rank=rank, pid=rank) for name, rank in tracks))
    expect(page.locator("#counters .line")).to_have_count(5)
    assert [text.partition(":")[0] for text in page.locator(".legend li").all_text_contents()] == [
        f"rank {rank}" for rank in (0, 1, 2, 1, 2)
    ]
    lines = page.eval_on_selector_all("#counters .line", "all => all.map(each => getComputedStyle(each).stroke)")
    keys = page.eval_on_selector_all(".legend i", "all => all.map(each => getComputedStyle(each).backgroundColor)")
    assert lines == keys and lines[1:3] == lines[3:] and len(set(lines)) == 3
    assert tip_at(page, 0.5) == "0 at 0 ns, rank 0 1 at 0 ns, rank 1 2 at 0 ns, rank 2"


def test_each_set_of_attributes_is_plotted_with_its_unit(visit, tmp_path):
    with TracingSession(tmp_path / "run.otlp", enabled=True):
        for queue, length in [("mail", 3), ("print", 4)]:
            trace_counter("queue", length, attributes={"queue": queue}, unit="{item}")
    page = visit(render(summarize(tmp_path / "run.otlp"), "html"))
    assert page.locator(".legend b").all_text_contents() == ["3 {item}", "4 {item}"]
    page.fill("#search", "mail")
    assert page.locator("figcaption").all_text_contents() == ['queue{queue="mail"} {item}']
