"""otelprof run: starts a program as the child of a session, and passes on its signals and its exit status."""

import os
import resource
import shutil
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from otelprof._errors import OtelprofError
from otelprof.cli import _launcher, _traces

if TYPE_CHECKING:
    from otelprof.session import TracingSession

# What follows the script's name is the script's.
CONTEXT_SETTINGS = {"allow_interspersed_args": False, "ignore_unknown_options": True}

DEFAULT_OUTPUT = "otelprof.otlp"
_FORWARDED = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP, signal.SIGCHLD}
_STOPPING = {signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU}
_OF_HANG_UP = {signal.SIGHUP, signal.SIGCONT}
_OF_TERMINAL = {signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH, *_STOPPING, *_OF_HANG_UP}
_FILTERS = ("regions", "exclude", "groups", "paused")
_MOST_SPANS_TO_ADD_UP = 1_000_000  # more would hold up the command's end


def command(
    program: Annotated[
        list[str], typer.Argument(metavar="SCRIPT | -m MODULE | -- COMMAND [ARGUMENTS]...", show_default=False)
    ],
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help=f"The trace. Default: OTELPROF_OUTPUT; a collector, if a variable names one; else {DEFAULT_OUTPUT}.",
        ),
    ] = None,
    functions: Annotated[
        str | None,
        typer.Option(
            metavar="GLOBS",
            help="Functions whose calls are regions, as in 'mypkg.*'; or '.' for your own code and the library calls "
            "that it makes. Default: OTELPROF_FUNCTIONS.",
        ),
    ] = None,
    sources: Annotated[
        str | None,
        typer.Option(metavar="LIST", help="Other tools' regions to bring in: kokkos. Default: OTELPROF_SOURCES."),
    ] = None,
) -> None:
    """Profile a program and its children, with no session in its code: Python, or any that includes otelprof.h."""
    from otelprof.session import TracingSession

    if not hasattr(signal, "sigwaitinfo"):
        raise OtelprofError("`otelprof run` needs Linux; elsewhere, open a TracingSession in the program")
    name, executable, words = _find_program(program)
    os.environ.setdefault("OTELPROF_AUTOSTART", "1")
    if is_launcher := name == _launcher.NAME:
        name = _launcher.take_on_options(program[1:])
    has_destination = any(
        os.environ.get(variable)
        for variable in ("OTELPROF_OUTPUT", "OTEL_EXPORTER_OTLP_ENDPOINT", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
    )
    has_name = os.environ.get("OTEL_SERVICE_NAME") or "service.name=" in os.environ.get("OTEL_RESOURCE_ATTRIBUTES", "")
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # if it were ignored, the program's exit would go unseen
    # Blocked before any thread starts, so that they all come to the wait below.
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {*_FORWARDED, signal.SIGCHLD})
    # This process is the survivor that adopts the program's spool, however the program ends.
    with TracingSession(
        output or (None if has_destination else DEFAULT_OUTPUT),
        enabled=True,
        service_name=None if has_name else name,
        functions=functions,
        sources=sources,
    ) as session:
        status = _wait(_spawn(executable, words, mask))
    _say_where(session, functions, sources, is_launcher=is_launcher)
    _exit_like(status)


def _say_where(session: "TracingSession", functions: str | None, sources: str | None, *, is_launcher: bool) -> None:
    from otelprof.offline._text import plural
    from otelprof.settings import resolve

    sinks = session.stats().sinks
    if session.filename and sinks["file"].recorded:
        _say(f"wrote {plural(sinks['file'].exported, 'span')} to {session.filename}")
        if (patterns := resolve(functions=functions).functions) and sinks["file"].exported <= _MOST_SPANS_TO_ADD_UP:
            from otelprof.cli import _slowest

            for line in _slowest.describe(session.filename, patterns):
                _say(line)
    elif "otlp" in sinks and sinks["otlp"].recorded:
        _say(
            f"sent {plural(sinks['otlp'].exported, 'span')} to the collector; for a file, put -o FILE before the script"
        )
    elif sinks:
        cause = _why_nothing(session, functions, sources, is_launcher=is_launcher)
        _say(f"no span reached {session.filename or 'the collector'}; {cause}")


