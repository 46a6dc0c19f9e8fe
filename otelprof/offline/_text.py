"""Numbers and users' names, as people read and type them."""

import re
from collections.abc import Sequence
from decimal import Decimal

from otelprof.offline._model import TraceError

_NS_IN = {"h": 3600 * 10**9, "min": 60 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_SPELLINGS = {"": "s", "m": "min", "µs": "us", "μs": "us"}
_DURATION = re.compile(r"([+-]?(?:\d+\.?\d*|\.\d+)(?:e[+-]?\d\d?)?)\s*(\w*)")


def parse_duration(text: str) -> int:
    """Nanoseconds, from seconds or from a number with a unit."""
    match = _DURATION.fullmatch(text.strip().lower())
    if not match or (unit := _SPELLINGS.get(match[2], match[2])) not in _NS_IN:
        raise TraceError(f"{text!r} is not a duration: give seconds, or a number with one of {', '.join(_NS_IN)}")
    return round(Decimal(match[1]) * _NS_IN[unit])


def duration(ns: float) -> str:
    for unit in ("s", "ms", "us"):
        if abs(ns) >= 0.9995 * _NS_IN[unit]:
            value = ns / _NS_IN[unit]
            return f"{value:,.{0 if abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2}f} {unit}"
    return f"{ns:.0f} ns"


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def printable(text: str, limit: int = 1000) -> str:
    """Shows control characters as escapes, so that a name cannot drive the terminal or break a table."""
    if len(text) > limit:
        text = text[: limit - 3] + "..."
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The first column is set to the left and the others to the right. Columns with nothing in them are left out."""
    columns = [column for column in zip(header, *rows, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    return "\n".join(
        "  ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]).rstrip()
        for name, *cells in zip(*columns, strict=True)
    )
