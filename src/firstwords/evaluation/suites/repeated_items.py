"""Intervals for suites in which several rows are versions of one item, and so not independent."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from firstwords.results.stats.estimators import Floats, Z


def design_effect(
    credits: Floats,
    items: NDArray[np.int64],
    subsets: Sequence[list[int]],
    weights: Sequence[float],
) -> float:
    """Return how many rows tell as much about a mean of accuracies as one independent row does.

    This is the ratio of the cluster-robust variance to that of independent rows. Dividing the
    counts by it gives an effective sample size (Kish), to which a binomial interval applies.

    Args:
        credits: The points that each row earned, from 0 to 1.
        items: The number of each row's item.
        subsets: The indices of the rows of each subset.
        weights: Each subset's weight in the mean.
    """
    from scipy.special import stdtrit

    rows, sizes = np.concatenate(subsets), [len(subset) for subset in subsets]
    distinct, clusters = np.unique(items[rows], return_inverse=True)
    if len(distinct) == len(rows):
        return 1.0

    def ratio(terms: Floats) -> float:
        return float(np.square(np.bincount(clusters, terms)).sum() / np.square(terms).sum())

    row_weights = np.repeat(np.divide(weights, sizes), sizes)
    residuals = credits[rows] - np.repeat([credits[subset].mean() for subset in subsets], sizes)
    # If an item's versions always agree, they tell as much as one of them.
    most, count = ratio(row_weights), len(distinct)
    if count < 2 or np.allclose(residuals, 0):
        return most
    few_items = count / (count - 1) * (stdtrit(count - 1, 0.975) / Z) ** 2
    observed = max(ratio(row_weights * residuals) * few_items, 1)
    # Near 0 and 100 only a few items show whether versions agree. Like the adjusted Wald
    # interval, add made-up ones: two whose versions do.
    telling = min(len(set(clusters[credits[rows] != value])) for value in (0, 1))
    return float(min((telling * observed + 2 * most) / (telling + 2), most))


def correlation_among(r: float, count: int) -> tuple[float, tuple[float, float] | None]:
    """Return the p value and Fisher's interval of Spearman's `r`, had it `count` items."""
    if count < 4 or abs(r) >= 1:
        return 1.0, None
    z, error = math.atanh(r), math.sqrt(max(1.06, 1 + r**2 / 2) / (count - 3))
    interval = math.tanh(z - Z * error), math.tanh(z + Z * error)
    return math.erfc(abs(z) / error / math.sqrt(2)), interval
