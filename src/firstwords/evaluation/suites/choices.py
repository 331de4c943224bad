"""Forced-choice suites, in which the model prefers one of a few candidate texts per item."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import count
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstwords.core.display import counted
from firstwords.evaluation.scoring.scorer import Scorer
from firstwords.evaluation.scoring.stimulus import Stimulus, rewritten_together
from firstwords.results.scores import merge_columns
from firstwords.results.stats.estimators import (
    Floats,
    accuracy_interval,
    correlation,
    rank_correlation,
    weighted_mean,
)
from firstwords.results.stats.item_statistics import ItemStatistics, Metric, numbered
from firstwords.results.types import TaskResult
from firstwords.text.rewriting import Rewriter

from .repeated_items import correlation_among, design_effect
from .suite import Suite

# Two scores that are closer than this differ only by rounding, and count as a tie.
TIE_NATS = 1e-6


class Choice(NamedTuple):
    """One item of a forced-choice suite.

    Attributes:
        subset: The name of its subset, such as a BLiMP paradigm.
        candidates: The texts to choose between.
        answer: The index of the correct candidate.
        group: Its phenomenon, if any.
        item: The label that it shares with other versions of one experimental item, if any.
        columns: More cells to copy into the item's row of results.
        rewritten: The texts that are scored in the candidates' place, if they are rewritten.
    """

    subset: str
    candidates: Sequence[Stimulus]
    answer: int = 0
    group: str = ""
    item: str = ""
    columns: Mapping[str, Any] | None = None
    rewritten: Sequence[Stimulus] = ()


@dataclass(frozen=True, kw_only=True)
class ForcedChoice(Suite):
    """A suite whose items each offer a few candidate texts.

    Attributes:
        choices: The items.
        reduction: How token log-probabilities are combined, unless the user chooses.
        left_out: The number of items that the suite's own rules dropped.
    """

    scores_whole_texts = True

    choices: list[Choice]
    reduction: str = "sum"
    left_out: int = 0

    def run(self, scorer: Scorer) -> list[TaskResult]:
        reduction = scorer.reduction(self.reduction)
        counts = np.array([len(choice.candidates) for choice in self.choices])
        present = np.arange(counts.max()) < counts[:, None]  # [items, candidates]
        scores = np.full((1 + len(scorer.sweep), *present.shape), -np.inf)
        totals = (text.total(reduction) for text in self.scored(scorer))
        scores[:, present] = np.fromiter(totals, (float, (len(scores),))).T
        common = {"reduction": reduction, "items": len(self.choices), "left_out": self.left_out}
        results = [self.result(scorer, **common | self.summarize(scores[0]))]
        if scorer.sweep:
            curve = [self.score(each) for each in scores[1:]]
            best = int(np.argmax(curve))
            sweep = {f"{t:g}": score for t, score in zip(scorer.sweep, curve, strict=True)}
            common |= {"temperature": scorer.sweep[best], "tuned_on_test": True, "sweep": sweep}
            results.append(self.result(scorer, **common | self.summarize(scores[1 + best])))
        return results

    def rewritten(self, rewrite: Rewriter) -> Suite:
        """The test stays the same, so that its results can be paired with those on plain text."""
        choices = [
            c._replace(rewritten=rewritten_together(c.candidates, rewrite)) for c in self.choices
        ]
        return replace(self, choices=choices, rewrite=rewrite.variant)

    def item_texts(self) -> list[list[str]]:
        return [[each.joined()[0] for each in choice.candidates] for choice in self.choices]

    def contents(self) -> object:
        return {
            "texts": [[each.joined() for each in choice.candidates] for choice in self.choices],
            "answers": [choice.answer for choice in self.choices],
            "subsets": numbered(choice.subset for choice in self.choices).tolist(),
            "groups": numbered(choice.group for choice in self.choices).tolist(),
            "items": self.item_numbers.tolist(),
        }

    def size(self) -> str:
        parts = [counted(len(self.choices), "item")]
        if (subsets := len({choice.subset for choice in self.choices})) > 1:
            parts.append(f" in {subsets:,} subsets")
        if self.has_repeated_items:
            parts.append(f", which are versions of {self.item_numbers.max() + 1:,}")
        if self.left_out:
            parts.append(f", and {self.left_out:,} left out")
        return "".join(parts)

    @cached_property
    def item_numbers(self) -> NDArray[np.int64]:
        """A number for each row. Versions of one item share it, and are not independent."""
        return numbered(choice.item or n for n, choice in enumerate(self.choices))

    @property
    def has_repeated_items(self) -> bool:
        return bool(self.item_numbers.max() + 1 < len(self.choices))

    def item_statistics(self, metric: Metric) -> ItemStatistics:
        if self.has_repeated_items:
            return ItemStatistics.of(metric, self.item_numbers.tolist(), "item", self.item_texts())
        subsets = (choice.subset for choice in self.choices)
        return ItemStatistics.of(metric, subsets, "paradigm", self.item_texts())

    def stimuli(self) -> list[Stimulus]:
        return [
            candidate
            for choice in self.choices
            for candidate in choice.rewritten or choice.candidates
        ]

    @abstractmethod
    def score(self, scores: Floats) -> float:
        """Compute the score from [items, candidates] log-probabilities, padded with -inf."""

    @abstractmethod
    def summarize(self, scores: Floats) -> dict[str, Any]:
        """Return the fields of the result that depend on those log-probabilities."""


def winners(scores: Floats) -> NDArray[np.bool_]:
    """Return an [items, candidates] mask of the best candidates, ties included."""
    return scores > scores.max(1, keepdims=True) - TIE_NATS


@dataclass(frozen=True, kw_only=True)
class Accuracy(ForcedChoice):
    """How often the model prefers the correct candidate, as in minimal pairs.

    Subsets are weighted equally or, with `by_group`, groups are. A tie between k candidates that
    include the correct one earns 1 / k of a point.
    """

    by_group: bool = False

    def score(self, scores: Floats) -> float:
        return 100 * float(self._credits(scores) @ self._item_weights)

    def summarize(self, scores: Floats) -> dict[str, Any]:
        credits, tied = self._credits(scores), winners(scores).sum(1) > 1
        guesses = 100 / np.array([len(choice.candidates) for choice in self.choices])

        def accuracy(members: list[list[int]], weights: Sequence[float] = ()) -> dict[str, Any]:
            """Summarize the mean, weighted or not, of the accuracies of these lists of rows."""
            weights = weights or [1 / len(members)] * len(members)
            correct, counts = [credits[m].sum() for m in members], [len(m) for m in members]
            effect = design_effect(credits, self.item_numbers, members, weights)
            effective_correct, effective_counts = np.divide([correct, counts], effect).tolist()
            return {
                "score": 100 * float(np.dot(np.divide(correct, counts), weights)),
                "interval": accuracy_interval(effective_correct, effective_counts, weights),
                "items": sum(counts),
                "ties": int(sum(tied[m].sum() for m in members)),
                "chance": round(float(np.dot([guesses[m].mean() for m in members], weights)), 9),
            }

        groups = [
            {"level": "phenomenon", "name": name, **accuracy(list(group.values()))}
            for name, group in self._groups.items()
            if name
        ]
        subsets = [
            {"level": "subset", "name": name, **accuracy([rows])}
            for name, rows in self._subsets.items()
        ]
        terms = np.stack([credits * self._item_weights, self._item_weights], 1)
        members = [self._subsets[subset] for subset in self._weights]
        overall = accuracy(members, list(self._weights.values()))
        details = {"chance": overall.pop("chance")}
        return overall | {
            "metric": "accuracy",
            "details": details,
            "subsets": {each["name"]: each["score"] for each in subsets},
            "phenomena": {each["name"]: each["score"] for each in groups},
            "breakdown": groups + subsets,
            "warnings": self._stray_subsets() + self._starred_texts(),
            "rows": partial(self._rows, scores, credits),
            "_item_statistics": self.item_statistics(Metric("percent", terms)),
        }

    def _stray_subsets(self) -> list[str]:
        """Warn of subsets so small, beside the others, that their names may be misspelt."""
        largest = max(map(len, self._subsets.values()))
        sizes = {name: len(rows) for name, rows in self._subsets.items()}
        return [
            f"the subset {name!r} has {counted(size, 'item')}, and counts as much as one of "
            f"{largest:,}; check its spelling"
            for name, size in sizes.items()
            if size <= min(2, largest / 5)
        ][:5]

    def _starred_texts(self) -> list[str]:
        """Warn of linguists' marks on the wrong texts, which alone would make them improbable."""
        starred = sum(
            any(text.text.lstrip().startswith(("*", "?", "#")) for text in choice.candidates)
            for choice in self.choices
        )
        if starred <= len(self.choices) / 4:
            return []
        return [f"in {counted(starred, 'item')} a text starts with *, ? or #, which is scored too"]

    def _credits(self, scores: Floats) -> Floats:
        """Return the points that each item earns, from 0 to 1."""
        best = winners(scores)
        return best[np.arange(len(best)), [c.answer for c in self.choices]] / best.sum(1)

    @cached_property
    def _subsets(self) -> dict[str, list[int]]:
        """The indices of each subset's items."""
        subsets: dict[str, list[int]] = {}
        for number, choice in enumerate(self.choices):
            subsets.setdefault(choice.subset, []).append(number)
        return subsets

    @cached_property
    def _groups(self) -> dict[str, dict[str, list[int]]]:
        """The indices of each group's items, by subset."""
        groups: dict[str, dict[str, list[int]]] = {}
        for number, choice in enumerate(self.choices):
            groups.setdefault(choice.group, {}).setdefault(choice.subset, []).append(number)
        return dict(sorted(groups.items()))

    @cached_property
    def _weights(self) -> dict[str, float]:
        """Each subset's weight in the overall score."""
        groups = list(self._groups.values()) if self.by_group else [self._subsets]
        return {subset: 1 / len(groups) / len(group) for group in groups for subset in group}

    @cached_property
    def _item_weights(self) -> Floats:
        subsets = (choice.subset for choice in self.choices)
        return np.array([self._weights[name] / len(self._subsets[name]) for name in subsets])

    def _rows(self, scores: Floats, credits: Floats) -> Iterator[dict[str, Any]]:
        """Yield each item's row of results, in which the correct candidate is named `good`."""
        numbers = {name: count(1) for name in self._subsets}
        for choice, logprobs, credit in zip(self.choices, scores, credits.tolist(), strict=True):
            order = sorted(range(len(choice.candidates)), key=lambda n: n != choice.answer)
            names = ["good", "bad", *(f"bad{n}" for n in range(2, len(order)))]
            named = dict(zip(names, order, strict=True))
            row = {
                "subset": choice.subset,
                "item": next(numbers[choice.subset]),
                **({"phenomenon": choice.group} if choice.group else {}),
                **{name: choice.candidates[n].joined()[0] for name, n in named.items()},
                **{
                    f"{k}_rewritten": choice.rewritten[n].text
                    for k, n in named.items()
                    if choice.rewritten
                },
                **{f"{name}_logprob": float(logprobs[n]) for name, n in named.items()},
                "correct": credit,
            }
            yield merge_columns(row, choice.columns or {})


