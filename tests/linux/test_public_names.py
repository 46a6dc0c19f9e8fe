"""What otelprof.linux, .backends and .metrics promise is in the manual, down to each attribute."""

import dataclasses
import importlib
import re

import pytest

from tests.support.tools import ROOT


def attributes_of(value):
    if not isinstance(value, type):
        return []
    fields = [field.name for field in dataclasses.fields(value)] if dataclasses.is_dataclass(value) else []
    return [name for name in (*vars(value), *fields) if not name.startswith("_")]


@pytest.mark.parametrize(("package", "page"), [("linux", "linux"), ("backends", "other-tools"), ("metrics", "metrics")])
def test_every_public_name_is_documented(package, page):
    module = importlib.import_module(f"otelprof.{package}")
    code = " ".join(re.findall(r"```.*?```|`.*?`", (ROOT / f"docs/{page}.md").read_text(), re.DOTALL))
    public = {name for export in module.__all__ for name in (export, *attributes_of(getattr(module, export)))}
    assert public - set(re.findall(r"\w+", code)) == set()
