"""One update of the weights."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median_high
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstwords.core.console import say
from firstwords.core.errors import FirstwordsError
from firstwords.core.torchrun import rank, world_size
from firstwords.text.batches.sampler import RngStream

from .averaging import WeightAverage
from .device import is_out_of_memory, micro_batch_tokens, uses_bf16
from .distributed import sum_gradients
from .embedding_gradients import gradients_added_in_place, plain_tables
from .optimizers import CombinedOptimizer
from .protocols import CompiledLoss, StepBatch, StepExamples, Trainable
from .settings import TrainSettings


@dataclass(frozen=True)
class StepInputs:
    """All of a step that needs no weights. `own` and its `parts` are this process's share."""

    batch: StepBatch
    step: int
    total_steps: int
    targets: int
    own: StepExamples
    parts: Sequence[Any]


@dataclass(frozen=True)
class StepReport:
    """The loss and the gradient's norm stay on the device: reading them would wait for it."""

    loss_and_norm: Tensor
    targets: int
    lr: float


class TrainStep:
    """All that is random in a step follows from the seed and the step's number."""

    def __init__(
        self,
        learner: Trainable,
        settings: TrainSettings,
        device: torch.device,
        seed: int,
        compiled: CompiledLoss | None = None,
    ) -> None:
        self.learner, self.device, self.seed, self.compiled = learner, device, seed, compiled
        self.module = learner.to(device)
        self.updater = CombinedOptimizer(self.module, settings)
        self.parameters = self.updater.parameters
        self.average = WeightAverage(self.parameters, settings.average_decay)
        width = median_high(min(p.shape) for p in self.parameters if p.ndim == 2)
        self.micro_batch_tokens = settings.micro_batch_tokens or micro_batch_tokens(device, width)
        self.bf16 = uses_bf16(settings.precision, device, width)
        self._tables = plain_tables(self.module) if device.type == "cpu" and not compiled else []

    @property
    def settings(self) -> TrainSettings:
        return self.updater.settings

    def step(self, batch: StepBatch, step: int, total_steps: int) -> StepReport:
        return self.do(self.work(batch, step, total_steps))

    def work(self, batch: StepBatch, step: int, total_steps: int) -> StepInputs:
        """Every process corrupts the whole batch, so that their number changes nothing."""
        rng = np.random.default_rng([self.seed, RngStream.MASKING, step])
        examples = self.learner.examples(batch, rng, self.settings.progress(step, total_steps))
        own = process_share(examples)
        return StepInputs(batch, step, total_steps, examples.target_count, own, self._parts(own))

    def do(self, work: StepInputs) -> StepReport:
        if not self.module.training:
            self.module.train()
        step, total = work.step, work.total_steps
        lr = self.settings.lr_at(step, total)
        if not work.targets:
            return StepReport(torch.zeros(2, device=self.device), 0, lr)
        loss = self.gradients(work.own, step, work.parts)
        norm = _norm([p.grad for p in self.parameters if p.grad is not None])
        self.updater.update(step, total, norm)
        self.average.update(step)
        self.learner.after_step(self.settings.progress(step + 1, total))
        return StepReport(torch.stack([loss, norm]), work.targets, lr)

    def gradients(self, own: StepExamples, step: int, parts: Sequence[Any] = ()) -> Tensor:
        """Leave the gradients of all processes' shares in the parameters, and return the loss."""
        entropy = [self.seed, RngStream.DROPOUT, step, rank()]
        while (loss := self._accumulate(parts or self._parts(own), entropy)) is None:
            self._shrink(own)
            parts = ()
        return sum_gradients(self.parameters, loss)

    @torch.no_grad()
    def measure(self, examples: StepExamples) -> float:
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

    def _parts(self, own: StepExamples) -> Sequence[Any]:
        parts = own.split(self.micro_batch_tokens)
        return list(map(self.compiled.pack, parts)) if self.compiled else parts

    def _accumulate(self, parts: Sequence[Any], entropy: list[int]) -> Tensor | None:
        """The summed loss, or nothing if memory ran out."""
        seed_device(self.device, entropy)
        self._clear_gradients()
        total = torch.zeros((), device=self.device)
        try:
            for part in parts:
                with gradients_added_in_place(self._tables):
                    with self._autocast():
                        loss = (self.compiled or self.module)(part)
                    total += loss.detach()
                    loss.backward()
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                return None
            raise
        return total

    def _clear_gradients(self) -> None:
        if self.compiled:
            self.compiled.clear_gradients()
            return
        for parameter in self.parameters:
            parameter.grad = None

    def _shrink(self, examples: StepExamples) -> None:
        if self.micro_batch_tokens <= examples.sizes.min():
            raise FirstwordsError(
                "Out of memory, even with one input at a time. "
                "Use a smaller model, or a lower data.max_length."
            )
        self.micro_batch_tokens = min(self.micro_batch_tokens, int(examples.sizes.sum())) // 2
        say(f"Out of memory: the same batch now goes {self.micro_batch_tokens:,} tokens at a time.")

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.device.type, torch.bfloat16, enabled=self.bf16)


def process_share(examples: StepExamples) -> StepExamples:
    if world_size() == 1:
        return examples
    return examples.select(np.arange(rank(), len(examples), world_size()))


def seed_device(device: torch.device, entropy: list[int]) -> None:
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    if device.type == "cpu":
        # `torch.manual_seed` records a stack trace for each kind of device that is not started.
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


def _norm(gradients: list[Tensor]) -> Tensor:
    if not gradients[0].is_cpu:
        return torch.nn.utils.get_total_norm(gradients)
    # BLAS's dot product runs at the speed of memory; PyTorch's CPU norm does not.
    return torch.stack([torch.dot(g.flatten(), g.flatten()) for g in gradients]).sum().sqrt()
