"""What new users get wrong at the command line is answered with what to do."""

import json
import socket

import pytest

from otelprof import __version__
from otelprof.offline import Filter, TraceError, convert, load
from otelprof.offline.report import tree_text
from tests.offline.samples import FORMATS, MS, batch, counter, otlp_file, span
from tests.support.programs import run_cli

SPANS = batch([span("job", 1, 0, 10 * MS), span("solve", 2, 0, 8 * MS, 1), span("solve", 3, MS, 9 * MS, 1)])


@pytest.fixture
def run(tmp_path):
    return otlp_file(tmp_path, SPANS)


def test_version_and_short_help(tmp_path):
    assert run_cli(tmp_path, "--version").stdout == f"otelprof {__version__}\n"
    assert "where the time went" in run_cli(tmp_path, "report", "-h").stdout


@pytest.mark.parametrize(
    ("written", "given", "ending"),
    [
        ("run.12.otlp", "run.otlp", r"so give '.*/run\.\*\.otlp'"),
        ("run.pftrace.otlp", "run.pftrace", r"did you mean .*/run\.pftrace\.otlp\?"),
        ("run.1st.otlp", "run.otlp", "no such file or folder"),
        ("run.otlp", "absent/run.otlp", "no such file or folder"),
    ],
)
def test_a_missing_input_points_to_what_was_written(tmp_path, written, given, ending):
    otlp_file(tmp_path, SPANS, name=written)
    with pytest.raises(TraceError, match=f"{ending}$"):
        load(tmp_path / given)


def test_missing_ranks_and_those_left_from_a_larger_job_are_noticed(tmp_path):
    def write(rank, size):
        attributes = [
            {"key": f"otelprof.{key}", "value": {"intValue": value}}
            for key, value in [("rank", rank), ("world_size", size)]
        ]
        spans = [{"name": "solve", "traceId": "ab" * 16, "spanId": f"{rank + 1:016x}"}]
        batches = [{"resource": {"attributes": attributes}, "scopeSpans": [{"spans": spans}]}]
        (tmp_path / f"run.{rank}.jsonl").write_text(json.dumps({"resourceSpans": batches}))

    write(0, 2)
    write(1, 2)
    assert load(tmp_path).warnings == []
    write(2, 3)
    [warning] = load(tmp_path).warnings
    assert "mixes jobs of 2 and 3 ranks" in warning
    write(0, 3)
    assert load(tmp_path / "run.0.jsonl").warnings == []
    [warning] = load(tmp_path / "run.[02].jsonl").warnings
    assert "has 2 of the job's 3 ranks, and lacks rank 1" in warning


def test_a_perfetto_input_says_what_to_record(tmp_path, run):
    convert(run, tmp_path / "run.pftrace")
    with pytest.raises(TraceError, match=r"record to an \.otlp file"):
        load(tmp_path / "run.pftrace")


def test_an_empty_trace_gives_the_usual_causes(tmp_path):
    [warning] = load(otlp_file(tmp_path)).warnings
    assert "OTELPROF_GROUPS" in warning
    assert "otelprof recover" in warning
    assert load(otlp_file(tmp_path, counter("residual", [(1, 2)]))).warnings == []


@pytest.mark.parametrize(
    ("keep", "hint"),
    [
        (Filter(names=["SOLVE"]), "no span is named 'SOLVE': did you mean 'solve'?"),
        (Filter(names=["x"]), "a glob must match the whole name"),
        (Filter(services=["ap"]), "no service is named 'ap': did you mean 'app'?"),
        (Filter(min_duration_ns=10_000 * MS), "lasts only 10.0 ms, and a time with no unit is in seconds"),
        (Filter(exclude=["*"]), "the filters kept none of 3 spans"),
    ],
)
def test_filters_that_keep_nothing_say_why(run, keep, hint):
    [warning] = load(run, keep=keep).warnings
    assert warning.endswith(hint)


def test_report_and_convert_point_to_each_other(tmp_path, run):
    other = otlp_file(tmp_path, SPANS, name="other.otlp")
    assert "`otelprof convert`" in run_cli(tmp_path, "report", run, "-o", other, status=2).stderr
    assert len(load(other)) == 3
    assert "`otelprof report`" in run_cli(tmp_path, "convert", run, "-o", "run.html", status=2).stderr
    run_cli(tmp_path, "report", run, "-o", "run.HTM")
    assert "<html" in (tmp_path / "run.HTM").read_text()


def test_diff_of_an_expanded_glob_says_to_quote_it(tmp_path, run):
    assert "quote the glob" in run_cli(tmp_path, "diff", run, run, run, status=2).stderr


def test_shares_that_do_not_follow_totals_are_explained(run):
    text = " ".join(tree_text(run).split())
    assert "solve 2 16.0 ms 94.1%" in text and "ran at once" in text and "out of 17.0 ms" in text
    assert "ran at once" not in tree_text(load(run, keep=Filter(names=["solve"])))


def test_dates_far_away_leave_the_window_open(tmp_path, run):
    window = ["--start", "0001-01-01", "--end", "9999-12-31T23:59:59-05:00"]
    assert run_cli(tmp_path, "convert", run, "-o", "all.otlp", *window).stderr == "Wrote 3 spans to all.otlp\n"


def test_an_empty_name_is_not_the_current_folder(tmp_path, run):
    assert "name is empty" in run_cli(tmp_path, "report", "", status=2).stderr


def test_a_parent_that_nothing_takes_is_noticed(tmp_path, run):
    parent = f"00-{'ab' * 16}-{'cd' * 8}-01"
    [warning] = load(run, parent=parent).warnings
    assert "only Chrome" in warning
    (tmp_path / "chrome.json").write_bytes(FORMATS["chrome"])
    assert warning not in load([tmp_path / "chrome.json", run], parent=parent).warnings


def test_what_the_system_refuses_is_a_trace_error(tmp_path, run):
    (tmp_path / "folder.json").mkdir()
    with pytest.raises(TraceError, match=r"cannot write .*folder\.json: Is a directory"):
        convert(run, tmp_path / "folder.json")
    with pytest.raises(TraceError, match="cannot write"):
        convert(run, tmp_path / f"{'x' * 300}.json")
    with socket.socket(socket.AF_UNIX) as unreadable:
        unreadable.bind(str(tmp_path / "s"))
        with pytest.raises(TraceError, match=r"cannot read .*/s: No such device"):
            load(tmp_path / "s")


def test_reading_a_trace_is_silent_about_the_variables_of_recording(tmp_path, run):
    done = run_cli(tmp_path, "report", run, "-f", "json", env={"OTELPROF_THRESHOLD": "soon", "OTELPROF_ENABEL": "1"})
    assert (json.loads(done.stdout)["spans"], done.stderr) == (3, "")
