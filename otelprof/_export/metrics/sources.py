"""Where a process's metrics come from: its run's totals, and the instruments that only the SDK has."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

from opentelemetry.sdk.metrics.export import ScopeMetrics

from otelprof._export.metrics.instruments import Instruments
from otelprof._export.metrics.producer import Conversion, Durations, with_own_labels
from otelprof._export.metrics.values import encodable_metric
from otelprof._run.ranks import rank_among_peers
from otelprof._run.totals import Totals


@dataclass
class Sources:
    """What every route reads."""

    read_totals: Callable[[], Totals]
    instruments: Instruments
    rank: int | None = field(default_factory=rank_among_peers)

    def of_run(self, durations: Durations) -> list[ScopeMetrics]:
        """Returns otelprof's metrics and the synchronous instruments, summed over the run."""
        return Conversion(self.read_totals(), self.rank).scopes(durations)

    def of_process(self, *, adopted_too: bool = True) -> list[ScopeMetrics]:
        """The observable instruments, and those of a provider that the application made. This calls its callbacks."""
        label = partial(with_own_labels, {}, "" if self.rank is None else str(self.rank))
        scopes = []
        for scope in self.instruments.collect(adopted_too=adopted_too):
            metrics = (encodable_metric(each, label) for each in scope.metrics)
            scopes.append(replace(scope, metrics=[each for each in metrics if each.data.data_points]))
        return scopes
