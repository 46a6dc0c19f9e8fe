from array import array

from otelprof.offline._span_table import SpanTable

class PathTotals:
    parent: int  # -1 for a root
    name: int
    calls: int
    errors: int
    unfinished: int
    self_ns: int
    total_ns_by_origin: dict[int, int]
    measured_rows: array[int]

def add_up(table: SpanTable, start: int = ..., end: int = ...) -> tuple[list[PathTotals], list[array[int]]]: ...
def sort(values: array[int]) -> None: ...
