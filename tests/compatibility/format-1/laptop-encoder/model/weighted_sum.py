"""A learned mixture of earlier layers' outputs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def weighted_sum(weights: Tensor, states: Sequence[Tensor]) -> Tensor:
    if torch.compiler.is_compiling():
        terms = [weight * state for weight, state in zip(weights.unbind(), states, strict=True)]
        return sum(terms[1:], terms[0])
    return _WeightedSum.apply(weights, *states)


class _WeightedSum(torch.autograd.Function):
    """Stacking the states would keep a copy of them all for every layer."""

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
        to_weights = torch.stack([flat.dot(state.flatten().to(flat.dtype)) for state in states])
        return to_weights, *(gradient * weight for weight in weights)
