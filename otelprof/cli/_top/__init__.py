"""The parts of `otelprof top`: taking snapshots, drawing one, and keeping the terminal up to date."""
