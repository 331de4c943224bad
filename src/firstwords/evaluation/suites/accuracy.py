"""How often a model prefers the right candidate, as in minimal pairs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Any

import numpy as np

from firstwords.results.stats.estimators import Floats, accuracy_interval
from firstwords.results.stats.item_statistics import Metric
from firstwords.results.types import merge_columns

from .choices import Candidates, winners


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
