"""Wug tests: whether a model's preference between two invented forms follows people's."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from firstwords.results.stats.estimators import Correlation, Floats, correlation, rank_correlation

from .choices import Candidates, winners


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
