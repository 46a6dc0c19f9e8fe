"""For programs under test: taking over every descriptor number that is in use, and seeing whether anyone touches it."""

import os
import posix
import tempfile

CONTENT = b"the program's own"


def in_use():
    """What each descriptor above standard error is."""
    found = {}
    for name in posix.listdir("/proc/self/fd"):
        try:
            found[int(name)] = posix.readlink(f"/proc/self/fd/{name}")
        except FileNotFoundError:  # the listing's own
            continue
    return {number: target for number, target in found.items() if number > 2}


class Reused:
    """Puts a file of the program's on each number whose target has one of the `kinds` in its name.

    `how` is "dup2", which replaces each in one step, or "close", which closes them all first.
    """

    def __init__(self, *kinds, how="dup2"):
        self.numbers = [number for number, target in in_use().items() if any(kind in target for kind in kinds)]
        assert self.numbers, in_use()
        self._folder = tempfile.mkdtemp(dir=".")
        if how == "close":
            for number in self.numbers:
                posix.close(number)
        for number in self.numbers:
            opened = posix.open(f"{self._folder}/{number}", os.O_RDWR | os.O_CREAT)
            posix.write(opened, CONTENT)
            os.lseek(opened, 0, os.SEEK_SET)
            if opened != number:
                os.dup2(opened, number)
                posix.close(opened)

    def check(self):
        """Each file is still open at its number, and was neither read nor written."""
        for number in self.numbers:
            assert os.path.samestat(os.fstat(number), os.stat(f"{self._folder}/{number}"))  # noqa: PTH116
            assert (os.lseek(number, 0, os.SEEK_CUR), os.pread(number, 100, 0)) == (0, CONTENT)
