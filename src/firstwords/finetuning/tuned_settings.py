"""The defaults that go with the tuned heads. They were chosen on dev data, for all languages."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from .readers.items import Item
from .tasks.registry import TASKS
from .tasks.task import Task

MIN_EPOCHS, MAX_EPOCHS = 2, 20
# In a wider model, Muon's iterations would take a CPU longer than the batch does. That gets AdamW,
# at its published rate for the backbone and at `ADAMW_HEAD_LR` for the head.
MAX_MUON_WIDTH, ADAMW_HEAD_LR = 256, 2e-3

_MUON = {"train.optimizer": "muon", "train.momentum": 0.9}
_TRAIN = {
    "train.batch_size": 32,
    "train.row_wise_lr_factor": 1.0,
    "train.betas": [0.9, 0.98],
    "train.weight_decay": 0.1,
    "train.decay_embeddings": False,
    "train.clip": 5.0,
    "train.warmup_share": 0.05,
}


class _Defaults(NamedTuple):
    """What differs between the kinds of task.

    Attributes:
        muon_lr: The backbone's rate.
        head_lr_factor: The head's, as a multiple of that.
        characters: How much text is read in all epochs together.
    """

    muon_lr: float
    head_lr_factor: float
    characters: float
    settings: dict[str, Any]


_LARGE_BATCHES = {"train.batch_size": 64, "task.head_dropout": 0.2}
_BY_KIND = {
    # A tagger's backbone soon overfits. Names are often new words, so word dropout helps it most.
    "tag": _Defaults(1e-3, 4.0, 4e6, {"task.head_dropout": 0.35, "task.word_dropout": 0.2}),
    "qa": _Defaults(2.5e-3, 2.0, 15e6, {**_LARGE_BATCHES, "task.head_layers": 3}),
    "srl": _Defaults(
        2.5e-3, 2.0, 5e6, {**_LARGE_BATCHES, "task.head_layers": 1, "task.crf": "bio"}
    ),
    "classify": _Defaults(1.5e-3, 2.0, 3e6, {}),
}


def tuned_settings(kind: str, width: int, published_lr: float) -> dict[str, Any]:
    """Return the settings for a kind of task, on a backbone of this width."""
    optimizer, (lr, factor, _, settings) = _MUON, _BY_KIND[kind]
    if width > MAX_MUON_WIDTH:
        optimizer, lr, factor = {}, published_lr, round(ADAMW_HEAD_LR / published_lr, 1)
    rates = {"train.lr": lr, "decoder_lr_factor": factor}
    return {"task.head": "tuned", **_TRAIN, **optimizer, **rates, **settings}


def tuned_epochs(task: Task[Any], items: Sequence[Item]) -> int:
    """Return the epochs in which a run reads about as much text, whatever its file's size."""
    characters = sum(len(text) for item in items for text in item.texts)
    epochs = round(_BY_KIND[TASKS.name(task)].characters / max(characters, 1))
    return min(max(epochs, MIN_EPOCHS), MAX_EPOCHS)
