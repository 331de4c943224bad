"""What each item adds to a score, so that the score can be worked out for any resample."""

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
    return 100 * _share(sums[..., 0], sums[..., 1])


def _f1(sums: Floats) -> Floats:
    """The second class's, or the mean over more than two."""
    true, said, hits = np.split(sums, 3, -1)
    f1 = 200 * _share(hits, true + said)
    return f1[..., 1] if f1.shape[-1] == 2 else _share(f1.sum(-1), (true + said > 0).sum(-1))


def _mcc(sums: Floats) -> Floats:
    true, said, hits = np.split(sums, 3, -1)
    total = true.sum(-1)
    spread = (total**2 - (true**2).sum(-1)) * (total**2 - (said**2).sum(-1))
    return _share(hits.sum(-1) * total - (true * said).sum(-1), np.sqrt(spread))


def _correlation(sums: Floats) -> Floats:
    n, x, y, xx, yy, xy = np.moveaxis(sums, -1, 0)
    return _share(n * xy - x * y, np.sqrt(np.abs((n * xx - x**2) * (n * yy - y**2))))


def _likelihood_gain(sums: Floats) -> Floats:
    n, baseline, full = np.moveaxis(sums, -1, 0)
    return n / 2 * np.log(_share(baseline, full) + (n == 0))


def _reading_gain(sums: Floats) -> Floats:
    """Of several measures of eye tracking, and then one of self-paced reading."""
    gains = 100 * (1 - _share(sums[..., 1::2], sums[..., ::2]))
    return (gains[..., :-1].mean(-1) + gains[..., -1]) / 2


def _share(top: Any, bottom: Any) -> Floats:
    """0 where undefined."""
    return top / np.where(bottom == 0, np.inf, bottom)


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
    """A formula of the sums of the [items, columns] `terms`.

    With `classes`, the columns are the gold class, the predicted one, and whether the item counts.
    """

    formula: str
    terms: Floats
    classes: int = 0

    def __call__(self, weights: Floats) -> float:
        """The score when each item counts so many times."""
        return float(self.of_sums(self.sums(np.zeros(len(weights), np.int64), weights))[0])

    def of_sums(self, sums: Floats) -> Floats:
        return _FORMULAS[self.formula](sums)

    def sums(self, groups: NDArray[np.int64], weights: Floats | float = 1.0) -> Floats:
        """A row for each group, given the number of each item's."""
        count, classes = int(groups.max()) + 1, self.classes
        if not classes:
            return np.column_stack([np.bincount(groups, weights * c, count) for c in self.terms.T])
        gold, said, counted = self.terms.T.astype(np.int64)
        parts = [
            np.bincount(groups * classes + label, weights * counted * amount, count * classes)
            for label, amount in ((gold, 1), (said, 1), (gold, gold == said))
        ]
        return np.hstack([part.reshape(count, classes) for part in parts]).astype(float)

    def item_scores(self) -> Floats | None:
        """From 0 to 1, if single items have a score. One that has nothing to find gets 1."""
        if self.classes:
            return (self.terms[:, 0] == self.terms[:, 1]).astype(float)
        if self.formula != "percent":
            return None
        return _share(*self.terms.T) + (self.terms[:, 1] == 0)


@dataclass(frozen=True)
class ItemStatistics:
    """A metric for each seed. The items of one of the `groups`, a `unit`, are not independent.

    `fingerprint` is the same wherever the items are.
    """

    metrics: Sequence[Metric]
    groups: NDArray[np.int64]
    unit: str
    fingerprint: str

    @classmethod
    def of(
        cls, metric: Metric, groups: Iterable[Hashable], unit: str, items: Iterable[object]
    ) -> "ItemStatistics":
        numbers: dict[Hashable, int] = {}
        numbered = np.array([numbers.setdefault(group, len(numbers)) for group in groups])
        digest = hashlib.sha256()
        for item in items:
            digest.update(repr(item).encode())
        return cls([metric], numbered, unit, digest.hexdigest()[:16])

    @classmethod
    def over_seeds(cls, each: Sequence["ItemStatistics"]) -> "ItemStatistics":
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
