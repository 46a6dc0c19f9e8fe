import pytest

from tests.native.support import HERE, Workloads, compile_to
from tests.support.tools import IS_SANITIZED


@pytest.fixture(scope="session")
def compiled_workloads(tmp_path_factory):
    folder, flags = tmp_path_factory.mktemp("workloads"), ("-fopenmp", "-pthread", "-fPIC")
    if IS_SANITIZED:  # a program can load otelprof's sanitized library only if it is sanitized too
        flags += ("-fsanitize=address,undefined",)
    code = compile_to(folder / "workloads.o", "-c", HERE / "workloads.c", *flags)
    return compile_to(folder / "libworkloads.so", "-shared", code, *flags), compile_to(folder / "solver", code, *flags)


@pytest.fixture
def native(tmp_path, compiled_workloads):
    return Workloads(tmp_path, *compiled_workloads)
