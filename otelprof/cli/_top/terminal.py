"""Keeping the terminal up to date until the user leaves, and giving it back as it was."""

import os
import select
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from typing import cast

from rich.console import Console, Group
from rich.live import Live

from otelprof.cli._top.screen import draw
from otelprof.cli._top.snapshots import Sampler

_RESIZE_SECONDS = 0.2  # how soon a change of the window's size is noticed


def watch(console: Console, sampler: Sampler, interval: float) -> None:
    """Draws a snapshot at each interval, on the terminal's second screen, until `q` is pressed."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the terminal is put right
    cast(TextIOWrapper, sys.stdout).reconfigure(errors="replace")
    with _keyboard() as keys, Live(console=console, screen=True, auto_refresh=False) as live:
        while True:
            snapshot, drawn_size = sampler.take(), None
            due = time.monotonic() + interval
            while (time_left := due - time.monotonic()) > 0:
                if drawn_size != (drawn_size := console.size):
                    live.update(Group(*draw(snapshot, *drawn_size)), refresh=True)
                ready, _, _ = select.select(keys, [], [], min(time_left, _RESIZE_SECONDS))
                if ready and os.read(ready[0], 1) in (b"q", b"Q", b""):
                    return


@contextmanager
def _keyboard() -> Iterator[list[int]]:
    """Yields the descriptor from which keys come one at a time, unechoed, if there is one."""
    if not os.isatty(0):
        yield []
        return
    before = termios.tcgetattr(0)
    try:
        tty.setcbreak(0)
        yield [0]
    finally:
        termios.tcsetattr(0, termios.TCSAFLUSH, before)
