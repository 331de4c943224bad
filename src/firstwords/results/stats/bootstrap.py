"""The paired bootstrap (Dror et al., 2018), over groups of items and over seeds.

With few seeds or groups, percentile intervals are far too narrow. So the resamples give only a
standard error, corrected for small samples, and Student's t gives the interval and the p value.
The interval of a single score is Wilson's, which leans away from the ends of the metric's range.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import special

from .item_statistics import Bounds, Floats, ItemStatistics

RESAMPLES = 2000
Z = float(special.ndtri(0.975))
# Fewer groups could not reach p < 0.05 even if all agreed, so their items are resampled instead.
MIN_GROUPS = 6
UNBOUNDED = (-math.inf, math.inf)
_CHUNK_CELLS = 2**21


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
        by_group: [groups, columns], the sums of each group's terms, averaged over seeds. The
            array may be a sparse one.
        unit: What was resampled, such as `paradigm` or `item`.
        bounds: The lowest and the highest possible score.
        item_count: The number of items, of which a group may have many.
    """

    by_seed: Sequence[float]
    resamples: Floats | None = None
    by_group: Any = None
    unit: str = ""
    bounds: Bounds = UNBOUNDED
    item_count: int = 0

    @classmethod
    def of(cls, by_seed: Sequence[float], items: ItemStatistics, by_item: bool = False) -> Self:
        """Resample groups, or items if `by_item` or if groups are too few. No item is split."""
        groups, unit = items.groups, items.unit
        singles = np.arange(len(groups)) if items.items is None else items.items
        if unit != "item" and (by_item or not MIN_GROUPS <= groups.max() + 1 <= singles.max()):
            groups, unit = singles, "item"
        counts, resamples = _draw_counts(int(groups.max()) + 1), []
        for metric in items.metrics:
            sums = metric.sums(groups)
            chunk_count = min(math.ceil(RESAMPLES * max(sums.shape) / _CHUNK_CELLS), RESAMPLES)
            chunks = np.array_split(counts, chunk_count)
            resamples.append(np.hstack([metric.of_sums(c.astype(float) @ sums) for c in chunks]))
        each_seed = [metric.with_classes_renumbered().sums(groups) for metric in items.metrics]
        by_group = sum(each_seed[1:], each_seed[0]) / len(each_seed)
        bounds, item_count = items.metrics[0].bounds, int(singles.max()) + 1
        return cls(by_seed, np.mean(resamples, 0), by_group, unit, bounds, item_count)

    @property
    def mean(self) -> float:
        return math.fsum(self.by_seed) / len(self.by_seed)


def difference(a: Resampled, b: Resampled) -> Estimate:
    """Estimate `a` minus `b`, with the same resamples of items but independent seeds."""
    return linear_contrast([(1.0, a), (-1.0, b)])


def linear_contrast(terms: Sequence[tuple[float, Resampled]]) -> Estimate:
    """Estimate a weighted sum of systems' scores, whose weights add up to zero."""
    value, (_, a) = math.fsum(weight * system.mean for weight, system in terms), terms[0]
    variances = [(w**2 * each, n) for w, system in terms for each, n in _seed_variances(system)]
    widest = (a.bounds[1] - a.bounds[0]) * sum(weight for weight, _ in terms if weight > 0)
    min_p, min_margin = 0.0, 0.0
    resamples = [w * system.resamples for w, system in terms if system.resamples is not None]
    if len(resamples) == len(terms):
        if (count := a.by_group.shape[0]) == 1:
            return Estimate(value, None, None)
        variances.append((float(np.var(sum(resamples))) * count / (count - 1), count - 1))
        # p cannot be below that of a sign test in which all the groups that differ agree.
        first, *others = (weight * system.by_group for weight, system in terms)
        gaps = abs(sum(others, first)) > 1e-9 * abs(others[-1])
        differing = int(np.count_nonzero(gaps.sum(1)))
        min_p = 2.0 ** (1 - max(differing, 1))
        if 2.0 ** (1 - differing) > 0.05 and math.isfinite(widest):
            # Differences are too rare to show their variance. If this share of all items differed,
            # one test in twenty would still have none of them (the rule of three).
            min_margin = widest * (1 - 0.05 ** (1 / a.item_count))
    if not variances:
        return Estimate(value, None, None)
    error, freedom = _pooled(variances)
    margin = max(float(special.stdtrit(freedom, 0.975)) * error, min_margin)
    p = (
        max(2 * float(special.stdtr(freedom, -abs(value) / error)), min_p)
        if error
        else min_p or 1.0
    )
    if p >= 0.05:  # the interval must not claim what p does not
        margin = max(margin, abs(value))
    return Estimate(value, clipped((value - margin, value + margin), (-widest, widest)), p)


