"""The hook that `opentelemetry-instrument` calls wherever otelprof is installed.

It is outside the package, so that a program that has not asked for otelprof does not even load it.
"""

import os


def start_if_asked() -> None:
    """Starts otelprof, or joins its parent's watch on functions, if a variable asks for that."""
    if os.environ.get("OTELPROF_AUTOSTART"):
        from otelprof._autostart import start

        start()
    if os.environ.get("OTELPROF_RUN"):  # the launcher's own sitecustomize hides the one that would do this
        from otelprof._runtime.functions import watch_as_invited

        watch_as_invited()
