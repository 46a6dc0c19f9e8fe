"""`otelprof top` and `report` on a live program that has no Python."""

import os
import signal

from tests.support.programs import run_cli
from tests.support.top import open_names, top


def test_a_native_program_is_shown_until_it_dies(native):
    with native.started(OMPI_COMM_WORLD_RANK="0", OMPI_COMM_WORLD_SIZE="1") as run:
        pid = run.tell("begin:solve", "region:step:5", "counter:residual:3", "begin:stuck")
        [process] = top(native.folder, "--pid", pid)["processes"]
        assert (open_names(process), process["rank"], process["counters"]) == (["solve", "stuck"], 0, {"residual": 3})
        assert {each["name"]: each["calls"] for each in process["regions"]} == {"solve": 0, "stuck": 0, "step": 5}
        assert "counted up to now: solve, stuck." in run_cli(native.folder, "report", "run.otlp").stdout

        os.kill(run.pid, signal.SIGSTOP)  # so that nobody adopts its spool
        os.kill(pid, signal.SIGKILL)
        assert pid not in [process["pid"] for process in top(native.folder)["processes"]]
