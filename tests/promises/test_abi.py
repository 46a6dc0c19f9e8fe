"""Code that was built with a released otelprof.h is recorded by today's library."""

import re
from pathlib import Path

import pytest

from tests.native.support import compile_to, family
from tests.support.programs import run_cli, run_python
from tests.support.traces import only, read_spans, unfinished

FROZEN = Path(__file__).with_name("abi_1")
SCRIPT = """
    import ctypes
    from otelprof import TracingSession

    library = ctypes.CDLL("./old")
    with TracingSession(enabled=True):
        library.record()
"""


@pytest.mark.parametrize("kind", ["program", "library"])
def test_version_1(tmp_path, kind):
    flags = ["-shared", "-fPIC"] if kind == "library" else []
    compile_to(tmp_path / "old", *flags, FROZEN / "program.c", include=FROZEN)
    env = {"OTELPROF_OUTPUT": "run.otlp", "OTELPROF_GROUPS": "group", "OTELPROF_METRICS_FILE": "metrics.txt"}
    env["OTELPROF_CLOSE_TIMEOUT"] = "60"
    if kind == "library":
        run_python(tmp_path, SCRIPT, env=env)
    else:
        run_cli(tmp_path, "run", "--", "./old", env=env)
    spans = read_spans(tmp_path / "run.otlp")
    children = {(name, "outer") for name in ("handle", "scope", "adopted")}
    assert (family(spans), unfinished(spans)) == ({("outer", None), ("grouped", "scope"), *children}, [])
    outer = only(spans, "outer")
    assert outer.attributes.items() >= {"int": -1, "double": 0.5, "bool": True, "string": "text"}.items()
    assert (outer.status.message, [event.name for event in outer.events]) == ("message", ["event", "resumed"])
    assert re.search(r"level.* 7(\.0)?$", (tmp_path / "metrics.txt").read_text(), re.MULTILINE)
