"""Compiling against otelprof.h, and running what comes of it."""

import os
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import otelprof
from tests.support import tools
from tests.support.programs import run_cli, run_python
from tests.support.traces import assert_each_once, read_spans

HERE = Path(__file__).parent
STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
RUN = [sys.executable, "-m", "otelprof", "run", "-o", "run.otlp", "--"]

# `sys.argv` has the library of workloads.c, and its program.
PRELUDE = """
import ctypes, os, subprocess, sys, threading, time
from otelprof import Instrumentor, ProfilingRegion, TracingSession

LIBRARY, PROGRAM = sys.argv[1:3]
c = ctypes.CDLL(LIBRARY)
callback = ctypes.CFUNCTYPE(None)

def session(name="run.otlp", **options):
    return TracingSession(name, enabled=True, close_timeout=60, **options)
"""


def compile_to(output, *arguments, compiler="gcc", include=None):
    standard = "-std=c++11" if compiler == "g++" else "-std=c99"
    command = [tools.program(compiler), standard, *STRICT, "-I", include or otelprof.get_include(), *arguments]
    done = subprocess.run([*command, "-o", output], capture_output=True, text=True, timeout=240)
    assert done.returncode == 0 and not done.stderr, done.stderr
    return output


def family(spans):
    """Each name, with its parent's: None for a root, and "?" for an orphan."""
    names = {b"": None} | {span.span_id: span.name for span in spans}
    return {(span.name, names.get(span.parent_span_id, "?")) for span in spans}


class Workloads:
    """Runs workloads.c in a folder. `said` is the last run's standard error."""

    def __init__(self, folder, library, program):
        self.folder, self.library, self.program = folder, library, program
        self.said = self.printed = ""

    def python(self, source, **options):
        done = run_python(self.folder, PRELUDE + textwrap.dedent(source), self.library, self.program, **options)
        return self._note(done)

    def run(self, *commands, **options):
        return self._note(run_cli(self.folder, *RUN[3:], self.program, *commands, **options))

    def spans(self, name="run.otlp"):
        spans = read_spans(self.folder / name)
        assert_each_once(spans)
        return spans

    @contextmanager
    def started(self, **env):
        """`otelprof run` of the program. Its `tell` returns the program's pid once the commands have been obeyed."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        with subprocess.Popen([*RUN, self.program], cwd=self.folder, env=os.environ | env, text=True, **pipes) as run:

            def tell(*commands):
                print(*commands, "pid", sep="\n", file=run.stdin, flush=True)
                return int(run.stdout.readline())

            run.tell = tell
            try:
                yield run
            finally:
                run.kill()

    def _note(self, done):
        self.said, self.printed = done.stderr, done.stdout
        assert "Traceback" not in self.said
        return self.spans() if (self.folder / "run.otlp").exists() else None
