"""One update of the weights."""

import math
from dataclasses import dataclass
from statistics import median_high
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from ..console import say
from ..data.plan import Stream
from ..errors import FirstwordsError
from .averaging import WeightAverage
from .device import MICRO_BATCH_TOKENS, is_out_of_memory, uses_bf16
from .lookups import gradients_added_in_place, plain_tables
from .optimizers import Updater
from .protocol import Counted, Divisible, Trainable
from .settings import TrainSettings


class Diverged(FirstwordsError):
    """The loss or its gradient is no longer a number."""


@dataclass(frozen=True)
class StepReport:
    loss: float
    targets: int
    gradient_norm: float
    lr: float


class Stepper:
    """All that is random in a step follows from the seed and the step's number."""

    def __init__(
        self, learner: Trainable, settings: TrainSettings, device: torch.device, seed: int
    ) -> None:
        self.learner, self.settings, self.device, self.seed = learner, settings, device, seed
        self.module = learner.to(device)
        self.updater = Updater(self.module, settings)
        self.parameters = self.updater.parameters
        self.average = WeightAverage(self.parameters, settings.average_decay)
        self.micro_batch_tokens = settings.micro_batch_tokens or MICRO_BATCH_TOKENS[device.type]
        width = median_high(min(p.shape) for p in self.parameters if p.ndim == 2)
        self.bf16 = uses_bf16(settings.precision, device, width)
        self._tables = plain_tables(self.module) if device.type == "cpu" else []

    def step(self, batch: Counted, step: int, total_steps: int) -> StepReport:
        if not self.module.training:
            self.module.train()
        rng = np.random.default_rng([self.seed, Stream.MASKING, step])
        examples = self.learner.examples(batch, rng, step / total_steps)
        lr = self.settings.lr_at(step, total_steps)
        if not examples.target_count:
            return StepReport(0.0, 0, 0.0, lr)

        summed = self.gradients(examples, step)
        gradients = [p.grad for p in self.parameters if p.grad is not None]
        loss, norm = torch.stack([summed, _norm(gradients)]).tolist()
        if not math.isfinite(loss + norm):
            raise Diverged(f"The loss or its gradient stopped being finite at step {step + 1:,}")
        self.updater.update(step, total_steps, norm)
        self.average.update(step)
        self.learner.after_step((step + 1) / total_steps)
        return StepReport(loss, examples.target_count, norm, lr)

    def gradients(self, examples: Divisible, step: int) -> Tensor:
        """Leave the whole step's gradients in the parameters, and return its loss.

        Under `torch.distributed`, each process takes a slice of the examples.
        """
        rank, processes = (dist.get_rank(), dist.get_world_size()) if _shared() else (0, 1)
        own = examples.select(np.arange(rank, len(examples), processes))
        while (loss := self._accumulate(own, [self.seed, Stream.DROPOUT, step, rank])) is None:
            self._shrink(own)
        if processes > 1:
            for parameter in self.parameters:
                if parameter.grad is None:
                    parameter.grad = torch.zeros_like(parameter)
                dist.all_reduce(parameter.grad)
            dist.all_reduce(loss)
        return loss

    @torch.no_grad()
    def measure(self, examples: Divisible) -> float:
        """The held-out loss: without dropout or learning."""
        self.module.eval()
        with self._autocast():
            parts = examples.split(self.micro_batch_tokens)
            return float(sum(map(self.learner.held_out_loss, parts)))

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.module.state_dict(),
            "optimizers": self.updater.state_dict(),
            "average": self.average.values,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state["weights"])
        self.updater.load_state_dict(state["optimizers"])
        self.average.load(state["average"])

    def _accumulate(self, examples: Divisible, entropy: list[int]) -> Tensor | None:
        """The summed loss, or nothing if memory ran out."""
        seed_device(self.device, entropy)
        for parameter in self.parameters:
            parameter.grad = None
        total = torch.zeros((), device=self.device)
        try:
            for part in examples.split(self.micro_batch_tokens):
                with gradients_added_in_place(self._tables):
                    with self._autocast():
                        loss = self.module(part)
                    loss.backward()
                total += loss.detach()
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                return None
            raise
        return total

    def _shrink(self, examples: Divisible) -> None:
        if self.micro_batch_tokens <= examples.sizes.min():
            raise FirstwordsError(
                "Out of memory, even with one input at a time. "
                "Use a smaller model, or a lower data.max_length."
            )
        self.micro_batch_tokens = min(self.micro_batch_tokens, int(examples.sizes.sum())) // 2
        say(f"Out of memory: the same batch now goes {self.micro_batch_tokens:,} tokens at a time.")

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)


def seed_device(device: torch.device, entropy: list[int]) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    if device.type == "cpu":
        # `torch.manual_seed` records a stack trace for each kind of device that is not started.
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


def _shared() -> bool:
    return dist.is_available() and dist.is_initialized()


def _norm(gradients: list[Tensor]) -> Tensor:
    if not gradients[0].is_cpu:
        return torch.nn.utils.get_total_norm(gradients)
    # BLAS's dot product runs at the speed of memory; PyTorch's CPU norm does not.
    return torch.stack([torch.dot(g.flatten(), g.flatten()) for g in gradients]).sum().sqrt()
