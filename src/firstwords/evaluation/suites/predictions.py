"""Results in the format of the prediction files that a BabyLM submission contains."""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from firstwords.evaluation.scoring.stimulus import Stimulus
from firstwords.results.stats.estimators import Floats
from firstwords.results.types import TaskResult, each_row

from .acquisition import Acquisition
from .choices import Choice, ForcedChoice, winners
from .suite import Suite

PredictionFile = dict[str, dict[str, list[dict[str, Any]]]]


def predictions(suite: Suite, result: TaskResult) -> PredictionFile:
    """Return the candidate chosen for each item or, for the reading suite, the surprisals.

    A word with no scored word before it has NaN as its `prev_pred`.
    """
    if not isinstance(suite, ForcedChoice):
        previous = np.array([row["previous_surprisal"] for row in result.rows], float).tolist()
        pairs = enumerate(zip(result.rows, previous, strict=True))
        rows = [{"id": n, "pred": row["surprisal"], "prev_pred": last} for n, (row, last) in pairs]
        return {"reading": {"predictions": rows}}

    subsets: PredictionFile = {}
    for choice, row, chosen in _chosen(suite, result):
        # Where only the contexts differ, the completion would not tell which was chosen.
        by_context = len({candidate.text for candidate in choice.candidates}) == 1
        text = chosen.text if chosen.attached or not chosen.prefix else f" {chosen.text}"
        text = chosen.prefix + text if by_context else text
        subset = row.get("example_id") or choice.subset
        listed = subsets.setdefault(subset, {"predictions": []})["predictions"]
        listed.append({"id": f"{subset}_{len(listed)}", "pred": text})
    return subsets


def _chosen(
    suite: ForcedChoice, result: TaskResult
) -> Iterator[tuple[Choice, Mapping[str, Any], Stimulus]]:
    """Yield each item, its row of results and the candidate that the model chose."""
    # As in the official evaluator, ties are broken at random, since the correct one comes first.
    rng = np.random.default_rng(0)
    for choice, row in zip(suite.choices, each_row(result), strict=True):
        others = [c for n, c in enumerate(choice.candidates) if n != choice.answer]
        logprobs = [value for name, value in row.items() if name.endswith("_logprob")]
        best = np.flatnonzero(winners(np.array([logprobs])))
        number = best[0] if len(best) == 1 else rng.choice(best)
        yield choice, row, [choice.candidates[choice.answer], *others][number]


def label_predictions(result: TaskResult, labels: Sequence[str]) -> PredictionFile:
    """Return a fine-tuned model's predictions, as indices into `labels`."""
    numbers = (labels.index(row["label"]) for row in result.rows)
    listed = [{"id": f"{result.task}_{n}", "pred": number} for n, number in enumerate(numbers)]
    return {result.task: {"predictions": listed}}


def report(result: TaskResult) -> str:
    """Return the summary, for people to read, that goes beside each prediction file."""
    subsets = "".join(f"{name}: {score:.2f}\n" for name, score in result.subsets.items())
    return (
        f"TEMPERATURE: {result.temperature:.2f}\n\n### UID ACCURACY\n{subsets}\n"
        f"### AVERAGE ACCURACY\n{result.score:.2f}\n"
    )


def fast_scores(suite: Suite, result: TaskResult) -> dict[str, float]:
    """Return a milestone's score on each subset, as a fraction, from the very `predictions`."""
    if not isinstance(suite, ForcedChoice):
        names = {"spr": "self_paced", "rt": "eye_tracking"}
        return {name: result.subsets[subset] / 100 for name, subset in names.items()}
    correct: dict[str, list[bool]] = {}
    for choice, row, chosen in _chosen(suite, result):
        subset = f"global_piqa_{choice.subset}" if "example_id" in row else choice.subset
        correct.setdefault(subset, []).append(chosen == choice.candidates[choice.answer])
    return {subset: fmean(each) for subset, each in correct.items()}


def surprisal_file(
    model_name: str, suite: Acquisition, surprisals: Mapping[str, Floats]
) -> dict[str, Any]:
    """Return the surprisal of each word in each context at each milestone."""
    steps = dict.fromkeys(("total_steps", "completed_steps"), len(suite.milestones))
    metadata = {"model_name": model_name, "use_bos_only": False, **steps}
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
    return {"metadata": metadata, "results": results}
