"""gevent and eventlet, patching before the session or after: delivery and /metrics need no help from their loop."""

import pytest

from tests.hosts.checks import DEADLINE, assert_no_complaints, await_delivery, work_in
from tests.support.ports import free_ports
from tests.support.programs import until, write_program
from tests.support.prometheus import scrape

LIBRARIES = {
    "gevent": "from gevent import monkey; monkey.patch_all(); from gevent.pool import Pool",
    "eventlet": "import eventlet; eventlet.monkey_patch(); from eventlet import GreenPool as Pool",
}
PROGRAM = """
    from posix import read  # never patched, so it blocks the loop as a long computation would

    {before}
    from otelprof import ProfilingRegion, TracingSession

    session = TracingSession()
    {after}
    import time

    def work(number):
        with ProfilingRegion("work", attributes=dict(number=number)):
            time.sleep(0.01)
            with ProfilingRegion("step", attributes=dict(number=number)):
                time.sleep(0.01)

    list(Pool(10).imap(work, range(20)))
    read(0, 1)
    list(Pool(10).imap(work, range(20, 40)))
"""


@pytest.mark.parametrize("patched", ["before", "after"])
@pytest.mark.parametrize("library", LIBRARIES)
def test_a_patched_program(tmp_path, launch, destination, library, patched):
    [port] = free_ports(1)
    source = PROGRAM.format_map({"before": "", "after": "", patched: LIBRARIES[library]})
    program = launch(write_program(tmp_path, source), env={**destination.env, "OTELPROF_PROMETHEUS_PORT": str(port)})
    await_delivery(destination, 20)
    assert until(lambda: scrape(port), DEADLINE).value("otelprof_region_duration_seconds_count", region="work") == 20
    program.communicate("\n", DEADLINE)
    assert program.returncode == 0
    spans = destination.spans()
    assert work_in(spans) == [(number, program.pid) for number in range(40)]
    parents = sorted((span.attributes["number"], span.parent_span_id) for span in spans if span.name == "step")
    assert parents == sorted((span.attributes["number"], span.span_id) for span in spans if span.name == "work")
    assert_no_complaints(tmp_path)
