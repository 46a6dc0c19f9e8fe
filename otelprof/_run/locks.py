"""File locks that last as long as their process, whatever descriptors it closes, and that no child inherits."""

import fcntl
from contextlib import suppress

from otelprof._guest import threads
from otelprof._guest.descriptors import Descriptor


class FileLock:
    """An flock on a descriptor that was opened for the purpose, and that it takes over."""

    def __init__(self, file: Descriptor) -> None:
        self._file = file

    def __enter__(self) -> "FileLock":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def take(self, patience: float = 0) -> bool:
        """Takes the lock, waiting up to `patience` seconds. Returns whether it has it."""
        if is_taken := threads.wait_until(lambda: try_flock(self._file, fcntl.LOCK_EX), patience):
            self._file.pin()
        return is_taken

    def is_held_elsewhere(self) -> bool:
        """Asks by a shared lock, so that two who ask do not see each other. That lasts until `close`."""
        return not try_flock(self._file, fcntl.LOCK_SH)

    def close(self) -> None:
        """Lets go of the lock, and closes the descriptor."""
        with suppress(OSError):
            fcntl.flock(self._file, fcntl.LOCK_UN)  # a child that is being forked may have a copy of the descriptor
        self._file.close()


def try_flock(file: Descriptor, mode: int) -> bool:
    """Takes an flock without waiting. Returns whether it could."""
    try:
        fcntl.flock(file, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
