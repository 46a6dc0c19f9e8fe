"""Back ends pass regions, phases and counters on to other profilers. docs/other-tools.md says how to write one."""

from otelprof.backends._protocol import Backend, BackendUnavailable, Range

__all__ = ["Backend", "BackendUnavailable", "Range"]
