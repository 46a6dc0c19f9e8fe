"""What goes wrong with perf events and ftrace, on Linux and off it."""

import sys

from otelprof._errors import OtelprofError


class PerfError(OtelprofError, RuntimeError):
    """Events cannot be measured as asked. The message names the cause and the remedy."""


class PerfEventsError(PerfError, ValueError):
    """A list of events, or the definition of one, is wrong on any machine."""


class FtraceError(OtelprofError):
    """ftrace cannot be used here."""


def why_not_linux() -> str | None:
    """Returns the cause for a message on any other system, and None on Linux."""
    if sys.platform == "linux":
        return None
    return f"perf counters and kernel events need Linux, and this is {sys.platform}"
