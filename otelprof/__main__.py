"""`python -m otelprof`, which is the `otelprof` command."""

from otelprof.cli import main

main()
