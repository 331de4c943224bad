"""Llama (Touvron et al., 2023). The default shape is BabyLlama's (Timiryasov and Tastet, 2023)."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention
from .backbone import Architecture, Backbone, Vocabulary, initialize_normal, run_layers, select
from .dropout import Dropout
from .linear import Linear
from .rows import Rows


@dataclass(frozen=True, kw_only=True)
class Llama(Architecture):
    """Llama's settings. Dropout applies only to the attention weights.

    Attributes:
        tied: Whether the output layer shares its weight with the embeddings.
        rotary_base: The base of the rotary embedding's wavelengths (RoPE's theta).
        norm_epsilon: The epsilon of the RMS norms.
    """

    reads = frozenset({"causal", "branching"})

    layers: int = 16
    width: int = 512
    max_length: int = 256
    dropout: float = 0.0
    tied: bool = False
    rotary_base: float = 10_000.0
    norm_epsilon: float = 1e-6

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % (2 * self.heads):
            raise ValueError(
                f"width is {self.width}; rotary positions need a multiple of {2 * self.heads}."
            )

    @property
    def has_length_limit(self) -> bool:
        return False

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return LlamaBackbone(self, vocabulary)


class RotaryEmbedding:
    """Rotary position embeddings (RoPE) for one forward pass, applied to [N, k * D] tensors.

    As in transformers, each channel is paired with the one that is half a head further on.
    """

    def __init__(self, positions: Tensor, settings: Llama) -> None:
        self.half = settings.width // settings.heads // 2
        exponents = torch.arange(self.half, device=positions.device) / self.half
        angles = positions[:, None, None] / settings.rotary_base**exponents  # [N, 1, half]
        self.cosines = angles.cos().repeat(1, 1, 2)
        self.sines = torch.cat([-angles.sin(), angles.sin()], -1)

    def __call__(self, x: Tensor) -> Tensor:
        by_head = x.view(len(x), -1, 2 * self.half)  # [N, k * H, D / H]
        rotated = torch.addcmul(by_head * self.cosines, by_head.roll(self.half, -1), self.sines)
        return rotated.view_as(x).to(x.dtype)


class LlamaLayer(nn.Module):
    """A pre-norm transformer layer with RMS norms, rotary positions and a SwiGLU feed-forward."""

    def __init__(self, settings: Llama) -> None:
        super().__init__()
        width = settings.width
        self.attention_norm = nn.RMSNorm(width, settings.norm_epsilon)
        self.query_key = Linear(width, 2 * width, bias=False)
        self.value = Linear(width, width, bias=False)
        self.attention_out = Linear(width, width, bias=False)
        self.feed_forward_norm = nn.RMSNorm(width, settings.norm_epsilon)
        self.gate = Linear(width, settings.feed_forward, bias=False)
        self.up = Linear(width, settings.feed_forward, bias=False)
        self.down = Linear(settings.feed_forward, width, bias=False)

    def forward(
        self, x: Tensor, attention: Attention, rotate: RotaryEmbedding, at: Tensor | None
    ) -> Tensor:
        normed = self.attention_norm(x)
        query_key = attention.split(rotate(self.query_key(normed)), 2)
        mixed = attention.mix([query_key, attention.split(self.value(normed), 1)], attention.bias)
        x = select(x, at) + self.attention_out(select(attention.merge(mixed), at))
        normed = self.feed_forward_norm(x)
        return x + self.down(F.silu(self.gate(normed)) * self.up(normed))


class LlamaBackbone(Backbone):
    """A decoder-only transformer without biases."""

    def __init__(self, settings: Llama, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = nn.Embedding(vocabulary.size, settings.width)
        self.layers = nn.ModuleList(LlamaLayer(settings) for _ in range(settings.layers))
        self.final_norm = nn.RMSNorm(settings.width, settings.norm_epsilon)
        # An embedding table, so that optimizers treat it as one.
        self.output = None if settings.tied else nn.Embedding(vocabulary.size, settings.width)
        initialize_normal(self)

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        dropout = Dropout(self.settings.dropout, self.training)
        attention = Attention(rows, self.settings.heads, dropout)
        rotate = RotaryEmbedding(rows.positions, self.settings)
        x = self.embedding(rows.ids)  # [N, D]
        return self.final_norm(
            run_layers(self.layers, x, attention, rotate, at=at, trace=rows.trace)
        )

    def projection(self) -> tuple[Tensor, Tensor | None]:
        return (self.embedding if self.output is None else self.output).weight, None
