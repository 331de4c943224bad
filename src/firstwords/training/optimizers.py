"""The optimizer that a recipe asks for, and those written here: LAMB, Muon and row-wise RMSprop."""

import inspect
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.adamw import adamw

from .device import is_bf16_gpu
from .gradients import dense
from .protocols import ParameterGroup
from .schedule import Schedule
from .settings import TrainSettings

# The keys under which checkpoints store the mean, the mean square and the count of steps.
ADAM_STATE, LAMB_STATE = ("exp_avg", "exp_avg_sq", "step"), ("mean", "square", "count")
NEWTON_SCHULZ = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEPS = 5
MIN_TABLE_DECAY = 0.02
MIN_MEAN_SQUARE = 1e-24


class CombinedOptimizer:
    """Steps the run's one or more PyTorch optimizers together, with shared gradient clipping.

    Biases, gains and other vectors get no weight decay. Muon takes the matrices of linear layers
    and LSTMs, and leaves all else to AdamW. Tables can have an optimizer of their own.
    Checkpoints store the groups' keys `decays` and `factor`.
    """

    def __init__(
        self, model: nn.Module, settings: TrainSettings, groups: Sequence[ParameterGroup] = ()
    ) -> None:
        self.settings = settings
        self.parameters = [p for p in model.parameters() if p.requires_grad]
        tables = {m.weight for m in model.modules() if isinstance(m, nn.Embedding)}
        matrices = {m.weight for m in model.modules() if isinstance(m, nn.Linear)} - tables
        lstms = (m for m in model.modules() if isinstance(m, nn.LSTM))
        matrices |= {p for lstm in lstms for p in lstm.parameters() if p.ndim == 2}
        self._undecayed = set() if settings.decay_embeddings else tables
        self._decayed = {p for group in groups if group.decays for p in group.parameters}
        self._factors = {p: group.lr_factor for group in groups for p in group.parameters}
        separate = {p for group in groups if group.own_lr for p in group.parameters}
        shared = [p for p in self.parameters if p not in separate]
        by_row = [p for p in shared if p in tables and settings.row_wise_lr_factor]
        shared = [p for p in shared if not (p in tables and by_row)]
        everything = self._groups(shared)
        self.optimizers: list[torch.optim.Optimizer]
        if settings.optimizer == "muon":
            hidden = self._groups([p for p in shared if p in matrices])
            others = self._groups([p for p in shared if p not in matrices])
            muon = Muon(hidden, settings.lr, settings.momentum, settings.precision != "fp32")
            self.optimizers = [muon, self._adamw(others)]
        elif settings.optimizer == "lamb":
            self.optimizers = [Lamb(everything, settings.lr, settings.betas, settings.epsilon)]
        elif settings.optimizer == "adafactor":
            self.optimizers = [torch.optim.Adafactor(everything, settings.lr)]
        else:
            self.optimizers = [self._adamw(everything)]
        if by_row and (factor := settings.row_wise_lr_factor):
            scaled = [g | {"factor": factor * g["factor"]} for g in self._groups(by_row)]
            decay = settings.row_wise_weight_decay
            self.optimizers.append(RowRmsprop(scaled, settings.lr, settings.betas[1], decay))
        self._own_rates: dict[torch.optim.Optimizer, Any] = {
            self._adamw(self._groups(g.parameters)): g.own_lr for g in groups if g.own_lr
        }
        self.optimizers += self._own_rates
        self.owners = {
            p: each for each in self.optimizers for g in each.param_groups for p in g["params"]
        }

    def step(self, step: int, schedule: Schedule, gradient_norm: Tensor) -> None:
        """Clip the gradients, whose total norm is given, and update the weights."""
        for p, owner in self.owners.items():
            if p.grad is not None and p.grad.is_sparse and not isinstance(owner, RowRmsprop):
                p.grad = dense(p.grad)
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
            decays = p in self._decayed or (p.ndim > 1 and p not in self._undecayed)
            members[self._factors.get(p, 1.0), decays].append(p)
        return [{"params": ps, "factor": f, "decays": d} for (f, d), ps in members.items()]

    def _adamw(self, groups: list[dict[str, Any]]) -> torch.optim.AdamW:
        settings = self.settings
        optimizer = FusedAdamW(groups, settings.lr, settings.betas, settings.epsilon, fused=True)
        if not settings.bias_correction:
            # The corrections tend to 1, so a late enough start turns them off in the fused kernel.
            for parameter in (p for group in groups for p in group["params"]):
                optimizer.state[parameter] = {
                    "step": torch.tensor(1e9, device=parameter.device),
                    "exp_avg": torch.zeros_like(parameter),
                    "exp_avg_sq": torch.zeros_like(parameter),
                }
        return optimizer


