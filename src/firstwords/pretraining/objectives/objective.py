"""What every objective provides."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field
from torch import Tensor, nn

from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.models.prefix_tree import shared_at_targets
from firstwords.text.batches.inputs import Batch
from firstwords.text.tokenizer.tokenizer import Framing
from firstwords.training.protocols import ParameterGroup

from .head_loss import (
    CrossEntropy,
    LossRule,
    head_loss,
    inclusion_probabilities,
    sample_negatives,
    sampled_softmax_loss,
)
from .masking import TargetHistory


@dataclass(frozen=True, kw_only=True)
class Objective(ABC):
    """A recipe's `objective` section."""

    # The kinds of input that it feeds; the architecture must read them all.
    feeds: ClassVar[frozenset[str]] = frozenset({"masked"})
    framing: ClassVar[Framing] = "both"

    # In training, targets compete with about so many sampled words, and not with all.
    rivals: Annotated[int, Field(ge=16)] | None = None

    @property
    def methods(self) -> tuple[str, ...]:
        """The scoring methods that suit a model trained this way, the default first."""
        return ("pll", "holistic")

    @property
    def counts_targets(self) -> bool:
        """Whether `Batch.times_targeted` must be kept up."""
        return False

    @abstractmethod
    def examples(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> Examples:
        """Corrupt a whole step's batch and weigh its targets. `progress` runs from 0 to 1."""

    def loss_rule(self, examples: Examples, device: torch.device) -> LossRule:
        return CrossEntropy(examples, device)

    def learner(self, model: LanguageModel) -> "Learner":
        """The module that computes the loss."""
        return Learner(self, model)


class Learner(nn.Module):
    """A backbone with its objective's heads and teachers. This is what the loop trains."""

    def __init__(self, objective: Objective, model: LanguageModel) -> None:
        super().__init__()
        self.objective, self.model = objective, model
        self.backbone = model.backbone
        self.history = TargetHistory() if objective.counts_targets else None
        self.shares = np.ones(model.vocabulary.size)  # of each token in the corpus

    def examples(self, batch: Batch, rng: np.random.Generator, progress: float) -> Examples:
        if self.history is not None:
            batch = self.history.lend(batch)
        examples = self.objective.examples(batch, self.model, rng, progress)
        if self._chances is None:
            return examples
        return replace(examples, rivals=sample_negatives(self._chances, rng))

    def forward(self, examples: Examples) -> Tensor:
        """The weighted sum of the targets' losses."""
        architecture = self.model.architecture
        # Sequences that shared their beginnings would share their dropout too.
        if examples.causal.all() and "branching" in architecture.reads and not architecture.dropout:
            hidden = shared_at_targets(self.backbone, examples)
        else:
            hidden = self.backbone.at_targets(examples)
        if examples.rivals:
            return sampled_softmax_loss(self.backbone, hidden, examples)
        return head_loss(self.backbone, hidden, self.objective.loss_rule(examples, hidden.device))

    @property
    def plain_rule(self) -> CrossEntropy | None:
        """Its loss, if that is cross-entropy at the targets and nothing else."""
        nothing = Examples.unscored(np.zeros(0, np.int64), np.zeros(0, np.int64))
        rule = self.objective.loss_rule(nothing, torch.device("cpu"))
        return (
            rule if type(self).forward is Learner.forward and type(rule) is CrossEntropy else None
        )

    @cached_property
    def _chances(self) -> NDArray[np.float64] | None:
        """Any other loss needs the whole vocabulary."""
        count = self.objective.rivals
        if count and count < len(self.shares) and (rule := self.plain_rule) and not rule.z_loss:
            return inclusion_probabilities(self.shares, count)
        return None

    def held_out_loss(self, examples: Examples) -> Tensor:
        """Plain cross-entropy, whatever else is trained for, so that runs can be compared."""
        hidden = self.backbone.at_targets(examples)
        return head_loss(self.backbone, hidden, CrossEntropy(examples, hidden.device))

    def parameter_groups(self) -> list[ParameterGroup]:
        """Return the parameters that have a learning rate of their own. Here, none does."""
        return []

    def after_step(self, progress: float) -> None:
        """Called after each update of the weights."""
        if self.history is not None:
            self.history.take_back()


def equal_shares(is_target: NDArray[np.bool_]) -> NDArray[np.float32]:
    """The weights that make the loss a mean over these targets."""
    return (is_target / max(int(is_target.sum()), 1)).astype(np.float32)
