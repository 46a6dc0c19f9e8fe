"""CSV, with a row for each span."""

import codecs
import csv
import json
from typing import BinaryIO

from otelprof.offline._csv_text import inert
from otelprof.offline._model import Progress, Trace
from otelprof.offline._span_rows import SpanRows
from otelprof.offline._strict_json import with_finite_numbers
from otelprof.offline._text import plural


def write_csv(trace: Trace, file: BinaryIO, progress: Progress) -> None:
    """Writes the spans, and warns of the counter samples that it has no place for."""
    rows = SpanRows(trace)
    writer = csv.writer(codecs.getwriter("utf-8")(file))
    writer.writerow(map(inert, rows.columns))
    for written, row in enumerate(rows, 1):
        writer.writerow(map(_cell, row))
        if not written % 4096:
            progress("Writing", written, len(trace))
    if samples := sum(len(counter.values) for counter in trace.counters):
        trace.warnings.append(f"{plural(samples, 'counter sample')} left out: CSV has only spans")


def _cell(value: object) -> object:
    if isinstance(value, list | dict):
        return json.dumps(with_finite_numbers(value), ensure_ascii=False, separators=(",", ":"), default=bytes.hex)
    return value.hex() if isinstance(value, bytes) else inert(value)
