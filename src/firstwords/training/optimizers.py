"""The optimizer that a recipe asks for, with its weight decay and clipping."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from .lamb import Lamb
from .muon import Muon
from .protocols import ParameterGroup
from .schedule import Schedule
from .settings import TrainSettings


class CombinedOptimizer:
    """Steps the run's one or more PyTorch optimizers together, with shared gradient clipping.

    Biases, gains and other vectors get no weight decay. Muon takes the matrices of linear layers,
    and leaves all else to AdamW. Checkpoints store the groups' keys `decays` and `factor`.
    """

    def __init__(
        self, model: nn.Module, settings: TrainSettings, groups: Sequence[ParameterGroup] = ()
    ) -> None:
        self.settings = settings
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        tables = {m.weight for m in model.modules() if isinstance(m, nn.Embedding)}
        matrices = {m.weight for m in model.modules() if isinstance(m, nn.Linear)} - tables
        self._undecayed = set() if settings.decay_embeddings else tables
        self._factors = {p: group.lr_factor for group in groups for p in group.parameters}
        separate = {p for group in groups if group.own_lr for p in group.parameters}
        shared = [p for p in self.parameters if p not in separate]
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
            self._adamw(self._groups(g.parameters)): g.own_lr for g in groups if g.own_lr
        }
        self.optimizers += self._own_rates

    def step(self, step: int, schedule: Schedule, gradient_norm: Tensor) -> None:
        """Clip the gradients, whose total norm is given, and update the weights."""
        clip = self.settings.clip
        excess = ((gradient_norm + 1e-6) / clip).clamp(min=1) if clip else None
        for optimizer in self.optimizers:
            if excess is not None:
                _divide_gradients(optimizer, excess)
            own_lr = self._own_rates.get(optimizer)
            lr = own_lr(schedule.progress(step)) if own_lr else schedule.lr(step)
            for group in optimizer.param_groups:
                group["lr"] = group["factor"] * lr
                group["weight_decay"] = schedule.weight_decay(step) if group["decays"] else 0.0
            optimizer.step()

    def state_dict(self) -> list[dict[str, Any]]:
        return [optimizer.state_dict() for optimizer in self.optimizers]

    def load_state_dict(self, states: list[dict[str, Any]]) -> None:
        for optimizer, state in zip(self.optimizers, states, strict=True):
            optimizer.load_state_dict(state)

    def _groups(self, parameters: Sequence[nn.Parameter]) -> list[dict[str, Any]]:
        """Sort parameters by rate and decay. Empty groups stay, as checkpoints count on them."""
        factors = sorted({1.0, *self._factors.values()})
        members: dict[tuple[float, bool], list[nn.Parameter]]
        members = {(factor, decays): [] for factor in factors for decays in (True, False)}
        for p in parameters:
            members[self._factors.get(p, 1.0), p.ndim > 1 and p not in self._undecayed].append(p)
        return [{"params": ps, "factor": f, "decays": d} for (f, d), ps in members.items()]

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
    """Scale the next step's gradients. Only a CPU reads the divisor, as a GPU would block."""
    gradients = [p.grad for g in optimizer.param_groups for p in g["params"] if p.grad is not None]
    is_needed = not divisor.is_cpu or bool(divisor > 1)
    if divisor.is_cpu and isinstance(optimizer, torch.optim.AdamW):
        # The fused kernel divides by this as it reads them, which saves a pass over memory.
        vars(optimizer)["grad_scale"] = divisor if is_needed else None
    elif gradients and is_needed:
        torch._foreach_mul_(gradients, 1 / divisor)
