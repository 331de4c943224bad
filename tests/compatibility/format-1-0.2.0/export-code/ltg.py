"""LTG-BERT (Samuel et al., 2023), whose parts ELC-BERT, GPT-BERT and BootBERT also use."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention
from .backbone import Architecture, Backbone, Vocabulary, run_layers, select
from .dropout import Dropout, is_exported, is_traced
from .linear import Linear
from .rows import Rows


@dataclass(frozen=True, kw_only=True)
class LtgSettings(Architecture):
    """The settings that LTG-BERT and its descendants share.

    Attributes:
        buckets: The number of relative-position buckets in each direction. Distances up to half
            of it have a bucket each, and the rest are spaced logarithmically.
        bucket_reach: The distance at which the buckets end. Longer ones fall in the last bucket.
        norm_epsilon: The epsilon of the layer norms.
    """

    reads = frozenset({"masked", "causal", "branching"})
    _positive_fields: ClassVar[tuple[str, ...]] = ("buckets", "bucket_reach")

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

    @property
    def has_length_limit(self) -> bool:
        return False

    def bucket(self, distance: int) -> int:
        """Return the relative-position bucket of a non-negative distance."""
        exact, far = self.buckets // 2, self.bucket_reach - 1
        if distance <= exact:
            return distance
        steps = math.log(min(distance, far) / exact) / math.log(far / exact) * (exact - 1)
        return exact + math.ceil(steps)

    def normalize(self, x: Tensor) -> Tensor:
        """Apply a layer norm that has no gain or bias."""
        return F.layer_norm(x, (int(x.shape[-1]),), eps=self.norm_epsilon)


@dataclass(frozen=True, kw_only=True)
class LtgBert(LtgSettings):
    """LTG-BERT's settings."""

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return LtgBackbone(self, vocabulary)


class RelativeAttention(Attention):
    """Disentangled attention with relative positions, after DeBERTa (He et al., 2021).

    A score is the sum of a content-content, a content-position and a position-content term.
    `table` holds the [2 * buckets - 1, D] relative-position embeddings.
    """

    def __init__(self, rows: Rows, table: Tensor, shape: LtgSettings, dropout: Dropout) -> None:
        super().__init__(rows, shape.heads, dropout)
        # Short rows reach only the middle of the table. An exported graph must suit any length.
        far = (
            shape.bucket_reach if is_exported() else min(rows.allowed.shape[2], shape.bucket_reach)
        )
        by_distance = [shape.bucket(distance) for distance in range(far)]
        reach, middle = by_distance[-1], shape.buckets - 1
        self.table = table[middle - reach : middle + reach + 1]
        offsets = self.offsets()
        buckets = torch.tensor(by_distance, device=table.device)[offsets.abs().clamp(max=far - 1)]
        indices = reach + buckets * offsets.sign()
        self._by_query = indices.expand(*self.shape, -1)  # [B, H, T, S]
        self._by_key = indices.transpose(-1, -2).contiguous().expand(*self.shape[:2], -1, -1)

    def attend(self, x: Tensor, query_key: nn.Linear, values: Tensor) -> Tensor:
        """Attend over [N, D] `values`. `query_key` projects both `x` and the position table."""
        content = self.split(query_key(x), 2)  # [2, B, H, T, D / H]
        scale = (3 * int(content.shape[-1])) ** -0.5
        positions = query_key(self.dropout(self.table)) * scale  # [buckets, 2 * D]
        # The flip pairs content queries with position keys, and content keys with position queries.
        partners = (
            positions.view(len(positions), 2, 1, self.heads, -1).flip(1).permute(1, 2, 3, 4, 0)
        )
        if cache := self._rows.cache:
            query, (key, value) = content[0], cache(content[1], self.split(values, 1)[0])
            bias = self._position_bias(query @ partners[0], key @ partners[1])
            return self.merge(self.weigh(query, key, value, bias, scale))
        bias = self._position_bias(*(content @ partners).unbind())
        return self.merge(self.mix([content, self.split(values, 1)], bias, scale))

    def _position_bias(self, query_scores: Tensor, key_scores: Tensor) -> Tensor:
        """Turn [B, H, T, buckets] and [B, H, S, buckets] scores into a masked [B, H, T, S] bias."""
        by_key = key_scores.gather(-1, self._by_key).transpose(-1, -2)
        return query_scores.gather(-1, self._by_query).add_(by_key).add_(self.bias)


class AttentionBlock(nn.Module):
    """Attention with a norm before and after it. The caller adds dropout and the residual."""

    def __init__(self, shape: LtgSettings) -> None:
        super().__init__()
        self.shape = shape
        # LAMB gives each tensor one trust ratio, so matrices are stored as in the original.
        self.query_key = Linear(shape.width, 2 * shape.width)
        self.value = Linear(shape.width, shape.width)
        self.out = Linear(shape.width, shape.width)
        self.norm = nn.LayerNorm(shape.width, shape.norm_epsilon)

    def forward(self, x: Tensor, attention: RelativeAttention, at: Tensor | None) -> Tensor:
        x = self.shape.normalize(x)
        mixed = attention.attend(x, self.query_key, self.value(x))
        return self.norm(self.out(select(mixed, at)))


