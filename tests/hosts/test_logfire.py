"""Beside Logfire, with its sending off. It holds OpenTelemetry back, so `make package` gives it an environment."""

from importlib.util import find_spec

import pytest

from tests.support.programs import run_python
from tests.support.receivers import receiver
from tests.support.traces import count_names, only, read_spans

pytestmark = pytest.mark.skipif(not find_spec("logfire"), reason="Logfire is not installed; `make package` runs this")

PROGRAM = """
    import sys
    import logfire
    from otelprof import ProfilingRegion, TracingSession

    for step in sys.argv[2:]:
        if step == "logfire":  # it also exports to OTEL_EXPORTER_OTLP_ENDPOINT
            logfire.configure(send_to_logfire=False, console=False, inspect_arguments=False)
        else:
            TracingSession(sys.argv[1] or None, enabled=True, close_timeout=30)
    with logfire.span("request"), ProfilingRegion("solve"):
        logfire.info("converged")
        logfire.metric_counter("orders").add(3)
"""


@pytest.mark.parametrize("filename", ["run.otlp", ""], ids=["file", "collector"])
@pytest.mark.parametrize("order", ["logfire session", "session logfire"])
def test_its_spans_and_regions_nest_and_arrive_once(tmp_path, order, filename):
    with receiver() as collector:
        done = run_python(tmp_path, PROGRAM, filename, *order.split(), env=collector.env)
    assert done.stderr == ""
    spans = read_spans(tmp_path / filename) if filename else collector.spans()
    assert count_names(spans) == {"request": 1, "solve": 1, "converged": 1}
    request, solve, converged = (only(spans, name) for name in ("request", "solve", "converged"))
    assert (solve.parent_span_id, converged.parent_span_id) == (request.span_id, solve.span_id)
    assert "orders" in {metric.name for metric in collector.metrics()}
