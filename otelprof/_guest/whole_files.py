"""Reading and writing small files through a Descriptor, for threads beside which the program may close any number."""

import os
import posix  # eventlet patches `os.read` and `os.write`

from otelprof._guest.descriptors import Descriptor

_CHUNK_BYTES = 1 << 16


def read(path: str | os.PathLike[str]) -> bytes:
    """Returns a file's content."""
    return read_and_close(Descriptor.open(path, os.O_RDONLY))


def write(path: str | os.PathLike[str], data: bytes, flags: int = os.O_CREAT | os.O_TRUNC) -> None:
    """Writes a file. By default it is made if it is missing, and emptied first."""
    write_and_close(Descriptor.open(path, os.O_WRONLY | flags, 0o666), data)


def read_and_close(file: Descriptor) -> bytes:
    """Returns the rest of an open file, and closes it."""
    with file:
        return b"".join(iter(lambda: posix.read(file.fileno(), _CHUNK_BYTES), b""))


def write_and_close(file: Descriptor, data: bytes) -> None:
    """Writes everything to an open file, and closes it."""
    with file:
        while data:
            data = data[posix.write(file.fileno(), data) :]
