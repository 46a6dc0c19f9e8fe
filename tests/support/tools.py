"""Finding the outside programs that some tests need."""

import os
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
IS_SANITIZED = bool(os.environ.get("SANITIZED"))


def missing(what):
    """Skips the test, or fails it where every tool is meant to be installed."""
    reason = f"{what} is not installed; .ci/install-tools installs it"
    if os.environ.get("REQUIRE_TOOLS"):
        pytest.fail(reason)
    pytest.skip(reason)


def program(name):
    return shutil.which(name, path=ROOT / ".tools/bin") or shutil.which(name) or missing(name)


def mpirun(ranks):
    """The start of a command line, for ranks on this host that talk over loopback."""
    options = ["--oversubscribe", "--mca", "btl", "self,vader", "--mca", "oob_tcp_if_include", "lo", "-n", str(ranks)]
    return [program("mpirun"), *(["--allow-run-as-root"] if os.geteuid() == 0 else []), *options]
