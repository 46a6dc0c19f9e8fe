"""What a back end is told."""

from typing import Any, NamedTuple, Protocol

from otelprof._errors import OtelprofError


class BackendUnavailable(OtelprofError):
    """Raised on making a back end that cannot work here. The message names the cause and the remedy."""


class Range(NamedTuple):
    """A region or a phase. The last three fields are those given to ScopedProfiling. Read fields by name."""

    name: str
    group: str | None = None
    color: int | str | None = None
    category: int | str | None = None
    payload: int | float | None = None


class Backend(Protocol):
    """Every method is optional, and is called on the thread that caused the call.

    Making a back end should only check that it can work: `otelprof doctor` makes one and throws it away.
    """

    def init_profile(self) -> None:
        """The first call, once in each process."""
        return

    def finalize_profile(self) -> None:
        """The last call, once in each process."""
        return

    def start_profile(self) -> None:
        """Recording resumes."""
        return

    def stop_profile(self) -> None:
        """Recording pauses. Ranges that are open still end."""
        return

    def push_range(self, region: Range, /) -> None:
        """Begins a range that nests strictly among those pushed on this thread."""
        return

    def pop_range(self) -> None:
        """Ends the last range pushed on this thread."""
        return

    def start_range(self, region: Range, /) -> Any:
        """Begins a range that may overlap others or end on another thread. Returns a token for `end_range`."""
        return None

    def end_range(self, token: Any, /) -> None:
        """Ends a range that `start_range` began."""
        return

    def counter(self, name: str, value: int | float, /) -> None:
        """An absolute sample."""
        return
