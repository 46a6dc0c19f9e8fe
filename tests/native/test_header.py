"""otelprof.h under the ways in which programs are compiled and linked."""

import subprocess
import sys
from pathlib import Path

import pytest

import otelprof
from tests.native.support import HERE, compile_to, family
from tests.support import tools
from tests.support.programs import run_cli, run_python
from tests.support.traces import count_names, only, read_spans

FROM_C = '#include <otelprof.h>\n#include <otelprof.h>\nvoid from_c(void) { OTELPROF_SCOPE("from c"); }\n'
MAIN = '#include <otelprof.h>\nint main(void) { otelprof_event("main"); return otelprof_is_on(); }\n'
FUSSY = ["-Wshadow", "-Wconversion", "-Wcast-qual", "-Wundef", "-Wredundant-decls"]
FUSSY_CPP = [*FUSSY, "-Wold-style-cast", "-Wzero-as-null-pointer-constant"]
LIBRARIES = {
    "plain": [],
    "lto": ["-O2", "-flto=2", "-flto-partition=max"],
    "trimmed": [
        *("-O2", "-fvisibility=hidden", "-ffunction-sections", "-fdata-sections", "-s"),
        "-Wl,--gc-sections,--version-script=exports,-z,defs,-z,now",
    ],
}
FAMILY = {("throws", "outer"), ("while unwinding", "throws"), ("adopted", "outer"), ("from c", "outer")}


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("from_c.c").write_text(FROM_C)
    Path("main.c").write_text(MAIN)
    Path("exports").write_text("{ global: entry; local: *; };")


def build(output, flags, *linking):
    compile_to("from_c.o", "-c", "-fPIC", *FUSSY, *flags, "from_c.c")
    return compile_to(output, "-fPIC", *FUSSY_CPP, *flags, *linking, HERE / "guards.cpp", "from_c.o", compiler="g++")


@pytest.mark.parametrize("flags", LIBRARIES.values(), ids=LIBRARIES)
def test_a_library_that_is_loaded_before_the_session_or_during_it(tmp_path, flags):
    build("before.so", flags, "-shared")
    source = """
        import ctypes, shutil
        from otelprof import TracingSession

        before = ctypes.CDLL("./before.so")
        before.entry()
        with TracingSession("run.otlp", enabled=True):
            before.entry()
            ctypes.CDLL(shutil.copy("before.so", "./during.so")).entry()
    """
    assert run_python(tmp_path, source).stderr == ""
    spans = read_spans("run.otlp")
    assert family(spans) == FAMILY | {("outer", None), ("static initializer", None)}
    assert len(spans) == 11


@pytest.mark.parametrize("flags", [[], ["-std=c++20", "-O2", "-flto=1", "-no-pie", "-Wl,--gc-sections"]], ids=str)
def test_a_cpp_program(tmp_path, flags):
    compile_to("from_c.o", "-c", "from_c.c")
    compile_to("program", *flags, HERE / "guards.cpp", "from_c.o", compiler="g++")
    run_cli(tmp_path, "run", "-o", "run.otlp", "--", "./program")
    spans = read_spans("run.otlp")
    assert family(spans) == FAMILY | {("outer", None), ("static initializer", None)}
    assert [span.name for span in spans if span.status.code] == ["throws"]
    wanted = {"int": 4, "float": 0.5, "bool": True, "literal": "text", "string": "outer!"}
    attributes = only(spans, "outer").attributes
    assert repr({key: attributes[key] for key in wanted}) == repr(wanted)


@pytest.mark.parametrize("flag", ["-DOTELPROF_DISABLE", "-static", "-static-pie"])
def test_a_disabled_or_static_program_runs_unrecorded(tmp_path, flag):
    compile_to("program", flag, "main.c")
    assert "no span reached" in run_cli(tmp_path, "run", "-o", "run.otlp", "--", "./program").stderr


def test_a_newer_header_is_refused_with_a_message(tmp_path):
    header = Path(otelprof.get_include(), "otelprof.h").read_text()
    Path("otelprof.h").write_text(header.replace("ABI_VERSION 1", "ABI_VERSION 2").replace("9, 4, 1", "9, 4, 2"))
    compile_to("program", "main.c", "from_c.c", include=".")
    said = run_cli(tmp_path, "run", "-o", "run.otlp", "--", "./program").stderr
    assert said.count("built with version 2 of otelprof.h is not recorded") == 1
    assert read_spans("run.otlp") == []


def test_the_examples(tmp_path):
    cmake, examples = tools.program("cmake"), tools.ROOT / "examples/native"
    flags = [f"-DCMAKE_{language}_FLAGS=-Wall -Wextra -pedantic -Werror" for language in ("C", "CXX")]
    subprocess.run([cmake, "-S", examples, "-B", "build", f"-DPython_EXECUTABLE={sys.executable}", *flags], check=True)
    subprocess.run([cmake, "--build", "build"], check=True)
    for name, *command in [
        ("callback", examples / "callback.py", "build/libintegrate.so"),
        ("threads", "--", "build/threads"),
        ("standalone", "--", "build/standalone"),
    ]:
        run_cli(tmp_path, "run", "-o", f"{name}.otlp", *command, env={"OMP_NUM_THREADS": "3"})
    assert family(read_spans("callback.otlp")) == {("area", None), ("integrate", "area"), ("height", "integrate")}
    assert family(read_spans("threads.otlp")) == {("sum", None), ("share", "sum")}
    assert count_names(read_spans("threads.otlp"))["share"] == 3
    assert family(read_spans("standalone.otlp")) == {("solve", None), ("step", "solve")}
