"""The training, dev and test items of a fine-tuning run, all read before any training."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError

from .readers.items import Data
from .readers.split import hold_out
from .recipe import FinetuneRecipe
from .tasks.named import TaskSetup
from .tasks.task import Task

# The settings for pre-training on a task's text, all of which matters.
WHOLE_TEXT = {"corpus.held_out": 0, "data.min_words": 0, "data.overlong": "split"}


@dataclass(frozen=True)
class TaskData:
    """The recipe's task has the labels of these data."""

    job: TaskSetup
    recipe: FinetuneRecipe
    train: Data[Any]
    dev: Data[Any]
    tests: Mapping[str, Data[Any]]

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for item in [*self.train.items, None, *self.dev.items]:
            digest.update(repr(item).encode())
        return digest.hexdigest()[:16]

    def training_text(self) -> str:
        """Dev and test text stay out of it. Each distinct text is a document."""
        texts = (" ".join(text.split()) for item in self.train.items for text in item.texts)
        return "\n\n".join(dict.fromkeys(texts))


def read_items(task: Task[Any], path: Path, encoding: str, for_training: bool = False) -> Data[Any]:
    data = task.read(path, encoding, for_training)
    if not data.items:
        raise InputError(f"{path} holds no items. Give a file with labelled ones.")
    return data


def read_task_data(job: TaskSetup, recipe: FinetuneRecipe, encoding: str) -> TaskData:
    whole = read_items(recipe.task, job.train, encoding, for_training=True)
    task = recipe.task.fitted(whole.items)
    train = task.checked(whole)
    if job.dev:
        dev = task.checked(read_items(task, job.dev, encoding, for_training=True))
    else:
        kept, held = hold_out(train.items, recipe.held_out)
        copies = Counter(left_out_of_dev_as_copies=len(train.items) - len(kept) - len(held))
        train, dev = Data(kept, train.counts + copies), Data(held)
    seen, chosen_on = ({item.texts for item in data.items} for data in (train, dev))
    tests = {
        name: task.checked(read_items(task, path, encoding)) for name, path in job.tests.items()
    }
    for name, test in tests.items():
        if job.dev and all(item.texts in chosen_on for item in test.items):
            raise InputError(
                f"{job.tests[name]} has the same items as the dev data, on which the best epoch is "
                "chosen. Leave out --dev, and a part of the training file is used for that."
            )
        test.counts["also_in_training"] += sum(item.texts in seen for item in test.items)
    return TaskData(job, replace(recipe, task=task), train, dev, tests)
