"""BootBERT (Samuel, 2023): an encoder that never sees a mask, and a decoder that fills the gaps."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from .backbone import Backbone, Vocabulary, run_layers
from .ltg import LtgBackbone, LtgLayer, LtgSettings, initialize
from .rows import Rows


@dataclass(frozen=True, kw_only=True)
class BootBert(LtgSettings):
    """BootBERT's settings: LTG-BERT as the encoder, followed by `decoder_layers` more layers."""

    reads = frozenset({"masked", "gapped"})
    _positive_fields = (*LtgSettings._positive_fields, "decoder_layers")

    max_length: int = 256
    bucket_reach: int = 256
    decoder_layers: int = 4

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return BootBertBackbone(self, vocabulary)


class BootBertBackbone(LtgBackbone):
    """A masked autoencoder. Mask tokens mark the gaps, so it is called like any masked model."""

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
        self.scale_by_depth(self.decoder)

    def depth_scaled_weights(self, layer: nn.Module) -> list[Tensor]:
        return [layer.get_parameter(f"{n}.weight") for n in ("feed_forward.down", "attention.norm")]

    def represent(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        """Return the encoder's states. Masking the gaps out of attention equals deleting them."""
        batch, length = rows.allowed.shape[:2]
        columns = torch.arange(length, device=rows.ids.device)
        is_gap = rows.allowed.new_zeros(batch * length)  # [B * T]
        is_gap[rows.places] = rows.ids == self.mask_id
        diagonal = columns[:, None] == columns
        without_gaps = replace(
            rows, allowed=rows.allowed & ~is_gap.view(batch, 1, length) | diagonal
        )
        return self.encoder_norm(
            run_layers(self.layers, *self.embed(without_gaps), at=at, trace=rows.trace)
        )

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        x = torch.where((rows.ids == self.mask_id)[:, None], self.gap, self.represent(rows))
        return self.decoder_norm(
            run_layers(self.decoder, x, self.attention(rows, 0.0), at=at, trace=rows.trace)
        )

    def head(self, hidden: Tensor) -> Tensor:
        return self.head_after_norm(hidden)
