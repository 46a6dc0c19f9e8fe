"""Reading `otelprof top`."""

import json

from tests.support.programs import run_cli


def top(folder, *options):
    """One reading, as parsed JSON."""
    done = run_cli(folder, "top", "--once", "--format", "json", "--interval", "0.3", *options)
    assert not done.stderr
    return json.loads(done.stdout)


def open_names(process):
    return [region["name"] for region in process["open"]]
