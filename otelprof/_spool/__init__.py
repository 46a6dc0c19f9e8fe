"""A process's memory-mapped buffer: its layout, its ring of records, and reading and encoding them."""

from otelprof._spool import library as library
