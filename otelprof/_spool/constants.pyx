"""The spool's constants that Python code needs too."""

from otelprof._spool cimport core, layout, wire

MAX_NAMES = layout.MAX_NAMES
MAX_PROBE_VALUES = layout.PROBE_VALUES
COUNTERS_FIELD = wire.COUNTER_SAMPLES_FIELD

# The name under which regions and counters past MAX_NAMES are counted.
OVERFLOW = core.otelprof_overflow_name.decode()

# Upper bounds in nanoseconds, inclusive. A last bucket takes the rest.
BUCKET_BOUNDS_NS = tuple([core.otelprof_bucket_bounds[bucket] for bucket in range(layout.BUCKETS - 1)])
