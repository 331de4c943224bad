"""Per-item statistics, from which a score can be recomputed for any resample of the items."""

import hashlib
import io
import zipfile
import zlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.core.files import atomic_replace

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]
Bounds = tuple[float, float]
PERCENT, CORRELATION = (0.0, 100.0), (-1.0, 1.0)
_MAX_DENSE_CLASSES = 20
# All that `zipfile` raises for a damaged archive, which may even look encrypted.
_DAMAGED = (OSError, EOFError, KeyError, ValueError, RuntimeError, zipfile.BadZipFile, zlib.error)


def _percent(sums: Floats) -> Floats:
    return 100 * _mean(sums)


def _mean(sums: Floats) -> Floats:
    """Return a weighted mean, from the sums of the weighted values and of the weights."""
    return _ratio(sums[..., 0], sums[..., 1])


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


class _Formula(NamedTuple):
    """A function of sums, the range of its values, and the number of terms that an item has."""

    of_sums: Callable[[Floats], Floats]
    bounds: Bounds
    columns: int | None


_FORMULAS = {
    "percent": _Formula(_percent, PERCENT, 2),
    "mean": _Formula(_mean, (-np.inf, np.inf), 2),
    "f1": _Formula(_f1, PERCENT, 3),
    "mcc": _Formula(_mcc, CORRELATION, 3),
    "correlation": _Formula(_correlation, CORRELATION, 6),
    "likelihood_gain": _Formula(_likelihood_gain, (0.0, np.inf), 3),
    "reading_gain": _Formula(_reading_gain, PERCENT, None),
}


def numbered(labels: Iterable[Hashable]) -> Indices:
    """Replace each label by a number, counting from 0 in the order of first appearance."""
    numbers: dict[Hashable, int] = {}
    return np.array([numbers.setdefault(label, len(numbers)) for label in labels], np.int64)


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

    @property
    def bounds(self) -> Bounds:
        """The lowest and the highest possible score."""
        return _FORMULAS[self.formula].bounds

    def __call__(self, weights: Floats) -> float:
        """Return the score when each item is counted as many times as its weight."""
        return float(self.of_sums(weights @ self.sums(np.arange(len(weights)))))

    def of_sums(self, sums: Floats) -> Floats:
        """Apply the formula along the last axis of the sums."""
        return _FORMULAS[self.formula].of_sums(sums)

    def sums(self, groups: Indices) -> Any:
        """Return the [groups, columns] sums of the terms, given the index of each item's group.

        There are three columns for each class, and so with many classes the array is a sparse one.
        """
        count, classes = int(groups.max()) + 1, self.classes
        if not classes:
            return np.column_stack([np.bincount(groups, column, count) for column in self.terms.T])
        gold, predicted, counted = self.terms.T.astype(np.int64)
        columns = np.concatenate([gold, classes + predicted, 2 * classes + gold])
        amounts = np.concatenate([counted, counted, counted * (gold == predicted)]).astype(float)
        rows, width = np.tile(groups, 3), 3 * classes
        if classes <= _MAX_DENSE_CLASSES:
            return np.bincount(rows * width + columns, amounts, count * width).reshape(count, width)
        from scipy.sparse import csr_array

        return csr_array((amounts, (rows, columns)), (count, width))

    def with_classes_renumbered(self) -> "Metric":
        """Number the classes by the test's labels, as two models may order theirs differently.

        The classes that the test lacks become one.
        """
        if not self.classes:
            return self
        gold, predicted, counted = self.terms.T.astype(np.int64)
        renumbered = numbered(gold.tolist())
        numbers = np.full(self.classes, other := int(renumbered.max()) + 1)
        numbers[gold] = renumbered
        terms = np.column_stack([renumbered, numbers[predicted], counted]).astype(float)
        return Metric(self.formula, terms, other + 1)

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
        items: The index of each row's `item`, within which rows are never drawn apart. The first
            release did not store it.
    """

    metrics: Sequence[Metric]
    groups: Indices
    unit: str
    fingerprint: str
    items: Indices | None = None

    @classmethod
    def of(
        cls, metric: Metric, groups: Iterable[Hashable], unit: str, items: Iterable[object]
    ) -> "ItemStatistics":
        """Build the statistics of one seed, from each item's group label and contents."""
        digest = hashlib.sha256()
        for item in items:
            digest.update(repr(item).encode())
        return cls([metric], numbered(groups), unit, digest.hexdigest()[:16])

    @classmethod
    def over_seeds(cls, each: Sequence["ItemStatistics"]) -> "ItemStatistics":
        """Join the statistics of several seeds that were tested on the same items."""
        return replace(each[0], metrics=[metric for one in each for metric in one.metrics])

    @classmethod
    def load(cls, path: Path) -> "ItemStatistics":
        """Read a file that `save` wrote. A missing or damaged one raises `InputError`."""
        try:
            with zipfile.ZipFile(path) as archive:
                # Reading a member whole verifies its checksum before numpy parses it.
                stored = {
                    name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)))
                    for name in archive.namelist()
                }
            formula, classes = str(stored["formula"]), int(stored["classes"].item())
            metrics = [Metric(formula, terms, classes) for terms in stored["terms"]]
            unit, fingerprint = str(stored["unit"]), str(stored["fingerprint"])
            loaded = cls(metrics, stored["groups"], unit, fingerprint, stored.get("items"))
        except _DAMAGED:
            loaded = None
        if not (loaded and loaded._is_consistent()):
            raise InputError(f"{path} is {'damaged' if path.exists() else 'missing'}.")
        return loaded

    def _is_consistent(self) -> bool:
        if not self.metrics or (first := self.metrics[0]).formula not in _FORMULAS:
            return False
        shape = (self.groups.size, _FORMULAS[first.formula].columns or first.terms.shape[-1])
        indices = [self.groups] if self.items is None else [self.groups, self.items]
        return first.terms.shape == shape and all(each.shape == shape[:1] for each in indices)

    def save(self, path: Path) -> None:
        items: dict[str, Any] = {} if self.items is None else {"items": self.items}
        with atomic_replace(path) as partial, partial.open("wb") as file:
            np.savez_compressed(
                file,
                terms=np.stack([metric.terms for metric in self.metrics]),
                formula=self.metrics[0].formula,
                classes=self.metrics[0].classes,
                groups=self.groups,
                unit=self.unit,
                fingerprint=self.fingerprint,
                **items,
            )
