import os
import resource
import signal
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from otelprof._errors import OtelprofError

if TYPE_CHECKING:
    from otelprof.session import TracingSession

# What follows the script's name is the script's.
CONTEXT_SETTINGS = {"allow_interspersed_args": False, "ignore_unknown_options": True}

DEFAULT_OUTPUT = "otelprof.otlp"
_FORWARDED = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM, signal.SIGUSR1, signal.SIGUSR2}


def command(
    program: Annotated[list[str], typer.Argument(metavar="SCRIPT | -m MODULE [ARGUMENTS]...", show_default=False)],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help=f"The trace. Default: OTELPROF_OUTPUT; a collector, if a variable names one; else {DEFAULT_OUTPUT}.",
        ),
    ] = None,
) -> None:
    """Profile a Python program and its children, with no session in its code."""
    from otelprof.session import TracingSession

    if not hasattr(signal, "sigwaitinfo"):
        raise OtelprofError("`otelprof run` needs Linux; elsewhere, open a TracingSession in the program")
    name = _name_of(program)
    has_destination = any(
        os.environ.get(variable)
        for variable in ("OTELPROF_OUTPUT", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    )
    has_name = os.environ.get("OTEL_SERVICE_NAME") or "service.name=" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    # Blocked before any thread starts, so that they all come to the wait below.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})
    # This process is the survivor that adopts the program's spool, however the program ends.
    with TracingSession(
        output or (None if has_destination else DEFAULT_OUTPUT), enabled=True, service_name=None if has_name else name
    ) as session:
        status = _wait(
            os.posix_spawn(
                sys.executable,
                [sys.executable, *program],
                os.environ,
                setsigmask=mask,
                setsigdef=(signal.SIGPIPE, signal.SIGXFSZ),
            )
        )
    _say_where(session)
    _exit_like(status)


def _say_where(session: "TracingSession") -> None:
    from otelprof.offline._text import plural

    sinks = session.stats().sinks
    if session.filename and sinks["file"].recorded:
        _say(f"wrote {plural(sinks['file'].exported, 'span')} to {session.filename}")
    elif "otlp" in sinks and sinks["otlp"].recorded:
        _say(
            f"sent {plural(sinks['otlp'].exported, 'span')} to the collector; for a file, put -o FILE before the script"
        )
    elif sinks:
        _say(
            f"no span reached {session.filename or 'the collector'}; mark the code with otelprof.ProfilingRegion, "
            "and give its own TracingSession, if any, no filename"
        )


def _say(message: str) -> None:
    print(f"otelprof: {message}", file=sys.stderr)


def _name_of(program: list[str]) -> str:
    if program[0].startswith("-m"):
        if module := program[0][2:] or "".join(program[1:2]):
            return module
        raise OtelprofError("-m needs a module's name")
    if not Path(program[0]).exists():
        raise OtelprofError(
            f"{program[0]} is not a file; give a Python script (with no `python` before it), or -m and a module"
        )
    return Path(program[0]).stem


def _wait(child: int) -> int:
    while True:
        pid, status = os.waitpid(child, os.WNOHANG)
        if pid:
            return os.waitstatus_to_exitcode(status)
        sent = signal.sigwaitinfo({*_FORWARDED, signal.SIGCHLD})
        # The terminal's signals have no sender, and reach the child by themselves.
        if sent.si_signo in _FORWARDED and sent.si_code <= 0 and sent.si_pid != child:
            os.kill(child, sent.si_signo)


def _exit_like(status: int) -> None:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        signal.raise_signal(-status)
    raise typer.Exit(status)
