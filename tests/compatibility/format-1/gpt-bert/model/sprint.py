"""Our own transformer, for the most learning in minutes on a CPU.

It has ALiBi (Press et al., 2022), RWKV's token shift (Peng et al., 2023), value residuals (Zhou et
al., 2024), gated heads (Qiu et al., 2025) and a squared ReLU (So et al., 2021). Its blocks start as
the identity, and its first prediction is each word's frequency.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention
from .backbone import Architecture, Backbone, Vocabulary, select, through
from .dropout import Dropout, is_eager_cpu
from .linear import Linear
from .rows import Rows
from .spelling import PARTS, Spelling, number_parts


@dataclass(frozen=True, kw_only=True)
class Sprint(Architecture):
    reads = frozenset({"masked", "causal", "branching"})

    layers: int = 4
    width: int = 128
    heads: int = 2
    feed_forward: int = 384
    dropout: float = 0.0
    spelling: bool = True
    token_shift: bool = True
    value_residual: bool = True
    gated: bool = True
    tied: bool = False

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return SprintBackbone(self, vocabulary)


class SprintAttention(Attention):
    """Also holds the number of the token before each, and the first layer's values."""

    def __init__(self, rows: Rows, heads: int, dropout: Dropout) -> None:
        super().__init__(rows, heads, dropout)
        places, length = rows.places, self.shape[2]
        slopes = 2 ** -torch.linspace(1, 5, heads, device=places.device)
        self.bias = self.bias - self.offsets().abs() * slopes[:, None, None]
        self.first_values: Tensor | None = None

        # It is the nearest on the left that may be seen, however the rows are packed.
        own, columns = torch.arange(len(places), device=places.device), places % length
        steps = torch.arange(length, device=places.device)
        seen = rows.allowed.reshape(-1, length)[places] & (steps < columns[:, None])
        nearest = (seen * steps).amax(-1)
        self.previous = torch.where(rows.positions > 0, own - columns + nearest, own)


class SprintLayer(nn.Module):
    def __init__(self, settings: Sprint) -> None:
        super().__init__()
        width, inner = settings.width, settings.feed_forward
        self.query_key, self.value = _linear(width, 2 * width), _linear(width, width)
        self.attention_out = _linear(width, width, gain=0)
        self.up, self.down = _linear(width, inner), _linear(inner, width, gain=0)
        self.shifts = nn.ParameterList(
            0.6 * torch.rand(width) for _ in range(2 * settings.token_shift)
        )
        # No `Linear`, which Muon would take.
        self.gate = nn.Parameter(torch.zeros(width, settings.heads)) if settings.gated else None
        self.first_share: nn.Parameter | None = None

    def forward(self, x: Tensor, attention: SprintAttention, at: Tensor | None) -> Tensor:
        normed = self._input(x, 0, attention)
        values = self.value(normed)
        if attention.first_values is None:
            attention.first_values = values
        elif self.first_share is not None:
            values = values.lerp(attention.first_values, self.first_share.to(values.dtype))
        stacks = [attention.split(self.query_key(normed), 2), attention.split(values, 1)]
        mixed = attention.merge(attention.mix(stacks, attention.bias))
        if self.gate is not None:
            openings = 2 * (normed @ self.gate).sigmoid()[..., None]
            mixed = (mixed.view(len(x), attention.heads, -1) * openings).flatten(1)
        x = attention.dropout.add(x, self.attention_out(mixed))
        widened = self.up(select(self._input(x, 1, attention), at))
        return attention.dropout.add(select(x, at), self.down(squared_relu(widened)))

    def _input(self, x: Tensor, block: int, attention: SprintAttention) -> Tensor:
        normed = _normalized(x)
        if not self.shifts:
            return normed
        share = self.shifts[block].to(normed.dtype)
        return normed.lerp(normed.index_select(0, attention.previous), share)


class SprintBackbone(Backbone):
    parts: Tensor

    def __init__(self, settings: Sprint, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings, size, width = settings, vocabulary.size, settings.width
        self.embedding = _table(size, width, 0.05)
        self.output = None if settings.tied else _table(size, width, 0.05)
        tables = settings.spelling * (1 if settings.tied else 2)
        self.spellings: Any = nn.ModuleList(Spelling(size, width) for _ in range(tables))
        self.register_buffer("parts", torch.zeros(size, PARTS, dtype=torch.int64))
        self.positions = _table(settings.max_length, width, 0)
        self.layers = nn.ModuleList(SprintLayer(settings) for _ in range(settings.layers))
        for layer in self.layers[1:] if settings.value_residual else ():
            layer.first_share = nn.Parameter(torch.tensor([0.5]))
        self.gain = nn.Parameter(torch.full((width,), 0.5))
        self.output_bias = nn.Parameter(torch.zeros(size))

    @torch.no_grad()
    def prime(self, texts: Sequence[str], shares: Tensor) -> None:
        self.parts.copy_(number_parts(texts))
        self.output_bias.copy_(shares.log())

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        dropout = Dropout(self.settings.dropout, self.training)
        x = self._vectors(self.embedding, 0, rows.ids) + self.positions(rows.positions)
        attention = SprintAttention(rows, self.settings.heads, dropout)
        return _normalized(through(self.layers, dropout(_normalized(x)), attention, at=at))

    def head(self, hidden: Tensor) -> Tensor:
        return hidden * self.gain

    def projection(self) -> tuple[Tensor, Tensor | None]:
        weight = (self.output or self.embedding).weight
        spelled = self.spellings[-1].whole(weight, self.parts) if self.spellings else weight
        return spelled, self.output_bias

    def projection_onto(self, ids: Tensor) -> tuple[Tensor, Tensor | None]:
        return self._vectors(self.output or self.embedding, -1, ids), self.output_bias[ids]

    def _vectors(self, table: nn.Embedding, side: int, ids: Tensor) -> Tensor:
        return self.spellings[side](table(ids), self.parts[ids]) if self.spellings else table(ids)


def squared_relu(x: Tensor) -> Tensor:
    return _SquaredRelu.apply(x) if is_eager_cpu(x) else x.relu().square()


class _SquaredRelu(torch.autograd.Function):
    """Autograd would take twice as many passes over the widest tensor."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(positive := x.relu())
        return positive * positive

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.addcmul(gradient.new_zeros(()), gradient, ctx.saved_tensors[0], value=2)


def _normalized(x: Tensor) -> Tensor:
    """On a CPU, only this norm is fused."""
    return F.layer_norm(x, x.shape[-1:])


def _linear(inputs: int, outputs: int, gain: float = 0.6) -> Linear:
    layer = Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=gain / inputs**0.5)
    return layer


def _table(size: int, width: int, deviation: float) -> nn.Embedding:
    table = nn.Embedding(size, width)
    nn.init.normal_(table.weight, std=deviation)
    return table