class FeedForwardBlock(nn.Module):
    """A GEGLU feed-forward block with two norms. The caller adds dropout and the residual."""

    def __init__(self, shape: LtgSettings) -> None:
        super().__init__()
        self.shape = shape
        self.up = Linear(shape.width, 2 * shape.feed_forward, bias=False)
        self.down = Linear(shape.feed_forward, shape.width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down(self.shape.normalize(geglu(self.up(self.shape.normalize(x)))))


class LtgLayer(nn.Module):
    """An attention block and a feed-forward block, each with a residual connection."""

    def __init__(
        self, shape: LtgSettings, attention_block: type[nn.Module] = AttentionBlock
    ) -> None:
        super().__init__()
        self.attention = attention_block(shape)
        self.feed_forward = FeedForwardBlock(shape)

    def forward(self, x: Tensor, attention: RelativeAttention, at: Tensor | None) -> Tensor:
        x = attention.dropout.add(select(x, at), self.attention(x, attention, at))
        return attention.dropout.add(x, self.feed_forward(x))


class LtgBackbone(Backbone):
    """LTG-BERT's embeddings, layers and head. Its descendants connect the layers differently."""

    layers: Any  # `nn.ModuleList` cannot be annotated with the class of its items
    attention_block: type[nn.Module] = AttentionBlock

    def __init__(self, shape: LtgSettings, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.shape = shape
        self.embedding = nn.Embedding(vocabulary.size, shape.width)
        self.distances = nn.Embedding(2 * shape.buckets - 1, shape.width)
        self.distance_norm = nn.LayerNorm(shape.width, shape.norm_epsilon)
        layers = (LtgLayer(shape, self.attention_block) for _ in range(shape.layers))
        self.layers = nn.ModuleList(layers)
        self.head_dense = Linear(shape.width, shape.width)
        self.output_bias = nn.Parameter(torch.zeros(vocabulary.size))
        initialize(self, shape.width)
        self.scale_by_depth(self.layers)

    @torch.no_grad()
    def scale_by_depth(self, layers: nn.ModuleList) -> None:
        """Scale some of the initial weights of the n-th layer by 1 / sqrt(2n)."""
        for number, layer in enumerate(layers, 1):
            for weight in self.depth_scaled_weights(layer):
                weight.mul_((2 * number) ** -0.5)

    def depth_scaled_weights(self, layer: nn.Module) -> list[Tensor]:
        """Return the weights of `layer` that `scale_by_depth` scales."""
        return [layer.get_parameter(f"feed_forward.{name}.weight") for name in ("up", "down")]

    def attention(self, rows: Rows, rate: float) -> RelativeAttention:
        """Set up the attention for one forward pass, with the dropout rate `rate`."""
        table = self.distance_norm(self.distances.weight)
        return RelativeAttention(rows, table, self.shape, Dropout(rate, self.training))

    def embed(self, rows: Rows) -> tuple[Tensor, RelativeAttention]:
        """Return the first layer's [N, D] input, and the attention that all layers share."""
        attention = self.attention(rows, self.shape.dropout)
        return attention.dropout(self.shape.normalize(self.look_up(rows))), attention

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        return run_layers(self.layers, *self.embed(rows), at=at, trace=rows.trace)

    def head(self, hidden: Tensor) -> Tensor:
        return self.head_after_norm(self.shape.normalize(hidden))

    def head_after_norm(self, hidden: Tensor) -> Tensor:
        dropout = Dropout(self.shape.dropout, self.training)
        return dropout(self.shape.normalize(F.gelu(self.head_dense(hidden))))

    def projection(self) -> tuple[Tensor, Tensor | None]:
        return self.embedding.weight, self.output_bias


def initialize(model: nn.Module, width: int) -> None:
    """Apply LTG-BERT's initialisation: truncated normal weights and zero biases."""
    std = math.sqrt(2 / (5 * width))
    for module in model.modules():
        if isinstance(module, nn.Linear | nn.Embedding):
            nn.init.trunc_normal_(module.weight, std=std, a=-2 * std, b=2 * std)
        if isinstance(module, nn.Linear) and module.bias is not None:
            nn.init.zeros_(module.bias)


def geglu(x: Tensor) -> Tensor:
    """Apply GEGLU: multiply the first half of each row by the tanh GELU of its second half."""
    if is_traced():
        value, gate = x.chunk(2, -1)
        return value * F.gelu(gate, approximate="tanh")
    return _Geglu.apply(x)


class _Geglu(torch.autograd.Function):
    """Writes both halves of the gradient into one tensor, which saves autograd's concatenation."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        value, gate = x.chunk(2, -1)
        return F.gelu(gate, approximate="tanh").mul_(value)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        grad_x = torch.empty_like(x)
        (value, gate), (grad_value, grad_gate) = x.chunk(2, -1), grad_x.chunk(2, -1)
        torch.mul(gradient, F.gelu(gate, approximate="tanh"), out=grad_value)
        torch.mul(gradient, value, out=grad_gate)
        torch.ops.aten.gelu_backward(grad_gate, gate, approximate="tanh", grad_input=grad_gate)
        return grad_x
