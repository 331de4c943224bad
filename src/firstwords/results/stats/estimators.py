"""Intervals, at 95%, and least squares."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .item_statistics import Floats as Floats
from .item_statistics import Metric

Z = NormalDist().inv_cdf(0.975)


def accuracy_interval(
    correct: Sequence[float], counts: Sequence[int], weights: Sequence[float]
) -> tuple[float, float]:
    """In percent, for a weighted mean of subsets' accuracies (Price and Bonett, 2004).

    For one subset this is the interval of Agresti and Coull.
    """
    added = 2 / len(counts)
    sizes = np.add(counts, 2 * added)
    shares = np.add(correct, added) / sizes
    centre = float(np.dot(weights, shares))
    reach = Z * math.sqrt(np.dot(np.square(weights), shares * (1 - shares) / sizes))
    return 100 * max(centre - reach, 0), 100 * min(centre + reach, 1)


class Correlation(NamedTuple):
    r: float
    p: float
    interval: tuple[float, float] | None


def correlation(a: Sequence[float], b: Sequence[float], *, by_rank: bool = False) -> Correlation:
    """With Fisher's interval. It is 0 with under three items, or if one side is constant."""
    from scipy import stats

    if len(a) < 3 or not (np.ptp(a) and np.ptp(b)):
        return Correlation(0.0, 1.0, None)
    r, p = map(float, (stats.spearmanr if by_rank else stats.pearsonr)(a, b))
    if len(a) == 3 or abs(r) >= 1:
        return Correlation(r, p, None)
    # Ranks widen the variance by 1.06 (Fieller et al., 1957).
    reach = Z * math.sqrt((1.06 if by_rank else 1) / (len(a) - 3))
    return Correlation(r, p, (math.tanh(math.atanh(r) - reach), math.tanh(math.atanh(r) + reach)))


def rank_correlation(a: Sequence[float], b: Sequence[float]) -> Metric:
    """In a resample, items keep the ranks that they have among all."""
    from scipy.stats import rankdata

    x, y = rankdata(a), rankdata(b)
    return Metric("correlation", np.column_stack([np.ones(len(x)), x, y, x * x, y * y, x * y]))


class NestedRegression(NamedTuple):
    """Two nested regressions on the same rows. `slopes` are those of the added predictors.

    `terms` has a row for each word: 1 and the two squared residuals, or zeros if it is left out.
    """

    terms: Floats
    slopes: list[float]

    @property
    def rows(self) -> int:
        return int(self.terms[:, 0].sum())

    @property
    def share_explained(self) -> float:
        """Of what the baseline leaves: (R²₁ - R²₀) / (1 - R²₀)."""
        return float(1 - self.terms[:, 2].sum() / self.terms[:, 1].sum())

    @property
    def log_likelihood_gain(self) -> float:
        return -self.rows / 2 * math.log1p(-self.share_explained)


def complete_rows(*columns: Floats) -> NDArray[np.bool_]:
    return np.asarray(np.isfinite(np.column_stack(columns)).all(axis=1))


def compare_fits(
    y: Floats, baseline: Sequence[Floats], added: Sequence[Floats]
) -> NestedRegression:
    """Least squares with an intercept, on the rows that are complete."""
    kept = complete_rows(y, *baseline, *added)

    def fit(predictors: Sequence[Floats]) -> tuple[Floats, Floats]:
        design = np.column_stack([np.ones(len(y)), *predictors])[kept]
        slopes = np.linalg.lstsq(design, y[kept], rcond=None)[0]
        return np.square(y[kept] - design @ slopes), slopes

    residual, slopes = fit([*baseline, *added])
    terms = np.zeros((len(y), 3))
    terms[kept] = np.column_stack([np.ones(len(residual)), fit(baseline)[0], residual])
    return NestedRegression(terms, slopes[-len(added) :].tolist())
