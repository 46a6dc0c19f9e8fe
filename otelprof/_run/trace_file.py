"""A run's `.otlp` file: making it, joining it, and the fields that do not come from the ring."""

import errno
import fcntl
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from otelprof._guest import threads
from otelprof._guest.descriptors import Descriptor
from otelprof._run.directory import OUT_OF_DESCRIPTORS
from otelprof._run.locks import try_flock
from otelprof._run.plan import Plan
from otelprof._spool.constants import COUNTERS_FIELD
from otelprof._spool.messages import Message
from otelprof._version import VERSION

FORMAT_VERSION = 1
BATCH, HEADER, COUNTERS, LOSS, KERNEL_EVENTS = 1, 1001, COUNTERS_FIELD, 1003, 1004  # the top-level fields
CALLS_LEFT_OUT = 1007
_HEADER_TAG = Message().message(HEADER, b"").encode().removesuffix(b"\0")
_APPENDING = os.O_RDWR | os.O_APPEND | os.O_NONBLOCK
_APPEND_SECONDS = 0.25


def otlp_path(output: str) -> Path:
    """Returns the `.otlp` file that a run appends to: the output, or one beside it to convert at the end."""
    return Path(f"{output}.otlp" if needs_conversion(output) else output)


def needs_conversion(output: str) -> bool:
    """Returns whether the output's format needs the whole run, and so is made at the end."""
    return not output.lower().endswith(".otlp")


def check_writable(output: str) -> None:
    """Raises OSError if the output cannot be written. A full disk is no error here: space may come back."""
    for path in {Path(output), otlp_path(output)}:
        try:
            try:
                os.close(os.open(path, os.O_RDWR | os.O_NONBLOCK))
            except FileNotFoundError:
                # Under another name, since another process of the run may be making the file just now.
                tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise OSError(error.errno, error.strerror, str(path)) from None


def create(output: str, run_id: str) -> None:
    """Starts the file afresh, between the appends of any other run that has it open. That run then stops writing."""
    if needs_conversion(output):
        _unlink_file(Path(output))  # so that a crash cannot leave an old trace that looks like this run's
    with Descriptor.open(otlp_path(output), _APPENDING | os.O_CREAT, 0o666) as file:
        with suppress(OSError):
            threads.wait_until(lambda: try_flock(file, fcntl.LOCK_EX), _APPEND_SECONDS)
        if os.fstat(file.fileno()).st_size:
            os.ftruncate(file.fileno(), 0)
        os.write(file.fileno(), header(run_id))


def remove(output: str) -> None:
    """Removes the output's `.otlp` file."""
    _unlink_file(otlp_path(output))


def remove_if_converted(plan: Plan) -> None:
    """Removes the `.otlp` file from which the output was made, unless kernel events are only in there."""
    if plan.output and needs_conversion(plan.output) and is_intact(plan) and not lacks_kernel_events(plan):
        otlp_path(plan.output).unlink()


def lacks_kernel_events(plan: Plan) -> bool:
    """Returns whether the run has kernel events that its output's format cannot hold."""
    return bool(plan.settings.kernel and plan.output and plan.output.lower().endswith((".json", ".jsonl")))


def open_for_appending(plan: Plan) -> Descriptor:
    """Opens the run's file. Raises FileNotFoundError if it is gone, or has become another run's."""
    file = _open_ours(plan, _APPENDING)
    file.reopen_from(otlp_path(plan.output or ""), _APPENDING)
    return file


def is_intact(plan: Plan) -> bool:
    """Returns whether the `.otlp` file is there, and is still this run's."""
    try:
        _open_ours(plan, os.O_RDONLY | os.O_NONBLOCK).close()
    except OSError as error:
        if error.errno in OUT_OF_DESCRIPTORS:
            raise
        return False
    return True


def inode_of(plan: Plan) -> int | None:
    """Returns the inode of whatever file has the run's path now, or None."""
    try:
        return otlp_path(plan.output).stat().st_ino if plan.output else None
    except OSError:
        return None


def is_unconverted(plan: Plan) -> bool:
    """Whether the `.otlp` file holds more than the output that is made from it."""
    if not (plan.output and needs_conversion(plan.output) and is_intact(plan)):
        return False
    output = Path(plan.output)
    return not output.exists() or output.stat().st_mtime_ns < otlp_path(plan.output).stat().st_mtime_ns


def record(number: int, content: bytes) -> bytes:
    """Encodes a top-level field."""
    return Message().message(number, content).encode()


def header(run_id: str = "") -> bytes:
    """Encodes the Header, with which a file begins."""
    return record(HEADER, Message().integer(1, FORMAT_VERSION).text(2, f"otelprof {VERSION}").text(3, run_id).encode())


def loss(resource: bytes, time_ns: int, count: int, reason: str, sink: str, item: str = "spans") -> bytes:
    """Encodes a Loss, as docs/file-format.md describes it."""
    fields = Message().message(1, resource).fixed64(2, time_ns).integer(3, count % 2**64)
    return record(LOSS, fields.text(4, reason).text(5, sink).text(6, item).encode())


def calls_left_out(name: str, calls: int, total_ns: int) -> bytes:
    """Encodes the calls of a matched function that got no span."""
    return record(
        CALLS_LEFT_OUT, Message().text(1, name).integer(2, calls % 2**64).integer(3, total_ns % 2**64).encode()
    )


def _open_ours(plan: Plan, flags: int) -> Descriptor:
    path = otlp_path(plan.output or "")
    file = Descriptor.open(path, flags)
    if os.fstat(file.fileno()).st_size:
        start = os.pread(file.fileno(), 256, 0)
        if not (start.startswith(_HEADER_TAG) and plan.id.encode() in start):
            file.close()
            raise FileNotFoundError(errno.ENOENT, "It was replaced by another file", str(path))
    return file


def _unlink_file(path: Path) -> None:
    """Follows a link, and spares a device."""
    if path.is_file():
        path.resolve().unlink(missing_ok=True)
