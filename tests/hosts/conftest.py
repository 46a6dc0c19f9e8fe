import os
import signal
import subprocess
import sys
from contextlib import ExitStack, suppress

import pytest

from tests.processes.conftest import destination  # noqa: F401


@pytest.fixture
def launch(tmp_path):
    """Starts Python in a process group of its own, which is killed after the test. Stderr goes to the file `log`."""
    log = tmp_path / "log"
    log.touch()

    def kill_group(process):
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def launch(*arguments, env=None):
        process = subprocess.Popen(
            [sys.executable, *map(str, arguments)],
            cwd=tmp_path,
            env={**os.environ, **(env or {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=cleanup.enter_context(log.open("a")),
            text=True,
            start_new_session=True,
        )
        cleanup.callback(kill_group, cleanup.enter_context(process))
        return process

    with ExitStack() as cleanup:
        yield launch
    print(log.read_text(errors="replace"))  # shown if the test failed
