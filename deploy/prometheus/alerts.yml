groups:
  - name: otelprof
    rules:
      - alert: OtelprofSpansDropped
        # increase() cannot see a series that is born above zero, as a short job's is.
        expr: |
          sum by (job, instance, reason) (
            increase(otelprof_spans_dropped_total[5m]) > 0
            or (otelprof_spans_dropped_total > 0 unless otelprof_spans_dropped_total offset 5m)
          )
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} is losing spans ({{ $labels.reason }})"
          description: Check the collector, raise OTELPROF_BUFFER_SIZE_MB, or keep fewer spans. Metrics stay exact.

      - alert: OtelprofExportStalled
        expr: |
          rate(otelprof_spans_recorded_total[2m]) > 0
          and rate(otelprof_spans_exported_total[2m]) == 0
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} records spans, but none reach its {{ $labels.sink }} sink"
          description: They will be dropped once the buffer is full. The program's log gives the cause.

      - alert: OtelprofTooManyRegionNames
        expr: otelprof_region_duration_seconds_count{region="_overflow"} > 0
        labels:
          severity: info
        annotations:
          summary: "{{ $labels.job }} has more than 2,000 region names"
          description: The rest share one histogram. Move ids and other varying parts from names to attributes.

      - alert: OtelprofCollectorLosingSpans
        expr: |
          sum by (job, exporter) (
            increase(otelcol_exporter_send_failed_spans[5m]) > 0
            or (otelcol_exporter_send_failed_spans > 0 unless otelcol_exporter_send_failed_spans offset 5m)
          )
        labels:
          severity: warning
        annotations:
          summary: "The Collector gave up on spans for {{ $labels.exporter }}"
          description: The programs count them as exported. The Collector's log gives the cause.
