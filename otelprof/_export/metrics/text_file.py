"""The metrics as a file in Prometheus's text format, for a job that is gone before any scrape."""

import os
from contextlib import suppress
from pathlib import Path

from opentelemetry.sdk.metrics.export import ScopeMetrics
from prometheus_client import generate_latest

from otelprof import _notices
from otelprof._export.metrics.collector import registry_of
from otelprof._export.metrics.instruments import Instruments
from otelprof._export.metrics.periodic import Destination
from otelprof._export.metrics.producer import TotalsProducer
from otelprof._guest import whole_files
from otelprof._run.ranks import expand
from otelprof._run.sinks import Deadline


class TextFile(Destination):
    def __init__(self, path: str, totals: TotalsProducer, instruments: Instruments) -> None:
        self._path = Path(os.path.realpath(expand(path)))
        self._instruments = instruments
        self._theirs: list[ScopeMetrics] = []
        self._registry = registry_of(lambda: totals.produce() + self._theirs)

    def deliver(self, deadline: Deadline, *, leader: bool, final: bool) -> bool:
        if not leader:
            return True
        # A signal may have stopped the program inside an instrument's lock. The totals must not wait for that.
        written = final and self._write()
        self._theirs = self._instruments.collect()
        return (written and not self._theirs) or self._write()

    def _write(self) -> bool:
        draft = Path(f"{self._path}.{os.urandom(4).hex()}")
        try:
            # The file is replaced by renaming, which must never happen to a device or a pipe.
            if self._path.exists() and not self._path.is_file():
                raise OSError(0, "not a regular file")
            whole_files.write(draft, generate_latest(self._registry))
            draft.replace(self._path)
        except OSError as error:
            with suppress(OSError):
                draft.unlink()
            cause = error.strerror or error
            _notices.report(f"cannot write metrics to {self._path}: {cause}. Check OTELPROF_METRICS_FILE")
            return False
        return True
