"""Builds one extension module for each Cython file; everything else is in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

if os.name != "posix":
    sys.exit("otelprof needs POSIX file locks and memory maps; on Windows, install it under WSL")

PACKAGE = Path("otelprof")
FLAGS = ["-g1", "-fwrapv", "-fno-plt", "-fno-strict-aliasing", "-Wno-sign-compare", "-Wno-array-bounds"]
if "-O" not in os.environ.get("CFLAGS", ""):
    FLAGS.append("-O2")

extensions = [
    Extension(
        ".".join(source.with_suffix("").parts),
        [str(source)],
        include_dirs=[str(source.parent), str(PACKAGE)],
        depends=[str(header) for header in PACKAGE.rglob("*.h")],
        libraries=["rt"] if sys.platform == "linux" else [],
        extra_compile_args=FLAGS,
    )
    for source in sorted(PACKAGE.rglob("*.pyx"))
]
directives = {"language_level": 3, "binding": False, "cdivision": True, "auto_pickle": False}

setup(
    ext_modules=cythonize(extensions, build_dir="build/cython", compiler_directives=directives),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
