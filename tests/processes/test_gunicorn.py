"""Real gunicorn: all spans arrive, and one port gives the sum of all workers, whoever dies."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from http.client import IncompleteRead
from urllib.request import urlopen

import pytest

from tests.support.ports import free_ports
from tests.support.programs import until, write_program
from tests.support.prometheus import scrape
from tests.support.traces import assert_each_once, count_names

APPLICATION = """
    import os
    from otelprof import ProfilingRegion, TracingSession

    session = TracingSession()

    @ProfilingRegion("request")
    def handle():
        return str(os.getpid()).encode()

    def wsgi(environment, start_response):
        start_response("200 OK", [])
        return [handle()]

    async def asgi(scope, receive, send):
        if scope["type"] == "http":
            body = handle()
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": body})
"""
WORKERS = {"sync": ["application:wsgi"], "uvicorn": ["--worker-class=uvicorn_worker.UvicornWorker", "application:asgi"]}


@contextmanager
def gunicorn(folder, env, *options):
    write_program(folder, APPLICATION, "application.py")
    port, metrics_port = free_ports(2)
    command = [sys.executable, "-m", "gunicorn", f"--bind=127.0.0.1:{port}", "--no-control-socket", *options]
    env = {**os.environ, **env, "OTELPROF_PROMETHEUS_PORT": str(metrics_port)}
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, env=env, stderr=log) as master:
        try:
            yield (
                master,
                lambda: int(until(lambda: urlopen(f"http://127.0.0.1:{port}", timeout=60).read())),
                metrics_port,
            )
        finally:
            master.terminate()
    assert "otelprof:" not in (folder / "log").read_text()


def requests_counted(port):
    """The first answer: only a refused or broken connection is tried again."""

    def attempt():
        with suppress(IncompleteRead):
            return scrape(port)

    exposition = until(attempt)
    assert any(sample.exemplar for sample in exposition.select("otelprof_region_duration_seconds_bucket"))
    return exposition.value("otelprof_region_duration_seconds_count", region="request")


@pytest.mark.parametrize("kind", WORKERS)
@pytest.mark.parametrize("preload", [[], ["--preload"]], ids=["separate", "preload"])
def test_workers_that_are_killed_and_recycled(tmp_path, destination, kind, preload):
    options = ["--workers=2", *preload, *WORKERS[kind]]
    sent = 0
    with gunicorn(tmp_path, destination.env, "--max-requests=15", *options) as (master, request, port):
        for round_number in range(4):
            for _ in range(12):
                request()
                sent += 1
                assert requests_counted(port) == sent
            if round_number < 2:  # all of them, so also the one that serves the port
                for worker in workers_of(master):
                    os.kill(worker, signal.SIGKILL)
                assert requests_counted(port) == sent
    spans = destination.spans()
    if "OTELPROF_OUTPUT" in destination.env:
        assert_each_once(spans)
    assert count_names({span.span_id: span for span in spans}.values()) == {"request": sent}
    assert len({span.resource["process.pid"] for span in spans}) >= 3


def workers_of(master):
    with open(f"/proc/{master.pid}/task/{master.pid}/children") as children:  # noqa: PTH123
        return [int(pid) for pid in children.read().split()]