def mean_interval(system: Resampled) -> Bounds | None:
    """Return the interval of one system's mean, or None if its scores show no variance.

    Where all items are right, so is every resample, and that is no certainty.
    """
    variances = _seed_variances(system)
    if system.resamples is not None and (count := system.by_group.shape[0]) > 1:
        variances.append((float(np.var(system.resamples)) * count / (count - 1), count - 1))
    error, freedom = _pooled(variances)
    if not error:
        return None
    margin, (lowest, highest) = float(special.stdtrit(freedom, 0.975)) * error, system.bounds
    if not lowest < system.mean < highest or math.isinf(highest):
        return clipped((system.mean - margin, system.mean + margin), system.bounds)
    # The score is taken for a proportion of as many independent trials as would give this margin.
    width = highest - lowest
    share = (system.mean - lowest) / width
    trials = share * (1 - share) * (Z * width / margin) ** 2
    low, high = _wilson_interval(share, trials)
    return lowest + width * low, lowest + width * high


def mean_of_intervals(system: Resampled, intervals: Sequence[Bounds]) -> Bounds | None:
    """Return the interval of a mean over seeds, given each seed's own interval over the items."""
    low, high = np.mean(intervals, 0).tolist()
    error, freedom = _pooled([*_seed_variances(system), (((high - low) / 2 / Z) ** 2, 10**9)])
    mean, margin = system.mean, float(special.stdtrit(freedom, 0.975)) * error
    if system.bounds[0] < mean - 2 * margin and mean + 2 * margin < system.bounds[1]:
        return (mean - margin, mean + margin) if error else None
    # Near an end of the range, the seeds' own intervals reach further to the other side.
    return clipped((min(mean - margin, low), max(mean + margin, high)), system.bounds)


def score_interval(score: float, items: ItemStatistics) -> Bounds | None:
    """Return the interval of one model's score, or None if the resamples cannot give one."""
    if items.groups.max() + 1 < MIN_GROUPS:
        return None
    return mean_interval(Resampled.of([score], items))


def clipped(interval: Bounds, bounds: Bounds) -> Bounds:
    return max(interval[0], bounds[0]), min(interval[1], bounds[1])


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


def _pooled(variances: Sequence[tuple[float, int]]) -> tuple[float, float]:
    """Pool (variance, degrees of freedom) pairs into a standard error and Welch's degrees."""
    variance = sum(each for each, _ in variances)
    if variance < 1e-24:
        return 0.0, 1.0
    return math.sqrt(variance), 1 / sum((each / variance) ** 2 / n for each, n in variances)


def _wilson_interval(share: float, trials: float) -> Bounds:
    centre = (share * trials + Z**2 / 2) / (trials + Z**2)
    margin = Z * math.sqrt(share * (1 - share) * trials + Z**2 / 4) / (trials + Z**2)
    return centre - margin, centre + margin


@lru_cache(2)
def _draw_counts(groups: int) -> NDArray[np.uint8]:
    """Return [resamples, groups], how often each group is drawn. All systems get the same draws."""
    rng, counts = np.random.default_rng(0), np.empty((RESAMPLES, groups), np.uint8)
    for row in counts:
        row[:] = np.bincount(rng.integers(groups, size=groups), minlength=groups)
    return counts
