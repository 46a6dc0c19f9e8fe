"""File locks that die with their process, and that a forked child lets go of."""

import fcntl
import os
import time

_held: set["FileLock"] = set()


class FileLock:
    """An flock on a descriptor of its own, which is never mapped: a mapping would keep the lock alive."""

    def __init__(self, path: str | os.PathLike[str], *, dir_fd: int | None = None, create: bool = False) -> None:
        self.fd = os.open(path, os.O_RDONLY | (os.O_CREAT if create else 0), 0o600, dir_fd=dir_fd)
        _held.add(self)

    def __enter__(self) -> "FileLock":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def take(self, *, shared: bool = False, wait: float = 0) -> bool:
        give_up = time.monotonic() + wait
        while True:
            try:
                fcntl.flock(self.fd, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
                return True
            except BlockingIOError:
                if time.monotonic() >= give_up:
                    return False
                time.sleep(0.001)

    def close(self) -> None:
        if self in _held:
            _held.remove(self)
            fcntl.flock(self.fd, fcntl.LOCK_UN)  # a child that is being forked may have a copy of the descriptor
            os.close(self.fd)


def after_fork_in_child() -> None:
    """Closes the copies without unlocking, so that the parent's death still shows."""
    while _held:
        os.close(_held.pop().fd)
