"""The optimizer that a recipe asks for, with its weight decay and clipping."""

from typing import Any

import torch
from torch import Tensor, nn

from .lamb import Lamb
from .muon import Muon
from .settings import TrainSettings


class CombinedOptimizer:
    """Biases, gains and other vectors get no weight decay.

    Muon takes the matrices of linear layers, and leaves all else to AdamW. A module with an
    `lr_factor` learns that many times as fast. One with a method `own_lr`, which takes the share
    of the steps that is done, gets an AdamW of its own.
    """

    def __init__(self, model: nn.Module, settings: TrainSettings) -> None:
        self.settings = settings
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        tables = {m.weight for m in model.modules() if isinstance(m, nn.Embedding)}
        matrices = {m.weight for m in model.modules() if isinstance(m, nn.Linear)} - tables
        self._exempt = set() if settings.decay_embeddings else tables
        faster = [module for module in model.modules() if "lr_factor" in vars(module)]
        self._factors = {p: vars(m)["lr_factor"] for m in faster for p in m.parameters()}
        apart = [module for module in model.modules() if hasattr(module, "own_lr")]
        theirs = {p for module in apart for p in module.parameters()}
        shared = [p for p in self.parameters if p not in theirs]
        everything = self._groups(shared)
        self.optimizers: list[torch.optim.Optimizer]
        if settings.optimizer == "muon":
            hidden = self._groups([p for p in shared if p in matrices])
            others = self._groups([p for p in shared if p not in matrices])
            self.optimizers = [Muon(hidden, settings.lr, settings.momentum), self._adamw(others)]
        elif settings.optimizer == "lamb":
            self.optimizers = [Lamb(everything, settings.lr, settings.betas, settings.epsilon)]
        elif settings.optimizer == "adafactor":
            self.optimizers = [torch.optim.Adafactor(everything, settings.lr)]
        else:
            self.optimizers = [self._adamw(everything)]
        self._own_rates: dict[torch.optim.Optimizer, Any] = {
            self._adamw(self._groups([*module.parameters()])): module.own_lr for module in apart
        }
        self.optimizers += self._own_rates

    def update(self, step: int, total_steps: int, gradient_norm: Tensor) -> None:
        settings = self.settings
        excess = ((gradient_norm + 1e-6) / settings.clip).clamp(min=1) if settings.clip else None
        done = settings.progress(step, total_steps)
        for optimizer in self.optimizers:
            if excess is not None:
                _divide_gradients(optimizer, excess)
            own_lr = self._own_rates.get(optimizer)
            lr = own_lr(done) if own_lr else settings.lr_at(step, total_steps)
            for group in optimizer.param_groups:
                group["lr"] = group["factor"] * lr
                group["weight_decay"] = group["decays"] * settings.decay_at(step, total_steps)
            optimizer.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self.optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(state)

    def _groups(self, parameters: list[nn.Parameter]) -> list[dict[str, Any]]:
        decayed = {p for p in parameters if p.ndim > 1} - self._exempt
        return [
            {
                "params": [
                    p
                    for p in parameters
                    if (p in decayed, self._factors.get(p, 1.0)) == (decays, factor)
                ],
                "decays": decays,
                "factor": factor,
            }
            for factor in sorted({1.0, *self._factors.values()})
            for decays in (True, False)
        ]

    def _adamw(self, groups: list[dict[str, Any]]) -> torch.optim.AdamW:
        settings = self.settings
        adamw = torch.optim.AdamW(groups, settings.lr, settings.betas, settings.epsilon, fused=True)
        if not settings.bias_correction:
            # The corrections tend to 1, so a late enough start turns them off in the fused kernel.
            for parameter in (p for group in groups for p in group["params"]):
                adamw.state[parameter] = {
                    "step": torch.tensor(1e9, device=parameter.device),
                    "exp_avg": torch.zeros_like(parameter),
                    "exp_avg_sq": torch.zeros_like(parameter),
                }
        return adamw


def _divide_gradients(optimizer: torch.optim.Optimizer, divisor: Tensor) -> None:
    """For the coming step. Only on a CPU is the divisor looked at, which elsewhere would wait."""
    gradients = [p.grad for g in optimizer.param_groups for p in g["params"] if p.grad is not None]
    is_needed = not divisor.is_cpu or bool(divisor > 1)
    if divisor.is_cpu and isinstance(optimizer, torch.optim.AdamW):
        # The fused kernel divides by this as it reads them, which saves a pass over memory.
        vars(optimizer)["grad_scale"] = divisor if is_needed else None
    elif gradients and is_needed:
        torch._foreach_mul_(gradients, 1 / divisor)
