"""What every objective provides."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from ..data.inputs import Batch
from ..models.examples import Examples
from ..models.language_model import LanguageModel
from ..tokenizer.tokenizer import Framing
from .head_loss import CrossEntropy, head_loss

LoadModel = Callable[[str], LanguageModel]


@dataclass(frozen=True, kw_only=True)
class Objective(ABC):
    """A recipe's `objective` section."""

    # The kinds of input that it feeds; the architecture must read them all.
    feeds: ClassVar[frozenset[str]] = frozenset({"masked"})
    framing: ClassVar[Framing] = "both"
    # The scoring methods that suit a model trained this way, the default first.
    methods: ClassVar[tuple[str, ...]] = ("pll", "holistic")

    @abstractmethod
    def examples(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> Examples:
        """Corrupt a whole step's batch and weigh its targets. `progress` runs from 0 to 1."""

    def learner(self, model: LanguageModel, load: LoadModel) -> "Learner":
        """The module that computes the loss. `load` opens another model, such as a teacher."""
        return Learner(self, model)


class Learner(nn.Module):
    """A backbone with its objective's heads and teachers. This is what the loop trains."""

    def __init__(self, objective: Objective, model: LanguageModel) -> None:
        super().__init__()
        self.objective, self.model = objective, model
        self.backbone = model.backbone

    def examples(self, batch: Batch, rng: np.random.Generator, progress: float) -> Examples:
        return self.objective.examples(batch, self.model, rng, progress)

    def forward(self, examples: Examples) -> Tensor:
        """The weighted sum of the targets' losses."""
        hidden = self.backbone.at_targets(examples)
        return head_loss(self.backbone, hidden, CrossEntropy(examples, hidden.device))

    def after_step(self, progress: float) -> None:
        """Called after each update of the weights."""


def equal_shares(is_target: NDArray[np.bool_]) -> NDArray[np.float32]:
    """The weights that make the loss a mean over these targets."""
    return (is_target / max(int(is_target.sum()), 1)).astype(np.float32)
