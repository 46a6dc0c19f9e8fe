"""Builds the C libraries, and one extension module for each Cython file; everything else is in pyproject.toml."""

import os
import sys
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

if os.name != "posix":
    sys.exit("otelprof needs POSIX file locks and memory maps; on Windows, install it under WSL")

PACKAGE = Path("otelprof")
IS_LINUX = sys.platform == "linux"
FLAGS = ["-g1", "-fwrapv", "-fno-plt", "-fno-strict-aliasing", "-Wno-sign-compare", "-Wno-array-bounds"]
if "-O" not in os.environ.get("CFLAGS", ""):
    FLAGS.append("-O2")


def extension(name: str, sources: list[Path], *, is_library: bool = False) -> Extension:
    """A library has no Python in it. Threads and forks call back into it, so it is never unloaded."""
    return Extension(
        name,
        [str(source) for source in sources],
        include_dirs=[str(sources[0].parent), str(PACKAGE)],
        depends=[str(header) for header in PACKAGE.rglob("*.h")],
        libraries=["rt", "dl", "pthread"] if IS_LINUX else [],
        extra_compile_args=FLAGS + (["-std=gnu11", "-D_GNU_SOURCE", "-fvisibility=hidden"] if is_library else []),
        extra_link_args=["-Wl,-z,nodelete,-Bsymbolic"] if is_library and IS_LINUX else [],
    )


core = sorted([*PACKAGE.glob("_spool/*.c"), *PACKAGE.glob("_native/*.c")])
libraries = [extension("otelprof._spool.libotelprof", core, is_library=True)]
libraries += [
    extension(f"otelprof._native.kokkos.libotelprof_{source.stem}", [source], is_library=True)
    for source in sorted(PACKAGE.glob("_native/kokkos/*.c"))
]
modules = [extension(".".join(source.with_suffix("").parts), [source]) for source in sorted(PACKAGE.rglob("*.pyx"))]
directives = {
    "language_level": 3,
    "binding": False,
    "cdivision": True,
    "auto_pickle": False,
    "freethreading_compatible": True,
}

setup(
    ext_modules=libraries + cythonize(modules, build_dir="build/cython", compiler_directives=directives),
    options={"build_ext": {"parallel": os.cpu_count()}},
)
