# Jaeger with its traces on disk. Its default store is in memory, is limited only by a number of traces, and is lost
# at a restart.
receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
        max_recv_msg_size_mib: 64 # the Collector never sends a refused batch again

# With no batching and no queue, Jaeger answers only once the spans are stored.
exporters:
  jaeger_storage_exporter:
    trace_storage: disk

extensions:
  jaeger_storage:
    backends:
      disk:
        badger:
          ephemeral: false
          directories:
            keys: /tmp/jaeger
            values: /tmp/jaeger
          ttl:
            spans: 48h
  jaeger_query:
    storage:
      traces: disk
    http:
      endpoint: 0.0.0.0:16686
    grpc:
      endpoint: 0.0.0.0:16685

service:
  extensions: [jaeger_storage, jaeger_query]
  pipelines:
    traces:
      receivers: [otlp]
      exporters: [jaeger_storage_exporter]
  telemetry:
    metrics:
      level: none
