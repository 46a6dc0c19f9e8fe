"""Where the JSON formats keep what only an .otlp file has fields for."""

# In OTLP JSON Lines, counters are gauges and losses are points of this metric.
LOSS_METRIC = "otelprof.lost"
# Chrome JSON keeps its absolute origin under this key of `otherData`.
ORIGIN_KEY = "originUnixNano"
# True on a slice that only sums up others, as clang's "Total Frontend" does. Timelines show it; figures leave it out.
SUMMARY_ATTRIBUTE = "otelprof.summary"
