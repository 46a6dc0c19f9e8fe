"""Reading, converting, summarising and sending traces, with no session and no server."""

from otelprof.offline._filters import Filter
from otelprof.offline._loading import load
from otelprof.offline._model import Counter, Instant, Loss, Trace, TraceError
from otelprof.offline._sending import Delivery, send
from otelprof.offline._spans import Event, Link, Resource, Span
from otelprof.offline._writers import convert

__all__ = [
    "Counter",
    "Delivery",
    "Event",
    "Filter",
    "Instant",
    "Link",
    "Loss",
    "Resource",
    "Span",
    "Trace",
    "TraceError",
    "convert",
    "load",
    "send",
]
