"""Per-item statistics, from which a score can be recomputed for any resample of the items."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstwords.core.files import atomic_replace

Floats = NDArray[np.float64]


def _percent(sums: Floats) -> Floats:
    return 100 * _ratio(sums[..., 0], sums[..., 1])


def _f1(sums: Floats) -> Floats:
    """Return the F1 of the second of two classes or, with more classes, the macro-average."""
    gold, predicted, hits = np.split(sums, 3, -1)
    f1 = 200 * _ratio(hits, gold + predicted)
    return f1[..., 1] if f1.shape[-1] == 2 else _ratio(f1.sum(-1), (gold + predicted > 0).sum(-1))


def _mcc(sums: Floats) -> Floats:
    """Return the Matthews correlation coefficient, for any number of classes."""
    gold, predicted, hits = np.split(sums, 3, -1)
    total = gold.sum(-1)
    spread = (total**2 - (gold**2).sum(-1)) * (total**2 - (predicted**2).sum(-1))
    return _ratio(hits.sum(-1) * total - (gold * predicted).sum(-1), np.sqrt(spread))


def _correlation(sums: Floats) -> Floats:
    """Return Pearson's r from the count and the sums of x, y, their squares and their product."""
    n, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    return _ratio(n * xy - x * y, np.sqrt(np.abs((n * xx - x**2) * (n * yy - y**2))))


def _likelihood_gain(sums: Floats) -> Floats:
    """Return the log-likelihood gain from the count and two regressions' squared residuals."""
    n, baseline, full = np.moveaxis(sums, -1, 0)
    return n / 2 * np.log(_ratio(baseline, full) + (n == 0))


def _reading_gain(sums: Floats) -> Floats:
    """Return BabyLM's reading score from a pair of squared residuals for each measure.

    The last measure is self-paced reading, and counts as much as all those of eye tracking.
    """
    gains = 100 * (1 - _ratio(sums[..., 1::2], sums[..., ::2]))
    return (gains[..., :-1].mean(-1) + gains[..., -1]) / 2


def _ratio(numerator: Any, denominator: Any) -> Floats:
    """Divide, giving 0 where the denominator is 0."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


_FORMULAS: dict[str, Callable[[Floats], Floats]] = {
    "percent": _percent,
    "f1": _f1,
    "mcc": _mcc,
    "correlation": _correlation,
    "likelihood_gain": _likelihood_gain,
    "reading_gain": _reading_gain,
}


@dataclass(frozen=True)
class Metric:
    """A score that is a function of sums over items, and so is cheap to resample.

    Attributes:
        formula: The function's name in `_FORMULAS`, such as `percent`. It is not the label that a
            result shows: `correlation` serves `spearman`, with ranks as its terms.
        terms: [items, columns], what each item adds to the sums.
        classes: The number of classes, for a classification metric. The columns of `terms` are then
            the gold class, the predicted class, and whether the item counts.
    """

    formula: str
    terms: Floats
    classes: int = 0

    def __call__(self, weights: Floats) -> float:
        """Return the score when each item is counted as many times as its weight."""
        return float(self.of_sums(self.sums(np.zeros(len(weights), np.int64), weights))[0])

    def of_sums(self, sums: Floats) -> Floats:
        """Apply the formula along the last axis of the sums."""
        return _FORMULAS[self.formula](sums)

    def sums(self, groups: NDArray[np.int64], weights: Floats | float = 1.0) -> Floats:
        """Return the [groups, columns] sums of the terms, given the index of each item's group."""
        count, classes = int(groups.max()) + 1, self.classes
        if not classes:
            return np.column_stack([np.bincount(groups, weights * c, count) for c in self.terms.T])
        gold, predicted, counted = self.terms.T.astype(np.int64)
        parts = [
            np.bincount(groups * classes + label, weights * counted * amount, count * classes)
            for label, amount in ((gold, 1), (predicted, 1), (gold, gold == predicted))
        ]
        return np.hstack([part.reshape(count, classes) for part in parts]).astype(float)

    def item_scores(self) -> Floats | None:
        """Return each item's score from 0 to 1, or None if single items have no score.

        An item with nothing to find scores 1.
        """
        if self.classes:
            return (self.terms[:, 0] == self.terms[:, 1]).astype(float)
        if self.formula != "percent":
            return None
        return _ratio(*self.terms.T) + (self.terms[:, 1] == 0)


@dataclass(frozen=True)
class ItemStatistics:
    """What is needed to resample a result's items.

    Attributes:
        metrics: The per-item terms of each seed.
        groups: The index of each item's group. Items in one group are not independent.
        unit: What a group is, such as `paradigm`.
        fingerprint: A hash of the items, which tells whether two results can be paired.
    """

    metrics: Sequence[Metric]
    groups: NDArray[np.int64]
    unit: str
    fingerprint: str

    @classmethod
    def of(
        cls, metric: Metric, groups: Iterable[Hashable], unit: str, items: Iterable[object]
    ) -> "ItemStatistics":
        """Build the statistics of one seed, from each item's group label and contents."""
        numbers: dict[Hashable, int] = {}
        numbered = np.array([numbers.setdefault(group, len(numbers)) for group in groups])
        digest = hashlib.sha256()
        for item in items:
            digest.update(repr(item).encode())
        return cls([metric], numbered, unit, digest.hexdigest()[:16])

    @classmethod
    def over_seeds(cls, each: Sequence["ItemStatistics"]) -> "ItemStatistics":
        """Join the statistics of several seeds that were tested on the same items."""
        return replace(each[0], metrics=[metric for one in each for metric in one.metrics])

    @classmethod
    def load(cls, path: Path) -> "ItemStatistics":
        with np.load(path) as stored:
            formula, classes = str(stored["formula"]), int(stored["classes"])
            metrics = [Metric(formula, terms, classes) for terms in stored["terms"]]
            return cls(metrics, stored["groups"], str(stored["unit"]), str(stored["fingerprint"]))

    def save(self, path: Path) -> None:
        with atomic_replace(path) as partial, partial.open("wb") as file:
            np.savez_compressed(
                file,
                terms=np.stack([metric.terms for metric in self.metrics]),
                formula=self.metrics[0].formula,
                classes=self.metrics[0].classes,
                groups=self.groups,
                unit=self.unit,
                fingerprint=self.fingerprint,
            )
