"""Tells PyInstaller where otelprof is, since it cannot follow an editable install by itself."""

from pathlib import Path
from typing import Any


def pre_find_module_path(api: Any) -> None:
    api.search_dirs = [str(Path(__file__).parents[3])]
