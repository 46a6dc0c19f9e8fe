"""A run's `.otlp` file: making it, joining it, and the fields that do not come from the ring."""

import errno
import os
from pathlib import Path

from otelprof._run.plan import Plan
from otelprof._spool.constants import COUNTERS_FIELD
from otelprof._spool.messages import Message
from otelprof._version import VERSION

FORMAT_VERSION = 1
BATCH, HEADER, COUNTERS, LOSS, KERNEL_EVENTS = 1, 1001, COUNTERS_FIELD, 1003, 1004  # the top-level fields
_HEADER_TAG = Message().message(HEADER, b"").encode().removesuffix(b"\0")


def otlp_path(output: str) -> Path:
    """Formats that need the whole run are written as `.otlp` beside the output, and converted at the end."""
    return Path(f"{output}.otlp" if needs_conversion(output) else output)


def needs_conversion(output: str) -> bool:
    return not output.lower().endswith(".otlp")


def check_writable(output: str) -> None:
    """Raises OSError, and changes nothing. A full disk is no error here: space may come back."""
    for path in {Path(output), otlp_path(output)}:
        existed = os.path.lexists(path)
        try:
            os.close(os.open(path, os.O_RDWR | os.O_CREAT | os.O_NONBLOCK, 0o666))
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                raise
        if not existed:
            path.unlink(missing_ok=True)


def create(output: str, run_id: str, *, is_in_use: bool = False) -> None:
    """Starts the file afresh. `is_in_use`: an earlier run's processes have it open, and must not write to ours."""
    if needs_conversion(output) and Path(output).is_file():
        Path(output).resolve().unlink()  # so that a crash cannot leave an old trace that looks like this run's
    path = otlp_path(output).resolve()
    if is_in_use and path.is_file():
        path.unlink()
    path.write_bytes(header(run_id))


def open_ours(plan: Plan, flags: int) -> int:
    """Raises FileNotFoundError if the file is gone, or has become another run's."""
    path = otlp_path(plan.output or "")
    fd = os.open(path, flags)
    try:
        if os.fstat(fd).st_size and not _starts_as_ours(os.pread(fd, 256, 0), plan.id):
            raise FileNotFoundError(errno.ENOENT, "It was replaced by another file", str(path))
    except OSError:
        os.close(fd)
        raise
    return fd


def is_intact(plan: Plan) -> bool:
    try:
        os.close(open_ours(plan, os.O_RDONLY))
    except OSError:
        return False
    return True


def inode_of(plan: Plan) -> int | None:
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
    return Message().message(number, content).encode()


def header(run_id: str = "") -> bytes:
    return record(HEADER, Message().integer(1, FORMAT_VERSION).text(2, f"otelprof {VERSION}").text(3, run_id).encode())


def loss(resource: bytes, time_ns: int, count: int, reason: str, sink: str, item: str = "spans") -> bytes:
    fields = Message().message(1, resource).fixed64(2, time_ns).integer(3, count % 2**64)
    return record(LOSS, fields.text(4, reason).text(5, sink).text(6, item).encode())


def _starts_as_ours(start: bytes, run_id: str) -> bool:
    return start.startswith(_HEADER_TAG) and run_id.encode() in start
