from collections.abc import Callable
from typing import Any, final

@final
class Rules:
    def __new__(
        cls,
        *,
        recording: type[LibrarySpan],
        dropped: type[LibrarySpan],
        sdk_tracer: type,
        processors: str,
        own_processor: type,
        make_readable: Callable[[Any], object],
    ) -> Rules: ...

class LibrarySpan:
    @property
    def _tracer(self) -> Any: ...
    def _remove_attribute(self, key: str) -> None: ...

class Tracer:
    _successor: Any
    def _compile(self, rules: Rules, usual: dict[str, object]) -> None: ...
