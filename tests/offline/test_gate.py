"""`diff --fail-above` on a simulated machine, whose speed drifts and which pauses programs."""

import json
import random
from itertools import count, permutations

import pytest

from otelprof.offline.diff import compare, regressions
from otelprof.offline.diff._comparison import Side, compare_sides
from tests.offline.samples import MS, batch, otlp_file, span
from tests.support.programs import run_cli

TIMES = {"solve": MS, "pack": MS / 2, "tiny": 300}


@pytest.fixture
def run(tmp_path):
    """Records a run after all before it. `machine` slows every region but `sleep`; keywords slow single regions."""
    chance, numbers = random.Random(3), count(1)

    def run(folder=".", *, machine=1.0, pauses=0.1, scatter=0.01, times=TIMES, calls=100, **work):
        number, spans = next(numbers), []
        now = number * 10**11
        for _ in range(calls):
            for name, time in times.items():
                factor = work.get(name, 1) * (1 if name == "sleep" else machine * chance.lognormvariate(0, scatter))
                took = round(time * factor * (1 + 20 * (chance.random() < pauses)))
                spans.append(span(name, number * 10**6 + len(spans), now, now := now + took))
        (tmp_path / folder).mkdir(exist_ok=True)
        return otlp_file(tmp_path / folder, batch(spans, pid=number), name=f"{number}.otlp")

    return run


def failed(old, new):
    return [change.name for change in regressions(compare(old, new), 0.1)]


def test_identical_runs_pass_however_fast_the_machine_was(run):
    chance = random.Random(5)
    sides = [Side(run(machine=chance.uniform(1, 2), pauses=chance.uniform(0.05, 0.3))) for _ in range(12)]
    compared = [compare_sides(old, new, 0.05) for old, new in permutations(sides, 2)]
    assert sum(any(change.verdict == "slower" for change in changes) for changes in compared) > 20
    assert not any(regressions(changes, 0.1) for changes in compared)


def test_a_slowdown_that_pauses_hide_fails_and_its_row_shows_it(run, tmp_path):
    old, new = run(pauses=0.3), run(pauses=0.1, solve=1.2)
    result = run_cli(tmp_path, "diff", old, new, "--fail-above", "10%", "-o", "diff.json", status=1)
    assert result.stderr.endswith("otelprof: slower by more than 10%: solve\n")
    row = next(row for row in json.loads((tmp_path / "diff.json").read_text())["regions"] if row["name"] == "solve")
    assert (row["verdict"], row["basis"]) == ("slower", "quickest")
    assert row["confirmed"] == row["change"] == pytest.approx(0.2, abs=0.02)
    assert row["new_ns"] == pytest.approx(1.2 * MS, rel=0.03)


def test_what_the_machine_may_explain_passes_with_a_note(run, tmp_path):
    result = run_cli(tmp_path, "diff", run(), run(machine=1.5), "--fail-above", "10%")
    assert "not failed, since the machine may have slowed them: " in result.stderr
    assert "solve" in result.stderr


def test_a_sleep_does_not_vouch_for_the_machine(run):
    times = {"solve": MS, "sleep": MS}
    assert failed(run(times=times, scatter=0.05), run(times=times, scatter=0.05, machine=1.3)) == []


def test_a_region_of_fixed_length_fails_though_a_few_stretches_were_all_paused(run):
    old, new = (run(times={"sleep": MS}, calls=20, pauses=0.4, sleep=work) for work in (1, 1.2))
    assert failed(old, new) == ["sleep"]


def test_all_regions_fail_together_if_the_machine_was_steady_or_could_not_be_so_slow(run):
    assert failed(run(pauses=0), run(pauses=0, machine=1.2)) == ["solve", "pack"]
    assert set(failed(run(), run(machine=5))) == {"solve", "pack"}


def test_a_tiny_region_fails_only_if_it_matters(run):
    assert failed(run(pauses=0), run(pauses=0, tiny=2)) == []
    assert failed(run(pauses=0), run(pauses=0, tiny=100)) == ["tiny"]
    assert failed(*(run(pauses=0, times={"tiny": 300}, tiny=work) for work in (1, 2))) == ["tiny"]


def test_a_tiny_region_does_not_excuse_another(run):
    assert failed(run(), run(solve=1.2, tiny=2)) == ["solve"]


def test_a_single_call_is_judged_by_how_steady_the_others_were(run):
    def with_one_call(work, pauses):
        return [run(pauses=pauses), run(times={"load": 100 * MS}, calls=1, pauses=0, load=work)]

    assert failed(with_one_call(1, 0), with_one_call(1.3, 0)) == ["load"]
    assert failed(with_one_call(1, 0.1), with_one_call(1.3, 0.1)) == []


def test_seven_runs_a_side_show_what_one_cannot(run, tmp_path):
    for turn in range(7):
        machine = 1 + turn / 50
        last = run("old", machine=machine, calls=30), run("new", machine=1.2 * machine, calls=30)
        run("again", machine=machine + 0.01, calls=30)
    assert failed(*last) == []
    assert set(failed(tmp_path / "old", tmp_path / "new")) == {"solve", "pack"}
    assert failed(tmp_path / "old", tmp_path / "again") == []


def test_runs_at_very_different_speeds_are_compared_by_the_region_beside(run, tmp_path):
    for turn in range(7):
        run("old", machine=1 + turn / 7, calls=30)
        run("new", machine=1 + turn / 7, calls=30, solve=1.2)
        run("tuned", machine=1 + turn / 7, calls=30, pack=0.5)
    assert failed(tmp_path / "old", tmp_path / "new") == ["solve"]
    assert failed(tmp_path / "old", tmp_path / "tuned") == []
