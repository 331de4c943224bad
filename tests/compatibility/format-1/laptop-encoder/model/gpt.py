"""GPT-2 (Radford et al., 2019) and OPT (Zhang et al., 2022), which differ only in details."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention
from .backbone import Architecture, Backbone, Vocabulary, initialize_normal, select, through
from .dropout import Dropout
from .linear import Linear
from .rows import Rows


@dataclass(frozen=True, kw_only=True)
class GptShape(Architecture):
    reads = frozenset({"causal", "branching"})
    first_position: ClassVar[int]
    # Whether dropout also covers the embeddings and the attention weights.
    drops_everywhere: ClassVar[bool]

    layers: int = 12
    width: int = 768
    heads: int = 12
    feed_forward: int = 3072
    max_length: int = 1024
    positions: Literal["learned", "alibi"] = "learned"


@dataclass(frozen=True, kw_only=True)
class Gpt2(GptShape):
    first_position = 0
    drops_everywhere = True

    def build(self, vocabulary: Vocabulary) -> Backbone:
        backbone = GptBackbone(self, vocabulary, _tanh_gelu, self.width)
        for name, weight in backbone.named_parameters():
            if name.endswith(("attention_out.weight", "down.weight")):
                nn.init.normal_(weight, std=0.02 * (2 * self.layers) ** -0.5)
        return backbone


@dataclass(frozen=True, kw_only=True)
class Opt(GptShape):
    """An `embedding_width` other than `width` is projected in and out."""

    first_position = 2
    drops_everywhere = False

    max_length: int = 2048
    embedding_width: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.embedding_width is not None and self.embedding_width < 1:
            raise ValueError(f"embedding_width is {self.embedding_width}; use a positive number.")

    @property
    def output_width(self) -> int:
        return self.embedding_width or self.width

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return GptBackbone(self, vocabulary, F.relu_, self.output_width)


def _tanh_gelu(x: Tensor) -> Tensor:
    return F.gelu(x, approximate="tanh")


def alibi_slopes(heads: int) -> list[float]:
    """Press et al. (2022). Heads beyond a power of two take every other slope of the next."""
    whole = 2 ** (heads.bit_length() - 1)
    exponents = [*range(1, whole + 1), *(n + 0.5 for n in range(heads - whole))]
    return [2 ** (-8 * exponent / whole) for exponent in exponents]


class GptLayer(nn.Module):
    def __init__(self, shape: GptShape, activation: Callable[[Tensor], Tensor]) -> None:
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
    def __init__(
        self,
        shape: GptShape,
        vocabulary: Vocabulary,
        activation: Callable[[Tensor], Tensor],
        embedding_width: int,
    ) -> None:
        super().__init__()
        self.shape = shape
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
        elsewhere = dropout if shape.drops_everywhere else Dropout(0.0, False)
        attention = Attention(rows, shape.heads, elsewhere)
        x = self.project_in(self.embedding(rows.ids))
        if shape.positions == "learned":
            x = x + self.positions(rows.positions + shape.first_position)
        else:
            slopes = torch.tensor(alibi_slopes(shape.heads), device=x.device)
            attention.bias = attention.bias - slopes[:, None, None] * attention.offsets().abs()
        x = through(self.layers, elsewhere(x), attention, dropout, at=at)
        return self.project_out(self.final_norm(x))