@dataclass(frozen=True, kw_only=True)
class Margin(Accuracy):
    """By how many nats the correct candidate beats the best wrong one, weighted as accuracy is."""

    def score(self, scores: Floats) -> float:
        return float(self._margins(scores) @ self._item_weights)

    def summarize(self, scores: Floats) -> dict[str, Any]:
        fields, margins = super().summarize(scores), self._margins(scores)

        def mean(members: list[list[int]], weights: Floats | None = None) -> dict[str, Any]:
            rows, sizes = np.concatenate(members), list(map(len, members))
            subsets = np.repeat(range(len(members)), sizes)
            weights = 1 / np.repeat(sizes, sizes) if weights is None else weights[rows]
            items = numbered(self.item_numbers[rows].tolist())
            value, interval = weighted_mean(margins[rows], weights, items, subsets)
            return {"score": value, "interval": interval}

        for part in fields["breakdown"]:
            is_subset = part["level"] == "subset"
            name = part["name"]
            del part["chance"]
            part |= mean([self._subsets[name]] if is_subset else list(self._groups[name].values()))
            fields["subsets" if is_subset else "phenomena"][name] = part["score"]
        terms = np.stack([margins * self._item_weights, self._item_weights], 1)
        return fields | {
            **mean(list(self._subsets.values()), self._item_weights),
            "metric": "margin",
            "details": {"accuracy": fields["score"]},
            "rows": partial(self._rows_with_margins, scores),
            "_item_statistics": self.item_statistics(Metric("mean", terms)),
        }

    def _margins(self, scores: Floats) -> Floats:
        answers = np.array([choice.answer for choice in self.choices])
        is_answer = np.arange(scores.shape[1]) == answers[:, None]
        return scores[is_answer] - np.where(is_answer, -np.inf, scores).max(1)

    def _rows_with_margins(self, scores: Floats) -> Iterator[dict[str, Any]]:
        rows = zip(self._rows(scores, self._credits(scores)), self._margins(scores), strict=True)
        for row, margin in rows:
            users = {"margin": row.pop("margin")} if "margin" in row else {}
            yield merge_columns({**row, "margin": float(margin)}, users)


