"""ELC-BERT (Charpentier and Samuel, 2023): each layer reads a learned mixture of those before."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from .backbone import Backbone, Vocabulary, select
from .ltg import LtgBackbone, LtgShape
from .rows import Rows
from .weighted_sum import weighted_sum


@dataclass(frozen=True, kw_only=True)
class ElcBert(LtgShape):
    """Unless `internal_residual` is set, every variant but `base` has one, as in the original."""

    variant: Literal["base", "zero", "normalized", "weighted-output"] = "base"
    internal_residual: bool | None = None

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return ElcBertBackbone(self, vocabulary)


class ElcBertBackbone(LtgBackbone):
    def __init__(self, settings: ElcBert, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.variant = settings.variant
        chosen = settings.internal_residual
        self.internal_residual = self.variant != "base" if chosen is None else chosen
        readers = settings.layers + (self.variant == "weighted-output")
        newest = float(self.variant == "base")
        self.mixing = nn.ParameterList(torch.tensor([0.0] * n + [newest]) for n in range(readers))

    def layer_weights(self) -> list[Tensor]:
        return [logits.softmax(0) for logits in self.mixing]

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        embedded, attention = self.embed(rows)
        outputs, weights = [embedded], self.layer_weights()
        for layer, shares in zip(self.layers, weights, strict=False):
            only = at if layer is self.layers[-1] else None
            x = weighted_sum(shares, outputs)
            attended = attention.dropout(layer.attention(x, attention, only))
            inner = select(x, only) + attended if self.internal_residual else attended
            output = attention.dropout.add(attended, layer.feed_forward(inner))
            outputs.append(self.shape.normalize(output) if self.variant == "normalized" else output)
        if self.variant != "weighted-output":
            return outputs[-1]
        return weighted_sum(weights[-1], [*(select(x, at) for x in outputs[:-1]), outputs[-1]])
