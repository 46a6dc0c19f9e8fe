"""What the processes of a run share: the folder and its locks, joining, adoption, totals and the trace file."""
