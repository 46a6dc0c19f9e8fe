"""Ranks: one file each, and one clock and one trace on request."""

import subprocess
import sys

import pytest

from tests.support import perfetto, tools
from tests.support.programs import run_cli, run_python, write_program
from tests.support.traces import assert_no_orphans, only, read_spans

RANKS = 3
JOB = """
    import time
    from mpi4py import MPI
    import otelprof.mpi
    from otelprof import ProfilingRegion, TracingSession

    rank, real = MPI.COMM_WORLD.Get_rank(), time.time_ns
    time.time_ns = lambda: real() + rank * 3600 * 10**9  # as on hosts whose clocks disagree
    {session}
    {align}
    with ProfilingRegion("solve"):
        MPI.COMM_WORLD.Barrier()
"""


def mpirun(folder, *launcher, session='TracingSession("run.otlp", enabled=True)', align=""):
    program = write_program(folder, JOB.format(session=session, align=align))
    command = [*tools.mpirun(RANKS), sys.executable, *launcher, program]
    subprocess.run(command, cwd=folder, check=True, timeout=240)
    return [read_spans(folder / f"run.{rank}.otlp") for rank in range(RANKS)]


def test_aligned_ranks_share_a_clock_and_a_trace_and_merge(tmp_path):
    by_rank = mpirun(tmp_path, align="otelprof.mpi.align()")
    spans = [span for spans in by_rank for span in spans]
    solves = [only(spans, "solve") for spans in by_rank]
    assert [solve.resource["otelprof.rank"] for solve in solves] == list(range(RANKS))
    assert {solve.resource["otelprof.world_size"] for solve in solves} == {RANKS}
    assert len({span.trace_id for span in spans}) == 1
    assert_no_orphans(spans)
    assert max(abs(solve.end_time_unix_nano - solves[0].end_time_unix_nano) for solve in solves) < 60e9
    assert round(only(by_rank[2], "mpi.align").attributes["otelprof.clock_shift_ns"] / 3600e9) == -2

    run_cli(tmp_path, "convert", *sorted(tmp_path.glob("run.*.otlp")), "-o", "run.pftrace")
    sql = "select process_name from thread_slice where name = 'solve' order by 1"
    [rows] = perfetto.query(tmp_path / "run.pftrace", f"include perfetto module slices.with_context; {sql}")
    assert all(f"rank {rank}" in row["process_name"] for rank, row in zip(range(RANKS), rows, strict=True))


def test_without_the_call_no_time_is_changed(tmp_path):
    solves = [only(spans, "solve") for spans in mpirun(tmp_path)]
    assert round((solves[2].start_time_unix_nano - solves[0].start_time_unix_nano) / 3600e9) == 2
    assert len({solve.trace_id for solve in solves}) == RANKS


def test_otelprof_run_under_mpirun(tmp_path):
    by_rank = mpirun(tmp_path, "-m", "otelprof", "run", "-o", "run.otlp", session="")
    assert [only(spans, "solve").resource["otelprof.rank"] for spans in by_rank] == list(range(RANKS))


@pytest.mark.parametrize(
    "variables",
    [
        {"PMI_RANK": "2", "PMI_SIZE": "4"},
        {"SLURM_PROCID": "2", "SLURM_NTASKS": "4"},
        {"RANK": "2", "WORLD_SIZE": "4", "SLURM_PROCID": "0", "SLURM_NTASKS": "1"},
    ],
    ids=["mpich", "slurm", "torchrun in slurm"],
)
def test_other_launchers(tmp_path, variables):
    source = """
        from otelprof import ProfilingRegion, TracingSession
        with TracingSession("run.otlp", enabled=True), ProfilingRegion("solve"):
            pass
    """
    run_python(tmp_path, source, env=variables)
    [span] = read_spans(tmp_path / "run.2.otlp")
    assert (span.resource["otelprof.rank"], span.resource["otelprof.world_size"]) == (2, 4)
