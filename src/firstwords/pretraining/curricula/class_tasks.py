"""CLIMB's objective curricula: predicting word classes, before or beside the tokens."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from firstwords.core.settings import BelowOne, Positive
from firstwords.models.backbone import Backbone, initialize_normal
from firstwords.models.examples import Examples
from firstwords.pretraining.objectives.masking import NOT_SELECTED, corrupt
from firstwords.pretraining.objectives.objective import equal_shares
from firstwords.text.batches.inputs import Batch
from firstwords.text.corpus.word_classes import OTHER
from firstwords.text.tokenizer.tokenizer import Tokenizer

# A task tells the first so many classes apart, and all the others are one more.
LISTED_CLASSES = {"noun-verb": 2, "all": OTHER}
LISTED_RATE, OTHER_RATE, POLICY, WARMUP_SHARE = 0.4, 0.15, "80-10-10", 0.1


class TaskInterval(NamedTuple):
    """In shares of the steps."""

    classes: str
    start: float
    end: float


@dataclass(frozen=True, kw_only=True)
class TokensOnly:
    """A recipe's `curriculum.objective` section. This kind adds no task."""

    def spans(self) -> list[TaskInterval]:
        return []

    def trains_tokens(self, progress: float) -> bool:
        return True


@dataclass(frozen=True, kw_only=True)
class WithClasses(TokensOnly):
    """The recipe's own objective starts at `tokens_from`. `lr` is that of the class heads."""

    tokens_from: BelowOne = 0.0
    lr: Positive = 1e-3

    def trains_tokens(self, progress: float) -> bool:
        return progress >= self.tokens_from


@dataclass(frozen=True, kw_only=True)
class Multitask(WithClasses):
    classes: Literal["noun-verb", "all"] = "all"

    def spans(self) -> list[TaskInterval]:
        return [TaskInterval(self.classes, 0, 1)]


@dataclass(frozen=True, kw_only=True)
class Sequential(Multitask):
    tokens_from: BelowOne = 0.125

    def spans(self) -> list[TaskInterval]:
        return [TaskInterval(self.classes, 0, self.tokens_from)]


@dataclass(frozen=True, kw_only=True)
class Staged(WithClasses):
    all_from: BelowOne = 0.0625

    def spans(self) -> list[TaskInterval]:
        return [TaskInterval("noun-verb", 0, self.all_from), TaskInterval("all", self.all_from, 1)]


class ClassTask(nn.Module):
    """A head that predicts the word classes of masked tokens, during one interval of training."""

    def __init__(self, span: TaskInterval, width: int, lr: float) -> None:
        super().__init__()
        self.span, self.lr, self.listed = span, lr, LISTED_CLASSES[span.classes]
        self.head = nn.Sequential(
            nn.Linear(width, width),
            nn.GELU(),
            nn.LayerNorm(width),
            nn.Linear(width, self.listed + 1),
        )
        initialize_normal(self)

    def is_active(self, progress: float) -> bool:
        return self.span.start <= progress < self.span.end

    def own_lr(self, progress: float) -> float:
        if not self.is_active(progress):
            return 0.0
        done = (progress - self.span.start) / (self.span.end - self.span.start)
        return self.lr * min(done / WARMUP_SHARE, (1 - done) / (1 - WARMUP_SHARE))

    def examples(
        self, batch: Batch, classes: NDArray[Any], tokenizer: Tokenizer, rng: np.random.Generator
    ) -> Examples:
        count, rates = len(batch.ids), np.where(classes < self.listed, LISTED_RATE, OTHER_RATE)
        groups = np.where(rng.random(count) < rates, np.arange(count), NOT_SELECTED)
        inputs, is_target = corrupt(batch, groups, POLICY, tokenizer, rng)
        return Examples(
            lengths=batch.lengths,
            inputs=inputs,
            targets=np.minimum(classes, self.listed).astype(np.int64),
            weights=equal_shares(is_target),
            causal=np.zeros(len(batch.lengths), dtype=bool),
        )

    def forward(self, backbone: Backbone, examples: Examples) -> Tensor:
        at = np.flatnonzero(examples.weights)
        targets, weights = (
            torch.from_numpy(values[at]).to(backbone.device)
            for values in (examples.targets, examples.weights)
        )
        logits = self.head(backbone.at_targets(examples)).float()
        return (F.cross_entropy(logits, targets, reduction="none") * weights).sum()
