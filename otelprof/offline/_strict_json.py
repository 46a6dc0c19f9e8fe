"""JSON that every parser takes, which has no NaN or infinity."""

import json
import math
from typing import Any

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False, check_circular=False, default=bytes.hex).encode


def compact(value: object) -> str:
    """Returns JSON with no spaces. Bytes are written in hex."""
    try:
        return _encode(value)
    except ValueError:
        return _encode(with_finite_numbers(value))


def with_finite_numbers(value: Any) -> Any:
    """Spells NaN and the infinities as strings, the way OTLP JSON does."""
    if isinstance(value, dict):
        return {key: with_finite_numbers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [with_finite_numbers(item) for item in value]
    return json.dumps(value) if isinstance(value, float) and not math.isfinite(value) else value
