"""The parts of LTG-BERT (Samuel et al., 2023), which its descendants share."""

import math
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention
from .backbone import Architecture, Backbone, Vocabulary, select, through
from .dropout import Dropout
from .linear import Linear
from .rows import Rows


@dataclass(frozen=True, kw_only=True)
class LtgShape(Architecture):
    """Distances up to `buckets / 2` are exact, and then logarithmic up to `bucket_reach`."""

    reads = frozenset({"masked", "causal", "branching"})

    layers: int = 12
    width: int = 384
    heads: int = 6
    feed_forward: int = 1024
    max_length: int = 512
    buckets: int = 32
    bucket_reach: int = 512
    norm_epsilon: float = 1e-7

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.buckets < 4 or self.buckets % 2:
            raise ValueError(f"buckets is {self.buckets}; use an even number from 4.")
        if self.bucket_reach < self.buckets:
            raise ValueError(f"bucket_reach is {self.bucket_reach}; use {self.buckets} or more.")

    def bucket(self, distance: int) -> int:
        """For a distance that is not negative."""
        exact, far = self.buckets // 2, self.bucket_reach - 1
        if distance <= exact:
            return distance
        steps = math.log(min(distance, far) / exact) / math.log(far / exact) * (exact - 1)
        return exact + math.ceil(steps)

    def normalize(self, x: Tensor) -> Tensor:
        """A layer norm without gain or bias."""
        return F.layer_norm(x, x.shape[-1:], eps=self.norm_epsilon)


class RelativeAttention(Attention):
    """Disentangled attention: content meets content, and each meets the other's position."""

    def __init__(self, rows: Rows, table: Tensor, shape: LtgShape, dropout: Dropout) -> None:
        super().__init__(rows, shape.heads, dropout)
        by_distance = [shape.bucket(distance) for distance in range(rows.allowed.shape[1])]
        # Short rows reach only the middle of the table.
        reach, middle = by_distance[-1], shape.buckets - 1
        self.table = table[middle - reach : middle + reach + 1]
        offsets = self.offsets()
        buckets = torch.tensor(by_distance, device=table.device)[offsets.abs()] * offsets.sign()
        self._by_query = (reach + buckets).expand(*self.shape, -1)
        self._by_key = (reach - buckets).expand(*self.shape, -1)

    def attend(self, x: Tensor, query_key: nn.Linear, values: Tensor) -> Tensor:
        content = self.split(query_key(x), 2)  # [2, B, H, T, D / H]
        scale = (3 * content.shape[-1]) ** -0.5
        positions = query_key(self.dropout(self.table)) * scale
        # Queries meet position keys, and keys meet position queries.
        partners = positions.view(len(positions), 2, 1, self.heads, -1).flip(1).movedim(0, -1)
        of_queries, of_keys = (content @ partners).unbind()  # [B, H, T, buckets]
        bias = of_queries.gather(-1, self._by_query)
        bias = bias.add_(of_keys.gather(-1, self._by_key).mT).add_(self.bias)
        return self.merge(self.mix([content, self.split(values, 1)], bias, scale))


class AttentionBlock(nn.Module):
    def __init__(self, shape: LtgShape) -> None:
        super().__init__()
        self.shape = shape
        # LAMB gives each tensor one trust ratio, so matrices are stored as in the original.
        self.query_key = Linear(shape.width, 2 * shape.width)
        self.value = Linear(shape.width, shape.width)
        self.out = Linear(shape.width, shape.width)
        self.norm = nn.LayerNorm(shape.width, shape.norm_epsilon)

    def forward(self, x: Tensor, attention: RelativeAttention, at: Tensor | None) -> Tensor:
        """Before dropout."""
        x = self.shape.normalize(x)
        mixed = attention.attend(x, self.query_key, self.value(x))
        return self.norm(self.out(select(mixed, at)))


