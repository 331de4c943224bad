"""ELC-BERT and GPT-BERT: variants of LTG-BERT that learn a weighted sum of earlier layers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .backbone import Backbone, Vocabulary, select
from .dropout import is_traced
from .linear import Linear
from .ltg import LtgBackbone, LtgSettings, RelativeAttention
from .rows import Rows


@dataclass(frozen=True, kw_only=True)
class ElcBert(LtgSettings):
    """The settings of ELC-BERT (Charpentier and Samuel, 2023).

    Attributes:
        variant: "base" starts each mixture biased to the previous layer, and the others start
            uniform. "normalized" normalises each layer's output, and "weighted-output" also
            mixes all layers for the final states.
        internal_residual: Whether the feed-forward block also reads the layer's input. By
            default it does in every variant but "base", as in the original.
    """

    variant: Literal["base", "zero", "normalized", "weighted-output"] = "base"
    internal_residual: bool | None = None

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return ElcBertBackbone(self, vocabulary)


class ElcBertBackbone(LtgBackbone):
    """Each layer reads a softmax-weighted sum of the embeddings and all earlier layers."""

    def __init__(self, settings: ElcBert, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.variant = settings.variant
        chosen = settings.internal_residual
        self.internal_residual = self.variant != "base" if chosen is None else chosen
        mixture_count = settings.layers + (self.variant == "weighted-output")
        last_logit = float(self.variant == "base")
        self.mixing = nn.ParameterList(
            torch.tensor([0.0] * n + [last_logit]) for n in range(mixture_count)
        )

    def layer_weights(self) -> list[Tensor]:
        return [logits.softmax(0) for logits in self.mixing]

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        embedded, attention = self.embed(rows)
        outputs, weights = [embedded], self.layer_weights()
        for layer, mixture in zip(self.layers, weights, strict=False):
            selected = at if layer is self.layers[-1] else None
            x = weighted_sum(mixture, outputs)
            if rows.trace:
                rows.trace.states.append(x)
            attended = attention.dropout(layer.attention(x, attention, selected))
            inner = select(x, selected) + attended if self.internal_residual else attended
            output = attention.dropout.add(attended, layer.feed_forward(inner))
            outputs.append(self.shape.normalize(output) if self.variant == "normalized" else output)
        if self.variant != "weighted-output":
            return outputs[-1]
        return weighted_sum(weights[-1], [*(select(x, at) for x in outputs[:-1]), outputs[-1]])


@dataclass(frozen=True, kw_only=True)
class GptBert(LtgSettings):
    """The settings of GPT-BERT (Charpentier and Samuel, 2024)."""

    feed_forward: int = 1280
    norm_epsilon: float = 1e-5

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return GptBertBackbone(self, vocabulary)


class GatedAttentionBlock(nn.Module):
    """Attention whose output is multiplied by a GELU gate, and then normalised."""

    def __init__(self, shape: LtgSettings) -> None:
        super().__init__()
        self.shape = shape
        self.query_key = Linear(shape.width, 2 * shape.width)
        self.value_gate = Linear(shape.width, 2 * shape.width)
        self.out = Linear(shape.width, shape.width)

    def forward(self, x: Tensor, attention: RelativeAttention, at: Tensor | None) -> Tensor:
        x = self.shape.normalize(x)
        value, gate = self.value_gate(x).chunk(2, -1)  # each [N, D]
        mixed = select(attention.attend(x, self.query_key, value), at)
        return self.out(self.shape.normalize(mixed * F.gelu(select(gate, at).contiguous())))


class GptBertBackbone(LtgBackbone):
    """After each attention or feed-forward block, the state is a weighted sum of all so far."""

    attention_block = GatedAttentionBlock

    def __init__(self, settings: GptBert, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        # One-row matrices, since weight decay skips vectors and the original decays these.
        blocks = range(1, 2 * settings.layers + 1)
        self.mixing = nn.ParameterList(torch.tensor([[0.0] * n + [1.0]]) for n in blocks)

    def layer_weights(self) -> list[Tensor]:
        return [row[0] for row in self.mixing]

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        x, attention = self.embed(rows)
        unmixed, weights = [x], iter(self.layer_weights())
        for layer in self.layers:
            selected = at if layer is self.layers[-1] else None
            if rows.trace:
                rows.trace.states.append(x)
            unmixed = [select(state, selected) for state in unmixed]
            attended = layer.attention(x, attention, selected)
            unmixed.append(attention.dropout.add(select(x, selected), attended))
            x = weighted_sum(next(weights), unmixed)
            unmixed.append(attention.dropout.add(x, layer.feed_forward(x)))
            x = weighted_sum(next(weights), unmixed)
        return x


def weighted_sum(weights: Tensor, states: Sequence[Tensor]) -> Tensor:
    """Return the sum of the [N, D] `states`, each multiplied by its entry in `weights`."""
    if is_traced():
        terms = [weight * state for weight, state in zip(weights.unbind(), states, strict=True)]
        return sum(terms[1:], terms[0])
    return _WeightedSum.apply(weights, *states)


class _WeightedSum(torch.autograd.Function):
    """Accumulates in place. Stacking the states would keep a copy of them all for every layer."""

    @staticmethod
    def forward(ctx: Any, weights: Tensor, *states: Tensor) -> Tensor:
        ctx.save_for_backward(weights, *states)
        total = states[0] * weights[0]
        for weight, state in zip(weights[1:], states[1:], strict=True):
            total.addcmul_(state, weight)
        return total

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, ...]:
        weights, *states = ctx.saved_tensors
        flat = gradient.flatten()
        grad_weights = torch.stack([flat.dot(state.flatten().to(flat.dtype)) for state in states])
        return grad_weights, *(gradient * weight for weight in weights)
