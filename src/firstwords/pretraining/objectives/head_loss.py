"""The output layer fused with its loss, so that the [N, V] logits are never all in memory.

The full softmax goes through the targets in chunks. The sampled softmax scores only a part of V.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firstwords.models.backbone import Backbone
from firstwords.models.examples import Examples
from firstwords.models.linear import linear, pad_rows, suits_onednn, use_onednn
from firstwords.training.device import CHUNK_SIZES

# From a chunk's [n, V] logits and slice, to its loss and gradient. See `Objective.loss_rule`.
LossRule = Callable[[Tensor, slice], tuple[Tensor, Tensor]]
COLUMNS_MULTIPLE = 16


def scored_targets(examples: Examples, device: torch.device) -> tuple[Tensor, Tensor]:
    """Return the [N] targets whose weight is not zero, and their [N] weights."""
    scored = np.flatnonzero(examples.weights)
    targets, weights = examples.targets[scored], examples.weights[scored]
    return torch.from_numpy(targets).to(device), torch.from_numpy(weights).to(device)


class CrossEntropy:
    """The `LossRule` of weighted cross-entropy, plus `z_loss` times the squared log-normaliser."""

    def __init__(self, examples: Examples, device: torch.device, z_loss: float = 0.0) -> None:
        self.z_loss = z_loss
        self.targets, self.weights = scored_targets(examples, device)

    def __call__(self, logits: Tensor, chunk: slice) -> tuple[Tensor, Tensor]:
        targets, weights = self.targets[chunk, None], self.weights[chunk, None]  # [n, 1]
        max_logit, argmax = logits.max(-1, keepdim=True)
        target_logit = logits.gather(1, targets)
        probabilities = torch.softmax(logits, -1, out=logits)
        # The largest probability cannot underflow, so it gives the normaliser for free.
        log_z = max_logit - probabilities.gather(1, argmax).log()
        probabilities.mul_(weights * (1 + 2 * self.z_loss * log_z))
        gradient = probabilities.scatter_add_(1, targets, -weights)
        return ((log_z - target_logit + self.z_loss * log_z**2) * weights).sum(), gradient


def head_loss(backbone: Backbone, hidden: Tensor, rule: LossRule) -> Tensor:
    """Project [N, D] hidden states onto the vocabulary, and return their loss under `rule`."""
    weight, bias = backbone.projection()
    return _HeadLoss.apply(backbone.head(hidden), weight, bias, rule, torch.is_grad_enabled())


class _HeadLoss(torch.autograd.Function):
    """Computes the gradients in the forward pass, so that each chunk's logits can be freed."""

    @staticmethod
    def forward(
        ctx: Any,
        features: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        rule: LossRule,
        backprop: bool,
    ) -> Tensor:
        device = features.device.type
        if torch.is_autocast_enabled(device):
            features = features.to(torch.get_autocast_dtype(device))
        matrix = weight.to(features.dtype)
        loss = weight.new_zeros(())
        grad_features = torch.empty_like(features)
        grad_weight: Tensor | None = None
        grad_bias = None if bias is None else torch.zeros_like(bias)
        rows = max(CHUNK_SIZES[device].logits // len(weight) // 128, 1) * 128
        for start in range(0, max(len(features), 1), rows):
            chunk = slice(start, start + rows)
            inputs = features[chunk]  # [n, D]
            chunk_loss, grad_logits = rule(linear(inputs, matrix, bias).to(loss.dtype), chunk)
            loss += chunk_loss
            if not backprop:
                continue
            if grad_bias is not None:
                grad_bias += grad_logits.sum(0)
            grad_logits = grad_logits.to(features.dtype)  # [n, V]
            count, onednn = len(inputs), suits_onednn(inputs, matrix)
            if onednn:
                grad_logits, inputs = pad_rows(grad_logits), pad_rows(inputs)
            with use_onednn(onednn):
                grad_features[chunk] = (grad_logits @ matrix)[:count]
                grad_weight = _add_product(grad_weight, grad_logits.T, inputs, weight.dtype)
        ctx.gradients = (grad_features, grad_weight, grad_bias)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        # With our reference dropped, autograd can adopt these as `.grad` without a copy.
        gradients, ctx.gradients = ctx.gradients, None
        if not (scale.is_cpu and scale == 1):
            gradients = [None if each is None else each.mul_(scale) for each in gradients]
        return *gradients, None, None


def _add_product(total: Tensor | None, lhs: Tensor, rhs: Tensor, dtype: torch.dtype) -> Tensor:
    """Return `total + lhs @ rhs` in `dtype`, in place where possible."""
    if total is None:
        return (lhs @ rhs).to(dtype)
    return total.addmm_(lhs, rhs) if lhs.dtype == dtype else total.add_(lhs @ rhs)


def inclusion_probabilities(
    frequencies: NDArray[np.float64], count: int, exponent: float = 0.5
) -> NDArray[np.float64]:
    """Return each token's probability of being a negative. They sum to about `count`.

    They follow a power of the unigram frequencies. An exponent below 1 favours rare tokens.
    """
    weights, probabilities = frequencies**exponent, np.zeros(len(frequencies))
    for _ in range(20):  # the mass that is clipped at 1 is spread over the other tokens
        if (certain := probabilities >= 1).all():
            break
        scale = (count - certain.sum()) / weights[~certain].sum()
        probabilities = np.where(certain, 1, np.minimum(weights * scale, 1))
    return probabilities


def sampled_head_loss(backbone: Backbone, hidden: Tensor, examples: Examples) -> Tensor:
    """Return the cross-entropy of [N, D] hidden states against the negatives (Jean et al., 2015).

    A step has one set of negatives, so its loss does not depend on how it is micro-batched.
    """
    assert examples.rivals
    negatives, log_inclusion = examples.rivals
    scored = np.flatnonzero(examples.weights)
    targets = examples.targets[scored]
    # Column 0 is for a target that is not among the negatives. Blank ones fill the last register.
    blanks = COLUMNS_MULTIPLE - len(negatives) % COLUMNS_MULTIPLE
    columns = np.zeros(len(log_inclusion), np.int64)
    columns[negatives] = blanks + np.arange(len(negatives))
    absent = np.flatnonzero(columns[targets] == 0)
    ids = np.concatenate([np.zeros(blanks, np.int64), negatives, targets[absent]])
    corrections = -log_inclusion[ids].astype(np.float32)
    corrections[:blanks] = -np.inf

    def tensor(values: NDArray[Any]) -> Tensor:
        return torch.from_numpy(values).to(hidden.device)

    features, (vectors, bias) = backbone.head(hidden), backbone.projection_onto(tensor(ids))
    bias = tensor(corrections) + (0 if bias is None else bias)
    sizes, at = [blanks + len(negatives), len(absent)], tensor(absent)
    (shared, own), (shared_bias, own_bias) = vectors.split(sizes), bias.split(sizes)
    own_logits = (features.index_select(0, at) * own).sum(-1) + own_bias  # [absent]
    logits = linear(features, shared, shared_bias).to(own_logits.dtype)  # [N, blanks + negatives]
    target_columns, weights = tensor(columns[targets]), tensor(examples.weights[scored])
    return _SampledCrossEntropy.apply(logits, own_logits, at, target_columns, weights)


class _SampledCrossEntropy(torch.autograd.Function):
    """Cross-entropy that overwrites the logits with their gradient.

    `own` has the targets' logits for the rows `at`, whose targets are not among the negatives.
    """

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, own: Tensor, at: Tensor, columns: Tensor, weights: Tensor
    ) -> Tensor:
        logits[at, 0] = own
        columns, weights = columns[:, None], weights[:, None]
        probabilities = torch.softmax(logits, -1, out=logits)
        correct = probabilities.gather(1, columns).clamp(min=torch.finfo(logits.dtype).tiny)
        gradient = probabilities.mul_(weights).scatter_add_(1, columns, -weights.to(logits.dtype))
        ctx.gradients = gradient, gradient[at, 0]
        gradient[:, 0] = 0
        return -(correct.log() * weights).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        is_one = scale.is_cpu and scale == 1
        return *(each if is_one else each * scale for each in ctx.gradients), None, None, None
