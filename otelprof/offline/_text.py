"""Numbers and users' names, as people read and type them."""

from collections.abc import Sequence

from otelprof._durations import NS_IN, parse_nanoseconds
from otelprof.offline._model import TraceError


def parse_duration(text: str) -> int:
    """Nanoseconds, from seconds or from a number with a unit."""
    try:
        return parse_nanoseconds(text)
    except ValueError as error:
        raise TraceError(f"{error}: give seconds, or a number with one of {', '.join(NS_IN)}") from None


def duration(ns: float) -> str:
    for unit in ("s", "ms", "us"):
        if abs(ns) >= 0.9995 * NS_IN[unit]:
            value = ns / NS_IN[unit]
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
