"""Delta temporality: each push has what was counted since the last one that the receiver took."""

import fcntl
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from opentelemetry.proto.collector.metrics.v1.metrics_service_pb2 import ExportMetricsServiceRequest
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA

from otelprof._guest import threads
from otelprof._guest.descriptors import Descriptor
from otelprof._run.locks import try_flock
from otelprof._run.sinks import Deadline
from otelprof._spool.messages import Fields, Message

# A series' identity and its cumulative point, both encoded; None for one that has no deltas.
Pending = tuple[bytes, bytes] | None


class Deltas:
    """The cumulative values that a receiver has had.

    Those of a run's totals are kept in `file`, since any of its processes may push next. `may_restart` says that a
    value which has fallen began again, as an observable counter's can; else it was only read earlier.
    """

    def __init__(self, *, may_restart: bool) -> None:
        self.file: Descriptor | None = None
        self._may_restart = may_restart
        self._sent: dict[bytes, bytes] = {}

    @contextmanager
    def turn(self, deadline: Deadline) -> Iterator[bool]:
        """Keeps the run's other processes from pushing meanwhile. Gives False if the turn did not come in time."""
        if (file := self.file) is None:
            yield True
        elif not threads.wait_until(lambda: try_flock(file, fcntl.LOCK_EX), deadline.remaining()):
            yield False
        else:
            try:
                with suppress(ValueError):  # a full disk cut it short
                    stored = Fields(os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0))
                    self._sent |= zip(stored.repeated(1), stored.repeated(2), strict=True)
                yield True
            finally:
                fcntl.flock(file, fcntl.LOCK_UN)

    def subtract_from(self, request: ExportMetricsServiceRequest) -> list[Pending]:
        """Turns counters and histograms into deltas, and leaves out those with none. Returns an item for each point."""
        pending: list[Pending] = []
        for scope in request.resource_metrics[0].scope_metrics:
            for metric in scope.metrics:
                kind = str(metric.WhichOneof("data"))
                data = getattr(metric, kind)
                if kind == "gauge" or not getattr(data, "is_monotonic", True):
                    pending += [None] * len(data.data_points)
                    continue
                data.aggregation_temporality = AGGREGATION_TEMPORALITY_DELTA
                bounds = getattr(data.data_points[0], "explicit_bounds", ())
                prefix = scope.scope.SerializeToString() + ascii((metric.name, metric.unit, kind, *bounds)).encode()
                points = list(data.data_points)
                del data.data_points[:]
                for point in points:
                    identity = prefix + b"".join(sorted(each.SerializeToString() for each in point.attributes))
                    whole, before = point.SerializeToString(), self._sent.get(identity)
                    if before is None or self._subtract(point, type(point).FromString(before)):
                        data.data_points.append(point)
                        pending.append((identity, whole))
            _remove_empty(scope.metrics, lambda metric: getattr(metric, metric.WhichOneof("data")).data_points)
        _remove_empty(request.resource_metrics[0].scope_metrics, lambda scope: scope.metrics)
        return pending

    def note_sent(self, points: list[Pending]) -> None:
        """Remembers the points that the receiver took, so that the next push starts from them."""
        self._sent.update(filter(None, points))
        if self.file is not None:
            stored = Message()
            for identity, point in self._sent.items():
                stored.message(1, identity).message(2, point)
            os.ftruncate(self.file.fileno(), os.pwrite(self.file.fileno(), stored.encode(), 0))

    def _subtract(self, point: Any, before: Any) -> bool:
        """Returns whether anything is left to send."""
        if not hasattr(point, "count"):
            change = _value(point) - _value(before)
            if change < 0 and not self._may_restart:
                return False
            change = _value(point) if change < 0 else change
            setattr(point, "as_int" if isinstance(change, int) else "as_double", change)
        elif (change := point.count - before.count) > 0:
            point.count, point.sum = change, max(0, point.sum - before.sum)
            point.ClearField("min")
            point.ClearField("max")
            if hasattr(point, "positive"):
                point.zero_count = max(0, point.zero_count - before.zero_count)
                _subtract_counts(point.positive, before.positive, before.positive.offset - point.positive.offset)
            else:
                _subtract_counts(point, before, 0)
        point.start_time_unix_nano = before.time_unix_nano
        _remove_empty(point.exemplars, lambda exemplar: exemplar not in before.exemplars)
        return bool(change > 0)


def _value(point: Any) -> float:
    return point.as_int or point.as_double or 0


def _subtract_counts(buckets: Any, before: Any, offset: int) -> None:
    counts = buckets.bucket_counts
    for index, count in enumerate(before.bucket_counts, offset):
        if 0 <= index < len(counts):
            counts[index] = max(0, counts[index] - count)


def _remove_empty(items: Any, content: Any) -> None:
    for index in reversed(range(len(items))):
        if not content(items[index]):
            del items[index]
