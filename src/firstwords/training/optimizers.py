"""Builds the optimizer that a recipe asks for."""

import torch
from torch import nn

from .settings import TrainSettings


def make_optimizer(model: nn.Module, settings: TrainSettings) -> torch.optim.Optimizer:
    """Biases and the gains of norms get no weight decay."""
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": settings.weight_decay},
        {"params": [p for p in trained if p.ndim <= 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, settings.lr, settings.betas, settings.epsilon, fused=True)
    if not settings.bias_correction:
        # The corrections tend to 1, so a late enough start turns them off in the fused kernel.
        for parameter in trained:
            optimizer.state[parameter] = {
                "step": torch.tensor(1e9, device=parameter.device),
                "exp_avg": torch.zeros_like(parameter),
                "exp_avg_sq": torch.zeros_like(parameter),
            }
    return optimizer


def scale_gradients(optimizer: torch.optim.Optimizer, factor: float) -> None:
    """Multiply the gradients of the coming step."""
    parameters = [p for group in optimizer.param_groups for p in group["params"]]
    if parameters[0].is_cpu:
        # The fused kernel divides by this as it reads them, which saves a pass over memory.
        vars(optimizer)["grad_scale"] = torch.tensor(1 / factor) if factor < 1 else None
    elif factor < 1:
        torch._foreach_mul_([p.grad for p in parameters if p.grad is not None], factor)
