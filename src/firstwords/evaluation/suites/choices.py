"""Suites whose items are a few candidate texts, of which the model prefers one."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstwords.core.console import progress
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.results.stats.estimators import Floats
from firstwords.results.stats.item_statistics import ItemStatistics, Metric
from firstwords.results.types import TaskResult

from .suite import Suite

# Closer than this, two scores differ only by rounding.
TIE_NATS = 1e-6


class Choice(NamedTuple):
    """`group` is the subset's phenomenon. `columns` pass through to the item's row."""

    subset: str
    candidates: Sequence[Stimulus]
    right: int = 0
    group: str = ""
    columns: Mapping[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Candidates(Suite):
    """`left_out` counts the items that the suite's own rules drop."""

    choices: list[Choice]
    reduction: str = "sum"
    left_out: int = 0

    def check(self, scorer: Scorer) -> None:
        scorer.check(self._stimuli())

    def run(self, scorer: Scorer) -> list[TaskResult]:
        reduction, texts = scorer.reduction(self.reduction), scorer.score(self._stimuli())
        most = max(len(choice.candidates) for choice in self.choices)
        scores = np.full((1 + len(scorer.sweep), len(self.choices), most), -np.inf)
        with progress(f"Scoring {self.name}", len(self.choices)) as advance:
            for number, choice in enumerate(self.choices):
                for candidate in range(len(choice.candidates)):
                    scores[:, number, candidate] = next(texts).total(reduction)
                advance(number + 1, "")
        common = {"reduction": reduction, "items": len(self.choices), "left_out": self.left_out}
        results = [self.result(scorer, **common, **self.summarize(scores[0]))]
        if scorer.sweep:
            curve = [self.score(each) for each in scores[1:]]
            best = int(np.argmax(curve))
            common |= {
                "temperature": scorer.sweep[best],
                "tuned_on_test": True,
                "sweep": dict(zip(map("{:g}".format, scorer.sweep), curve, strict=True)),
            }
            results.append(self.result(scorer, **common, **self.summarize(scores[1 + best])))
        return results

    def item_texts(self) -> list[list[str]]:
        return [[each.joined()[0] for each in choice.candidates] for choice in self.choices]

    def item_statistics(self, metric: Metric) -> ItemStatistics:
        subsets = (choice.subset for choice in self.choices)
        return ItemStatistics.of(metric, subsets, "paradigm", self.item_texts())

    def _stimuli(self) -> Iterator[Stimulus]:
        return (candidate for choice in self.choices for candidate in choice.candidates)

    @abstractmethod
    def score(self, scores: Floats) -> float:
        """From [items, candidates] scores."""

    @abstractmethod
    def summarize(self, scores: Floats) -> dict[str, Any]:
        """The fields of the result that depend on those scores."""


def winners(scores: Floats) -> NDArray[np.bool_]:
    """[items, candidates]: which are best, or tied for it."""
    return scores > scores.max(1, keepdims=True) - TIE_NATS
