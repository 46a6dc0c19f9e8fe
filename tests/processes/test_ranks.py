"""Each launcher's variables, and the file names that follow from them."""

import os
import warnings

import pytest

from otelprof._run.ranks import Rank, expand, find_rank
from tests.support.programs import run_python
from tests.support.traces import read_spans

BATCH_SCRIPT = "SLURM_PROCID=0 SLURM_NTASKS=4"
SRUN = "SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_STEP_ID=1 SLURM_STEP_NUM_TASKS=2"
LAUNCHES = {
    "none": ("", None),
    "torchrun": ("RANK=2 WORLD_SIZE=4", Rank(2, 4)),
    "open mpi": ("OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 PMIX_RANK=2", Rank(2, 4)),
    "mvapich": ("MV2_COMM_WORLD_RANK=2 MV2_COMM_WORLD_SIZE=4", Rank(2, 4)),
    "hydra": ("PMI_RANK=2 PMI_SIZE=4", Rank(2, 4)),
    "pmi by port": ("PMI_ID=2", Rank(2, None)),
    "pmix": ("PMIX_RANK=0", Rank(0, None)),
    "pals": ("PALS_RANKID=3", Rank(3, None)),
    "aprun": ("ALPS_APP_PE=3", Rank(3, None)),
    "jsrun": ("JSM_NAMESPACE_RANK=2 JSM_NAMESPACE_SIZE=4 PMIX_RANK=2", Rank(2, 4)),
    "flux": ("FLUX_TASK_RANK=2 FLUX_JOB_SIZE=4", Rank(2, 4)),
    "srun": (SRUN, Rank(0, 2)),
    "srun with pmix": (f"{SRUN} PMIX_RANK=0", Rank(0, 2)),
    "srun with no size": ("SLURM_PROCID=3", Rank(3, None)),
    "batch script": (BATCH_SCRIPT, None),
    "salloc's shell": (f"{BATCH_SCRIPT} SLURM_STEP_ID=4294967290", None),
    "pmix in a batch script": (f"{BATCH_SCRIPT} PMIX_RANK=0", Rank(0, None)),
    "pmix under srun's daemons": (f"{SRUN} PMIX_RANK=5", Rank(5, None)),
    "torchrun in mpirun": ("RANK=5 WORLD_SIZE=8 OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=2", Rank(5, 8)),
    "RANK alone": ("RANK=5", Rank(5, None)),
    "RANK alone in mpirun": ("RANK=5 PMI_RANK=1 PMI_SIZE=2", Rank(1, 2)),
    "not numbers": ("RANK=major PMI_RANK=-1 PMIX_RANK=" + "9" * 5000, None),
    "past the size": ("RANK=4 WORLD_SIZE=4", None),
}


def variables(text):
    return dict(item.split("=") for item in text.split())


@pytest.fixture
def launch(monkeypatch):
    """Gives this process a launcher's variables, and no other's."""
    for text, _ in LAUNCHES.values():
        for name in variables(text):
            monkeypatch.delenv(name, raising=False)
    return lambda text: [monkeypatch.setenv(*item) for item in variables(text).items()]


@pytest.mark.parametrize(("text", "expected"), LAUNCHES.values(), ids=LAUNCHES)
def test_the_rank_comes_from_the_innermost_launcher(launch, text, expected):
    launch(text)
    assert find_rank() == expected


@pytest.mark.parametrize(
    ("text", "given", "expected"),
    [
        ("PMIX_RANK=0", "/out/run.otlp", "/out/run.0.otlp"),
        ("PALS_RANKID=3", "/out/{rank}/run.otlp", "/out/3/run.otlp"),
        ("PALS_RANKID=3", "/out/{pid}.otlp", "/out/{pid}.otlp"),
        ("PALS_RANKID=3", "/out.d/metrics", "/out.d/metrics.3"),
        ("PMI_RANK=0 PMI_SIZE=1", "/out/run.otlp", "/out/run.otlp"),
        (BATCH_SCRIPT, "/out/run.otlp", "/out/run.otlp"),
    ],
)
def test_ranks_never_share_a_file(launch, text, given, expected):
    launch(text)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert expand(given) == expected.format(pid=os.getpid())


PROGRAM = """
    from otelprof import ProfilingRegion, TracingSession
    with TracingSession("run.{rank}.otlp", enabled=True), ProfilingRegion("solve"):
        pass
"""


def test_a_rank_without_a_size_is_in_the_resource(tmp_path, launch):
    launch("PALS_RANKID=3")
    assert run_python(tmp_path, PROGRAM).stderr == ""
    [span] = read_spans(tmp_path / "run.3.otlp")
    assert span.resource["otelprof.rank"] == 3 and "otelprof.world_size" not in span.resource


def test_a_name_that_asks_for_a_rank_warns_once_if_there_is_none(tmp_path, launch):
    assert run_python(tmp_path, PROGRAM).stderr.count("no launcher gave this process a rank") == 1
    assert len(read_spans(tmp_path / "run.0.otlp")) == 1
