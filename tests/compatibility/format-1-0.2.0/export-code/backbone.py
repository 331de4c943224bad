"""The interface of an architecture: its settings (`Architecture`) and its network (`Backbone`)."""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from .examples import Examples
from .linear import linear
from .rows import Rows, Trace, pack

# The largest value of each built-in size. They lie well above those of any published model.
SIZE_LIMITS = {
    **dict.fromkeys(("layers", "decoder_layers", "heads", "token_types"), 1024),
    **dict.fromkeys(("width", "embedding_width", "buckets"), 2**16),
    "feed_forward": 2**19,
    **dict.fromkeys(("max_length", "bucket_reach", "window"), 2**24),
}


@dataclass(frozen=True, kw_only=True)
class Vocabulary:
    """What a backbone needs to know about its tokenizer.

    Attributes:
        size: The number of token ids, V.
        pad: The id of the padding token. Like the next three, it is None if there is none.
        mask: The id of the mask token.
        start: The id of the beginning-of-sequence token.
        end: The id of the end-of-sequence token.
    """

    size: int
    pad: int | None = None
    mask: int | None = None
    start: int | None = None
    end: int | None = None


@dataclass(frozen=True, kw_only=True)
class Architecture(ABC):
    """A model's hyperparameters, which are the `model` section of a recipe.

    Subclass it as a frozen dataclass: each field becomes a recipe key.

    Attributes:
        reads: The kinds of input that the backbone takes: "masked", "causal", "gapped" (masked
            tokens are hidden from the encoder) or "encoder-decoder". A causal model that gets
            positions only from `Rows.positions` and `Attention.offsets` can add "branching",
            so that sequences with a common prefix share its computation.
        has_attention: False for a network that is no transformer, to which `heads` and
            `feed_forward` do not apply.
        has_hidden_states: False for a model that gives only probabilities, as n-grams do.
        layers: The number of transformer layers.
        width: The hidden size, D.
        heads: The number of attention heads, H. It must divide `width`.
        feed_forward: The inner size of the feed-forward blocks.
        max_length: The most tokens in one sequence, special tokens included.
        dropout: The dropout rate.
    """

    reads: ClassVar[frozenset[str]] = frozenset({"masked", "causal"})
    has_attention: ClassVar[bool] = True
    has_hidden_states: ClassVar[bool] = True
    _positive_fields: ClassVar[tuple[str, ...]] = ()  # a subclass's own sizes, to be checked too

    layers: int = 8
    width: int = 256
    heads: int = 8
    feed_forward: int = 1024
    max_length: int = 128
    dropout: float = 0.1

    def __post_init__(self) -> None:
        sizes = ("layers", "width", "heads", "feed_forward", "max_length", *self._positive_fields)
        for name in sizes:
            value = getattr(self, name)
            if value is not None and value < 1:
                raise ValueError(f"{name} is {value}; use a positive number.")
            if value is not None and value > SIZE_LIMITS.get(name, value):
                raise ValueError(f"{name} is {value}, and the limit is {SIZE_LIMITS[name]:,}.")
        moot = () if self.has_attention else ("heads", "feed_forward")
        for name in moot if self.has_hidden_states else (*moot, "layers", "width", "dropout"):
            if getattr(self, name) != getattr(type(self), name):
                raise ValueError(f"{name} does not apply to this kind of model. Leave it out.")
        if self.width % self.heads:
            raise ValueError(f"width is {self.width}; use a multiple of the {self.heads} heads.")
        if not 0 <= self.dropout < 1:
            raise ValueError(f"dropout is {self.dropout}; use a fraction from 0 to below 1.")
        for name in ("norm_epsilon", "rotary_base"):
            if not 0 < (number := getattr(self, name, 1)) < math.inf:
                raise ValueError(f"{name} is {number}; use a positive number.")

    @property
    def output_width(self) -> int:
        """The width of the hidden states that the backbone returns."""
        return self.width

    @property
    def has_length_limit(self) -> bool:
        """Whether the network is unable to read more than `max_length` tokens."""
        return True

    @property
    def context_length(self) -> int:
        """The most tokens that it reads well. Longer texts are scored in windows of so many."""
        return self.max_length

    def for_export(self) -> "Architecture":
        """Return the settings of the network that takes `Backbone.exported_weights`."""
        return self

    def rough_parameters(self, vocabulary_size: int) -> int:
        """Estimate the parameters as those of a plain transformer, without building it."""
        layers = self.layers + getattr(self, "decoder_layers", 0)
        tables = vocabulary_size + self.max_length + 2 * getattr(self, "buckets", 0)
        layer = 4 * self.width**2 + 2 * self.width * self.feed_forward
        return layers * layer + tables * max(self.width, self.output_width)

    @abstractmethod
    def build(self, vocabulary: Vocabulary) -> "Backbone":
        """Return a new backbone for `vocabulary`, initialised from PyTorch's global generator."""


