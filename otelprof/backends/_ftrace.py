"""Markers in the kernel's trace buffer, in the atrace form that Perfetto reads."""

import itertools
import os
import posix  # eventlet patches `os.write`
import sys
from pathlib import Path

from otelprof import _notices
from otelprof._guest import forks
from otelprof._guest.descriptors import Descriptor
from otelprof.backends._protocol import Backend, BackendUnavailable, Range

_USUAL_PATHS = ("/sys/kernel/tracing/trace_marker", "/sys/kernel/debug/tracing/trace_marker")
# Some kernels cut a marker at 1024 bytes, which would cost it the number after the name.
_MAX_NAME_BYTES = 900
_FLAGS = os.O_WRONLY | os.O_APPEND
_WITHOUT_SEPARATORS = {ord("|"): "¦", **dict.fromkeys(range(32), " ")}


class FtraceMarkers(Backend):
    """The back end that writes each range and counter to `trace_marker`."""

    def __init__(self, path: str | None) -> None:
        if sys.platform != "linux":
            raise BackendUnavailable(f"trace markers need Linux, and this is {sys.platform}; take it out of `backends`")
        paths = [path] if path else _USUAL_PATHS
        if not (writable := [candidate for candidate in paths if os.access(candidate, os.W_OK)]):
            raise BackendUnavailable(
                f"{paths[0]} is missing or cannot be written. As root, `mount -t tracefs tracefs /sys/kernel/tracing` "
                "and let this user write to trace_marker; or name a trace_marker file in OTELPROF_TRACE_MARKER"
            )
        self._path = Path(writable[0]).absolute()
        self._pid = os.getpid()
        self._cookies = itertools.count(1)

    def init_profile(self) -> None:
        self._file = Descriptor.open(self._path, _FLAGS)
        self._file.reopen_from(self._path, _FLAGS)
        self._generation: int | None = forks.count()  # while it should be open

    def finalize_profile(self) -> None:
        self._generation = None
        self._file.close()

    def push_range(self, region: Range, /) -> None:
        self._write(b"B|%d|%b\n" % (self._pid, _field(region.name)))

    def pop_range(self) -> None:
        self._write(b"E|%d\n" % self._pid)

    def start_range(self, region: Range, /) -> bytes:
        fields = b"%d|%b|%d\n" % (self._pid, _field(region.name), next(self._cookies))
        self._write(b"S|" + fields)
        return fields

    def end_range(self, token: bytes, /) -> None:
        self._write(b"F|" + token)

    def counter(self, name: str, value: int | float, /) -> None:
        """Writes the value as a 64-bit integer, since Perfetto rejects any other."""
        whole = round(value) if -(2**63) <= value < 2**63 else None
        if whole is not None:
            self._write(b"C|%d|%b|%d\n" % (self._pid, _field(name), whole))
        if whole != value:
            fate = "left out" if whole is None else "rounded"
            _notices.warn(
                f"ftrace markers hold 64-bit integers, so samples such as {name[:80]!r} = {value} are {fate} there; "
                "scale them to suit. The session's own output keeps them exactly",
                key=("marker", fate),
            )

    def _write(self, marker: bytes) -> None:
        try:
            posix.write(self._file.fileno(), marker)
        except OSError:
            # The kernel refuses markers while nobody is recording, and a recording may begin at any time.
            if not self._file.is_open and self._generation == forks.count():
                raise BackendUnavailable(
                    f"the program closed {self._path}, which cannot be opened again; "
                    "close descriptors before the session starts"
                ) from None


def _field(name: str) -> bytes:
    encoded = name.translate(_WITHOUT_SEPARATORS).encode() or b" "
    return encoded if len(encoded) <= _MAX_NAME_BYTES else encoded[:_MAX_NAME_BYTES].decode(errors="ignore").encode()
