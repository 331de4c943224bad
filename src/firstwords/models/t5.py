"""T5 (Raffel et al., 2020)."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention, mask_to_bias
from .backbone import Architecture, Backbone, Vocabulary, run_layers, select
from .dropout import Dropout
from .linear import Linear
from .rows import Rows, Trace

BUCKETS, BUCKET_REACH, NORM_EPSILON = 32, 128, 1e-6


@dataclass(frozen=True, kw_only=True)
class T5(Architecture):
    """T5's settings. The encoder and the decoder each have `layers` layers."""

    reads = frozenset({"encoder-decoder"})

    layers: int = 12
    width: int = 768
    heads: int = 12
    feed_forward: int = 3072
    max_length: int = 512

    @property
    def has_length_limit(self) -> bool:
        return False

    def build(self, vocabulary: Vocabulary) -> Backbone:
        if vocabulary.pad is None:
            raise ValueError("T5 needs a tokenizer with a padding token")
        return T5Backbone(self, vocabulary)


@dataclass(frozen=True)
class Memory:
    """The keys' side of cross-attention: the encoder's [N, D] states, their layout and the mask."""

    states: Tensor
    attention: Attention
    bias: Tensor


def _linear(inputs: int, outputs: int) -> nn.Linear:
    linear = Linear(inputs, outputs, bias=False)
    nn.init.normal_(linear.weight, std=inputs**-0.5)
    return linear


class T5Attention(nn.Module):
    """A pre-norm residual block of self-attention or, given `memory`, of cross-attention."""

    def __init__(self, settings: T5) -> None:
        super().__init__()
        width = settings.width
        self.norm = nn.RMSNorm(width, NORM_EPSILON)
        self.query = _linear(width, width)
        self.key_value = _linear(width, 2 * width)
        self.out = _linear(width, width)
        # The scores are not scaled; the queries start small instead.
        nn.init.normal_(self.query.weight, std=(width * width / settings.heads) ** -0.5)

    def forward(
        self, x: Tensor, attention: Attention, memory: Memory | None, at: Tensor | None
    ) -> Tensor:
        normed = self.norm(x)
        context = memory or Memory(normed, attention, attention.bias)
        query = attention.split(self.query(normed), 1)
        key_value = context.attention.split(self.key_value(context.states), 2)
        mixed = attention.merge(attention.mix([query, key_value], context.bias, scale=1.0))
        return attention.dropout.add(select(x, at), self.out(select(mixed, at)))


class T5Layer(nn.Module):
    """Self-attention, cross-attention if it is in the decoder, and a ReLU feed-forward block."""

    def __init__(self, settings: T5, is_decoder: bool) -> None:
        super().__init__()
        self.attention = T5Attention(settings)
        self.cross_attention = T5Attention(settings) if is_decoder else None
        self.norm = nn.RMSNorm(settings.width, NORM_EPSILON)
        self.up = _linear(settings.width, settings.feed_forward)
        self.down = _linear(settings.feed_forward, settings.width)

    def forward(
        self, x: Tensor, attention: Attention, memory: Memory | None, at: Tensor | None
    ) -> Tensor:
        x = self.attention(x, attention, None, None if memory else at)
        if self.cross_attention is not None:
            x = self.cross_attention(x, attention, memory, at)
        dropout = attention.dropout
        return dropout.add(x, self.down(dropout(F.relu_(self.up(self.norm(x))))))


class T5Stack(nn.Module):
    """The encoder or the decoder. All its layers share one relative-position bias."""

    def __init__(self, settings: T5, is_decoder: bool) -> None:
        super().__init__()
        self.distances = nn.Embedding(BUCKETS, settings.heads)
        nn.init.normal_(self.distances.weight, std=settings.width**-0.5)
        self.layers = nn.ModuleList(T5Layer(settings, is_decoder) for _ in range(settings.layers))
        self.norm = nn.RMSNorm(settings.width, NORM_EPSILON)

    def forward(
        self,
        x: Tensor,
        attention: Attention,
        memory: Memory | None,
        at: Tensor | None,
        trace: Trace | None = None,
    ) -> Tensor:
        buckets = _buckets(attention.offsets(), bidirectional=memory is None)  # [T, T]
        attention.bias = attention.bias + self.distances(buckets).permute(2, 0, 1)
        x = run_layers(self.layers, attention.dropout(x), attention, memory, at=at, trace=trace)
        return attention.dropout(self.norm(x))


def _buckets(offsets: Tensor, bidirectional: bool) -> Tensor:
    """Map query-minus-key offsets to T5's buckets: exact when near, logarithmic when far."""
    count = BUCKETS // 2 if bidirectional else BUCKETS
    exact, distances = count // 2, offsets.abs()
    logs = (distances.clamp(min=exact) / exact).log() / math.log(BUCKET_REACH / exact)
    far = (exact + (logs * exact).long()).clamp(max=count - 1)
    return torch.where(distances < exact, distances, far) + (offsets < 0) * (BUCKETS - count)


class T5Backbone(Backbone):
    """An encoder and a decoder that share their embeddings with the output layer."""

    def __init__(self, settings: T5, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = nn.Embedding(vocabulary.size, settings.width)
        self.encoder = T5Stack(settings, is_decoder=False)
        self.decoder = T5Stack(settings, is_decoder=True)

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        if rows.source is None or rows.allowed_in_source is None:
            raise ValueError("T5 needs examples with a source")
        dropout = Dropout(self.settings.dropout, self.training)
        within_source = Attention(rows.source, self.settings.heads, dropout)
        states = self.encoder(self.embedding(rows.source.ids), within_source, None, None)
        memory = Memory(states, within_source, mask_to_bias(rows.allowed_in_source))
        attention = Attention(rows, self.settings.heads, dropout)
        return self.decoder(self.embedding(rows.ids), attention, memory, at)

    def encode(self, rows: Rows) -> Tensor:
        """Return the encoder's [N, D] states for these rows."""
        attention = Attention(
            rows, self.settings.heads, Dropout(self.settings.dropout, self.training)
        )
        return self.encoder(self.embedding(rows.ids), attention, None, None, rows.trace)

    def head(self, hidden: Tensor) -> Tensor:
        return hidden * self.settings.width**-0.5
