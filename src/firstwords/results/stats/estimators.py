"""Accuracies and correlations with 95% confidence intervals, and nested linear regressions."""

import math
from collections.abc import Sequence
from statistics import NormalDist
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .item_statistics import Floats as Floats
from .item_statistics import Indices, Metric

Z = NormalDist().inv_cdf(0.975)


def accuracy_interval(
    correct: Sequence[float], counts: Sequence[int], weights: Sequence[float]
) -> tuple[float, float]:
    """Return the interval, in percent, of a weighted mean of accuracies (Price and Bonett, 2004).

    For a single accuracy, this is the interval of Agresti and Coull.
    """
    added = 2 / len(counts)
    sizes = np.add(counts, 2 * added)
    proportions = np.add(correct, added) / sizes
    centre = float(np.dot(weights, proportions))
    margin = Z * math.sqrt(np.dot(np.square(weights), proportions * (1 - proportions) / sizes))
    return 100 * max(centre - margin, 0), 100 * min(centre + margin, 1)


def weighted_mean(
    values: Floats, weights: Floats, items: Indices, subsets: Indices | None = None
) -> tuple[float, tuple[float, float] | None]:
    """Return a weighted mean, and its interval from Student's t and the cluster-robust variance.

    With equal weights and a row for each item, that is the interval of the one-sample t test.

    Args:
        values: Each row's value.
        weights: Each row's weight.
        items: The number of each row's item. Rows of one item are not independent.
        subsets: The number of each row's subset, if the subsets are fixed and not a sample.
    """
    from scipy.special import stdtrit

    weights = weights / weights.sum()
    subsets = np.zeros(len(values), np.int64) if subsets is None else subsets
    subset_means = np.bincount(subsets, weights * values) / np.bincount(subsets, weights)
    by_item = np.bincount(items, weights * (values - subset_means[subsets]))
    # Items that span the subsets lose one degree of freedom, and not one for each subset.
    spanned = len(np.unique(np.column_stack([items, subsets]), axis=0)) / len(by_item)
    mean, freedom = float(weights @ values), len(by_item) - len(subset_means) / spanned
    if freedom < 1 - 1e-9:
        return mean, None
    margin = stdtrit(freedom, 0.975) * math.sqrt(by_item @ by_item * len(by_item) / freedom)
    return mean, (mean - float(margin), mean + float(margin))


class Correlation(NamedTuple):
    """A correlation coefficient, its two-sided p value and its 95% interval."""

    r: float
    p: float
    interval: tuple[float, float] | None


def correlation(a: Sequence[float], b: Sequence[float], *, by_rank: bool = False) -> Correlation:
    """Return Pearson's or, `by_rank`, Spearman's correlation, with Fisher's interval.

    It is 0 if there are fewer than three items, or if one side is constant.
    """
    from scipy import stats

    if len(a) < 3 or not (np.ptp(a) and np.ptp(b)):
        return Correlation(0.0, 1.0, None)
    r, p = map(float, (stats.spearmanr if by_rank else stats.pearsonr)(a, b))
    if len(a) == 3 or abs(r) >= 1:
        return Correlation(r, p, None)
    # Ranks widen the variance by 1.06 (Fieller et al., 1957), and by more if they agree strongly.
    margin = Z * math.sqrt((max(1.06, 1 + r**2 / 2) if by_rank else 1) / (len(a) - 3))
    return Correlation(r, p, (math.tanh(math.atanh(r) - margin), math.tanh(math.atanh(r) + margin)))


def rank_correlation(a: Sequence[float], b: Sequence[float]) -> Metric:
    """Return Spearman's correlation for resampling. Items keep their ranks in the full sample."""
    from scipy.stats import rankdata

    x, y = rankdata(a), rankdata(b)
    return Metric("correlation", np.column_stack([np.ones(len(x)), x, y, x * x, y * y, x * y]))


class NestedRegression(NamedTuple):
    """A baseline regression, and one with added predictors, fitted to the same rows.

    Attributes:
        terms: [words, 3]: a 1, the baseline's squared residual and the full model's. A word that
            was left out has zeros.
        slopes: The coefficients of the added predictors.
    """

    terms: Floats
    slopes: list[float]

    @property
    def rows(self) -> int:
        return int(self.terms[:, 0].sum())

    @property
    def partial_r2(self) -> float:
        """The proportion of the baseline's residual variance explained: (R²₁ - R²₀) / (1 - R²₀)."""
        return float(1 - self.terms[:, 2].sum() / self.terms[:, 1].sum())

    @property
    def log_likelihood_gain(self) -> float:
        return -self.rows / 2 * math.log1p(-self.partial_r2)


def complete_rows(*columns: Floats) -> NDArray[np.bool_]:
    """Return a mask of the rows that have a finite value in every column."""
    return np.asarray(np.isfinite(np.column_stack(columns)).all(axis=1))


def compare_fits(
    y: Floats, baseline: Sequence[Floats], added: Sequence[Floats]
) -> NestedRegression:
    """Fit both regressions by least squares, with an intercept, on the complete rows."""
    kept = complete_rows(y, *baseline, *added)

    def fit(predictors: Sequence[Floats]) -> tuple[Floats, Floats]:
        design = np.column_stack([np.ones(len(y)), *predictors])[kept]
        slopes = np.linalg.lstsq(design, y[kept], rcond=None)[0]
        return np.square(y[kept] - design @ slopes), slopes

    residual, slopes = fit([*baseline, *added])
    terms = np.zeros((len(y), 3))
    terms[kept] = np.column_stack([np.ones(len(residual)), fit(baseline)[0], residual])
    return NestedRegression(terms, slopes[-len(added) :].tolist())