def _divide_gradients(optimizer: torch.optim.Optimizer, divisor: Tensor) -> None:
    """Scale the next step's gradients. Only a CPU reads the divisor, as a GPU would block."""
    gradients = [p.grad for g in optimizer.param_groups for p in g["params"] if p.grad is not None]
    is_needed = not divisor.is_cpu or bool(divisor > 1)
    if divisor.is_cpu and isinstance(optimizer, FusedAdamW):  # which saves a pass over memory
        optimizer.grad_scale = divisor if is_needed else None
    elif gradients and is_needed:
        torch._foreach_mul_([g._values() if g.is_sparse else g for g in gradients], 1 / divisor)


def _adam_state(
    optimizer: torch.optim.Optimizer, weights: Sequence[Tensor], keys: tuple[str, str, str]
) -> list[list[Tensor]]:
    """Return the weights' means, mean squares and counts of steps, which start as zeros."""
    mean, square, count = keys
    states = [optimizer.state[weight] for weight in weights]
    for weight, state in zip(weights, states, strict=True):
        if not state:
            state[count] = torch.zeros((), device=weight.device)
            state[mean], state[square] = torch.zeros_like(weight), torch.zeros_like(weight)
    return [[state[key] for state in states] for key in keys]


class EagerOptimizer(torch.optim.Optimizer):
    """An optimizer that is never compiled, and so does not import PyTorch's compiler.

    PyTorch wraps these methods to keep the compiler out of them, and the wrappers import it.
    That would take a second and a half at the start of each run.
    """

    add_param_group = inspect.unwrap(torch.optim.Optimizer.add_param_group)
    state_dict = inspect.unwrap(torch.optim.Optimizer.state_dict)
    load_state_dict = inspect.unwrap(torch.optim.Optimizer.load_state_dict)


class FusedAdamW(EagerOptimizer, torch.optim.AdamW):
    """PyTorch's fused AdamW, without the `step` that imports its compiler: 70 MB in each worker."""

    # The fused CPU kernel divides the gradients by this as it reads them.
    grad_scale: Tensor | None = None

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if not weights:
                continue
            means, squares, counts = _adam_state(self, weights, ADAM_STATE)
            options = {key: group[key] for key in ("lr", "eps", "weight_decay", "fused")}
            options |= {"beta1": group["betas"][0], "beta2": group["betas"][1]}
            options |= {"amsgrad": False, "maximize": False, "grad_scale": self.grad_scale}
            gradients = [weight.grad for weight in weights]
            adamw(weights, gradients, means, squares, [], counts, **options)


