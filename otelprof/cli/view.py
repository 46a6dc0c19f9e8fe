"""otelprof view: hands a trace to the Perfetto UI from a local server."""

import os
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from typing import Annotated

import typer

from otelprof.cli import _traces


def command(
    inputs: _traces.Inputs,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The port on 127.0.0.1; 0 takes any free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in the browser.")] = True,
    ui: Annotated[
        str, typer.Option(metavar="URL", help="Where the Perfetto UI is hosted.")
    ] = "https://ui.perfetto.dev",
) -> None:
    """Open a trace in the Perfetto UI, converting it first if need be. The trace does not leave your browser.

    On a remote machine: otelprof view run.otlp --port 9002, and ssh -L 9002:127.0.0.1:9002 from your own.
    """
    import webbrowser

    from otelprof.offline._inputs import find_files
    from otelprof.offline.viewer import open_viewer

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the converted copy is removed
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        with _traces.progress_bars() as progress:
            viewer = stack.enter_context(open_viewer(inputs, port=port, ui=ui, progress=progress))
        _traces.show_warnings([*_traces.recovery_warnings(find_files(inputs)), *viewer.warnings])
        print(viewer.url, flush=True)
        _traces.tell("Open that address in a browser. Ctrl-C stops the server.")
        if browser and _has_graphical_browser():
            threading.Thread(target=webbrowser.open, args=[viewer.url], daemon=True).start()
        viewer.serve_forever()


def _has_graphical_browser() -> bool:
    """Without a display, Python would start a text browser, which cannot run the UI."""
    return sys.platform != "linux" or any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "BROWSER")))
