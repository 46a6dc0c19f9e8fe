"""Values from JSON that nobody has checked. Each function raises ValueError for one that will not do."""

import base64
import re
import reprlib
from collections.abc import Sequence
from datetime import datetime, timedelta, timezone
from decimal import Decimal, InvalidOperation
from typing import Any

from otelprof.offline._spans import KINDS, STATUS_CODES, Span

Record = dict[str, Any]

_HEX = re.compile(r"(?:0x)?([0-9a-f]*)", re.IGNORECASE)
_ISO_TIME = re.compile(r"(\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d)(?:\.(\d+))?(?:Z|([+-]\d\d:\d\d))?")
_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)


def _refusal(expected: str, value: object) -> ValueError:
    return ValueError(f"expected {expected}, found {'nothing' if value is None else reprlib.repr(value)}")


def record(value: object) -> Record:
    """Returns an object; null is an empty one."""
    if value is None:
        return {}
    if not isinstance(value, dict):
        raise _refusal("an object", value)
    return value


def listed(value: object) -> list[Any]:
    """Returns an array; null is an empty one."""
    if value is None:
        return []
    if not isinstance(value, list):
        raise _refusal("an array", value)
    return value


def record_list(value: object) -> list[Record]:
    """Returns an array of objects."""
    return [record(item) for item in listed(value)]


def text(value: object) -> str:
    """Returns any value as text; null is empty."""
    return "" if value is None else str(value)


def number(value: object, what: str, scale: int = 1) -> int:
    """The nearest integer to `value * scale`, from a number or a string."""
    if type(value) is int:
        return value * scale
    try:
        if isinstance(value, str | Decimal) and (exact := Decimal(value)).is_finite() and exact.adjusted() < 30:
            return round(exact * scale)
    except InvalidOperation:
        pass
    raise _refusal(f"a number for {what}", value)


def real(value: object) -> float:
    """Returns a float, from a number or a string."""
    try:
        if isinstance(value, str | int | float | Decimal):
            return float(value)
    except ValueError:
        pass
    raise _refusal("a number", value)


def hex_id(value: object, size: int) -> bytes:
    """Returns an id of `size` bytes from hex, in which Jaeger and Zipkin leave leading zeros out."""
    found = _HEX.fullmatch(value) if isinstance(value, str) else None
    if not found or not 0 < len(found[1]) <= 2 * size:
        raise _refusal(f"an id of {2 * size} hex digits", value)
    return bytes.fromhex(found[1].zfill(2 * size))


def any_id(value: object, size: int) -> bytes:
    """Returns an id from hex, as OTLP JSON asks, or from base64, as protobuf's own JSON mapping writes it."""
    if isinstance(value, str) and (value.endswith("=") or not _HEX.fullmatch(value)):
        decoded = base64.urlsafe_b64decode(value + "==") if value.isascii() and len(value) % 4 != 1 else b""
        if len(decoded) not in (8, size):
            raise _refusal(f"an id of {size} bytes in hex or base64", value)
        return decoded.rjust(size, b"\0")
    return hex_id(value, size)


def parent_id(value: object) -> bytes:
    """Returns a span id, or no bytes for one that is missing or zero."""
    found = any_id(value, 8) if value else b""
    return found if any(found) else b""


def iso_time(value: object) -> int:
    """Returns nanoseconds since the epoch. A time with no zone is in UTC."""
    found = _ISO_TIME.fullmatch(value) if isinstance(value, str) else None
    if not found:
        raise _refusal("an ISO 8601 time", value)
    seconds = (datetime.fromisoformat(found[1] + (found[3] or "+00:00")) - _EPOCH) // timedelta(seconds=1)
    return seconds * 10**9 + int((found[2] or "")[:9].ljust(9, "0"))


def kind(value: object) -> int:
    """Returns OTLP's number for a span's kind; 0 if it is unknown."""
    return _enum(value, KINDS)


def status_code(value: object) -> int:
    """Returns OTLP's number for a status; 0 if it is unknown."""
    return _enum(value, STATUS_CODES)


def _enum(value: object, names: Sequence[str]) -> int:
    """From a number, or a name with any prefix: SPAN_KIND_CLIENT, SpanKind.CLIENT, client."""
    word = text(value).strip().removesuffix(".0").replace(".", "_").rpartition("_")[2].lower()
    return next((index for index, name in enumerate(names) if word in (str(index), name.lower())), 0)


def lift_tags(span: Span) -> None:
    """Takes the kind and status from the tags in which formats without such fields keep them."""
    tags = span.attributes
    if found := kind(tags.get("span.kind")):
        span.kind = found
        del tags["span.kind"]
    span.status_code = status_code(tags.pop("otel.status_code", None)) or span.status_code
    span.status_message = text(tags.pop("otel.status_description", span.status_message))
