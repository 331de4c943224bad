"""Tests a fine-tuned model on labelled items, and averages the results over tasks and seeds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

import numpy as np

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.locations import StrPath, locate
from firstwords.core.settings import build, dump, flatten
from firstwords.hub.locate import model_config, model_folder
from firstwords.hub.registry import fine_tuned_head
from firstwords.results.stats.item_statistics import ItemStatistics
from firstwords.results.types import TaskResult, merge_columns
from firstwords.training.device import choose_device

from .data import read_items
from .readers.items import Data
from .task_model import TaskModel, open_task_model, stored_task
from .tasks.classify import Classify
from .tasks.metrics import resampled_interval
from .tasks.named import NAMED, named_tests
from .tasks.task import Task

# These shape the weights, or follow from the training data.
_FIXED_SETTINGS = ("kind", "labels", "pairs", "crf", "order")
# A test's items, with the task as that test scores it.
LabelledTest = tuple[Task[Any], Data[Any]]


@dataclass(frozen=True)
class FineTunedModel:
    """A stored fine-tuned model, whose weights have not been read yet."""

    name: StrPath
    task: Task[Any]
    trust_remote_code: bool

    @classmethod
    def find(
        cls, name: StrPath, changes: Mapping[str, Any] | None, trusted: bool
    ) -> "FineTunedModel":
        """Read the model's task, and apply the `changes` of `--set` to it."""
        config = model_config(name)
        if not fine_tuned_head(config):
            raise InputError(
                f"{name} is not fine-tuned. Use `firstwords finetune` on it, or `score`."
            )
        task = stored_task(config)
        settings = dump(task)
        for key, value in flatten(changes or {}).items():
            if not key.startswith("task.") or key.removeprefix("task.") in _FIXED_SETTINGS:
                raise InputError(f"{key} cannot change after training. Leave it out.")
            settings[key.removeprefix("task.")] = value
        return cls(name, build(type(task), settings, "task."), trusted)

    def open(self, device: str | None) -> TaskModel:
        chosen, folder = choose_device(device), model_folder(self.name, self.trust_remote_code)
        model = open_task_model(folder, model_config(folder), self.task, self.trust_remote_code)
        return model.to(chosen)


def read_tests(names: Sequence[StrPath], task: Task[Any], encoding: str) -> dict[str, LabelledTest]:
    """Read labelled files, and the test files of named tasks, by the names of their results."""
    tests = {}
    for given in dict.fromkeys(names):
        for name, test in _tests(given, task, encoding).items():
            if name in tests:
                raise InputError(
                    f"Two files are named {name}, and would share a result. Rename one."
                )
            tests[name] = test
    return tests


def _tests(suite: StrPath, task: Task[Any], encoding: str) -> dict[str, LabelledTest]:
    name = str(suite).lower()
    if name not in NAMED or Path(suite).is_file():
        if not (path := locate(suite, "eval")):
            raise InputError(f"There is no file {suite}. Give a labelled file, or a task's name.")
        return {path.stem: (task, _checked(task, read_items(task, path, encoding)))}
    settings = {k.removeprefix("task."): v for k, v in NAMED[name].settings.items() if "task." in k}
    kind = settings.pop("kind")
    if kind != type(task).__name__.lower():
        raise InputError(f"{name} needs a model that is fine-tuned for {kind}. This one is not.")
    tests = {test: read_items(task, path, encoding) for test, path in named_tests(name).items()}
    if isinstance(task, Classify):
        official = build(Classify, settings)
        task = replace(task, metric=official.metric)
        # Models number the same classes in different orders.
        if {label.casefold() for label in task.labels} == {*official.labels}:
            tests = {test: official.checked(data) for test, data in tests.items()}
    return {test: (task, _checked(task, data)) for test, data in tests.items()}


def _checked(task: Task[Any], data: Data[Any]) -> Data[Any]:
    given = getattr(data.items[0], "label", "")
    if given.isdecimal() and given not in task.labels:
        meanings = ", ".join(f"{number} as {label}" for number, label in enumerate(task.labels[:9]))
        say(f"The file's labels are numbers, and are read in the model's order: {meanings}.")
    return task.checked(data)


def score_on(model: TaskModel, name: str, data: Data[Any], limit: int | None) -> TaskResult:
    """`data` has passed the task's `checked`."""
    items, counts = data.items[:limit], Counter(data.counts)
    judgement = model.task.judge(items, model.predict(items, counts, f"Testing on {name}"))
    groups: dict[str, int] = {}
    numbers = [groups.setdefault(item.group, len(groups) + 1) for item in items]
    numbered = enumerate(zip(items, numbers, judgement.rows, strict=True), 1)
    warnings = [
        f"{w}; a trivial answer scores {judgement.baseline:.3g}" for w in judgement.warnings
    ]
    report_counts(name, counts)
    for warning in warnings:
        say(f"Warning: on {name}, {warning}.")
    return TaskResult(
        task=name,
        metric=judgement.metric,
        score=judgement.score(np.ones(len(items))),
        interval=resampled_interval(judgement.score, numbers),
        baseline=judgement.baseline,
        items=len(items),
        left_out=sum(n for reason, n in counts.items() if reason.startswith("left_out")),
        counts=dict(+counts),
        warnings=warnings,
        limit=limit,
        method="fine-tuned",
        reduction="",
        variant="gold-predicates" * (getattr(model.task, "predicates", "") == "gold"),
        subsets=judgement.subsets,
        details=judgement.details,
        _item_statistics=ItemStatistics.of(
            judgement.score, numbers, "text", (item.texts for item in items)
        ),
        rows=[
            merge_columns({"item": n, "group": g, **row}, item.columns)
            for n, (item, g, row) in numbered
        ],
    )


def report_counts(name: str, counts: Mapping[str, int]) -> None:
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
        subsets=scores,
        rows=[{"task": task, "score": score} for task, score in scores.items()],
    )


def mean_over_seeds(seeds: Sequence[int], same: Sequence[TaskResult]) -> TaskResult:
    if len(same) == 1:
        return same[0]

    def means(tables: Sequence[Mapping[str, float]]) -> dict[str, float]:
        names = dict.fromkeys(name for table in tables for name in table)
        return {name: fmean(table.get(name, 0.0) for table in tables) for name in names}

    pairs, scores = list(zip(seeds, same, strict=True)), [result.score for result in same]
    item_statistics = [result._item_statistics for result in same if result._item_statistics]
    return replace(
        same[0],
        _item_statistics=ItemStatistics.over_seeds(item_statistics) if item_statistics else None,
        score=fmean(scores),
        interval=None,
        spread=stdev(scores),
        seed_scores={str(seed): result.score for seed, result in pairs},
        subsets=means([result.subsets for result in same]),
        details=means([result.details for result in same]),
        warnings=list(dict.fromkeys(w for result in same for w in result.warnings)),
        rows=[{"seed": seed, **row} for seed, result in pairs for row in result.rows],
    )
