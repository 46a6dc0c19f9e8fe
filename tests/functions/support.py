"""Making modules whose functions are matched, and reading the call paths that they left."""

import importlib.util
import textwrap
from collections import Counter


def load(path, source, name="app"):
    """Writes a module and runs it, leaving `sys.modules` alone."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(source))
    spec = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def paths(spans):
    """Counts the spans by their ancestry, as in "main > step". They are the SDK's, or protobuf's."""
    rows = {}
    for span in spans:
        if hasattr(span, "span_id"):
            rows[span.span_id] = span.name, span.parent_span_id
        else:
            rows[span.context.span_id] = span.name, span.parent and span.parent.span_id

    def path(key):
        name, parent = rows[key]
        return f"{path(parent)} > {name}" if parent else name

    return Counter(map(path, rows))


def seconds(span):
    return (span.end_time - span.start_time) / 1e9
