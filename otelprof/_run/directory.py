"""Where spools are kept: a private folder for each user, in shared memory if there is any."""

import errno
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from otelprof import _notices
from otelprof._spool.spool import has_space_to_spare

SHARED_MEMORY = "/dev/shm"
OUT_OF_DESCRIPTORS = (errno.EMFILE, errno.ENFILE)
_LEAST_USEFUL_BYTES = 1 << 20


def candidates(spool_dir: str | None) -> Iterator[Path]:
    """The folders to try, best first."""
    name = f"otelprof-{os.geteuid()}"
    if spool_dir:
        yield Path(spool_dir).absolute() / name
    yield Path(SHARED_MEMORY, name)
    try:
        yield Path(tempfile.gettempdir(), name)
    except FileNotFoundError:  # nowhere can be written
        return


def roots_in_use(spool_dir: str | None) -> Iterator[Path]:
    """Where to look for runs: in the folder that was named, if it has ever been used; else in the default ones."""
    for root in candidates(spool_dir):
        try:
            check_private(root)
        except OSError:
            continue
        yield root
        if spool_dir and root.parent == Path(spool_dir).absolute():
            return


def prepare(root: Path) -> None:
    """Makes the folder, or raises OSError with the reason why spools cannot go there."""
    root.mkdir(mode=0o700, parents=not root.is_relative_to(SHARED_MEMORY), exist_ok=True)
    check_private(root)
    if not os.access(root, os.W_OK):
        raise OSError(errno.EROFS, "It cannot be written", str(root))
    if not has_space_to_spare(root, _LEAST_USEFUL_BYTES):
        raise OSError(errno.ENOSPC, "Its file system is too full", str(root))


def check_private(root: Path) -> None:
    """Raises PermissionError unless it is a real folder that only this user can enter."""
    status = root.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError(errno.EACCES, "It is not a folder of this user's with mode 0700", str(root))


def choose(spool_dir: str | None) -> Path | None:
    """The first folder that can be used, with one message if the user would expect another."""
    refusals = []
    for root in candidates(spool_dir):
        try:
            prepare(root)
        except OSError as error:
            if error.errno in OUT_OF_DESCRIPTORS:
                raise
            refusals.append(f"{root} ({error.strerror})")
            continue
        if refusals and (spool_dir or Path(SHARED_MEMORY).exists()):
            _notices.report(
                f"spools cannot go in {refusals[0]}, so they go in {root}; set OTELPROF_SPOOL_DIR to choose a folder"
            )
        return root
    report_anonymous(" or ".join(refusals))
    return None


def report_if_out_of_descriptors(error: BaseException) -> bool:
    """Tells the user if the error means that no descriptor is left. Returns whether it does."""
    if is_the_cause := getattr(error, "errno", None) in OUT_OF_DESCRIPTORS:
        _notices.report(
            "this process has no file descriptors left; close some, or raise `ulimit -n`. Until then a new session "
            "records nothing, and an open one counts only its own spans and leaves its end to `otelprof recover`"
        )
    return is_the_cause


def report_anonymous(cause: str) -> None:
    """Tells the user that spans are buffered in memory that a crash would lose."""
    _notices.report(
        f"spools cannot go in {cause}, so spans are buffered in this process's own memory, where a crash would lose "
        "them and metrics cover only this process; set OTELPROF_SPOOL_DIR to a folder that has room",
        key="anonymous",
    )
