"""What got slower or faster between two traces."""

from otelprof.offline.diff._comparison import Change, compare, regressions
from otelprof.offline.diff._formats import render

__all__ = ["Change", "compare", "regressions", "render"]