@dataclass(frozen=True, kw_only=True)
class Wugs(ForcedChoice):
    """A wug test: how well the model's preferences between two invented forms follow people's.

    Each item's `ratio` column is the proportion of people who chose its first form. The score is
    Spearman's correlation of that with the model's log odds, which rank the items as
    probabilities do, but do not round to 0 or 1.
    """

    def contents(self) -> object:
        return [super().contents(), [(choice.columns or {})["ratio"] for choice in self.choices]]

    def score(self, scores: Floats) -> float:
        return correlation(*self._preferences(scores), by_rank=True).r

    def summarize(self, scores: Floats) -> dict[str, Any]:
        preferences = self._preferences(scores)
        r, p, interval = correlation(*preferences, by_rank=True)
        if self.has_repeated_items:
            # Versions of one item may tell no more than one does, so each item counts once.
            p, interval = correlation_among(r, int(self.item_numbers.max()) + 1)
        pairs = zip(self.choices, scores.tolist(), strict=True)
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
            for number, (choice, (first, second)) in enumerate(pairs, 1)
        ]
        return {
            "metric": "spearman",
            "score": r,
            "interval": interval,
            "ties": int(winners(scores).all(1).sum()),
            "details": {"p": p},
            "rows": rows,
            "_item_statistics": self.item_statistics(rank_correlation(*preferences)),
        }

    def _preferences(self, scores: Floats) -> tuple[list[float], list[float]]:
        """Return the model's and people's preferences for each item's first form."""
        log_odds = (scores[:, 0] - scores[:, 1]).tolist()
        return log_odds, [(choice.columns or {})["ratio"] for choice in self.choices]
