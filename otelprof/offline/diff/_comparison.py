"""Judges each region's change in time per call against the noise in its own timings."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple

from otelprof.offline._inputs import Inputs
from otelprof.offline._model import Trace
from otelprof.offline.report._summary import NOISE_BATCHES, Region, summarize

DEFAULT_NOISE = 0.05

Verdict = Literal["slower", "faster", "same", "added", "removed"]
Basis = Literal["mean", "median"]

# Student's t for 99% on both sides, by degrees of freedom from 2 up.
_T_99 = (9.92, 5.84, 4.60, 4.03, 3.71, 3.50, 3.36, 3.25, 3.17, 3.11, 3.05, 3.01, 2.98, 2.95, 2.92, 2.90, 2.88)
_FEWEST_CALLS = 3  # from which to judge a spread
_UNMEASURED_NOISE_NS = 1_000_000  # about what one preemption costs


@dataclass
class Change:
    """`change` and `noise` are fractions of `old_ns`; None where there is no old or no new time to compare."""

    name: str
    verdict: Verdict
    basis: Basis  # what `old_ns` and `new_ns` are, of the time per call
    old_calls: int
    new_calls: int
    old_ns: float | None
    new_ns: float | None
    change: float | None
    noise: float | None
    total_change_ns: int
    self_change_ns: int


def compare(old: Inputs | Trace, new: Inputs | Trace, *, noise: float = DEFAULT_NOISE) -> list[Change]:
    """Each region of either trace, largest change in total time first. A change within `noise` is never reported."""
    before, after = ({region.name: region for region in summarize(side).regions} for side in (old, new))
    changes = [_change(before.get(name, Region(name)), after.get(name, Region(name)), noise) for name in before | after]
    return sorted(changes, key=lambda change: (change.verdict == "same", -abs(change.total_change_ns), change.name))


def regressions(changes: list[Change], above: float) -> list[Change]:
    """Those that got slower by more than the noise, and by more than the fraction `above`."""
    return [change for change in changes if change.verdict == "slower" and (change.change or math.inf) > above]


class _Estimate(NamedTuple):
    ns: float
    error_ns: float | None
    calls: int


def _change(old: Region, new: Region, least_noise: float) -> Change:
    by_mean = _judge(old, new, "mean", least_noise)
    if by_mean.verdict != "same":
        return by_mean
    # A few long pauses can drown a change in the mean's noise, but hardly move the median.
    by_median = _judge(old, new, "median", least_noise)
    agrees = by_median.verdict == ("slower" if new.mean_ns > old.mean_ns else "faster")
    return by_median if agrees else by_mean


def _judge(old: Region, new: Region, basis: Basis, least_noise: float) -> Change:
    before, after = (
        _Estimate(region.mean_ns, region._mean_error_ns, region.calls)
        if basis == "mean"
        else _Estimate(region.p50_ns, region._p50_error_ns, region.calls)
        for region in (old, new)
    )
    verdict: Verdict = "added" if new.calls else "removed"
    change = noise = None
    if old.calls and new.calls:
        difference, noise_ns = after.ns - before.ns, max(_noise_ns(before, after), least_noise * before.ns)
        verdict = "same" if abs(difference) <= noise_ns else "slower" if difference > 0 else "faster"
        if before.ns:
            change, noise = difference / before.ns, noise_ns / before.ns
    times = before.ns if old.calls else None, after.ns if new.calls else None
    totals = new.total_ns - old.total_ns, new.self_ns - old.self_ns
    return Change(old.name, verdict, basis, old.calls, new.calls, *times, change, noise, *totals)


def _noise_ns(old: _Estimate, new: _Estimate) -> float:
    """Half the width of Welch's 99% interval for the difference."""
    sides = [
        ((side.error_ns or 0) ** 2, min(side.calls, NOISE_BATCHES) - 1)
        for side in (old, new)
        if side.calls >= _FEWEST_CALLS
    ]
    floor = _UNMEASURED_NOISE_NS if len(sides) < 2 else 0
    variance = sum(variance for variance, _ in sides)
    if not variance:
        return floor
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in sides)
    return max(floor, _T_99[max(int(freedom), 2) - 2] * math.sqrt(variance))
