"""BootBERT (Samuel, 2023): an encoder that never sees a mask, and a decoder that fills the gaps."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from .backbone import Backbone, Vocabulary, through
from .ltg import LtgBackbone, LtgLayer, LtgShape, initialize
from .rows import Rows


@dataclass(frozen=True, kw_only=True)
class BootBert(LtgShape):
    reads = frozenset({"masked", "gapped"})

    max_length: int = 256
    bucket_reach: int = 256
    decoder_layers: int = 4

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.decoder_layers < 1:
            raise ValueError(f"decoder_layers is {self.decoder_layers}; use 1 or more.")

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return BootBertBackbone(self, vocabulary)


class BootBertBackbone(LtgBackbone):
    """A mask token in the input marks a gap, so this is used like any masked model."""

    def __init__(self, settings: BootBert, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        if vocabulary.mask is None:
            raise ValueError("BootBERT needs a tokenizer with a mask token")
        self.mask_id = vocabulary.mask
        self.encoder_norm = nn.LayerNorm(settings.width, settings.norm_epsilon)
        self.gap = nn.Parameter(torch.randn(settings.width))
        self.decoder = nn.ModuleList(LtgLayer(settings) for _ in range(settings.decoder_layers))
        self.decoder_norm = nn.LayerNorm(settings.width, settings.norm_epsilon)
        initialize(self.decoder, settings.width)
        self.damp(self.decoder)

    def damped_weights(self, layer: nn.Module) -> list[Tensor]:
        return [layer.get_parameter(f"{n}.weight") for n in ("feed_forward.down", "attention.norm")]

    def represent(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        """The encoder's states. Hiding the gaps from attention equals deleting them."""
        count, length = rows.allowed.shape[:2]
        is_gap = rows.allowed.new_zeros(count * length)
        is_gap[rows.places] = rows.ids == self.mask_id
        itself = torch.eye(length, dtype=torch.bool, device=is_gap.device)
        survivors = replace(rows, allowed=rows.allowed & ~is_gap.view(count, 1, length) | itself)
        return self.encoder_norm(through(self.layers, *self.embed(survivors), at=at))

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        x = torch.where((rows.ids == self.mask_id)[:, None], self.gap, self.represent(rows))
        return self.decoder_norm(through(self.decoder, x, self.attention(rows, 0.0), at=at))

    def head(self, hidden: Tensor) -> Tensor:
        return self.head_after_norm(hidden)
