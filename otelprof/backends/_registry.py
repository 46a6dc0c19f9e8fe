"""Finding back ends by name: ours, and those in other packages' entry points."""

import difflib
from collections.abc import Callable
from typing import TYPE_CHECKING

from otelprof import _notices, settings
from otelprof.backends._ftrace import FtraceMarkers
from otelprof.backends._kokkos import KokkosTools
from otelprof.backends._nvtx import Nvtx
from otelprof.backends._protocol import Backend, BackendUnavailable
from otelprof.settings import SettingError, Settings

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

ENTRY_POINT_GROUP = "otelprof.backends"

_BUILT_IN: dict[str, Callable[[Settings], Backend]] = {
    "nvtx": lambda _: Nvtx(),
    "kokkos": lambda _: KokkosTools(),
    "ftrace": lambda given: FtraceMarkers(given.trace_marker),
}


def availability() -> dict[str, str | None]:
    """Each back end's name, with None if it can be used here, or else the cause and the remedy. Starts none."""
    given = settings.resolve()
    troubles: dict[str, str | None] = {}
    for name in _known_names():
        try:
            make(name, given)
            troubles[name] = None
        except Exception as error:
            troubles[name] = explain(error)
    return troubles


def make(name: str, given: Settings) -> Backend:
    """Makes the back end of this name, without starting it."""
    if name in _BUILT_IN:
        return _BUILT_IN[name](given)
    if entry_point := _entry_points().get(name):
        backend: Backend = entry_point.load()()
        return backend
    raise BackendUnavailable("no installed package provides it; install the one that does")


def explain(error: Exception) -> str:
    """Returns the cause and the remedy for a back end's error."""
    if isinstance(error, BackendUnavailable):
        return str(error)
    if isinstance(error, ImportError):
        return f"{error}; install what it lacks, or take it out of `backends`"
    return f"it raised {error!r}; fix it, or take it out of `backends`"


def checked_names(names: tuple[str, ...], source: str) -> tuple[str, ...]:
    """An unknown name raises if it is an argument; from a variable, it warns and the other names still count."""
    known = [*_BUILT_IN] if _BUILT_IN.keys() >= set(names) else _known_names()
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known, n=1)
            hint = f"did you mean {near[0]}?" if near else "install the package that provides it"
            rule = f"must be chosen from {', '.join(known)}, not {name!r}; {hint}"
            if source == "argument":
                raise SettingError(f"backends {rule}")
            _notices.warn(f"{source} {rule}")
    return tuple(name for name in names if name in known)


def _known_names() -> list[str]:
    return [*_BUILT_IN, *sorted(_entry_points().keys() - _BUILT_IN.keys())]


def _entry_points() -> "dict[str, EntryPoint]":
    from importlib.metadata import entry_points

    return {entry_point.name.lower(): entry_point for entry_point in entry_points(group=ENTRY_POINT_GROUP)}
