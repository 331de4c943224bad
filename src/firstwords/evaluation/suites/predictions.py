"""Results in the shape of BabyLM's prediction files."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from firstwords.results.stats.estimators import Floats
from firstwords.results.types import TaskResult

from .acquisition import Acquisition
from .choices import Candidates, winners
from .suite import Suite

Predictions = dict[str, dict[str, list[dict[str, Any]]]]


def predictions(suite: Suite, result: TaskResult) -> Predictions:
    if not isinstance(suite, Candidates):
        rows = [
            {
                "id": number,
                "pred": row["surprisal"],
                "prev_pred": math.nan if (before := row["previous_surprisal"]) is None else before,
            }
            for number, row in enumerate(result.rows)
        ]
        return {"reading": {"predictions": rows}}

    # As in the official evaluator, a tie is drawn at random: the first is always the right one.
    rng = np.random.default_rng(0)
    subsets: Predictions = {}
    for choice, row in zip(suite.choices, result.rows, strict=True):
        others = [c for n, c in enumerate(choice.candidates) if n != choice.right]
        logprobs = [value for name, value in row.items() if name.endswith("_logprob")]
        best = np.flatnonzero(winners(np.array([logprobs])))
        chosen = [choice.candidates[choice.right], *others][rng.choice(best)]
        # Where only the contexts differ, the completion would not tell which was chosen.
        by_context = len({candidate.text for candidate in choice.candidates}) == 1
        text = f"{chosen.prefix} {chosen.text}".lstrip() if by_context else chosen.text
        subset = row.get("example_id") or choice.subset
        listed = subsets.setdefault(subset, {"predictions": []})["predictions"]
        listed.append({"id": f"{subset}_{len(listed)}", "pred": text})
    return subsets


def label_predictions(result: TaskResult, labels: Sequence[str]) -> Predictions:
    """A fine-tuned model's, by the labels' numbers."""
    numbers = (labels.index(row["label"]) for row in result.rows)
    listed = [{"id": f"{result.task}_{n}", "pred": number} for n, number in enumerate(numbers)]
    return {result.task: {"predictions": listed}}


def report(result: TaskResult) -> str:
    """What stands beside each prediction file, for people to read."""
    subsets = "".join(f"{name}: {score:.2f}\n" for name, score in result.subsets.items())
    return (
        f"TEMPERATURE: {result.temperature:.2f}\n\n### UID ACCURACY\n{subsets}\n"
        f"### AVERAGE ACCURACY\n{result.score:.2f}\n"
    )


def fast_scores(result: TaskResult) -> dict[str, float]:
    """A milestone's scores, as fractions."""
    names = {"self_paced": "spr", "eye_tracking": "rt"} if result.metric == "r2_gain" else {}
    return {names.get(subset, subset): score / 100 for subset, score in result.subsets.items()}


def surprisal_file(
    model_name: str, suite: Acquisition, surprisals: Mapping[str, Floats]
) -> dict[str, Any]:
    steps = len(suite.milestones)
    metadata = {"model_name": model_name, "use_bos_only": False}
    results = [
        {
            "step": folder.name,
            "word_count": words,
            "target_word": word,
            "context_id": number,
            "context": context.prefix,
            "surprisal": float(surprisals[word][step, number]),
        }
        for step, (words, folder) in enumerate(suite.milestones.items())
        for word, contexts in suite.contexts.items()
        for number, context in enumerate(contexts)
    ]
    return {
        "metadata": {**metadata, "total_steps": steps, "completed_steps": steps},
        "results": results,
    }
