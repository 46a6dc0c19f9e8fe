"""Regions from C and C++: the library behind otelprof.h, its link to Python, and the Kokkos tool."""
