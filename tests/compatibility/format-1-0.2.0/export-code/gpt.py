"""GPT-2 (Radford et al., 2019) and OPT (Zhang et al., 2022), which differ only in details."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention
from .backbone import Architecture, Backbone, Vocabulary, initialize_normal, run_layers, select
from .dropout import Dropout
from .linear import Linear
from .rows import Rows

Activation = Callable[[Tensor], Tensor]


@dataclass(frozen=True, kw_only=True)
class GptShape(Architecture):
    """The settings that GPT-2 and OPT share.

    Attributes:
        first_position: The row of the position embeddings that the first token uses.
        has_extra_dropout: Whether dropout also covers the embeddings and the attention weights.
        positions: Learned absolute positions, or ALiBi's linear attention bias.
    """

    reads = frozenset({"causal", "branching"})
    first_position: ClassVar[int]
    has_extra_dropout: ClassVar[bool]

    layers: int = 12
    width: int = 768
    heads: int = 12
    feed_forward: int = 3072
    max_length: int = 1024
    positions: Literal["learned", "alibi"] = "learned"

    @property
    def has_length_limit(self) -> bool:
        return self.positions == "learned"


@dataclass(frozen=True, kw_only=True)
class Gpt2(GptShape):
    """GPT-2's settings. The projections into the residual stream start smaller with depth."""

    first_position = 0
    has_extra_dropout = True

    def build(self, vocabulary: Vocabulary) -> Backbone:
        backbone = GptBackbone(self, vocabulary, partial(F.gelu, approximate="tanh"))
        for name, weight in backbone.named_parameters():
            if name.endswith(("attention_out.weight", "down.weight")):
                nn.init.normal_(weight, std=0.02 * (2 * self.layers) ** -0.5)
        return backbone


@dataclass(frozen=True, kw_only=True)
class Opt(GptShape):
    """OPT's settings. Embeddings whose `embedding_width` is not `width` are projected to it."""

    first_position = 2
    has_extra_dropout = False
    _positive_fields = ("embedding_width",)

    max_length: int = 2048
    embedding_width: int | None = None

    @property
    def output_width(self) -> int:
        return self.embedding_width or self.width

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return GptBackbone(self, vocabulary, F.relu_)


def alibi_slopes(heads: int) -> list[float]:
    """Return each head's ALiBi slope (Press et al., 2022).

    Heads beyond a power of two take every other slope of the next power of two.
    """
    power_of_two = 2 ** (heads.bit_length() - 1)
    exponents = [*range(1, power_of_two + 1), *(n + 0.5 for n in range(heads - power_of_two))]
    return [2 ** (-8 * exponent / power_of_two) for exponent in exponents]


class GptLayer(nn.Module):
    """A pre-norm transformer layer: [N, D] to [N, D], or to [len(at), D]."""

    def __init__(self, shape: GptShape, activation: Activation) -> None:
        super().__init__()
        self.activation = activation
        self.attention_norm = nn.LayerNorm(shape.width)
        self.query_key_value = Linear(shape.width, 3 * shape.width)
        self.attention_out = Linear(shape.width, shape.width)
        self.feed_forward_norm = nn.LayerNorm(shape.width)
        self.up = Linear(shape.width, shape.feed_forward)
        self.down = Linear(shape.feed_forward, shape.width)

    def forward(
        self, x: Tensor, attention: Attention, dropout: Dropout, at: Tensor | None
    ) -> Tensor:
        mixed = select(attention(self.query_key_value(self.attention_norm(x))), at)
        x = dropout.add(select(x, at), self.attention_out(mixed))
        return dropout.add(x, self.down(self.activation(self.up(self.feed_forward_norm(x)))))


class GptBackbone(Backbone):
    """A decoder-only transformer whose output layer is tied to its embeddings."""

    def __init__(self, shape: GptShape, vocabulary: Vocabulary, activation: Activation) -> None:
        super().__init__()
        self.shape, embedding_width = shape, shape.output_width
        self.embedding = nn.Embedding(vocabulary.size, embedding_width)
        self.project_in: nn.Module = nn.Identity()
        self.project_out: nn.Module = nn.Identity()
        if embedding_width != shape.width:
            self.project_in = Linear(embedding_width, shape.width, bias=False)
            self.project_out = Linear(shape.width, embedding_width, bias=False)
        if shape.positions == "learned":
            self.positions = nn.Embedding(shape.first_position + shape.max_length, shape.width)
        self.layers = nn.ModuleList(GptLayer(shape, activation) for _ in range(shape.layers))
        self.final_norm = nn.LayerNorm(shape.width)
        initialize_normal(self)

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        shape = self.shape
        dropout = Dropout(shape.dropout, self.training)
        extra_dropout = dropout if shape.has_extra_dropout else Dropout(0.0, False)
        attention = Attention(rows, shape.heads, extra_dropout)
        x = self.project_in(self.look_up(rows))  # [N, D]
        if shape.positions == "learned":
            x = x + self.positions(rows.positions + shape.first_position)
        else:
            slopes = torch.tensor(alibi_slopes(shape.heads), device=x.device)  # [H]
            attention.bias = attention.bias - slopes[:, None, None] * attention.offsets().abs()
        x = run_layers(self.layers, extra_dropout(x), attention, dropout, at=at, trace=rows.trace)
        return self.project_out(self.final_norm(x))