class Backbone(nn.Module, ABC):
    """A network that maps packed token ids to hidden states, and those to logits.

    A subclass must set `embedding` and define `forward`. The loss belongs to the objective.

    Attributes:
        embedding: The [V, D] input embeddings. By default the output layer is tied to them.
    """

    embedding: nn.Embedding

    @abstractmethod
    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        """Compute the final hidden states.

        Args:
            rows: The packed batch of N tokens.
            at: The indices of the tokens whose states are wanted, or None for all. The last
                layer can skip most of its work for the other tokens.

        Returns:
            The hidden states, [N, D] or [len(at), D].
        """

    def look_up(self, rows: Rows) -> Tensor:
        """Return the tokens' [N, D] embeddings, which may have been given with the rows."""
        return self.embedding(rows.ids) if rows.embeddings is None else rows.embeddings

    def represent(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        """Return the hidden states that fine-tuning builds on. By default they are `forward`'s."""
        return self(rows, at)

    def layer_weights(self) -> list[Tensor]:
        """Return the weights of each learned mixture of layers, if the model has any.

        In each vector, entry 0 weights the embeddings and the rest weight the earlier outputs.
        """
        return []

    def head(self, hidden: Tensor) -> Tensor:
        """Transform [N, D] hidden states before the output layer, as BERT's MLM head does."""
        return hidden

    def projection(self) -> tuple[Tensor, Tensor | None]:
        """Return the output layer's [V, D] weight and its [V] bias, which may be None."""
        return self.embedding.weight, None

    def projection_onto(self, ids: Tensor) -> tuple[Tensor, Tensor | None]:
        """Return the output layer's weight and bias for the token `ids` only."""
        weight, bias = self.projection()
        return weight.index_select(0, ids), None if bias is None else bias[ids]

    def prime(self, texts: Sequence[str], shares: Tensor) -> None:
        """Initialise weights from the corpus, before training from scratch. Optional.

        Args:
            texts: Each token's text, with a leading space if it begins a word.
            shares: Each token's unigram frequency, [V].
        """

    def exported_weights(self) -> dict[str, Tensor]:
        """Return the weights without any that serve only training. By default they are all kept."""
        return self.state_dict()

    def restored_weights(self, exported: dict[str, Tensor]) -> dict[str, Tensor]:
        """Return the state dict to load, given a result of `exported_weights`."""
        return exported

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return self.embedding.weight.device

    def logits(self, hidden: Tensor) -> Tensor:
        """Map [N, D] hidden states to [N, V] logits."""
        return linear(self.head(hidden), *self.projection())

    def at_targets(self, examples: Examples) -> Tensor:
        """Pack `examples`, and return the [N, D] hidden states at their N targets, in order."""
        return self(pack(examples, self.device), target_indices(examples, self.device))


def target_indices(examples: Examples, device: torch.device) -> Tensor | None:
    """Return the indices of the tokens that have a target, or None if all of them have one."""
    if examples.weights.all():
        return None
    return torch.from_numpy(np.flatnonzero(examples.weights)).to(device)


def run_layers(
    layers: nn.ModuleList, x: Tensor, *shared: object, at: Tensor | None, trace: Trace | None = None
) -> Tensor:
    """Apply each `layer(x, *shared, at)` in turn. Only the last layer is given `at`."""
    for number, layer in enumerate(layers, 1):
        if trace:
            trace.states.append(x)
        x = layer(x, *shared, at if number == len(layers) else None)
    return x


def select(x: Tensor, at: Tensor | None) -> Tensor:
    """Return the rows `at` of an [N, D] tensor, or all of it if `at` is None."""
    return x if at is None else x.index_select(0, at)


def initialize_normal(model: nn.Module) -> None:
    """Draw linear and embedding weights from a normal distribution, and zero the biases."""
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.normal_(module.weight, std=0.02)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)