def _why_nothing(session: "TracingSession", functions: str | None, sources: str | None, *, is_launcher: bool) -> str:
    """Names the variables that may have left every region out. With none, the program may have no regions."""
    from otelprof.settings import resolve

    settings, filtered = resolve(functions=functions, sources=sources), session.stats().filtered_by_cause
    # These two are counted, so they are certain. The other filters leave no trace.
    causes = {"threshold": settings.origins.get("threshold"), "sampling": "OTEL_TRACES_SAMPLER"}
    if certain := [variable for cause, variable in causes.items() if filtered.get(cause) and variable]:
        return f"every region was left out by {_with_values(certain)}; change or unset that"
    if likely := [settings.origins[name] for name in _FILTERS if getattr(settings, name)]:
        return f"no region got past {_with_values(likely)}; change or unset that"
    if "kokkos" in settings.sources:
        return "check that the program uses Kokkos, built with Kokkos_ENABLE_LIBDL, and gives it no other tool"
    if "." in settings.functions:
        return "'.' matches no installed code; name its package too, as in --functions '.,mypkg.*'"
    if settings.functions:
        return (
            f"no function that was called matches {','.join(settings.functions)!r}. A glob covers the module and the "
            "qualified name, as in 'mypkg.*' or '*.Model.fit'; for your own code, use --functions ."
        )
    if is_launcher:
        return _launcher.IF_NO_SPANS
    return (
        "to time your own functions and the library calls that they make, use `otelprof run --functions . SCRIPT`. Or "
        "mark the code with otelprof.ProfilingRegion or otelprof.h, name the regions' groups, if any, in "
        "OTELPROF_GROUPS, and give the program's own TracingSession, if any, no filename"
    )


def _with_values(variables: list[str]) -> str:
    return " and ".join(f"{variable}={os.environ.get(variable, '')!r}" for variable in variables)


def _say(message: str) -> None:
    _traces.tell(f"otelprof: {message}")


def _find_program(program: list[str]) -> tuple[str, str, list[str]]:
    """Returns its name as a service, the file to execute, and that file's arguments."""
    first = program[0]
    if first.startswith("-m"):
        if module := first[2:] or "".join(program[1:2]):
            return module, sys.executable, [sys.executable, *program]
        raise OtelprofError("-m needs a module's name")
    if _is_python(Path(first)):
        return Path(first).stem, sys.executable, [sys.executable, *program]
    if not (executable := shutil.which(first) or shutil.which(os.path.abspath(first))):  # noqa: PTH100
        if first == _launcher.NAME:
            raise OtelprofError(_launcher.IF_MISSING)
        cause = "is not executable" if Path(first).is_file() else "is not a file, nor a command on PATH"
        raise OtelprofError(f"{first} {cause}; give a Python script, -m and a module, or -- and a command")
    return Path(first).name, executable, program


def _is_python(path: Path) -> bool:
    """Anything that exists is, unless it begins as a compiled program or another language's script does."""
    if not path.is_file():
        return path.exists() and (not path.is_dir() or (path / "__main__.py").exists())
    with suppress(PermissionError), path.open("rb") as file:
        line = file.readline(256)
        is_foreign_script = line.startswith(b"#!") and b"python" not in line and path.suffix != ".py"
        return not (line.startswith(b"\x7fELF") or is_foreign_script)
    return False


def _spawn(executable: str, words: list[str], mask: Iterable[int]) -> int:
    try:
        return os.posix_spawn(
            executable, words, os.environ, setsigmask=mask, setsigdef=(signal.SIGPIPE, signal.SIGXFSZ)
        )
    except OSError as error:
        raise OtelprofError(f"cannot run {executable}: {error.strerror}") from None


def _wait(child: int) -> int:
    """Passes signals on to the child until it ends, and returns its exit status."""
    while True:
        pid, status = os.waitpid(child, os.WNOHANG)
        if pid:
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {signal.SIGTSTP})  # converting the trace can take a while
            return os.waitstatus_to_exitcode(status)
        sent = signal.sigwaitinfo({*_FORWARDED, signal.SIGCHLD})
        if sent.si_signo in _FORWARDED and _is_to_pass_on(sent, child):
            os.kill(child, sent.si_signo)
        if sent.si_signo in _STOPPING and signal.SIGCONT not in signal.sigpending():
            # The shell watches this process, so it must stop too.
            signal.raise_signal(sent.si_signo)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {sent.si_signo})
            signal.pthread_sigmask(signal.SIG_BLOCK, {sent.si_signo})


def _is_to_pass_on(sent: "signal.struct_siginfo", child: int) -> bool:
    """Returns whether the signal is meant for the program, and does not reach it by itself."""
    if sent.si_code <= 0:  # sent by a process; a SIGPIPE or SIGXFSZ counts as sent by its victim
        return sent.si_pid not in (child, os.getpid())
    if sent.si_signo not in _OF_TERMINAL:
        return sent.si_signo == signal.SIGALRM  # set before exec; the kernel's others are about this process alone
    # A terminal signals a whole process group, except that only its session's leader hears of a hang-up.
    return os.getpgid(child) != os.getpgrp() or (sent.si_signo in _OF_HANG_UP and os.getsid(0) == os.getpid())


def _exit_like(status: int) -> None:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        if -status != signal.SIGKILL:
            signal.signal(-status, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, {-status})
        signal.raise_signal(-status)
    raise typer.Exit(status)
