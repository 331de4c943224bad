"""The train step: forward and backward passes over micro-batches, and one update of the weights."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from firstwords.core.console import say
from firstwords.core.errors import FirstwordsError
from firstwords.core.torchrun import rank, world_size
from firstwords.models.registry import use_kernels
from firstwords.text.batches.sampler import RngStream

from .averaging import WeightAverage
from .device import Runtime, is_compiler_failure, is_out_of_memory
from .distributed import sum_gradients
from .gradients import dense, summed, total_norm
from .optimizers import CombinedOptimizer
from .protocols import CompiledLoss, StepBatch, StepExamples, Trainable
from .schedule import Schedule
from .settings import TrainSettings
from .state import StepMetrics

MAX_THREADS_SPEED_UP = 3  # what splitting each operator is taken to gain, at most


@dataclass(frozen=True)
class StepInputs:
    """What can be prepared for a step without the weights.

    `targets` counts those of all processes. `examples` and their `micro_batches` are this one's.
    Those have at most `micro_batch_tokens` tokens each.
    """

    batch: StepBatch
    step: int
    schedule: Schedule
    targets: int
    examples: StepExamples
    micro_batches: Sequence[Any]
    micro_batch_tokens: int


class TrainStep:
    """Trains a learner on one batch at a time, with gradient accumulation.

    All that is random in a step follows from the seed and the step's number, so no generator's
    state needs saving.
    """

    def __init__(
        self,
        learner: Trainable,
        settings: TrainSettings,
        runtime: Runtime,
        seed: int,
        compiled: CompiledLoss | None = None,
    ) -> None:
        self.learner, self.settings, self.runtime = learner, settings, runtime
        self.device, self.seed, self.compiled = runtime.device, seed, compiled
        self.module = learner.to(self.device)
        if runtime.kernels:
            use_kernels(self.module)
        self.optimizer = CombinedOptimizer(self.module, settings, learner.parameter_groups())
        self.parameters = self.optimizer.parameters
        self.average = WeightAverage(self.parameters, settings.average_decay)
        self.micro_batch_tokens = runtime.micro_batch_tokens  # halved when memory runs out
        self.compile_seconds = 0.0  # in the first pass over each shape, which is no training time
        is_eager_cpu = self.device.type == "cpu" and not compiled
        self._embeddings = plain_embeddings(self.module) if is_eager_cpu else []

    def step(self, batch: StepBatch, step: int, total_steps: int) -> StepMetrics:
        """Prepare and run one step, outside the training loop."""
        inputs = self.prepare(batch, step, Schedule.of(self.settings, total_steps))
        self.learner.commit_examples()
        return self.run(inputs)

    def prepare(self, batch: StepBatch, step: int, schedule: Schedule) -> StepInputs:
        """Make the examples. Each process masks the whole batch, so their number has no effect."""
        rng = np.random.default_rng([self.seed, RngStream.MASKING, step])
        examples = self.learner.examples(batch, rng, schedule.progress(step))
        own, limit = process_share(examples), self.micro_batch_tokens
        return StepInputs(batch, step, schedule, examples.target_count, own, self._plan(own), limit)

    def run(self, inputs: StepInputs) -> StepMetrics:
        """Compute the gradients and update the weights. A batch without targets is skipped."""
        if not self.module.training:
            self.module.train()
        step, schedule = inputs.step, inputs.schedule
        if not inputs.targets:
            return StepMetrics(torch.zeros(2, device=self.device), 0, schedule.lr(step))
        if inputs.micro_batch_tokens != self.micro_batch_tokens:  # memory ran out meanwhile
            inputs = replace(inputs, micro_batches=self._plan(inputs.examples))
        loss, norm = self._update(inputs)
        self.average.update(step)
        self.learner.after_step(schedule.progress(step + 1))
        return StepMetrics(torch.stack([loss, norm]), inputs.targets, schedule.lr(step))

    def gradients(
        self, examples: StepExamples, step: int, micro_batches: Sequence[Any] = ()
    ) -> Tensor:
        """Leave the gradients, summed over all processes, in the parameters. Return the loss."""
        loss = self.local_gradients(examples, step, rank(), micro_batches)
        for parameter in self.parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = dense(parameter.grad)
        return sum_gradients(self.parameters, loss)

    def local_gradients(
        self, examples: StepExamples, step: int, part: int, micro_batches: Sequence[Any] = ()
    ) -> Tensor:
        """Compute the gradients of one `part` of the step, which may be sparse, and its loss."""
        entropy = [self.seed, RngStream.DROPOUT, step, part]
        while (loss := self._accumulate(micro_batches or self._split(examples), entropy)) is None:
            self._halve_micro_batches(examples)
            micro_batches = ()
        for parameter in self.parameters:
            if parameter.grad is not None and parameter.grad.is_sparse:
                parameter.grad = summed([parameter.grad])
        return loss

    @contextmanager
    def running(self, is_trial: bool = False) -> Iterator[None]:
        """Take the runtime's cores for a block of steps. A trial only times them."""
        with torch_threads(self.runtime.threads):
            yield

    @contextmanager
    def on_one_core(self) -> Iterator[float]:
        """Take a block's steps on one core. Yield about how much faster all of them would be."""
        with torch_threads(1):
            yield min(self.runtime.threads**0.5, MAX_THREADS_SPEED_UP)

    @torch.no_grad()
    def held_out_loss(self, examples: StepExamples) -> float:
        """Return the validation loss, without dropout."""
        self.module.eval()
        with self.runtime.autocast():
            micro_batches = examples.split(self.micro_batch_tokens)
            return float(sum(map(self.learner.held_out_loss, micro_batches)))

    def state_dict(self) -> dict[str, Any]:
        return {
            "weights": self.module.state_dict(),
            "optimizers": self.optimizer.state_dict(),
            "average": self.average.values,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.module.load_state_dict(state["weights"])
        self.optimizer.load_state_dict(state["optimizers"])
        self.average.load(state["average"])

    def _update(self, inputs: StepInputs) -> tuple[Tensor, Tensor]:
        """Update the weights, and return the loss and the gradient's norm."""
        if world_size() == 1:  # sparse gradients can stay so
            loss = self.local_gradients(inputs.examples, inputs.step, 0, inputs.micro_batches)
        else:
            loss = self.gradients(inputs.examples, inputs.step, inputs.micro_batches)
        norm = total_norm([p.grad for p in self.parameters if p.grad is not None])
        self.optimizer.step(inputs.step, inputs.schedule, norm)
        return loss, norm

    def _plan(self, examples: StepExamples) -> Sequence[Any]:
        """Return what `_update` is to find in `StepInputs.micro_batches`."""
        return self._split(examples)

    def _split(self, examples: StepExamples) -> Sequence[Any]:
        parts = examples.split(limit := self.micro_batch_tokens)
        return [self.compiled.pack(part, limit) for part in parts] if self.compiled else parts

    def _accumulate(self, micro_batches: Sequence[Any], entropy: list[int]) -> Tensor | None:
        """Accumulate gradients, and return the summed loss, or None if memory ran out."""
        seed_device(self.device, entropy)
        if self.compiled:
            self.compiled.clear_gradients()
        else:
            for parameter in self.parameters:
                parameter.grad = None
        total = torch.zeros((), device=self.device)
        try:
            for micro_batch in micro_batches:
                compiles = self.compiled and self.compiled.must_compile(micro_batch)
                started = time.monotonic()
                with gradients_added_in_place(self._embeddings):
                    with self.runtime.autocast():
                        loss = (self.compiled or self.module)(micro_batch)
                    total += loss.detach()
                    loss.backward()
                self.compile_seconds += time.monotonic() - started if compiles else 0
        except (RuntimeError, MemoryError) as error:
            if is_out_of_memory(error):
                return None
            if not (self.compiled and self.runtime.compiled and is_compiler_failure(error)):
                raise
            self._stop_compiling(self.compiled, error)
            return self._accumulate(micro_batches, entropy)
        return total

    def _stop_compiling(self, loss: CompiledLoss, error: BaseException) -> None:
        """Go on without the compiler, which needs Triton and a recent card, or a C++ compiler."""
        reason = " ".join(str(error).strip().partition("\n\n")[0].split())[:200].rstrip(".")
        if self.settings.compile is True:
            raise FirstwordsError(f"Compiling failed ({reason}). Set train.compile to auto.")
        say(f"Compiling failed ({reason}). Training goes on without it, more slowly.")
        loss.stop_compiling()
        self.runtime = replace(self.runtime, compiled=False)

    def _halve_micro_batches(self, examples: StepExamples) -> None:
        if self.micro_batch_tokens <= examples.sizes.min():
            raise FirstwordsError(
                "Out of memory, even with one input at a time. "
                "Use a smaller model, or a lower data.max_length."
            )
        self.micro_batch_tokens = min(self.micro_batch_tokens, int(examples.sizes.sum())) // 2
        say(f"Out of memory: the same batch now goes {self.micro_batch_tokens:,} tokens at a time.")


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Have PyTorch split its operators over so many threads, for the length of a block."""
    if (earlier := torch.get_num_threads()) != count:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if torch.get_num_threads() != earlier:
            torch.set_num_threads(earlier)


def process_share(examples: StepExamples) -> StepExamples:
    """Return the examples that this process trains on: every n-th, in a run of n processes."""
    if world_size() == 1:
        return examples
    return examples.select(np.arange(rank(), len(examples), world_size()))


def seed_device(device: torch.device, entropy: list[int]) -> None:
    """Seed PyTorch's generator for the device from a list of integers."""
    seed = int(np.random.SeedSequence(entropy).generate_state(1)[0])
    if device.type == "cpu":
        # `torch.manual_seed` records a stack trace for each kind of device that is not started.
        torch.default_generator.manual_seed(seed)
    else:
        torch.manual_seed(seed)


def plain_embeddings(module: nn.Module) -> list[nn.Embedding]:
    """Return the trainable embeddings whose gradient is a plain sum over the looked-up rows."""
    return [
        table
        for table in module.modules()
        if type(table) is nn.Embedding
        and table.weight.requires_grad
        and table.padding_idx is None
        and not table.scale_grad_by_freq
    ]


@contextmanager
def gradients_added_in_place(tables: list[nn.Embedding]) -> Iterator[None]:
    """Accumulate the tables' gradients sparsely, around a forward and backward pass.

    Autograd would make a zeroed [V, D] matrix for the few rows that were read, and add it to
    the output layer's gradient. Here the lookups are cut from the graph and added afterwards.
    """
    lookups: list[tuple[Tensor, Tensor, Tensor]] = []

    def cut(table: nn.Embedding, arguments: tuple[Tensor, ...], vectors: Tensor) -> Tensor:
        if not (arguments and vectors.requires_grad):
            return vectors
        lookups.append((table.weight, arguments[0], vectors.detach().requires_grad_()))
        return lookups[-1][2].clone()  # a leaf could not be changed in place

    hooks = [table.register_forward_hook(cut) for table in tables]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
    for weight, ids, vectors in lookups:
        weight.grad = torch.zeros_like(weight) if weight.grad is None else dense(weight.grad)
        if vectors.grad is not None:
            weight.grad.index_add_(0, ids.flatten(), vectors.grad.reshape(-1, weight.shape[1]))
