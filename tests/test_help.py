"""Every command's help can be read in a narrow terminal, by somebody who knows no Python."""

import pkgutil
import re

import pytest

from otelprof import cli
from tests.support.programs import run_cli

COMMANDS = [found.name for found in pkgutil.iter_modules(cli.__path__) if not found.name.startswith("_")]


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help(tmp_path, command):
    shown = run_cli(tmp_path, *command.split(), "--help", env={"COLUMNS": "80"}).stdout
    usage, summary, *_ = shown.split("\n\n")
    assert usage.startswith(f"Usage: otelprof {command}") and not re.search(r"[{}]|\.\.\..?\.\.\.", usage)
    assert summary.endswith(".")
    assert re.findall(r"<[^|>]*>|…|[a-z]\.\.\.", shown) == []  # no Python type, and nothing cut short
    assert max(map(len, shown.splitlines())) <= 80
    for row in re.findall(r"^  -.*(?:\n {6,}.*)*", shown, re.MULTILINE):
        assert re.search(r"\S\s{2,}\S.*\.", row, re.DOTALL), f"{row.strip()} is not explained"
