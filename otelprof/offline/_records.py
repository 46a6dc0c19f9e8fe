"""The top-level fields of an .otlp file."""

from otelprof._native.span_codec import Message
from otelprof._version import VERSION
from otelprof.recording.trace_file import FORMAT_VERSION

BATCH = 1
HEADER = 1001
COUNTERS = 1002
LOSS = 1003
KERNEL_EVENTS = 1004

# In OTLP JSON Lines, counters are gauges and losses are points of this metric.
LOSS_METRIC = "otelprof.lost"
# Chrome JSON keeps its absolute origin under this key of `otherData`.
ORIGIN_KEY = "originUnixNano"


def record(number: int, content: bytes) -> bytes:
    return Message().message(number, content).encode()


def header() -> bytes:
    return record(HEADER, Message().integer(1, FORMAT_VERSION).text(2, f"otelprof {VERSION}").encode())
