"""Cross-entropy against a sample of the vocabulary (Jean et al., 2015)."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firstwords.models.backbone import Backbone
from firstwords.models.examples import Examples, Negatives
from firstwords.models.linear import linear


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
