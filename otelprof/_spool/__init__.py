"""A process's memory-mapped buffer: its layout, its ring of records, and reading and encoding them."""

import importlib
import os

try:
    importlib.import_module(f"{__name__}.library")
except ModuleNotFoundError as error:
    if error.name != f"{__name__}.library":
        raise
    _package = os.path.dirname(__path__[0])  # noqa: PTH120 (pathlib is slow to import)
    raise ImportError(
        f"{_package} is not built for this Python. If that is a clone, run `pip install -e .` there, or keep your "
        "program in another folder, where the clone does not hide an installed otelprof"
    ) from None
