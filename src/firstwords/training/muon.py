"""Muon (Jordan et al., 2024), with all the matrices of one shape orthogonalised at once."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

from .device import is_bf16_gpu

NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5


class Muon(torch.optim.Optimizer):
    """Momentum, orthogonalised by Newton-Schulz iterations.

    Updates are scaled to the size of AdamW's (Liu et al., 2025), so one rate serves both.
    """

    def __init__(self, groups: Iterable[Any], lr: float, momentum: float) -> None:
        super().__init__(groups, {"lr": lr, "momentum": momentum, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None:
                    by_shape[weight.shape].append(weight)
            for shape, weights in by_shape.items():
                directions = torch.stack([self._nesterov(w, group["momentum"]) for w in weights])
                updates = orthogonalize(directions).to(weights[0].dtype).unbind()
                if group["weight_decay"]:
                    torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(weights, updates, alpha=-group["lr"] * 0.2 * max(shape) ** 0.5)

    def _nesterov(self, weight: Any, momentum: float) -> Tensor:
        """Update the weight's momentum, and return its Nesterov direction."""
        state = self.state[weight]
        if not state:
            state["mean"] = torch.zeros_like(weight)
        return weight.grad.lerp(state["mean"].lerp_(weight.grad, 1 - momentum), momentum)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of the [count, rows, columns] matrices near to 1."""
    # On a CPU, bf16 products are several times slower than fp32.
    x = matrices.bfloat16() if is_bf16_gpu(matrices.device) else matrices
    tall = x.shape[1] > x.shape[2]
    x = x.mT if tall else x
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    a, b, c = NEWTON_SCHULZ
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT  # [count, short side, short side]
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x
