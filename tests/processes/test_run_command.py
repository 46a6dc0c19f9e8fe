"""`otelprof run`: the signals that it passes on, and what it says when nothing was recorded."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.programs import run_cli, until, write_program

STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
# Prints each signal that it gets. Signals are taken one by one, so a doubled one is printed twice.
LISTENER = """
    import os, signal, sys
    if "own group" in sys.argv:
        os.setpgid(0, 0)
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    print(os.getpid(), flush=True)
    while (sent := signal.sigtimedwait(signal.valid_signals(), 60)) and sent.si_signo != signal.SIGRTMAX:
        print(sent.si_signo, flush=True)
"""
# Each of these becomes the command that follows it.
AS_A_JOB = "import os, sys; os.setpgid(0, 0); os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
ON_A_TERMINAL = (
    "import fcntl, os, sys, termios; os.setsid(); fcntl.ioctl(0, termios.TIOCSCTTY, 0); "
    "os.execv(sys.executable, [sys.executable, *sys.argv[1:]])"
)


@contextmanager
def listening(folder, prelude, *args, stdin=subprocess.DEVNULL):
    program = write_program(folder, LISTENER)
    command = [sys.executable, "-c", prelude, "-m", "otelprof", "run", "-o", "run.otlp", program, *args]
    with subprocess.Popen(command, cwd=folder, stdin=stdin, stdout=subprocess.PIPE, text=True) as process:
        child = int(process.stdout.readline())
        try:
            yield process
            process.send_signal(signal.SIGRTMAX)
            assert process.stdout.read() == "" and process.wait(60) == 0
        finally:
            if process.poll() is None:
                os.kill(child, signal.SIGKILL)
                process.kill()


def heard(process):
    return int(process.stdout.readline())


def test_every_signal_that_can_be_caught_is_passed_on_once(tmp_path):
    others = {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD, signal.SIGRTMAX, *STOPPING}
    with listening(tmp_path, AS_A_JOB) as process:
        for number in sorted(signal.valid_signals() - others):
            process.send_signal(number)
            assert heard(process) == number


def test_a_request_to_stop_is_passed_on_and_obeyed(tmp_path):
    with listening(tmp_path, AS_A_JOB) as process:
        for number in STOPPING:
            process.send_signal(number)
            assert heard(process) == number
            until(lambda: Path(f"/proc/{process.pid}/stat").read_text().rpartition(") ")[2].startswith("T"))
            process.send_signal(signal.SIGCONT)
            assert heard(process) == signal.SIGCONT


@pytest.mark.parametrize("where", ["same group", "own group"])
def test_the_terminals_signals_arrive_once(tmp_path, where):
    keyboard, terminal = os.openpty()
    with listening(tmp_path, ON_A_TERMINAL, where, stdin=terminal) as process:
        os.close(terminal)
        for key, number in [(b"\x03", signal.SIGINT), (b"\x1c", signal.SIGQUIT)] * 10:
            os.write(keyboard, key)
            assert heard(process) == number
        os.close(keyboard)
        assert {heard(process), heard(process)} == {signal.SIGHUP, signal.SIGCONT}


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("NRN_PROFILE_REGIONS", "other"),
        ("OTELPROF_EXCLUDE", "*"),
        ("TPETRA_TIMING", "OFF"),
        ("OTELPROF_PAUSED", "1"),
        ("SHAM_PROF_EVENT_RECORD_THRES", "1000"),
        ("OTEL_TRACES_SAMPLER", "always_off"),
    ],
)
def test_a_filter_that_leaves_nothing_is_named(tmp_path, variable, value):
    group = "comm" if variable == "TPETRA_TIMING" else None
    write_program(tmp_path, f"import otelprof\notelprof.ProfilingRegion('solve', {group!r}).start().end()")
    said = run_cli(tmp_path, "run", "-o", "run.otlp", "program.py", env={variable: value}).stderr
    assert f"{variable}={value!r}" in said and "mark the code" not in said


def test_with_no_filter_the_advice_is_to_mark_the_code(tmp_path):
    write_program(tmp_path, "")
    said = run_cli(tmp_path, "run", "-o", "run.otlp", "program.py", env={"OTELPROF_THRESHOLD": "soon"}).stderr
    assert "mark the code" in said and said.count("OTELPROF_THRESHOLD must be") == 1
