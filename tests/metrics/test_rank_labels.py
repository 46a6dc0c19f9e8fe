"""Under the real mpirun, one port serves every rank, and each series has its rank, with Python in the ranks or not."""

import os
import subprocess
import sys

import pytest

from tests.metrics.support import COUNT
from tests.native.support import compile_to
from tests.support import tools
from tests.support.programs import until, write_program
from tests.support.prometheus import lint, scrape
from tests.support.receivers import as_dict, receiver

RANKS = 3
# Rank n does its work n + 1 times, and waits for the file `done`.
PYTHON = """
    import os, time
    from opentelemetry import metrics
    from otelprof import ProfilingRegion, TracingSession, trace_counter

    with TracingSession(enabled=True):
        for step in range(int(os.environ["OMPI_COMM_WORLD_RANK"]) + 1):
            with ProfilingRegion("solve"):
                trace_counter("steps", step + 1)
                metrics.get_meter("app").create_counter("cells").add(1)
        while not os.path.exists("done"):
            time.sleep(0.05)
"""
NATIVE = """
    #define _DEFAULT_SOURCE
    #include <otelprof.h>
    #include <stdlib.h>
    #include <unistd.h>

    int main(void) {
        for (int step = 0; step <= atoi(getenv("OMPI_COMM_WORLD_RANK")); step++) {
            OTELPROF_SCOPE("solve");
            otelprof_counter("steps", step + 1);
        }
        while (access("done", F_OK))
            usleep(50000);
        return 0;
    }
"""
RUN = [sys.executable, "-m", "otelprof", "run", "--"]


def command_for(folder, way):
    if "python" in way:
        program = [sys.executable, write_program(folder, PYTHON)]
    else:
        sanitized = ["-fsanitize=address,undefined"] if tools.IS_SANITIZED else []
        program = [compile_to(folder / "solver", write_program(folder, NATIVE, "solver.c"), *sanitized)]
    parts = {"mpirun": tools.mpirun(RANKS), "run": RUN}
    return [word for part in way.split() for word in parts.get(part, program)]


@pytest.mark.parametrize("way", ["mpirun python", "run mpirun python", "mpirun run native", "run mpirun native"])
def test_scraped_and_pushed(tmp_path, port, way):
    def scraped(name):
        samples = scrape(port).select(name)
        return sorted((sample.labels.get("rank", ""), sample.value) for sample in samples)

    def pushed(name, field):
        points = [
            point
            for metric in collector.metrics()
            if metric.name == name
            for point in getattr(metric, metric.WhichOneof("data")).data_points
        ]
        return sorted({as_dict(point.attributes).get("rank", ""): field(point) for point in points}.items())

    expected = [(str(rank), rank + 1) for rank in range(RANKS)]
    variables = {"OTELPROF_PROMETHEUS_PORT": str(port), "OTEL_METRICS_EXPORTER": "otlp", "OTELPROF_CLOSE_TIMEOUT": "60"}
    with receiver() as collector:
        command, env = command_for(tmp_path, way), os.environ | collector.env | variables
        with subprocess.Popen(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE, text=True) as job:
            try:
                until(lambda: scraped(COUNT) == expected)
                until(lambda: scraped("otelprof_counter") == expected)
                assert scraped("cells_total") == (expected if "python" in way else [])
                assert lint(scrape(port, accept="text/plain").text) == []
            finally:
                (tmp_path / "done").touch()
            assert "metrics" not in job.communicate(timeout=120)[1]
    assert job.returncode == 0
    assert pushed("otelprof.region.duration", lambda point: point.count) == expected
    assert pushed("otelprof.counter", lambda point: point.as_int or point.as_double) == expected
