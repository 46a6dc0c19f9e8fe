"""CSV in which users' text stays text."""

import csv
import io
from collections.abc import Iterable, Mapping
from typing import Any


def as_csv(first_columns: Iterable[str], rows: Iterable[Mapping[str, object]]) -> str:
    """Returns a table with these columns first, and then any others that the rows have."""
    rows = [{inert(key): inert(value) for key, value in row.items()} for row in rows]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(dict.fromkeys([*first_columns, *(key for row in rows for key in row)])))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def inert(value: Any) -> Any:
    """Puts an apostrophe before text that starts like a formula, which a spreadsheet would run."""
    if not isinstance(value, str):
        return value
    return "'" * value.startswith(("=", "+", "-", "@", "\t", "\r")) + value.replace("\0", "\\x00")
