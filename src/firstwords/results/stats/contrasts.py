"""Testing the differences between pairs of systems, from their saved results."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from firstwords.core.errors import InputError
from firstwords.results.comparison import Comparison, Difference
from firstwords.results.stored import SeedScores

from . import bootstrap
from .bootstrap import Resampled
from .item_statistics import ItemStatistics


class Contrast(NamedTuple):
    """Two systems to compare on one task: their names, and their results."""

    task: str
    a: str
    b: str
    scores_a: SeedScores
    scores_b: SeedScores


class DifferentItemsError(InputError):
    """Two results cannot be paired, because they are not for the same items."""


@dataclass
class Resampler:
    """Resamples each system once, however many contrasts it is in."""

    by_item: bool = False
    _cache: dict[tuple[object, ...], Resampled] = field(default_factory=dict)

    def __call__(self, scores: SeedScores) -> Resampled:
        key = tuple(result.path for result in scores.results)
        if key not in self._cache:
            self._cache[key] = self._resample(scores)
        return self._cache[key]

    def _resample(self, scores: SeedScores) -> Resampled:
        found = list(filter(None, (result.item_statistics() for result in scores.results)))
        if len(found) < len(scores.results):
            return Resampled(scores.by_seed)
        if len({items.fingerprint for items in found}) > 1:
            raise DifferentItemsError(
                f"The seeds of {scores.first['task']}, such as {scores.results[0].path}, were "
                "tested on different items. Test them all on one file."
            )
        return Resampled.of(scores.by_seed, ItemStatistics.over_seeds(found), self.by_item)


def compare_all(contrasts: Sequence[Contrast], resample: Resampler) -> Comparison:
    """Test each contrast, and apply Holm's correction over all of them.

    They are tested task by task, because consecutive resamples of one size share their draws.
    """
    order = sorted(range(len(contrasts)), key=lambda n: contrasts[n].task)
    rows = {n: _difference(contrasts[n], resample) for n in order}
    p_values = {n: row.p for n, row in rows.items() if row.p is not None}
    adjusted = dict(zip(p_values, bootstrap.holm(list(p_values.values())), strict=True))
    return Comparison(comparisons=[replace(rows[n], p_holm=adjusted.get(n)) for n in sorted(rows)])


def _difference(contrast: Contrast, resample: Resampler) -> Difference:
    a, b = resample(contrast.scores_a), resample(contrast.scores_b)
    metrics = {scores.first["metric"] for scores in (contrast.scores_a, contrast.scores_b)}
    if (a.fingerprint and b.fingerprint and a.fingerprint != b.fingerprint) or len(metrics) > 1:
        raise DifferentItemsError(
            f"{contrast.a} and {contrast.b} were not tested on the same items of {contrast.task}, "
            "with the same metric. Test both on one file, with the same --limit."
        )
    estimate, seeds = bootstrap.difference(a, b), (len(a.by_seed), len(b.by_seed))
    units = ["seed" if max(seeds) > 1 else "", a.unit if b.unit else ""]
    return Difference(
        task=contrast.task,
        metric=metrics.pop(),
        a=contrast.a,
        b=contrast.b,
        score_a=a.mean,
        score_b=b.mean,
        difference=estimate.value,
        interval=estimate.interval,
        p=estimate.p,
        unit=" and ".join(filter(None, units)) or "none",
        seeds=seeds,
    )
