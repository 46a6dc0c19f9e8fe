global:
  scrape_interval: 10s
  evaluation_interval: 10s
  # Percentiles come from the native histograms. The heat maps, and queries by `le`, need the classic ones.
  scrape_native_histograms: true
  always_scrape_classic_histograms: true

storage:
  tsdb:
    # Pushed samples can overtake each other on their way through the Collector.
    out_of_order_time_window: 30m

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: collector
    static_configs:
      - targets: [collector:8888]
  # Programs push by default. Those that serve /metrics instead are listed in targets.yml.
  - job_name: otelprof
    file_sd_configs:
      - files: [targets.yml]
