"""A trace as a table with a row for each span, for CSV and pandas."""

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from otelprof._spool.messages import Fields
from otelprof.offline._spans import KINDS, STATUS_CODES

if TYPE_CHECKING:
    import pandas

    from otelprof.offline._model import Trace

# Keys that are made from data would otherwise make the table grow as the square of the trace.
MAX_ATTRIBUTE_COLUMNS = 200

_TIMES = ("start_ns", "end_ns", "duration_ns")
_IDS = ("trace_id", "span_id", "parent_id")
_PLACE = ("service", "host", "pid", "rank", "thread_id", "thread_name")
_COLUMNS = ("name", *_TIMES, *_IDS, *_PLACE, "kind", "status", "status_message")
_NUMBERS = (*_TIMES, "pid", "rank", "thread_id")
_DTYPES = {int: "Int64", float: "float64", bool: "boolean", str: "string"}
_KIND_NAMES, _STATUS_NAMES = dict(enumerate(KINDS)), dict(enumerate(STATUS_CODES))


class SpanRows:
    """The names of the `columns`, and on iteration each span's values, with None for those that it lacks."""

    def __init__(self, trace: "Trace") -> None:
        self._trace = trace
        uses = Counter(key for row in range(len(trace)) for key in Fields(trace._table.encoded(row)).attributes(9))
        del uses["thread.id"], uses["thread.name"]
        self._keys = sorted(key for key, _ in uses.most_common(MAX_ATTRIBUTE_COLUMNS))
        self._has_others = len(uses) > len(self._keys)
        self.columns = [*_COLUMNS, *(f"attributes.{key}" for key in self._keys)]
        self.columns += ["other_attributes"] * self._has_others

    def __iter__(self) -> Iterator[list[Any]]:
        for resource, span in self._trace.spans():
            take = span.attributes.pop
            row = [
                span.name,
                span.start_ns,
                span.end_ns,
                max(span.end_ns - span.start_ns, 0),
                span.trace_id.hex(),
                span.span_id.hex(),
                span.parent_id.hex() if any(span.parent_id) else None,
                resource.service,
                resource.host or None,
                resource.attributes.get("process.pid"),
                resource.rank,
                take("thread.id", None),
                take("thread.name", None),
                _KIND_NAMES.get(span.kind),
                _STATUS_NAMES.get(span.status_code),
                span.status_message or None,
                *[take(key, None) for key in self._keys],
            ]
            yield [*row, span.attributes or None] if self._has_others else row


def data_frame(trace: "Trace") -> "pandas.DataFrame":
    """The table as a DataFrame, with a type for each column."""
    try:
        import pandas
    except ImportError as error:
        raise ImportError("Trace.to_pandas() needs pandas: pip install 'otelprof[pandas]'", name="pandas") from error
    rows = SpanRows(trace)
    columns: dict[str, list[Any]] = {name: [] for name in rows.columns}
    for row in rows:
        for column, value in zip(columns.values(), row, strict=True):
            column.append(value)
    return pandas.DataFrame(
        {name: pandas.Series(values, dtype=_dtype(name, values)) for name, values in columns.items()}
    )


def _dtype(column: str, values: list[Any]) -> str:
    """Left to itself, pandas makes floats of integers with gaps, which rounds those past 2**53."""
    if column in _TIMES:
        return "int64"
    types = set(map(type, values)) - {type(None)} or {int if column in _NUMBERS else str}
    if types == {int, float}:
        return "float64"
    return _DTYPES.get(types.pop(), "object") if len(types) == 1 else "object"
