"""Suites whose items are a few candidate texts, of which the model prefers one."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstwords.core.console import progress
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.results.stats.estimators import (
    Correlation,
    Floats,
    accuracy_interval,
    correlation,
    rank_correlation,
)
from firstwords.results.stats.item_statistics import ItemStatistics, Metric
from firstwords.results.types import TaskResult, merge_columns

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


@dataclass(frozen=True, kw_only=True)
class Accuracy(Candidates):
    """Subsets count equally; with `by_group`, groups do. A tie of k earns 1 / k of a point."""

    by_group: bool = False

    def score(self, scores: Floats) -> float:
        return 100 * float(self._credits(scores) @ self._item_weights)

    def summarize(self, scores: Floats) -> dict[str, Any]:
        credits, tied = self._credits(scores), winners(scores).sum(1) > 1

        def line(level: str, name: str, weights: Mapping[str, float]) -> dict[str, Any]:
            members = [self._subsets[subset] for subset in weights]
            correct, counts = [credits[m].sum() for m in members], [len(m) for m in members]
            shares = list(weights.values())
            return {
                "level": level,
                "name": name,
                "score": 100 * float(np.dot(np.divide(correct, counts), shares)),
                "interval": accuracy_interval(correct, counts, shares),
                "items": sum(counts),
                "ties": int(sum(tied[m].sum() for m in members)),
            }

        groups = [
            line("phenomenon", group, dict.fromkeys(subsets, 1 / len(subsets)))
            for group, subsets in self._groups.items()
            if group
        ]
        subsets = [line("subset", subset, {subset: 1}) for subset in self._subsets]
        whole, each = line("", "", self._weights), self._item_weights
        return {
            "metric": "accuracy",
            **{key: whole[key] for key in ("score", "interval", "ties")},
            "subsets": {each["name"]: each["score"] for each in subsets},
            "phenomena": {each["name"]: each["score"] for each in groups},
            "breakdown": groups + subsets,
            "rows": list(self._rows(scores, credits)),
            "_item_statistics": self.item_statistics(
                Metric("percent", np.stack([credits * each, each], 1))
            ),
        }

    def _credits(self, scores: Floats) -> Floats:
        best = winners(scores)
        return best[np.arange(len(best)), [c.right for c in self.choices]] / best.sum(1)

    @cached_property
    def _subsets(self) -> dict[str, list[int]]:
        subsets: dict[str, list[int]] = {}
        for number, choice in enumerate(self.choices):
            subsets.setdefault(choice.subset, []).append(number)
        return subsets

    @cached_property
    def _groups(self) -> dict[str, list[str]]:
        groups: dict[str, list[str]] = {}
        for subset, members in self._subsets.items():
            groups.setdefault(self.choices[members[0]].group, []).append(subset)
        return dict(sorted(groups.items()))

    @cached_property
    def _weights(self) -> dict[str, float]:
        groups = list(self._groups.values()) if self.by_group else [list(self._subsets)]
        return {subset: 1 / len(groups) / len(group) for group in groups for subset in group}

    @cached_property
    def _item_weights(self) -> Floats:
        subsets = (choice.subset for choice in self.choices)
        return np.array([self._weights[name] / len(self._subsets[name]) for name in subsets])

    def _rows(self, scores: Floats, credits: Floats) -> Iterator[dict[str, Any]]:
        numbers = {name: count(1) for name in self._subsets}
        for choice, logprobs, credit in zip(self.choices, scores, credits.tolist(), strict=True):
            order = sorted(range(len(choice.candidates)), key=lambda n: n != choice.right)
            names = ["good", "bad", *(f"bad{n}" for n in range(2, len(order)))]
            named = dict(zip(names, order, strict=True))
            row = {
                "subset": choice.subset,
                "item": next(numbers[choice.subset]),
                **({"phenomenon": choice.group} if choice.group else {}),
                **{name: choice.candidates[n].joined()[0] for name, n in named.items()},
                **{f"{name}_logprob": float(logprobs[n]) for name, n in named.items()},
                "correct": credit,
            }
            yield merge_columns(row, choice.columns or {})


@dataclass(frozen=True, kw_only=True)
class Wugs(Candidates):
    """Each item's `ratio` column is the share of people who chose its first form."""

    def score(self, scores: Floats) -> float:
        return self._correlation(scores).r

    def summarize(self, scores: Floats) -> dict[str, Any]:
        r, p, interval = self._correlation(scores)
        rows = [
            {
                "subset": choice.subset,
                "item": number,
                "first": choice.candidates[0].text,
                "second": choice.candidates[1].text,
                "first_logprob": first,
                "second_logprob": second,
                "probability": float(np.exp(first - np.logaddexp(first, second))),
                **(choice.columns or {}),
            }
            for number, (choice, (first, second)) in enumerate(
                zip(self.choices, scores.tolist(), strict=True), 1
            )
        ]
        return {
            "metric": "spearman",
            "score": r,
            "interval": interval,
            "ties": int(winners(scores).all(1).sum()),
            "subsets": {},
            "details": {"p": p},
            "rows": rows,
            "_item_statistics": self.item_statistics(rank_correlation(*self._sides(scores))),
        }

    def _correlation(self, scores: Floats) -> Correlation:
        return correlation(*self._sides(scores), by_rank=True)

    def _sides(self, scores: Floats) -> tuple[list[float], list[float]]:
        # Log odds rank as the probabilities do, and do not round to 0 or 1.
        log_odds = (scores[:, 0] - scores[:, 1]).tolist()
        return log_odds, [(choice.columns or {})["ratio"] for choice in self.choices]
