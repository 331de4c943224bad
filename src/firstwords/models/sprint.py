"""Sprint, the default model: a transformer designed to learn the most in minutes on a CPU.

It has ALiBi (Press et al., 2022), RWKV's token shift (Peng et al., 2023), value residuals (Zhou et
al., 2024), gated heads (Qiu et al., 2025) and a squared ReLU (So et al., 2021). Its blocks start as
the identity, and its output bias starts as the log unigram frequencies.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention
from .backbone import Architecture, Backbone, Vocabulary, run_layers, select
from .dropout import Dropout, is_eager_cpu
from .linear import Linear
from .rows import Rows
from .spelling import PARTS, Spelling, spelling_feature_ids


@dataclass(frozen=True, kw_only=True)
class Sprint(Architecture):
    """Sprint's settings.

    Attributes:
        spelling: Whether token embeddings include embeddings of their prefixes and suffixes.
        token_shift: Whether each block's input is mixed with that of the previous token.
        value_residual: Whether later layers mix their attention values with the first layer's.
        gated: Whether a sigmoid gate scales each head's output.
        tied: Whether the output layer shares its weight with the embeddings.
    """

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


def alibi_slopes(heads: int) -> Tensor:
    """Return how much each head's scores fall for each position of distance."""
    return 2 ** -torch.linspace(1, 5, heads)


class SprintOps:
    """What Sprint computes between its matrix products, in one forward pass, in plain PyTorch.

    Attributes:
        previous: The index of the token before each token, or its own if it is the first: [N].
        first_values: The first layer's [N, D] values, once it has run.
    """

    previous: Any

    def __init__(self, rows: Rows, heads: int, dropout: Dropout) -> None:
        self.attention, self.dropout = Attention(rows, heads, dropout), dropout
        indices, length = rows.places, self.attention.shape[2]
        slopes = alibi_slopes(heads).to(indices.device)[:, None, None]
        self.bias = self.attention.bias - self.attention.offsets().abs() * slopes
        self.first_values: Tensor | None = None

        # The previous token is the nearest visible key on the left, even in a prefix tree.
        own, columns = torch.arange(len(indices), device=indices.device), indices % length
        steps = torch.arange(length, device=indices.device)
        visible = rows.allowed.reshape(-1, length)[indices] & (steps < columns[:, None])  # [N, T]
        nearest = (visible * steps).amax(-1)
        self.previous = torch.where(rows.positions > 0, own - columns + nearest, own)

    def normalize_and_shift(self, x: Tensor, mix: Tensor | None) -> tuple[Tensor, Tensor]:
        """Return the [N, D] residual stream, and the input that a block takes from it."""
        normed = _normalized(x)
        if mix is None:
            return x, normed
        return x, normed.lerp(normed.index_select(0, self.previous), mix.to(normed.dtype))

    def attend(self, layer: "SprintLayer", normed: Tensor) -> Tensor:
        """Return the layer's gated heads, [N, D], before their output projection."""
        attention, values = self.attention, layer.value(normed)
        if self.first_values is None:
            self.first_values = values
        elif layer.first_share is not None:
            values = values.lerp(self.first_values, layer.first_share.to(values.dtype))
        stacks = [attention.split(layer.query_key(normed), 2), attention.split(values, 1)]
        mixed = attention.merge(attention.mix(stacks, self.bias))
        if layer.gate is None:
            return mixed
        gates = 2 * (normed @ layer.gate).sigmoid()[..., None]  # [N, H, 1]
        return (mixed.view(len(normed), attention.heads, -1) * gates).flatten(1)

    def squared_relu(self, x: Tensor) -> Tensor:
        return squared_relu(x)

    @staticmethod
    def embed(table: nn.Embedding, spelling: Spelling, ids: Tensor, part_ids: Tensor) -> Tensor:
        """Look up [N] ids, and add the embeddings of their [N, PARTS] spelling features."""
        return spelling(table(ids), part_ids)


