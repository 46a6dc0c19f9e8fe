rule_files: [../../deploy/prometheus/alerts.yml]
evaluation_interval: 1m

# Each trouble lasts for ten minutes.
tests:
  - interval: 1m
    input_series:
      - {series: 'otelprof_spans_dropped_total{job="healthy", reason="buffer_full"}', values: 0x20}
      - {series: 'otelprof_spans_dropped_total{job="recovered", reason="buffer_full"}', values: 9x20}
      - {series: 'otelprof_spans_dropped_total{job="losing", reason="buffer_full"}', values: 0+5x10 50x9}
      - {series: 'otelprof_spans_dropped_total{job="short", reason="rejected"}', values: _x9 7}
      - {series: 'otelprof_spans_recorded_total{job="healthy", sink="otlp"}', values: 0+10x20}
      - {series: 'otelprof_spans_exported_total{job="healthy", sink="otlp"}', values: 0+10x20}
      - {series: 'otelprof_spans_recorded_total{job="idle", sink="otlp"}', values: 5x20}
      - {series: 'otelprof_spans_exported_total{job="idle", sink="otlp"}', values: 5x20}
      - {series: 'otelprof_spans_recorded_total{job="stuck", sink="otlp"}', values: 0+10x20}
      - {series: 'otelprof_spans_exported_total{job="stuck", sink="otlp"}', values: 5x10 110+10x9}
      - {series: 'otelprof_region_duration_seconds_count{job="healthy", region="solve"}', values: 1x20}
      - {series: 'otelprof_region_duration_seconds_count{job="wordy", region="_overflow"}', values: 1x10}
      - {series: 'otelcol_exporter_send_failed_spans{job="collector", exporter="once"}', values: _x9 7x11}
      - {series: 'otelcol_exporter_send_failed_spans{job="collector", exporter="often"}', values: 1+5x10 51x9}
      - {series: 'otelcol_exporter_send_failed_spans{job="collector", exporter="recovered"}', values: 9x20}
    promql_expr_test:
      - expr: sum by (alertname, job, exporter) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="OtelprofSpansDropped", job="losing"}', value: 1}
          - {labels: '{alertname="OtelprofSpansDropped", job="short"}', value: 1}
          - {labels: '{alertname="OtelprofExportStalled", job="stuck"}', value: 1}
          - {labels: '{alertname="OtelprofTooManyRegionNames", job="wordy"}', value: 1}
          - {labels: '{alertname="OtelprofCollectorLosingSpans", job="collector", exporter="once"}', value: 1}
          - {labels: '{alertname="OtelprofCollectorLosingSpans", job="collector", exporter="often"}', value: 1}
      - expr: ALERTS
        eval_time: 16m
        exp_samples: []
