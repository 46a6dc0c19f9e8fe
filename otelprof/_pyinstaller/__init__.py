"""The hook that tells PyInstaller what to bundle. PyInstaller finds it through an entry point."""

from pathlib import Path


def hook_folders() -> list[str]:
    return [str(Path(__file__).parent)]
