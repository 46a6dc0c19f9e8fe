"""Sessions and phases in a real kernel, which runs each cell that awaits in a task of its own."""

import itertools

from tests.notebooks.conftest import Output
from tests.support.traces import assert_no_orphans, count_names, only, read_spans, unfinished

IMPORTS = "import asyncio\nfrom opentelemetry import trace\nfrom otelprof import *\n"
SET_UP = IMPORTS + "session = TracingSession('run.otlp', enabled=True)\n"
AWAIT = "\nawait asyncio.sleep(0)"


def test_a_sessions_cell_can_be_run_again(cell, tmp_path):
    for name in ("first", "second"):
        assert cell(SET_UP) == Output()
        assert cell(f"with ProfilingRegion({name!r}): assert TracingSession.current() is session") == Output()

    moved = cell(SET_UP.replace("run.otlp", "other.otlp"))
    assert f"{tmp_path}/run.otlp, which is closed" in moved.text and moved.error is None
    assert count_names(read_spans(tmp_path / "run.otlp")) == {"second": 1}

    assert cell("TracingSession('other.otlp', enabled=True, threshold='soon')").error
    assert cell("assert session") == Output()
    assert "TracingSession.current()" in cell(SET_UP + SET_UP).error
    cell("TracingSession(enabled=False)")
    assert cell("assert TracingSession.current() is None") == Output()


def test_a_phase_spans_cells(cell, tmp_path):
    assert cell(SET_UP + "Instrumentor.phase_begin('all')" + AWAIT) == Output()
    cases = list(itertools.product(["", AWAIT], repeat=3))
    for number, (at_begin, inside, at_end) in enumerate(cases):
        for code in (
            f"Instrumentor.phase_begin('phase {number}')" + at_begin,
            f"with ProfilingRegion('in {number}'): pass" + inside,
            f"Instrumentor.phase_end('phase {number}')" + at_end,
            "assert trace.get_current_span().name == 'all'",
        ):
            assert cell(code) == Output(), code
    assert cell("Instrumentor.phase_end('all')" + AWAIT) == Output()
    assert cell("assert not trace.get_current_span().get_span_context().is_valid; session.close()") == Output()

    spans = read_spans(tmp_path / "run.otlp")
    assert unfinished(spans) == []
    assert_no_orphans(spans)
    for number in range(len(cases)):
        phase = only(spans, f"phase {number}")
        assert phase.parent_span_id == only(spans, "all").span_id
        assert only(spans, f"in {number}").parent_span_id == phase.span_id


def test_a_task_keeps_its_own_phases_and_a_new_session_starts_with_none(cell, tmp_path):
    cell(SET_UP + "Instrumentor.phase_begin('left open')" + AWAIT)
    assert "'left open' has no phase_end" in cell(SET_UP).text
    cell("async def end():\n    Instrumentor.phase_end('cells')\nInstrumentor.phase_begin('cells')")
    assert "is ignored" in cell("await asyncio.create_task(end())").text
    assert cell("Instrumentor.phase_end('cells'); session.close()") == Output()
    [span] = read_spans(tmp_path / "run.otlp")
    assert (span.name, span.parent_span_id, unfinished([span])) == ("cells", b"", [])
