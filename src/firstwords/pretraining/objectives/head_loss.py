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
from firstwords.models.examples import Examples, Negatives
from firstwords.models.linear import linear, suits_onednn, through_onednn, with_round_rows
from firstwords.training.device import CHUNK_SIZES

# Few enough to stay in a CPU's cache; enough to keep a GPU busy.

# Takes the [n, V] logits of a slice of the targets, which it may overwrite. Returns their
# summed loss, and its gradient with respect to them.
LossRule = Callable[[Tensor, slice], tuple[Tensor, Tensor]]


class CrossEntropy:
    """Weighted cross-entropy, plus `z_loss` times the squared logarithm of the normaliser."""

    def __init__(self, examples: Examples, device: torch.device, z_loss: float = 0.0) -> None:
        self.z_loss = z_loss
        scored = np.flatnonzero(examples.weights)
        self.targets = torch.from_numpy(examples.targets[scored]).to(device)[:, None]
        self.weights = torch.from_numpy(examples.weights[scored]).to(device)[:, None]

    def __call__(self, logits: Tensor, part: slice) -> tuple[Tensor, Tensor]:
        targets, weights = self.targets[part], self.weights[part]
        peak, peak_at = logits.max(-1, keepdim=True)
        true = logits.gather(1, targets)
        probabilities = torch.softmax(logits, -1, out=logits)
        # The largest probability cannot underflow, so it gives the normaliser for free.
        log_total = peak - probabilities.gather(1, peak_at).log()
        probabilities.mul_(weights * (1 + 2 * self.z_loss * log_total))
        gradient = probabilities.scatter_add_(1, targets, -weights)
        return ((log_total - true + self.z_loss * log_total**2) * weights).sum(), gradient


def head_loss(backbone: Backbone, hidden: Tensor, rule: LossRule) -> Tensor:
    """The loss under `rule` of the logits for [N, D] hidden states."""
    weight, bias = backbone.projection()
    return _HeadLoss.apply(backbone.head(hidden), weight, bias, rule, torch.is_grad_enabled())


class _HeadLoss(torch.autograd.Function):
    """Takes the gradients in the forward pass, while each slice's logits are still at hand."""

    @staticmethod
    def forward(
        ctx: Any, features: Tensor, weight: Tensor, bias: Tensor | None, rule: LossRule, learn: bool
    ) -> Tensor:
        device = features.device.type
        if torch.is_autocast_enabled(device):
            features = features.to(torch.get_autocast_dtype(device))
        matrix = weight.to(features.dtype)
        loss = weight.new_zeros(())
        to_features = torch.empty_like(features)
        to_weight: Tensor | None = None
        to_bias = None if bias is None else torch.zeros_like(bias)
        rows = max(CHUNK_SIZES[device].logits // len(weight) // 128, 1) * 128
        for start in range(0, max(len(features), 1), rows):
            part = slice(start, start + rows)
            part_loss, to_logits = rule(linear(features[part], matrix, bias).to(loss.dtype), part)
            loss += part_loss
            if not learn:
                continue
            if to_bias is not None:
                to_bias += to_logits.sum(0)
            to_logits, inputs = to_logits.to(features.dtype), features[part]
            count, onednn = len(inputs), suits_onednn(inputs, matrix)
            if onednn:
                to_logits, inputs = with_round_rows(to_logits), with_round_rows(inputs)
            with through_onednn(onednn):
                to_features[part] = (to_logits @ matrix)[:count]
                to_weight = _add_product(to_weight, to_logits.T, inputs, weight.dtype)
        ctx.gradients = (to_features, to_weight, to_bias)
        return loss

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        # Letting go of them allows autograd to keep the same memory as the parameters' gradients.
        gradients, ctx.gradients = ctx.gradients, None
        if not (scale.is_cpu and scale == 1):
            gradients = [None if each is None else each.mul_(scale) for each in gradients]
        return *gradients, None, None


def _add_product(total: Tensor | None, left: Tensor, right: Tensor, dtype: torch.dtype) -> Tensor:
    if total is None:
        return (left @ right).to(dtype)
    return total.addmm_(left, right) if left.dtype == dtype else total.add_(left @ right)


def inclusion_probabilities(shares: NDArray[np.float64], count: int) -> NDArray[np.float64]:
    """They add up to about `count`. The root gives rare words more than their share."""
    weights, chances = np.sqrt(shares), np.zeros(len(shares))
    for _ in range(20):  # what the certain words cannot take goes to the others
        if (certain := chances >= 1).all():
            break
        scale = (count - certain.sum()) / weights[~certain].sum()
        chances = np.where(certain, 1, np.minimum(weights * scale, 1))
    return chances


def sample_negatives(chances: NDArray[np.float64], rng: np.random.Generator) -> Negatives:
    return Negatives(np.flatnonzero(rng.random(len(chances)) < chances), np.log(chances))


def sampled_softmax_loss(backbone: Backbone, hidden: Tensor, examples: Examples) -> Tensor:
    """Each target stands against the step's rivals, so the loss is the same however that is cut."""
    assert examples.rivals
    drawn, log_chances = examples.rivals
    scored = np.flatnonzero(examples.weights)
    targets = examples.targets[scored]
    # Column 0 is for a target that is not among the rivals.
    columns = np.zeros(len(log_chances), np.int64)
    columns[drawn] = np.arange(1, len(drawn) + 1)
    absent = np.flatnonzero(columns[targets] == 0)
    ids = np.concatenate([[0], drawn, targets[absent]])

    def tensor(values: NDArray[Any]) -> Tensor:
        return torch.from_numpy(values).to(hidden.device)

    features, (vectors, bias) = backbone.head(hidden), backbone.projection_onto(tensor(ids))
    bias = tensor(-log_chances[ids].astype(np.float32)) + (0 if bias is None else bias)
    sizes, at = [len(drawn) + 1, len(absent)], tensor(absent)
    (shared, own), (shared_bias, own_bias) = vectors.split(sizes), bias.split(sizes)
    own_logits = (features.index_select(0, at) * own).sum(-1) + own_bias
    logits = linear(features, shared, shared_bias).to(own_logits.dtype)
    where = tensor(columns[targets]), tensor(examples.weights[scored])
    return _Loss.apply(logits, own_logits, at, *where)


class _Loss(torch.autograd.Function):
    """Turns the logits into their gradient where they lie."""

    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, own: Tensor, at: Tensor, columns: Tensor, weights: Tensor
    ) -> Tensor:
        logits[:, 0] = -torch.inf
        logits[at, 0] = own
        columns, weights = columns[:, None], weights[:, None]
        probabilities = torch.softmax(logits, -1, out=logits)
        right = probabilities.gather(1, columns).clamp(min=torch.finfo(logits.dtype).tiny)
        gradient = probabilities.mul_(weights).scatter_add_(1, columns, -weights.to(logits.dtype))
        ctx.gradients = gradient, gradient[at, 0]
        gradient[:, 0] = 0
        return -(right.log() * weights).sum()

    @staticmethod
    def backward(ctx: Any, scale: Tensor) -> tuple[Tensor | None, ...]:
        is_one = scale.is_cpu and scale == 1
        return *(each if is_one else each * scale for each in ctx.gradients), None, None, None
