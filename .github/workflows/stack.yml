# Starts the containers, Grafana among them, which the tests cannot do without Docker.
name: stack

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  compose:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: make dev
      - name: Validate the configuration with the pinned versions
        run: |
          docker compose run --rm --no-deps collector validate --config=/etc/otelcol-contrib/config.yaml
          docker compose run --rm --no-deps jaeger validate --config=/etc/jaeger/config.yml
          docker compose run --rm --no-deps --entrypoint promtool prometheus check config /etc/prometheus/prometheus.yml
      - run: docker compose --profile example up --build --detach
      - run: .venv/bin/python -m tests.stack.check_compose
      - if: failure()
        run: docker compose --profile example logs --tail 200
      - if: always()
        run: docker compose --profile example down --volumes
