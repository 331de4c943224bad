"""Tests a fine-tuned model on labelled items, and averages the results over tasks and seeds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, Self

import numpy as np

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.fingerprints import value_fingerprint
from firstwords.core.locations import StrPath, locate
from firstwords.core.settings import build, dump, flatten
from firstwords.hub.locate import config_folder, model_config, model_folder
from firstwords.hub.registry import fine_tuned_head
from firstwords.results.scores import merge_columns
from firstwords.results.stats.bootstrap import score_interval
from firstwords.results.stats.item_statistics import ItemStatistics
from firstwords.results.types import TaskResult
from firstwords.training.device import choose_device

from .data import answer_key_fingerprint, read_items
from .groups import group_numbers
from .readers.items import Data
from .task_model import TaskModel, open_task_model, stored_task
from .tasks.classify import Classify
from .tasks.named import NAMED, named_tests
from .tasks.registry import TASKS
from .tasks.task import TUNED_HEAD_SETTINGS, Task
from .word_cutting import WordCutter

# These shape the weights, or follow from the training data.
_FIXED_SETTINGS = (
    "kind",
    "labels",
    "pairs",
    "crf",
    "order",
    "reading_version",
    "head",
    *TUNED_HEAD_SETTINGS,
)
# These change predictions, and a result shows that nowhere else.
_LENGTH_SETTINGS = ("max_length", "max_answer_tokens")
# A test set: the task with that set's metric, and the items.
LabelledTest = tuple[Task[Any], Data[Any]]


@dataclass(frozen=True)
class FineTunedModel:
    """A stored fine-tuned model, whose weights have not been read yet.

    `changes` are the settings of its `task` that were given after training.
    """

    name: StrPath
    task: Task[Any]
    trust_remote_code: bool
    changes: Mapping[str, Any]

    @classmethod
    def find(cls, name: StrPath, changes: Mapping[str, Any] | None, trusted: bool) -> Self:
        """Read the model's task, and apply the `changes` of `--set` to it."""
        config = model_config(name)
        if not fine_tuned_head(config):
            raise InputError(f"{name} is not fine-tuned. Run `firstwords finetune` on it first.")
        try:
            trained, given = stored_task(config), {}
        except InputError as error:
            raise InputError(f"In {config_folder(name) / 'config.json'}, {error}") from None
        chooses_one = config.get("problem_type") in (None, "single_label_classification")
        if isinstance(trained, Classify) and not (chooses_one and len(trained.labels) > 1):
            raise InputError(
                f"{name} predicts a number, or several labels at once. Give a model that chooses "
                "one class."
            )
        for key, value in flatten(changes or {}).items():
            if not key.startswith("task.") or key.removeprefix("task.") in _FIXED_SETTINGS:
                raise InputError(f"{key} cannot change after training. Leave it out.")
            given[key.removeprefix("task.")] = value
        task = build(type(trained), dump(trained) | given, "task.")
        repeated = {k for k in _LENGTH_SETTINGS if vars(task).get(k) == vars(trained).get(k)}
        return cls(name, task, trusted, {k: vars(task)[k] for k in given if k not in repeated})

    def word_cutter(self) -> WordCutter:
        stored = model_config(self.name).get("firstwords", {}).get("word_cutting", {})
        return build(WordCutter, stored, "word_cutting.")

    def open(self, device: str | None) -> TaskModel:
        """Load the weights onto the device."""
        chosen, folder = choose_device(device), model_folder(self.name, self.trust_remote_code)
        model = open_task_model(folder, self.task, self.trust_remote_code).to(chosen)
        model.changes = self.changes
        return model


def read_tests(names: Sequence[StrPath], task: Task[Any], encoding: str) -> dict[str, LabelledTest]:
    """Read labelled files, and the test files of named tasks, by the names of their results."""
    tests = {}
    for given in dict.fromkeys(names):
        for name, test in _read_test(given, task, encoding).items():
            if name in tests:
                raise InputError(f"Two test sets are both named {name}. Rename one of the files.")
            tests[name] = test
    return tests


def _read_test(suite: StrPath, task: Task[Any], encoding: str) -> dict[str, LabelledTest]:
    """Read one labelled file, or all the test files of one named task."""
    name = str(suite).lower()
    if name not in NAMED or Path(suite).is_file():
        if not (path := locate(suite, "eval")):
            raise InputError(f"There is no file {suite}. Give a labelled file or a task's name.")
        return {path.stem: (task, _check_labels(task, read_items(task, path, encoding)))}
    settings = {k.removeprefix("task."): v for k, v in NAMED[name].settings.items() if "task." in k}
    kind = settings.pop("kind")
    if not isinstance(task, TASKS.built_in[kind]):
        raise InputError(f"{name} needs a model that is fine-tuned for {kind}. This one is not.")
    tests = {test: read_items(task, path, encoding) for test, path in named_tests(name).items()}
    if isinstance(task, Classify):
        official = build(Classify, settings)
        task = replace(task, metric=official.metric)
        # Models number the same classes in different orders.
        if {label.casefold() for label in task.labels} == {*official.labels}:
            tests = {test: official.check_labels(data) for test, data in tests.items()}
    return {test: (task, _check_labels(task, data)) for test, data in tests.items()}


