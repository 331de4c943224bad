"""The paired bootstrap (Dror et al., 2018), over groups of items and over seeds.

With few seeds or groups, the percentiles of a bootstrap are far too narrow. So the resamples give
a standard error, without its small-sample bias, and Student's t gives the interval and p.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import special

from .item_statistics import Floats, ItemStatistics

RESAMPLES = 2000
Z = float(special.ndtri(0.975))
# Fewer groups could not reach p < 0.05 even if all agreed, so their items are resampled instead.
FEWEST_GROUPS = 6
_COUNTS_AT_ONCE = 2**22


class Estimate(NamedTuple):
    """The interval covers 95%. It and `p` are missing if there was nothing to resample."""

    value: float
    interval: tuple[float, float] | None
    p: float | None


@dataclass(frozen=True)
class Resampled:
    """A system's score for each seed and, if it has items, its mean in each resample of those.

    `by_group` has the sums of each group's terms.
    """

    by_seed: Sequence[float]
    resamples: Floats | None = None
    by_group: Floats | None = None
    unit: str = ""

    @classmethod
    def of(
        cls, by_seed: Sequence[float], item_statistics: ItemStatistics, by_item: bool = False
    ) -> "Resampled":
        groups, unit = item_statistics.groups, item_statistics.unit
        if by_item or not FEWEST_GROUPS <= groups.max() + 1 < len(groups):
            groups, unit = np.arange(len(groups)), "item"
        counts, resamples, by_group = _counts(int(groups.max()) + 1), [], []
        lots = np.array_split(counts, math.ceil(counts.size / _COUNTS_AT_ONCE))
        for metric in item_statistics.metrics:
            sums = metric.sums(groups)
            resamples.append(metric.of_sums(np.vstack([lot.astype(float) @ sums for lot in lots])))
            by_group.append(sums)
        return cls(by_seed, np.mean(resamples, 0), np.mean(by_group, 0), unit)

    @property
    def mean(self) -> float:
        return math.fsum(self.by_seed) / len(self.by_seed)


def difference(a: Resampled, b: Resampled) -> Estimate:
    """Of `a` less `b`. Both get the same resamples of the items, and each its own of its seeds."""
    value, parts, least_p = a.mean - b.mean, _seed_parts(a, b), 0.0
    if a.resamples is not None and b.resamples is not None:
        assert a.by_group is not None and b.by_group is not None
        count = len(a.by_group)
        if count > 1:
            parts.append(
                (float(np.var(a.resamples - b.resamples)) * count / (count - 1), count - 1)
            )
        # No evidence is stronger than that all the groups which differ point the same way.
        differing = int((~np.isclose(a.by_group, b.by_group, rtol=1e-9, atol=0)).any(1).sum())
        least_p = 2.0 ** (1 - max(differing, 1))
    return _estimate(value, parts, least_p)


def mean(system: Resampled, item_error: float = 0.0) -> Estimate:
    """`item_error` is the standard error from the items, where that is known without resamples."""
    parts = _seed_parts(system) + [(item_error**2, 10**9)] * (item_error > 0)
    if system.resamples is not None and system.by_group is not None:
        parts.append((float(np.var(system.resamples)), max(len(system.by_group) - 1, 1)))
    return _estimate(system.mean, parts)


def holm(ps: Sequence[float]) -> list[float]:
    """Adjusted, so that the chance of any false claim among them is at most the level."""
    order = np.argsort(ps, kind="stable")
    adjusted = np.empty(len(ps))
    adjusted[order] = np.maximum.accumulate(np.take(ps, order) * np.arange(len(ps), 0, -1))
    return np.minimum(adjusted, 1).tolist()


def _seed_parts(*systems: Resampled) -> list[tuple[float, int]]:
    """The variance over all the resamples of seeds has a closed form."""
    counts = [(system.by_seed, len(system.by_seed)) for system in systems]
    return [(float(np.var(scores, ddof=1)) / n, n - 1) for scores, n in counts if n > 1]


def _estimate(value: float, parts: Sequence[tuple[float, int]], least_p: float = 0.0) -> Estimate:
    """`parts` are variances, with their degrees of freedom. Those are pooled as by Welch."""
    if not parts:
        return Estimate(value, None, None)
    variance = sum(each for each, _ in parts)
    if variance < 1e-24:
        return Estimate(value, (value, value), least_p or 1.0)
    freedom = variance**2 / sum(each**2 / degrees for each, degrees in parts)
    error = math.sqrt(variance)
    reach = float(special.stdtrit(freedom, 0.975)) * error
    p = 2 * float(special.stdtr(freedom, -abs(value) / error))
    return Estimate(value, (value - reach, value + reach), max(p, least_p))


@lru_cache(2)
def _counts(groups: int) -> NDArray[np.uint8]:
    """[resamples, groups]: how often each is drawn. The same for every system."""
    rng, counts = np.random.default_rng(0), np.empty((RESAMPLES, groups), np.uint8)
    for row in counts:
        row[:] = np.bincount(rng.integers(groups, size=groups), minlength=groups)
    return counts
