"""The training, dev and test items of a fine-tuning run, all read before any training."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.fingerprints import value_fingerprint
from firstwords.core.locations import StrPath

from .groups import group_numbers, item_groups
from .readers.items import Data, Item, ItemT, Sentence
from .tasks.classify import Classify
from .tasks.named import SUITES, TaskSetup, named_setups, settings_of
from .tasks.task import Task
from .word_cutting import WordCutter

MIN_DOCUMENTS = 10


@dataclass(frozen=True)
class TaskData:
    """A task's items. `task` has the labels that the training items use."""

    setup: TaskSetup
    task: Task[Any]
    train: Data[Any]
    dev: Data[Any]
    tests: Mapping[str, Data[Any]]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the training and dev items, which `run.json` stores."""
        return _items_fingerprint([*self.train.items, None, *self.dev.items])

    @cached_property
    def test_fingerprints(self) -> dict[str, str]:
        """A hash of each set that is scored, with the columns that its result copies."""
        return {
            name: value_fingerprint(
                [answer_key_fingerprint(test.items), [repr(item.columns) for item in test.items]]
            )
            for name, test in (self.tests or {"dev": self.dev}).items()
        }

    @cached_property
    def training_words(self) -> int:
        return sum(len(text.split()) for item in self.train.items for text in item.texts)

    def word_cutter(self) -> WordCutter | None:
        """Return how the training file cuts words, if it is a file of words."""
        if not isinstance(self.train.items[0], Sentence):
            return None
        return WordCutter.learned(word for item in self.train.items for word in item.words)

    def training_text(self) -> str:
        """Return each distinct text of the training items as a document, for pre-training on."""
        texts = (" ".join(text.split()) for item in self.train.items for text in item.texts)
        return "\n\n".join(dict.fromkeys(texts))


def task_setups(name: str, data: StrPath | None = None, **files: StrPath | None) -> list[TaskSetup]:
    """Return the tasks that `--task` stands for. `train`, `dev` and `test` replace their files."""
    paths = {part: Path(file).expanduser() for part, file in files.items() if file}
    train, dev = paths.get("train"), paths.get("dev")
    tests = {paths["test"].stem: paths["test"]} if "test" in paths else {}
    if train and data:
        raise InputError("--data and --train both give the training file. Leave one out.")
    if train:
        return [TaskSetup(name, settings_of(name), train, dev, tests)]
    if name in SUITES and (dev or tests):
        raise InputError(f"{name} is a suite, with files of its own. Leave out --dev and --test.")
    return [s._replace(dev=dev or s.dev, tests=tests or s.tests) for s in named_setups(name, data)]


def read_items(task: Task[Any], path: Path, encoding: str, for_training: bool = False) -> Data[Any]:
    """Read a labelled file, which must hold at least one item."""
    data = task.read(path, encoding, for_training)
    if not data.items:
        raise InputError(f"{path} has no items. Give a file with at least one labelled item.")
    say(describe_reading(path, data))
    return data


def describe_reading(source: object, data: Data[Any]) -> str:
    count = len(data.items)
    return f"Read {source} as {data.layout}; {count:,} item{'' if count == 1 else 's'}."


def read_task_data(setup: TaskSetup, task: Task[Any], held_out: float, encoding: str) -> TaskData:
    """Read a task's files. Without a dev file, the share `held_out` of training stands in."""
    whole = read_items(task, setup.train, encoding, for_training=True)
    has_given_order = bool(task.labels) or task.reading_version == 1
    task = task.with_labels_from(whole.items)

    def checked(data: Data[Any]) -> Data[Any]:
        if not has_given_order and isinstance(task, Classify):
            task.require_named_labels(data)
        return task.check_labels(data)

    train = task.check_labels(whole)
    if setup.dev:
        dev = checked(read_items(task, setup.dev, encoding, for_training=True))
    else:
        kept, held = hold_out(train.items, held_out, by_item=task.reading_version > 1)
        copies = Counter(left_out_of_dev_as_copies=len(train.items) - len(kept) - len(held))
        train, dev = Data(kept, train.counts + copies), Data(held)
    train_texts, dev_texts = ({item.texts for item in data.items} for data in (train, dev))
    if setup.dev and dev_texts <= train_texts:
        say(f"Warning: all of {setup.dev} is in the training file, so it cannot show overfitting.")
    tests = {}
    for name, path in setup.tests.items():
        tests[name] = test = checked(read_items(task, path, encoding))
        if setup.dev and all(item.texts in dev_texts for item in test.items):
            raise InputError(
                f"{path} has the same items as the dev data, on which the best epoch is "
                "chosen. Leave out --dev, and a part of the training file is used for that."
            )
        test.counts["also_in_training"] += sum(item.texts in train_texts for item in test.items)
    return TaskData(setup, task, train, dev, tests)


def answer_key_fingerprint(items: Sequence[Item]) -> str:
    """Hash a test: its texts, their right answers, and which of them form a group."""
    return value_fingerprint([[(item.texts, item.gold) for item in items], group_numbers(items)])


def _items_fingerprint(items: Iterable[object]) -> str:
    return hashlib.sha256("".join(map(repr, items)).encode()).hexdigest()[:16]


def hold_out(
    items: Sequence[ItemT], share: float, by_item: bool = True
) -> tuple[list[ItemT], list[ItemT]]:
    """Split the items into training and dev items, by whole groups and alike for every seed.

    About the fraction `share` is held out. With fewer than `MIN_DOCUMENTS` documents, each sentence
    is a group. Held-out items whose text is also in training are dropped, unless none would be
    left. With `by_item`, rows that share an `item` stay together, if that leaves enough groups.
    """
    groups = item_groups(items)
    if not by_item or len(set(groups)) < MIN_DOCUMENTS:
        groups = [item.group for item in items]
    if len(set(groups)) < MIN_DOCUMENTS and len(items[0].texts) == 1:
        groups = [item.texts[0] for item in items]
    sizes = Counter(groups)
    if len(sizes) < 2:
        raise InputError(
            f"{items[0].place}: all the training items share one text, so none can be held out. "
            "Give more, or give --dev."
        )
    names, wanted = sorted(sizes), share * len(items)
    order = [names[n] for n in np.random.default_rng(0).permutation(len(names))]
    order.sort(key=lambda name: sizes[name] > 2 * wanted)
    reached = np.cumsum([sizes[name] for name in order[:-1]])
    chosen = set(order[: min(int(np.searchsorted(reached, wanted)) + 1, len(reached))])
    kept = [item for item, group in zip(items, groups, strict=True) if group not in chosen]
    seen = {item.texts for item in kept}
    held = [item for item, group in zip(items, groups, strict=True) if group in chosen]
    return kept, [item for item in held if item.texts not in seen] or held