def _check_labels(task: Task[Any], data: Data[Any]) -> Data[Any]:
    """Check a test set's labels, and tell the user how numbered classes are interpreted."""
    if isinstance(task, Classify) and (numbered := task.numbered_labels(data)):
        meanings = ", ".join(f"{number} as {label}" for number, label in [*numbered.items()][:9])
        say(f"The file's labels are numbers, and are read in the model's order: {meanings}.")
    return task.check_labels(data)


def score_on(model: TaskModel, name: str, data: Data[Any], limit: int | None) -> TaskResult:
    """Predict and score the first `limit` items, which must have passed `check_labels`."""
    items, counts = data.items[:limit], Counter(data.counts)
    # A metric that the user chose outranks a named test set's own.
    task = replace(model.task, **model.changes)
    model.warn_of_unknown_tokens(items)
    scores = task.score_predictions(items, model.predict(items, counts, f"Testing on {name}"))
    lengths = [
        f"{k.replace('_', '-')}-{v}" for k, v in model.changes.items() if k in _LENGTH_SETTINGS
    ]
    numbers = group_numbers(items)
    rows = [
        merge_columns({"item": n + 1, "group": numbers[n], **row}, items[n].columns)
        for n, row in enumerate(scores.rows)
    ]
    statistics = ItemStatistics.of(scores.score, numbers, "text", (item.texts for item in items))
    score = scores.score(np.ones(len(items)))
    warnings = [f"{w}; a trivial answer scores {scores.baseline:.3g}" for w in scores.warnings]
    report_counts(name, counts)
    for warning in warnings:
        say(f"Warning: on {name}, {warning}.")
    return TaskResult(
        task=name,
        metric=scores.metric,
        score=score,
        interval=score_interval(score, statistics),
        baseline=scores.baseline,
        items=len(items),
        left_out=sum(n for reason, n in counts.items() if reason.startswith("left_out")),
        counts=dict(+counts),
        warnings=warnings,
        limit=limit,
        method="fine-tuned",
        reduction="",
        variant="-".join(filter(None, [task.variant, *sorted(lengths)])),
        subsets=scores.subsets,
        details=scores.details,
        model_fingerprint=model.fingerprint,
        items_fingerprint=answer_key_fingerprint((data.as_read or data.items)[:limit]),
        _item_statistics=statistics,
        rows=rows,
    )


def report_counts(name: str, counts: Mapping[str, int]) -> None:
    """Tell the user how many items were cut, changed or left out, by reason."""
    if parts := [f"{reason.replace('_', ' ')}: {n:,}" for reason, n in counts.items() if n]:
        say(f"In {name}, {'; '.join(parts)}.")


def mean_over_tasks(name: str, results: Sequence[TaskResult]) -> TaskResult:
    """Average a suite. MSGS leaves out its control tasks, and GLUE counts an MCC in percent."""
    biases = [result for result in results if result.metric == "bias"]
    parts = biases or results
    scales = [100 if result.metric == "mcc" and not biases else 1 for result in parts]
    scores = {part.task: scale * part.score for part, scale in zip(parts, scales, strict=True)}
    return TaskResult(
        task=name,
        metric="mean_bias" if biases else "mean",
        score=fmean(scores.values()),
        baseline=fmean(s * (part.baseline or 0) for part, s in zip(parts, scales, strict=True)),
        items=sum(part.items for part in parts),
        limit=parts[0].limit,
        method=parts[0].method,
        reduction="",
        model_fingerprint=value_fingerprint([part.model_fingerprint for part in parts]),
        items_fingerprint=value_fingerprint([[p.metric, p.items_fingerprint] for p in parts]),
        subsets=scores,
        rows=[{"task": task, "score": score} for task, score in scores.items()],
    )


def mean_over_seeds(seeds: Sequence[int], results: Sequence[TaskResult]) -> TaskResult:
    """Average the results that several seeds got on the same test set."""
    if len(results) == 1:
        return results[0]

    def means(tables: Sequence[Mapping[str, float]]) -> dict[str, float]:
        names = dict.fromkeys(name for table in tables for name in table)
        return {name: fmean(table.get(name, 0.0) for table in tables) for name in names}

    pairs, scores = list(zip(seeds, results, strict=True)), [result.score for result in results]
    item_statistics = [result._item_statistics for result in results if result._item_statistics]
    return replace(
        results[0],
        _item_statistics=ItemStatistics.over_seeds(item_statistics) if item_statistics else None,
        score=fmean(scores),
        interval=None,
        spread=stdev(scores),
        model_fingerprint=value_fingerprint([result.model_fingerprint for result in results]),
        seed_scores={str(seed): result.score for seed, result in pairs},
        subsets=means([result.subsets for result in results]),
        details=means([result.details for result in results]),
        warnings=list(dict.fromkeys(w for result in results for w in result.warnings)),
        rows=[{"seed": seed, **row} for seed, result in pairs for row in result.rows],
    )
