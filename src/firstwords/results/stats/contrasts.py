"""Testing the differences between pairs of systems, from their saved results."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from firstwords.core.errors import InputError
from firstwords.results.comparison import Comparison, Difference
from firstwords.results.sameness import (
    difference_of_tests,
    includes,
    settings_difference,
    unverified,
)
from firstwords.results.stored import SeedScores, StoredResult

from . import bootstrap
from .bootstrap import Resampled
from .item_statistics import CORRELATION, PERCENT, Bounds, Floats, Indices, ItemStatistics, Metric


class Contrast(NamedTuple):
    """Two systems to compare on one task: their names, and their results."""

    task: str
    a: str
    b: str
    scores_a: SeedScores
    scores_b: SeedScores


class DifferentItemsError(InputError):
    """Two results cannot be paired, because they are not of the same test."""

    difference = ""

    @classmethod
    def between(cls, a: StoredResult, b: StoredResult, difference: str) -> "DifferentItemsError":
        error = cls(
            f"Not the same test: {difference}. {a.path} and {b.path} were not tested on the same "
            "items, with the same metric. Test both on one file, with the same --limit."
        )
        error.difference = difference
        return error


@dataclass
class Resampler:
    """Resamples each system once, however many contrasts it is in."""

    by_item: bool = False
    _cache: dict[tuple[object, ...], Resampled] = field(default_factory=dict)

    def __call__(self, scores: SeedScores, beside: SeedScores | None = None) -> Resampled:
        """Resample a system, in the same groups as the system that it is compared with.

        Raises `InputError` if its per-item statistics are lost, or are not for the same items.
        """
        results = [*scores.results, *(beside.results if beside else ())]
        # The first release did not record which rows are of one item, so a later result leads.
        leader = min(results, key=lambda result: (not result.summary["files"], result.path))
        layout = leader.item_statistics()
        if not layout:
            return Resampled(scores.by_seed, bounds=metric_bounds(scores.first["metric"]))
        key = (*scores.results, hash(np.append(layout.groups, _items_of(layout)).tobytes()))
        own = [_checked(result, leader, layout) for result in scores.results]
        if key not in self._cache:
            joined = replace(layout, metrics=ItemStatistics.over_seeds(own).metrics)
            self._cache[key] = Resampled.of(scores.by_seed, joined, self.by_item)
        return self._cache[key]


def metric_bounds(metric: str) -> Bounds:
    """Return the range of a metric, by the label that results show."""
    if metric in ("mcc", "bias", "mean_bias", "spearman", "pearson"):
        return CORRELATION
    if metric == "mean":  # of percentages, among which an MCC may be negative
        return -100.0, 100.0
    return PERCENT if metric in ("accuracy", "f1", "r2_gain") else bootstrap.UNBOUNDED


def _items_of(statistics: ItemStatistics) -> Indices:
    return np.arange(len(statistics.groups)) if statistics.items is None else statistics.items


def _checked(result: StoredResult, leader: StoredResult, layout: ItemStatistics) -> ItemStatistics:
    """Read a result's per-item statistics, and refuse them if they cannot be paired with others."""
    own = layout if result == leader else result.item_statistics()
    if not own:
        raise InputError(f"{result.path.with_suffix('.npz')} is missing.")
    ours, theirs = own.metrics[0], layout.metrics[0]
    is_same_release = (own.items is None) == (layout.items is None)
    if own.fingerprint != layout.fingerprint or ours.terms.shape != theirs.terms.shape:
        problem = "the items differ, or their order"
    elif is_same_release and not (
        np.array_equal(own.groups, layout.groups)
        and np.array_equal(_items_of(own), _items_of(layout))
    ):
        problem = "the items are grouped differently"
    elif ours.formula != theirs.formula or not np.array_equal(_gold(ours), _gold(theirs)):
        problem = "the right answers differ, or the class whose F1 is the score"
    else:
        return own
    raise DifferentItemsError.between(result, leader, problem)


def _gold(metric: Metric) -> Floats:
    """Return the gold classes. Their order matters only for the F1 of the second of two."""
    if metric.formula == "f1" and metric.classes == 2:
        return -1 - metric.terms[:, 0]
    return metric.with_classes_renumbered().terms[:, 0] if metric.classes else np.zeros(0)


def compare_all(
    contrasts: Sequence[Contrast],
    resample: Resampler,
    cautions: Sequence[str] = (),
    skip_other_tests: bool = False,
) -> Comparison:
    """Test each contrast, and apply Holm's correction over all of them.

    A contrast between different tests raises `DifferentItemsError`, or is left out with a caution.
    They are tested task by task, because consecutive resamples of one size share their draws.
    """
    rows, said = {}, list(cautions)
    for n in sorted(range(len(contrasts)), key=lambda n: contrasts[n].task):
        task, a, b, *_ = contrasts[n]
        try:
            rows[n], found = _difference(contrasts[n], resample)
        except DifferentItemsError as error:
            if not skip_other_tests:
                raise
            found = [f"{a} is not compared with {b}. Not the same test: {error.difference}."]
        said += [f"{task}: {caution}" for caution in found if caution]
    p_values = {n: row.p for n, row in rows.items() if row.p is not None}
    adjusted = dict(zip(p_values, bootstrap.holm(list(p_values.values())), strict=True))
    corrected = [replace(rows[n], p_holm=adjusted.get(n)) for n in sorted(rows)]
    return Comparison(comparisons=corrected, cautions=list(dict.fromkeys(said)))


def _difference(contrast: Contrast, resample: Resampler) -> tuple[Difference, list[str]]:
    """Return a contrast's row, and what its reader must know about it."""
    ours, theirs = contrast.scores_a, contrast.scores_b
    first, second = ours.results[0], theirs.results[0]
    if found := difference_of_tests(first, second):
        raise DifferentItemsError.between(first, second, found)
    cautions = [unverified(first, second)]
    if settings := settings_difference(first, second):
        cautions.append(f"{contrast.a} and {contrast.b} were scored differently: {settings}.")
    seeds, unit = (len(ours.by_seed), len(theirs.by_seed)), ""
    try:
        a, b = resample(ours, theirs), resample(theirs, ours)
    except DifferentItemsError:
        raise
    except InputError as error:
        # The variance over seeds alone would give too small a p.
        cautions.append(f"{error} Test that model again to get an interval and p.")
        estimate = bootstrap.Estimate(ours.mean - theirs.mean, None, None)
    else:
        estimate = bootstrap.difference(a, b)
        unit = " and ".join(filter(None, ["seed" if max(seeds) > 1 else "", a.unit]))
        if estimate.p is None and a.unit:
            unit = ""
            cautions.append("The test has one item, and so gives no interval or p.")
        elif estimate.p and seeds == (1, 1) and not estimate.value and includes(first, second):
            estimate = estimate._replace(interval=(0.0, 0.0))  # a model against itself
    row = Difference(
        task=contrast.task,
        metric=ours.first["metric"],
        a=contrast.a,
        b=contrast.b,
        score_a=ours.mean,
        score_b=theirs.mean,
        difference=estimate.value,
        interval=estimate.interval,
        p=estimate.p,
        unit=unit or "none",
        seeds=seeds,
    )
    return row, cautions
