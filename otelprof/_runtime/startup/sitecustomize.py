"""Makes a child process record functions, though its program never imports otelprof.

A session that has `functions` puts this folder on PYTHONPATH. Any Python may come across it, so it assumes little.
"""

import os
import sys


def _start() -> None:
    folder = os.path.dirname(__file__)  # noqa: PTH120 (pathlib is slow to import)
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    ours = sys.modules.pop(__name__)
    try:
        __import__(__name__)  # the one that this one hides
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, ours)
        _watch_functions()


def _watch_functions() -> None:
    try:
        from otelprof._runtime.functions import watch_as_invited
    except ImportError as error:
        print(f"otelprof: the functions of {sys.executable} are not recorded: {error}", file=sys.stderr)
    else:
        watch_as_invited()


_start()
