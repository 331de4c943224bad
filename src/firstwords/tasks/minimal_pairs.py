"""How often a model prefers the grammatical sentence of a pair."""

from statistics import fmean
from typing import Any

from ..console import progress
from ..results import TaskResult
from ..scoring.scorer import Scorer
from .pair_files import Suite

# Closer than this, two scores differ only by rounding.
TIE_NATS = 1e-6


def check_suite(scorer: Scorer, suite: Suite) -> None:
    places = [pair.place for pair in suite.pairs for _ in range(2)]
    scorer.check_lengths(_sentences(suite), places)


def run_suite(scorer: Scorer, suite: Suite) -> TaskResult:
    """A tie earns half a point, so that a model with no preference scores 50%."""
    scores = scorer.score(_sentences(suite))
    rows: list[dict[str, Any]] = []
    credits: dict[str, list[float]] = {}
    with progress(f"Scoring {suite.name}", len(suite.pairs)) as advance:
        for pair in suite.pairs:
            good, bad = next(scores).logprob, next(scores).logprob
            subset = credits.setdefault(pair.subset, [])
            subset.append(0.5 if abs(good - bad) < TIE_NATS else float(good > bad))
            rows.append(
                {
                    "subset": pair.subset,
                    "item": len(subset),
                    "good": pair.good,
                    "bad": pair.bad,
                    "good_logprob": good,
                    "bad_logprob": bad,
                    "correct": subset[-1],
                }
            )
            advance(len(rows), "")
    subsets = {name: 100 * fmean(values) for name, values in credits.items()}
    return TaskResult(
        task=suite.name,
        metric="accuracy",
        score=fmean(subsets.values()),
        items=len(rows),
        subsets=subsets,
        method=scorer.method_name,
        ties=sum(row["correct"] == 0.5 for row in rows),
        limit=suite.limit,
        rows=rows,
    )


def _sentences(suite: Suite) -> list[str]:
    return [sentence for pair in suite.pairs for sentence in (pair.good, pair.bad)]
