"""`firstwords.predict`, and `evaluate` for fine-tuned models."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.locations import StrPath, locate
from firstwords.core.settings import build, dump, flatten
from firstwords.finetuning.data import read_items
from firstwords.finetuning.evaluation import report_counts, score_on
from firstwords.finetuning.readers.items import Data
from firstwords.finetuning.task_model import TaskModel, open_task_model, stored_task
from firstwords.finetuning.tasks.classify import Classify
from firstwords.finetuning.tasks.named import NAMED, named_tests
from firstwords.finetuning.tasks.srl import Srl
from firstwords.finetuning.tasks.task import Task
from firstwords.hub.locate import model_config, model_folder
from firstwords.hub.registry import fine_tuned_head
from firstwords.results.result_files import save_result
from firstwords.results.types import Predictions, TaskResult, merge_columns
from firstwords.training.device import choose_device

# These shape the weights, or follow from the training data.
_FIXED = ("kind", "labels", "pairs", "crf", "order")


def predict(
    model: StrPath,
    items: Any,
    *,
    set: Mapping[str, Any] | None = None,
    device: str | None = None,
    encoding: str = "utf-8",
    trust_remote_code: bool = False,
) -> Predictions:
    """Label new text with a fine-tuned model: answers, classes, tags or semantic roles.

    `items` is one text, several, a table as mappings or a data frame, a `Path`, or None for
    standard input. For tags and roles, a text may also be a list of words.
    """
    task = _task_of(model, set)
    task = replace(task, predicates="predicted") if isinstance(task, Srl) else task
    read, counts = task.unlabelled(items, encoding), Counter[str]()
    predictions = _open(model, task, device, trust_remote_code).predict(read, counts)
    report_counts("the input", counts)
    rows = [
        merge_columns({"item": number, **row}, item.columns)
        for number, (item, prediction) in enumerate(zip(read, predictions, strict=True), 1)
        for row in task.describe(item, prediction)
    ]
    return Predictions(rows)


def evaluate_fine_tuned(
    model: StrPath,
    suites: Sequence[StrPath],
    changes: Mapping[str, Any] | None,
    limit: int | None,
    folder: Path | None,
    device: str | None,
    encoding: str,
    trusted: bool,
) -> list[TaskResult]:
    task, tests = _task_of(model, changes), {}
    for suite in dict.fromkeys(suites):
        for name, test in _tests(suite, task, encoding).items():
            if name in tests:
                raise InputError(
                    f"Two files are named {name}, and would share a result. Rename one."
                )
            tests[name] = test
    opened, results = _open(model, task, device, trusted), []
    for name, (opened.task, data) in tests.items():
        results.append(score_on(opened, name, data, limit))
        if folder:
            save_result(results[-1], folder)
    return results


def _task_of(model: StrPath, changes: Mapping[str, Any] | None) -> Task[Any]:
    config = model_config(model)
    if not fine_tuned_head(config):
        raise InputError(f"{model} is not fine-tuned. Use `firstwords finetune` on it, or `score`.")
    task, wanted = stored_task(config), flatten(changes or {})
    for key in wanted:
        if not key.startswith("task.") or key.removeprefix("task.") in _FIXED:
            raise InputError(f"{key} cannot change after training. Leave it out.")
    settings = {**dump(task), **{key.removeprefix("task."): v for key, v in wanted.items()}}
    return build(type(task), settings, "task.")


def _open(model: StrPath, task: Task[Any], device: str | None, trusted: bool) -> TaskModel:
    chosen, folder = choose_device(device), model_folder(model, with_code=trusted)
    return open_task_model(folder, model_config(folder), task, trusted).to(chosen)


def _tests(
    suite: StrPath, task: Task[Any], encoding: str
) -> dict[str, tuple[Task[Any], Data[Any]]]:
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
