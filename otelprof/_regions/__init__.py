"""What the program's own threads call: regions, counters, phases and decorators."""
