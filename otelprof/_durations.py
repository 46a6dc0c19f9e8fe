"""Reads durations as people type them: seconds, or a number with a unit."""

import re

NS_IN = {"h": 3600 * 10**9, "min": 60 * 10**9, "s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
_SPELLINGS = {"": "s", "m": "min", "µs": "us", "μs": "us"}
_DURATION = r"([+-]?(?:\d[\d_]*\.?[\d_]*|\.\d[\d_]*)(?:e[+-]?\d{1,3})?)\s*([^\W\d]*)"


def parse_nanoseconds(text: str, *, largest_unit: str = "h") -> int:
    """Returns the duration in nanoseconds, exactly. Raises ValueError if the text is none."""
    from decimal import Decimal  # slow to import, and most sessions are given no duration

    match = re.fullmatch(_DURATION, text.strip().lower())
    if not match or not 0 < (scale := NS_IN.get(_SPELLINGS.get(match[2], match[2]), 0)) <= NS_IN[largest_unit]:
        raise ValueError(f"{text!r} is not a duration")
    numerator, denominator = Decimal(match[1]).as_integer_ratio()  # the program may have lowered Decimal's precision
    return (2 * numerator * scale + denominator) // (2 * denominator)
