"""CLIMB's objective curricula: predicting masked words' classes, before or with the words."""

from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from firstwords.core.settings import BelowOne, Positive
from firstwords.models.backbone import Backbone, initialize_normal
from firstwords.models.examples import Examples
from firstwords.pretraining.objectives.head_loss import scored_targets
from firstwords.pretraining.objectives.masking import NOT_SELECTED, corrupt
from firstwords.pretraining.objectives.objective import masked_examples
from firstwords.text.batches.inputs import Batch
from firstwords.text.corpus.word_classes import OTHER
from firstwords.text.tokenizer.tokenizer import Tokenizer

# A task predicts the first so many word classes, and one more class for all the others.
CLASS_COUNTS = {"noun-verb": 2, "all": OTHER}
CLASS_MASK_RATE, OTHER_MASK_RATE = 0.4, 0.15
POLICY, WARMUP_SHARE = "80-10-10", 0.1


class TaskInterval(NamedTuple):
    """A set of word classes to predict, between two fractions of the training."""

    classes: str
    start: float
    end: float


@dataclass(frozen=True, kw_only=True)
class TokensOnly:
    """A recipe's `curriculum.objective` section. This kind adds no task."""

    def intervals(self) -> list[TaskInterval]:
        """Return the word-class tasks, each with the interval in which it is trained."""
        return []

    def trains_tokens(self, progress: float) -> bool:
        """Return whether the recipe's own objective is trained at this point."""
        return True


@dataclass(frozen=True, kw_only=True)
class WithClasses(TokensOnly):
    """Adds word-class heads with a peak rate of `lr`. Token prediction starts at `tokens_from`."""

    tokens_from: BelowOne = 0.0
    lr: Positive = 1e-3

    def trains_tokens(self, progress: float) -> bool:
        return progress >= self.tokens_from


@dataclass(frozen=True, kw_only=True)
class Multitask(WithClasses):
    """Predicts word classes throughout the run."""

    classes: Literal["noun-verb", "all"] = "all"

    def intervals(self) -> list[TaskInterval]:
        return [TaskInterval(self.classes, 0, 1)]


@dataclass(frozen=True, kw_only=True)
class Sequential(Multitask):
    """Predicts word classes first, and only tokens from `tokens_from` on."""

    tokens_from: BelowOne = 0.125

    def intervals(self) -> list[TaskInterval]:
        return [TaskInterval(self.classes, 0, self.tokens_from)]


@dataclass(frozen=True, kw_only=True)
class Staged(WithClasses):
    """Predicts nouns and verbs first, and all the classes from `all_from` on."""

    all_from: BelowOne = 0.0625

    def intervals(self) -> list[TaskInterval]:
        return [TaskInterval("noun-verb", 0, self.all_from), TaskInterval("all", self.all_from, 1)]


class ClassTask(nn.Module):
    """A head that predicts the word classes of masked tokens, during one interval of training."""

    def __init__(self, interval: TaskInterval, width: int, lr: float) -> None:
        super().__init__()
        self.interval, self.lr, self.class_count = interval, lr, CLASS_COUNTS[interval.classes]
        self.head = nn.Sequential(
            nn.Linear(width, width),
            nn.GELU(),
            nn.LayerNorm(width),
            nn.Linear(width, self.class_count + 1),
        )
        initialize_normal(self)

    def is_active(self, progress: float) -> bool:
        return self.interval.start <= progress < self.interval.end

    def own_lr(self, progress: float) -> float:
        """Return the head's learning rate: a linear warm-up and decay within its interval."""
        if not self.is_active(progress):
            return 0.0
        done = (progress - self.interval.start) / (self.interval.end - self.interval.start)
        return self.lr * min(done / WARMUP_SHARE, (1 - done) / (1 - WARMUP_SHARE))

    def examples(
        self, batch: Batch, classes: NDArray[Any], tokenizer: Tokenizer, rng: np.random.Generator
    ) -> Examples:
        """Mask the batch, the task's own classes more often, with word classes as the targets."""
        count, rates = (
            len(batch.ids),
            np.where(classes < self.class_count, CLASS_MASK_RATE, OTHER_MASK_RATE),
        )
        groups = np.where(rng.random(count) < rates, np.arange(count), NOT_SELECTED)
        inputs, is_target = corrupt(batch, groups, POLICY, tokenizer, rng)
        targets = np.minimum(classes, self.class_count).astype(np.int64)
        return masked_examples(batch.lengths, inputs, targets, is_target)

    def forward(self, backbone: Backbone, examples: Examples) -> Tensor:
        targets, weights = scored_targets(examples, backbone.device)
        logits = self.head(backbone.at_targets(examples)).float()  # [N, classes]
        return (F.cross_entropy(logits, targets, reduction="none") * weights).sum()