class FeedForwardBlock(nn.Module):
    def __init__(self, shape: LtgShape) -> None:
        super().__init__()
        self.shape = shape
        self.up = Linear(shape.width, 2 * shape.feed_forward, bias=False)
        self.down = Linear(shape.feed_forward, shape.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        """Before dropout."""
        return self.down(self.shape.normalize(geglu(self.up(self.shape.normalize(x)))))


class LtgLayer(nn.Module):
    def __init__(self, shape: LtgShape, attention_block: type[nn.Module] = AttentionBlock) -> None:
        super().__init__()
        self.attention = attention_block(shape)
        self.feed_forward = FeedForwardBlock(shape)

    def forward(self, x: Tensor, attention: RelativeAttention, at: Tensor | None) -> Tensor:
        x = attention.dropout.add(select(x, at), self.attention(x, attention, at))
        return attention.dropout.add(x, self.feed_forward(x))


class LtgBackbone(Backbone):
    """The input, the layers and the head. Subclasses say how the layers are joined."""

    layers: Any  # a list of modules does not know their class

    def __init__(
        self,
        shape: LtgShape,
        vocabulary: Vocabulary,
        attention_block: type[nn.Module] = AttentionBlock,
    ) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(vocabulary.size, shape.width)
        self.distances = nn.Embedding(2 * shape.buckets - 1, shape.width)
        self.distance_norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        self.layers = nn.ModuleList(LtgLayer(shape, attention_block) for _ in range(shape.layers))
        self.head_dense = Linear(shape.width, shape.width)
        self.output_bias = nn.Parameter(torch.zeros(vocabulary.size))
        initialize(self, shape.width)
        self.damp(self.layers)

    @torch.no_grad()
    def damp(self, layers: nn.ModuleList) -> None:
        """Later layers start smaller."""
        for number, layer in enumerate(layers, 1):
            for weight in self.damped_weights(layer):
                weight.mul_((2 * number) ** -0.5)

    def damped_weights(self, layer: nn.Module) -> list[Tensor]:
        return [layer.get_parameter(f"feed_forward.{name}.weight") for name in ("up", "down")]

    def attention(self, rows: Rows, rate: float) -> RelativeAttention:
        table = self.distance_norm(self.distances.weight)
        return RelativeAttention(rows, table, self.shape, Dropout(rate, self.training))

    def embed(self, rows: Rows) -> tuple[Tensor, RelativeAttention]:
        attention = self.attention(rows, self.shape.dropout)
        return attention.dropout(self.shape.normalize(self.embedding(rows.ids))), attention

    def head(self, hidden: Tensor) -> Tensor:
        return self.head_after_norm(self.shape.normalize(hidden))

    def head_after_norm(self, hidden: Tensor) -> Tensor:
        dropout = Dropout(self.shape.dropout, self.training)
        return dropout(self.shape.normalize(F.gelu(self.head_dense(hidden))))

    def projection(self) -> tuple[Tensor, Tensor | None]:
        return self.embedding.weight, self.output_bias


def initialize(model: nn.Module, width: int) -> None:
    deviation = math.sqrt(2 / (5 * width))
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.trunc_normal_(module.weight, std=deviation, a=-2 * deviation, b=2 * deviation)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)


@dataclass(frozen=True, kw_only=True)
class LtgBert(LtgShape):
    def build(self, vocabulary: Vocabulary) -> Backbone:
        return LtgBertBackbone(self, vocabulary)


class LtgBertBackbone(LtgBackbone):
    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        return through(self.layers, *self.embed(rows), at=at)


def geglu(x: Tensor) -> Tensor:
    """[N, 2 * F] values and gates to the [N, F] values times the gates' tanh GELU."""
    if torch.compiler.is_compiling():
        value, gate = x.chunk(2, -1)
        return value * F.gelu(gate, approximate="tanh")
    return _Geglu.apply(x)


class _Geglu(torch.autograd.Function):
    """Writes both halves of the gradient where they belong; autograd would copy them there."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        value, gate = x.chunk(2, -1)
        return F.gelu(gate, approximate="tanh").mul_(value)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        to_x = torch.empty_like(x)
        (value, gate), (to_value, to_gate) = x.chunk(2, -1), to_x.chunk(2, -1)
        torch.mul(gradient, F.gelu(gate, approximate="tanh"), out=to_value)
        torch.mul(gradient, value, out=to_gate)
        torch.ops.aten.gelu_backward(to_gate, gate, approximate="tanh", grad_input=to_gate)
        return to_x