class RowRmsprop(EagerOptimizer):
    """RMSprop with one mean square for each row of a table, like DLRM's row-wise Adagrad.

    Without momentum, a row that has no gradient does not move. So a sparse gradient costs only its
    own rows, however large the vocabulary, and gives the same update as a dense one. `decay` is a
    weight decay that replaces the groups'.
    """

    def __init__(self, groups: Iterable[Any], lr: float, beta: float, decay: float = 0) -> None:
        self.decay = decay
        super().__init__(groups, {"lr": lr, "beta": beta, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for table in (table for table in group["params"] if table.grad is not None):
                if not (state := self.state[table]):
                    state["square"] = table.new_zeros(len(table))
                    state["correction"], state["decay"] = table.new_zeros(()), torch.zeros(())
                self._decay(table, group["lr"] * (self.decay or group["weight_decay"]))
                self._update(table, group["lr"], group["beta"])

    def __getstate__(self) -> dict[str, Any]:
        """PyTorch's own method would leave out `decay`, which a worker's copy needs."""
        return {**super().__getstate__(), "decay": self.decay}

    def _decay(self, table: Tensor, share: float) -> None:
        """Decay touches every row, so it is saved up until it is worth a pass over the table."""
        if (owed := self.state[table]["decay"].add_(share)) >= MIN_TABLE_DECAY:
            table.mul_(math.exp(-owed))
            owed.zero_()

    def _update(self, table: Any, lr: float, beta: float) -> None:
        state, gradient = self.state[table], table.grad
        rows = gradient._indices()[0] if gradient.is_sparse else slice(None)
        values = gradient._values() if gradient.is_sparse else gradient  # [rows, D]
        # The floor keeps unread rows out of the subnormal range, where CPUs are very slow.
        squares = state["square"].mul_(beta).clamp_(min=MIN_MEAN_SQUARE)
        squares[rows] += (1 - beta) / table.shape[1] * values.norm(dim=1).square()
        correction = state["correction"].mul_(beta).add_(1 - beta)
        scales = -lr * (correction / squares[rows]).sqrt()[:, None]
        if gradient.is_sparse:
            table.index_add_(0, rows, values.mul_(scales))
        else:
            table.addcmul_(values, scales)


class Lamb(EagerOptimizer):
    """LAMB (You et al., 2020), as LTG-BERT's authors wrote it: Adam with a trust ratio per tensor.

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

    def _adam(self, moved: list[Tensor], weights: list[Any], group: Any, lr: float) -> None:
        """Subtract `lr` times the weights' Adam directions from `moved`, in one fused pass."""
        means, squares, counts = _adam_state(self, weights, LAMB_STATE)
        gradients, (beta1, beta2) = [weight.grad for weight in weights], group["betas"]
        rates = {"lr": lr, "beta1": beta1, "beta2": beta2, "eps": group["eps"], "weight_decay": 0.0}
        variant: dict[str, Any] = {"fused": True, "amsgrad": False, "maximize": False}
        adam(moved, gradients, means, squares, [], counts, **rates, **variant)


class Muon(EagerOptimizer):
    """Muon (Jordan et al., 2024): momentum, orthogonalised by Newton-Schulz iterations.

    All the matrices of one shape are orthogonalised at once. Updates are scaled to the size of
    AdamW's (Liu et al., 2025), so one rate serves both. With `bf16`, a GPU iterates in that.
    """

    def __init__(self, groups: Iterable[Any], lr: float, momentum: float, bf16: bool) -> None:
        self.bf16 = bf16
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
                # On a CPU, bf16 products are several times slower than fp32.
                if self.bf16 and is_bf16_gpu(directions.device):
                    directions = directions.bfloat16()
                updates = orthogonalize(directions).to(weights[0].dtype).unbind()
                if group["weight_decay"]:
                    torch._foreach_mul_(weights, 1 - group["lr"] * group["weight_decay"])
                torch._foreach_add_(weights, updates, alpha=-group["lr"] * 0.2 * max(shape) ** 0.5)

    def __getstate__(self) -> dict[str, Any]:
        """PyTorch's own method would leave out `bf16`, which a worker's copy needs."""
        return {**super().__getstate__(), "bf16": self.bf16}

    def _nesterov(self, weight: Any, momentum: float) -> Tensor:
        """Update the weight's momentum, and return its Nesterov direction."""
        state = self.state[weight]
        if not state:
            state["mean"] = torch.zeros_like(weight)
        return weight.grad.lerp(state["mean"].lerp_(weight.grad, 1 - momentum), momentum)


def orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of each of the [count, rows, columns] matrices near to 1."""
    tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if tall else matrices
    x = x / x.norm(dim=(1, 2), keepdim=True).clamp(min=1e-7)
    a, b, c = NEWTON_SCHULZ
    # A GPU may round its products too coarsely for the short cut.
    if x.is_cpu and x.dtype == torch.float32 and x.shape[2] >= 2 * x.shape[1]:
        x = _newton_schulz_factor(x @ x.mT) @ x
    else:
        for _ in range(NEWTON_SCHULZ_STEPS):
            gram = x @ x.mT  # [count, short side, short side]
            x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if tall else x


def _newton_schulz_factor(gram: Tensor) -> Tensor:
    """Return the matrices by which all the iterations together multiply, from `x @ x.mT`.

    This works on the short side alone, which is less work for an oblong matrix.
    """
    a, b, c = NEWTON_SCHULZ

    def one_iteration(gram: Tensor) -> Tensor:
        factor = torch.baddbmm(gram, gram, gram, beta=b, alpha=c)
        factor.diagonal(dim1=1, dim2=2).add_(a)
        return factor

    product = factor = one_iteration(gram)
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        gram = factor @ gram @ factor
        factor = one_iteration(gram)
        product = factor @ product
    return product
