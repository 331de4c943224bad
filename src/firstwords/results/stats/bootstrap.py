"""The paired bootstrap (Dror et al., 2018), over groups of items and over seeds.

With few seeds or groups, percentile intervals are far too narrow. So the resamples give only a
standard error, corrected for small samples, and Student's t gives the interval and the p value.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from .item_statistics import Floats, ItemStatistics

RESAMPLES = 2000
Z = float(special.ndtri(0.975))
# Fewer groups could not reach p < 0.05 even if all agreed, so their items are resampled instead.
MIN_GROUPS = 6
_CHUNK_COUNTS = 2**22


class Estimate(NamedTuple):
    """A value with its 95% interval and p, which are None if there was nothing to resample."""

    value: float
    interval: tuple[float, float] | None
    p: float | None


@dataclass(frozen=True)
class Resampled:
    """A system's scores over seeds and over resamples of its items.

    Attributes:
        by_seed: Each seed's score.
        resamples: The mean over seeds in each resample, or None without per-item statistics.
        by_group: [groups, columns], the sums of each group's terms, averaged over seeds.
        unit: What was resampled, such as `paradigm` or `item`.
        fingerprint: A hash of the items.
    """

    by_seed: Sequence[float]
    resamples: Floats | None = None
    by_group: Floats | None = None
    unit: str = ""
    fingerprint: str = ""

    @classmethod
    def of(cls, by_seed: Sequence[float], items: ItemStatistics, by_item: bool = False) -> Self:
        """Resample groups of items, or single items if `by_item` or if groups are too few."""
        groups, unit = items.groups, items.unit
        if by_item or not MIN_GROUPS <= groups.max() + 1 < len(groups):
            groups, unit = np.arange(len(groups)), "item"
        counts, resamples, by_group = _draw_counts(int(groups.max()) + 1), [], []
        chunks = np.array_split(counts, math.ceil(counts.size / _CHUNK_COUNTS))
        for metric in items.metrics:
            sums = metric.sums(groups)
            resamples.append(metric.of_sums(np.vstack([c.astype(float) @ sums for c in chunks])))
            by_group.append(sums)
        return cls(by_seed, np.mean(resamples, 0), np.mean(by_group, 0), unit, items.fingerprint)

    @property
    def mean(self) -> float:
        return math.fsum(self.by_seed) / len(self.by_seed)


def difference(a: Resampled, b: Resampled) -> Estimate:
    """Estimate `a` minus `b`, with the same resamples of items but independent seeds."""
    value, variances, min_p = a.mean - b.mean, _seed_variances(a, b), 0.0
    if a.resamples is not None and b.resamples is not None:
        assert a.by_group is not None and b.by_group is not None
        count = len(a.by_group)
        if count > 1:
            variance = float(np.var(a.resamples - b.resamples))
            variances.append((variance * count / (count - 1), count - 1))
        # p cannot be below that of a sign test in which all the groups that differ agree.
        differing = int((~np.isclose(a.by_group, b.by_group, rtol=1e-9, atol=0)).any(1).sum())
        min_p = 2.0 ** (1 - max(differing, 1))
    return _estimate(value, variances, min_p)


def mean(system: Resampled, item_error: float = 0.0) -> Estimate:
    """Estimate one system's mean.

    `item_error` is the standard error due to the items, for when it is known without resampling.
    """
    variances = _seed_variances(system) + ([(item_error**2, 10**9)] if item_error else [])
    if system.resamples is not None and system.by_group is not None:
        variances.append((float(np.var(system.resamples)), max(len(system.by_group) - 1, 1)))
    return _estimate(system.mean, variances)


def score_interval(score: float, items: ItemStatistics) -> tuple[float, float] | None:
    """Return the interval of one model's score, or None if the resamples cannot give one."""
    if items.groups.max() + 1 < MIN_GROUPS:
        return None
    low, high = mean(Resampled.of([score], items)).interval or (score, score)
    # Where all items are right, so is every resample, and that is no certainty.
    return (low, high) if low < high else None


def holm(ps: Sequence[float]) -> list[float]:
    """Adjust p values by Holm's method, which controls the family-wise error rate."""
    order = np.argsort(ps, kind="stable")
    adjusted = np.empty(len(ps))
    adjusted[order] = np.maximum.accumulate(np.take(ps, order) * np.arange(len(ps), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def _seed_variances(*systems: Resampled) -> list[tuple[float, int]]:
    """Return the variance of each system's mean over seeds, with its degrees of freedom."""
    counts = [(system.by_seed, len(system.by_seed)) for system in systems]
    return [(float(np.var(scores, ddof=1)) / n, n - 1) for scores, n in counts if n > 1]


def _estimate(value: float, variances: Sequence[tuple[float, int]], min_p: float = 0.0) -> Estimate:
    """Build a t interval from (variance, degrees of freedom) pairs, pooled by Welch's formula."""
    if not variances:
        return Estimate(value, None, None)
    variance = sum(each for each, _ in variances)
    if variance < 1e-24:
        return Estimate(value, (value, value), min_p or 1.0)
    freedom = variance**2 / sum(each**2 / degrees for each, degrees in variances)
    error = math.sqrt(variance)
    margin = float(special.stdtrit(freedom, 0.975)) * error
    p = 2 * float(special.stdtr(freedom, -abs(value) / error))
    return Estimate(value, (value - margin, value + margin), max(p, min_p))


@lru_cache(2)
def _draw_counts(groups: int) -> NDArray[np.uint8]:
    """Return [resamples, groups], how often each group is drawn. All systems get the same draws."""
    rng, counts = np.random.default_rng(0), np.empty((RESAMPLES, groups), np.uint8)
    for row in counts:
        row[:] = np.bincount(rng.integers(groups, size=groups), minlength=groups)
    return counts