class SprintLayer(nn.Module):
    """A pre-norm transformer layer. `first_share` is the weight of the first layer's values."""

    def __init__(self, settings: Sprint, is_first: bool) -> None:
        super().__init__()
        width, inner = settings.width, settings.feed_forward
        self.query_key, self.value = _linear(width, 2 * width), _linear(width, width)
        self.attention_out = _linear(width, width, gain=0)
        self.up, self.down = _linear(width, inner), _linear(inner, width, gain=0)
        shifted_blocks = 2 if settings.token_shift else 0
        self.shifts = nn.ParameterList(0.6 * torch.rand(width) for _ in range(shifted_blocks))
        # A bare parameter, because Muon would optimize the weight of a `Linear`.
        self.gate = nn.Parameter(torch.zeros(width, settings.heads)) if settings.gated else None
        mixes_values = settings.value_residual and not is_first
        self.first_share = nn.Parameter(torch.tensor([0.5])) if mixes_values else None

    def forward(self, x: Tensor, ops: SprintOps, at: Tensor | None) -> Tensor:
        first_mix, second_mix = self.shifts or (None, None)
        x, normed = ops.normalize_and_shift(x, first_mix)
        x = ops.dropout.add(x, self.attention_out(ops.attend(self, normed)))
        x, normed = ops.normalize_and_shift(x, second_mix)
        hidden = ops.squared_relu(self.up(select(normed, at)))
        return ops.dropout.add(select(x, at), self.down(hidden))


class SprintBackbone(Backbone):
    """Sprint's network.

    Attributes:
        parts: Each token's spelling features, [V, PARTS].
        training_ops: The operations of training mode, which may be replaced by faster equals.
    """

    parts: Tensor
    training_ops = SprintOps

    def __init__(self, settings: Sprint, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings, size, width = settings, vocabulary.size, settings.width
        self.embedding = _embedding(size, width, 0.05)
        self.output = None if settings.tied else _embedding(size, width, 0.05)
        self.spellings: Any = nn.ModuleList()
        if settings.spelling:
            self.spellings.extend(Spelling(size, width) for _ in range(1 if settings.tied else 2))
        self.register_buffer("parts", torch.zeros(size, PARTS, dtype=torch.int64))
        self.positions = _embedding(settings.max_length, width, 0)
        self.layers = nn.ModuleList(SprintLayer(settings, i == 0) for i in range(settings.layers))
        self.gain = nn.Parameter(torch.full((width,), 0.5))
        self.output_bias = nn.Parameter(torch.zeros(size))

    @torch.no_grad()
    def prime(self, texts: Sequence[str], shares: Tensor) -> None:
        self.parts.copy_(spelling_feature_ids(texts))
        self.output_bias.copy_(shares.log())

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        dropout = Dropout(self.settings.dropout, self.training)
        x = self._embed(self.embedding, 0, rows.ids) + self.positions(rows.positions)
        ops = self._ops(rows, self.settings.heads, dropout)
        return _normalized(run_layers(self.layers, dropout(_normalized(x)), ops, at=at))

    def head(self, hidden: Tensor) -> Tensor:
        return hidden * self.gain

    def projection(self) -> tuple[Tensor, Tensor | None]:
        weight = (self.output or self.embedding).weight
        if self.spellings:
            weight = self.spellings[-1].whole_vocabulary(weight, self.parts)
        return weight, self.output_bias

    def projection_onto(self, ids: Tensor) -> tuple[Tensor, Tensor | None]:
        return self._embed(self.output or self.embedding, -1, ids), self.output_bias[ids]

    def _embed(self, table: nn.Embedding, side: int, ids: Tensor) -> Tensor:
        """Look up [N] ids and add their spelling. `side` is 0 for input and -1 for output."""
        if not self.spellings:
            return table(ids)
        return self._ops.embed(table, self.spellings[side], ids, self.parts[ids])

    @property
    def _ops(self) -> type[SprintOps]:
        return self.training_ops if self.training else SprintOps


def squared_relu(x: Tensor) -> Tensor:
    return _SquaredRelu.apply(x) if is_eager_cpu(x) else x.relu().square()


class _SquaredRelu(torch.autograd.Function):
    """A squared ReLU that makes half as many passes over the widest tensor as autograd would."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        positive = x.relu()
        ctx.save_for_backward(positive)
        return positive * positive

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return torch.addcmul(gradient.new_zeros(()), gradient, ctx.saved_tensors[0], value=2)


def _normalized(x: Tensor) -> Tensor:
    """Apply a layer norm without parameters. Unlike RMS norm, it has a fused CPU kernel."""
    return F.layer_norm(x, x.shape[-1:])


def _linear(inputs: int, outputs: int, gain: float = 0.6) -> Linear:
    layer = Linear(inputs, outputs, bias=False)
    nn.init.normal_(layer.weight, std=gain / inputs**0.5)
    return layer


def _embedding(size: int, width: int, std: float) -> nn.Embedding:
    table = nn.Embedding(size, width)
    nn.init.normal_(table.weight, std=std)
    return table
