"""The defaults that go with the tuned heads. They were chosen on dev data, for all languages."""

from collections.abc import Sequence
from typing import Any

from .readers.items import Item
from .tasks.registry import TASKS
from .tasks.task import Task

MIN_EPOCHS, MAX_EPOCHS = 2, 20
# In a wider model, Muon's iterations would take a CPU longer than the batch does. That gets AdamW,
# at its published rate for the backbone and at `ADAMW_HEAD_LR` for the head.
MAX_MUON_WIDTH, ADAMW_HEAD_LR = 256, 2e-3

_MUON = {"train.optimizer": "muon", "train.momentum": 0.9}
# The backbone's rate, and the head's as a multiple of it. A tagger's backbone soon overfits.
_MUON_RATES = {
    "tag": (1e-3, 4.0),
    "qa": (2.5e-3, 2.0),
    "srl": (2.5e-3, 2.0),
    "classify": (1.5e-3, 2.0),
}
_TRAIN = {
    "train.batch_size": 32,
    "train.row_wise_lr_factor": 1.0,
    "train.betas": [0.9, 0.98],
    "train.weight_decay": 0.1,
    "train.decay_embeddings": False,
    "train.clip": 5.0,
    "train.warmup_share": 0.05,
}
# Names are often new words, so a tagger gains most from word dropout.
_BY_KIND: dict[str, dict[str, Any]] = {
    "tag": {"task.head_dropout": 0.35, "task.word_dropout": 0.2},
    "qa": {"task.head_layers": 3, "task.head_dropout": 0.2, "train.batch_size": 64},
    "srl": {"task.head_layers": 1, "task.head_dropout": 0.2, "train.batch_size": 64},
    "classify": {},
}
# So much text is read in all epochs together.
_CHARACTERS = {"tag": 4e6, "qa": 15e6, "srl": 5e6, "classify": 3e6}


def tuned_settings(kind: str, width: int, published_lr: float) -> dict[str, Any]:
    """Return the settings for a kind of task, on a backbone of this width."""
    optimizer, (lr, factor) = _MUON, _MUON_RATES[kind]
    if width > MAX_MUON_WIDTH:
        optimizer, lr, factor = {}, published_lr, round(ADAMW_HEAD_LR / published_lr, 1)
    rates = {"train.lr": lr, "decoder_lr_factor": factor}
    return {"task.head": "tuned", **_TRAIN, **optimizer, **rates, **_BY_KIND[kind]}


def tuned_epochs(task: Task[Any], items: Sequence[Item]) -> int:
    """Return the epochs in which a run reads about as much text, whatever its file's size."""
    characters = sum(len(text) for item in items for text in item.texts)
    epochs = round(_CHARACTERS[TASKS.name(task)] / max(characters, 1))
    return min(max(epochs, MIN_EPOCHS), MAX_EPOCHS)
