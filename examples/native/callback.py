"""Python, then C, then Python again, in one trace.

otelprof run examples/native/callback.py build/examples/libintegrate.so
"""

import ctypes
import sys

from otelprof import ProfilingRegion

Function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)


def height(x: float) -> float:
    with ProfilingRegion("height"):
        return 4 / (1 + x * x)


library = ctypes.CDLL(sys.argv[1])
library.integrate.restype = ctypes.c_double
with ProfilingRegion("area"):
    print(library.integrate(Function(height), 100))
