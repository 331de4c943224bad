"""LAMB (You et al., 2020), as LTG-BERT's authors wrote it."""

from collections.abc import Iterable
from typing import Any

import torch
from torch.optim.adam import adam


class Lamb(torch.optim.Optimizer):
    """Adam with a trust ratio for each tensor.

    Unlike in most libraries, the ratio is not clipped, and applies only with weight decay.
    Tensors without decay therefore take plain Adam steps.
    """

    def __init__(
        self, groups: Iterable[Any], lr: float, betas: tuple[float, float], eps: float
    ) -> None:
        super().__init__(groups, {"lr": lr, "betas": betas, "eps": eps, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            if not group["weight_decay"]:
                self._adam(weights, weights, group, group["lr"])
                continue
            updates = torch._foreach_mul(weights, group["weight_decay"])
            self._adam(list(updates), weights, group, -1.0)
            sizes, lengths = (torch.stack(torch._foreach_norm(each)) for each in (weights, updates))
            ratios = torch.where((sizes > 0) & (lengths > 0), sizes / lengths, 1.0)
            torch._foreach_addcmul_(weights, updates, ratios.unbind(), -group["lr"])

    def _adam(
        self, moved: list[torch.Tensor], weights: list[Any], group: dict[str, Any], lr: float
    ) -> None:
        """Subtract `lr` times the weights' Adam directions from `moved`, in one fused pass."""
        for weight in weights:
            if not self.state[weight]:
                self.state[weight].update(
                    count=weight.new_zeros(()),
                    mean=torch.zeros_like(weight),
                    square=torch.zeros_like(weight),
                )
        means, squares, counts = (
            [self.state[weight][name] for weight in weights] for name in ("mean", "square", "count")
        )
        adam(
            moved,
            [weight.grad for weight in weights],
            means,
            squares,
            [],
            counts,
            fused=True,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=lr,
            weight_decay=0.0,
            eps=group["eps"],
            maximize=False,
        )
