"""The spool's constants that Python code needs too."""

from otelprof._spool cimport layout, wire

MAX_NAMES = layout.MAX_NAMES
MAX_PROBE_VALUES = layout.PROBE_VALUES
COUNTERS_FIELD = wire.COUNTER_SAMPLES_FIELD

# The name under which regions and counters past MAX_NAMES are counted.
OVERFLOW = "_overflow"

# Upper bounds in nanoseconds, inclusive: 1, 2.5 and 5 in each decade from 1 µs to 500 s. A last bucket takes the rest.
BUCKET_BOUNDS_NS = tuple([step * 10**power for power in range(2, 11) for step in (10, 25, 50)])

assert len(BUCKET_BOUNDS_NS) + 1 == layout.BUCKETS
