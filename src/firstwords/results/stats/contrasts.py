"""A table of differences between systems."""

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
    task: str
    a: str
    b: str
    of_a: SeedScores
    of_b: SeedScores


class OtherItems(InputError):
    """Two results are not of the same items."""


@dataclass
class Resampler:
    """Resamples each system once, however many contrasts it is in."""

    by_item: bool = False
    _done: dict[tuple[object, ...], tuple[Resampled, str]] = field(default_factory=dict)

    def __call__(self, scores: SeedScores) -> tuple[Resampled, str]:
        """With the fingerprint of its items."""
        key = tuple(result.path for result in scores.results)
        if key not in self._done:
            self._done[key] = self._resample(scores)
        return self._done[key]

    def _resample(self, scores: SeedScores) -> tuple[Resampled, str]:
        found = [
            item_statistics
            for result in scores.results
            if (item_statistics := result.item_statistics())
        ]
        if len(found) < len(scores.results):
            return Resampled(scores.by_seed), ""
        if len({item_statistics.fingerprint for item_statistics in found}) > 1:
            raise OtherItems(
                f"The seeds of {scores.first['task']}, such as {scores.results[0].path}, were "
                "tested on different items. Test them all on one file."
            )
        joined = ItemStatistics.over_seeds(found)
        return Resampled.of(scores.by_seed, joined, self.by_item), joined.fingerprint


def compared(contrasts: Sequence[Contrast], resample: Resampler) -> Comparison:
    # Resamples of one size are drawn once if they come together.
    rows = {id(each): _difference(each, resample) for each in sorted(contrasts, key=_task)}
    listed = [rows[id(each)] for each in contrasts]
    adjusted = iter(bootstrap.holm([row.p for row in listed if row.p is not None]))
    return Comparison(
        comparisons=[r if r.p is None else replace(r, p_holm=next(adjusted)) for r in listed]
    )


def _task(contrast: Contrast) -> str:
    return contrast.task


def _difference(contrast: Contrast, resample: Resampler) -> Difference:
    (a, items_of_a), (b, items_of_b) = resample(contrast.of_a), resample(contrast.of_b)
    metrics = {scores.first["metric"] for scores in (contrast.of_a, contrast.of_b)}
    if (items_of_a and items_of_b and items_of_a != items_of_b) or len(metrics) > 1:
        raise OtherItems(
            f"{contrast.a} and {contrast.b} were not tested on the same items of {contrast.task}, "
            "by the same metric. Test both on one file, with the same --limit."
        )
    estimate, seeds = bootstrap.difference(a, b), (len(a.by_seed), len(b.by_seed))
    units = ["seed" * (max(seeds) > 1), a.unit if b.unit else ""]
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
