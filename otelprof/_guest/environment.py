"""Setting environment variables for a while."""

import os
from collections.abc import Mapping


class Variables:
    """Environment variables of ours, which `restore` puts back as they were, unless the program has set them since."""

    def __init__(self) -> None:
        self._earlier: dict[str, str | None] = {}
        self._ours: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self._ours)

    def set(self, values: Mapping[str, str]) -> None:
        """Sets them, and remembers what they were."""
        for name in values:
            self._earlier.setdefault(name, os.environ.get(name))
        self._ours.update(values)
        os.environ.update(values)

    def restore(self) -> None:
        """Puts back those that still have our values."""
        while self._ours:
            name, ours = self._ours.popitem()
            earlier = self._earlier.pop(name)
            if os.environ.get(name) != ours:
                continue
            if earlier is None:
                del os.environ[name]
            else:
                os.environ[name] = earlier
