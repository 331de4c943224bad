"""GPT-BERT (Charpentier and Samuel, 2024): LTG-BERT with gated attention and layer weighting."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .backbone import Backbone, Vocabulary, select
from .linear import Linear
from .ltg import LtgBackbone, LtgShape, RelativeAttention
from .rows import Rows
from .weighted_sum import weighted_sum


@dataclass(frozen=True, kw_only=True)
class GptBert(LtgShape):
    feed_forward: int = 1280
    norm_epsilon: float = 1e-5

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return GptBertBackbone(self, vocabulary)


class GatedAttentionBlock(nn.Module):
    def __init__(self, shape: LtgShape) -> None:
        super().__init__()
        self.shape = shape
        self.query_key = Linear(shape.width, 2 * shape.width)
        self.value_gate = Linear(shape.width, 2 * shape.width)
        self.out = Linear(shape.width, shape.width)

    def forward(self, x: Tensor, attention: RelativeAttention, at: Tensor | None) -> Tensor:
        x = self.shape.normalize(x)
        value, gate = self.value_gate(x).chunk(2, -1)
        mixed = select(attention.attend(x, self.query_key, value), at)
        return self.out(self.shape.normalize(mixed * F.gelu(select(gate, at).contiguous())))


class GptBertBackbone(LtgBackbone):
    def __init__(self, settings: GptBert, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary, GatedAttentionBlock)
        # One-row matrices, since weight decay passes over vectors and the original decays these.
        blocks = range(1, 2 * settings.layers + 1)
        self.mixing = nn.ParameterList(torch.tensor([[0.0] * n + [1.0]]) for n in blocks)

    def layer_weights(self) -> list[Tensor]:
        return [row[0] for row in self.mixing]

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        x, attention = self.embed(rows)
        unmixed, weights = [x], iter(self.layer_weights())
        for layer in self.layers:
            only = at if layer is self.layers[-1] else None
            unmixed = [select(state, only) for state in unmixed]
            attended = layer.attention(x, attention, only)
            unmixed.append(attention.dropout.add(select(x, only), attended))
            x = weighted_sum(next(weights), unmixed)
            unmixed.append(attention.dropout.add(x, layer.feed_forward(x)))
            x = weighted_sum(next(weights), unmixed)
        return x
