"""What every architecture provides."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from .examples import Examples
from .linear import linear
from .rows import Rows, pack


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """The number of token ids, and those that have a role."""

    size: int
    pad: int | None = None
    mask: int | None = None
    start: int | None = None
    end: int | None = None


@dataclass(frozen=True, kw_only=True)
class Architecture(ABC):
    """A recipe's `model` section. `max_length` counts the control tokens."""

    # The kinds of input that the backbone can take. One that learns where tokens stand only
    # from `Rows.positions` and `Attention.offsets` can add "branching", for faster scoring.
    reads: ClassVar[frozenset[str]] = frozenset({"masked", "causal"})

    layers: int = 8
    width: int = 256
    heads: int = 8
    feed_forward: int = 1024
    max_length: int = 128
    dropout: float = 0.1

    def __post_init__(self) -> None:
        for name in ("layers", "width", "heads", "feed_forward", "max_length"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} is {getattr(self, name)}; use a positive number.")
        if self.width % self.heads:
            raise ValueError(f"width is {self.width}; use a multiple of the {self.heads} heads.")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout is {self.dropout}; use a fraction from 0 to below 1.")

    @property
    def output_width(self) -> int:
        """Of the hidden states that the backbone returns."""
        return self.width

    @abstractmethod
    def build(self, vocabulary: Vocabulary) -> "Backbone":
        """A new backbone, with weights drawn from PyTorch's generator."""


class Backbone(nn.Module, ABC):
    """Maps packed ids to hidden states, and those to logits. Computes no loss."""

    embedding: nn.Embedding

    @abstractmethod
    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        """Hidden states, one a token, or only those of the tokens numbered in `at`.

        With `at`, the last layer can skip most of its work for all the other tokens.
        """

    def represent(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        """The states for other tasks to build on."""
        return self(rows, at)

    def layer_weights(self) -> list[Tensor]:
        """For each reader of a learned mixture of layers, its weights, the embeddings' first."""
        return []

    def head(self, hidden: Tensor) -> Tensor:
        """Whatever comes between the hidden states and the projection onto the vocabulary."""
        return hidden

    def projection(self) -> tuple[Tensor, Tensor | None]:
        """The [V, D] output matrix, and its bias."""
        return self.embedding.weight, None

    def projection_onto(self, ids: Tensor) -> tuple[Tensor, Tensor | None]:
        """Some rows of the projection."""
        weight, bias = self.projection()
        return weight.index_select(0, ids), None if bias is None else bias[ids]

    def prime(self, texts: Sequence[str], shares: Tensor) -> None:
        """Before training from scratch: each token's text, and its share of the corpus."""

    @property
    def device(self) -> torch.device:
        return self.embedding.weight.device

    def logits(self, hidden: Tensor) -> Tensor:
        return linear(self.head(hidden), *self.projection())

    def at_targets(self, examples: Examples) -> Tensor:
        """The [N, D] hidden states at the examples' targets, in order."""
        return self(pack(examples, self.device), target_numbers(examples, self.device))


def target_numbers(examples: Examples, device: torch.device) -> Tensor | None:
    """The `at` for the examples' targets."""
    if examples.weights.all():
        return None
    return torch.from_numpy(np.flatnonzero(examples.weights)).to(device)


def through(layers: nn.ModuleList, x: Tensor, *shared: object, at: Tensor | None) -> Tensor:
    """Apply each `layer(x, *shared, at)` in turn. Only the last may leave tokens out."""
    for number, layer in enumerate(layers, 1):
        x = layer(x, *shared, at if number == len(layers) else None)
    return x


def select(x: Tensor, at: Tensor | None) -> Tensor:
    return x if at is None else x.index_select(0, at)


def initialize_normal(model: nn.Module, deviation: float = 0.02) -> None:
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=deviation)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)
