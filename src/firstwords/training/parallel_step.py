"""A train step that splits the batch over a CPU's cores, where PyTorch would split each operator.

A step has three phases, each a list of tasks that any core may take:

1. For each part of the batch, compute its gradients, and write them to that part's own buffers.
2. For each shard of the parameters, add up the parts' gradients, always in the same order.
3. For each shard, clip the gradients and run the optimizer.

What a task computes does not depend on who takes it, so results do not depend on timing.
"""

import math
import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

from firstwords.core.console import say

from .device import MIN_PART_TOKENS, Runtime
from .optimizers import Muon
from .protocols import CompiledLoss, StepExamples, Trainable
from .schedule import Schedule
from .settings import TrainSettings
from .step import StepInputs, TrainStep, dense, torch_threads
from .workers import POOL, Replica

# With two tasks to a core, the others can take over the second task of one that is slow.
TASKS_PER_CORE = 2
# Each part has a fixed cost. If they would be smaller than this, a core gets only one.
MIN_SPARE_PART_TOKENS = 400
# What a part's buffer holds for a parameter: so many rows of a sparse gradient, or else:
NO_GRADIENT, DENSE = -1, -2
# Muon's time for each weight and each row of the shorter side, in units of AdamW's for a weight.
MUON_COST = 0.2
# N workers are taken to be N to this power times as fast as one, when that cannot be measured.
SCALING_EXPONENT = 0.85


def train_step_for(
    learner: Trainable,
    settings: TrainSettings,
    runtime: Runtime,
    seed: int,
    compiled: CompiledLoss | None = None,
) -> TrainStep:
    """Return the kind of train step that the runtime asks for."""
    cls = ParallelTrainStep if runtime.workers > 1 else TrainStep
    return cls(learner, settings, runtime, seed, compiled)


class GradientBuffer(NamedTuple):
    """One part's gradient for one parameter. A sparse one fills only the first of the `values`."""

    values: Tensor
    rows: Tensor


class ParallelTrainStep(TrainStep):
    """Trains with `runtime.workers` processes of one thread each, this one included.

    The learner must be picklable, and its loss must depend only on its parameters and its examples.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.tasks = TASKS_PER_CORE * self.runtime.workers
        self._shards = self._balanced_shards()
        self._sums = [torch.empty_like(p) for p in self.parameters]
        self._buffers = [
            [
                GradientBuffer(torch.empty_like(p), torch.empty(p.shape[:1], dtype=torch.int64))
                for p in self.parameters
            ]
            for _ in range(self.tasks)
        ]
        self._replica: Replica | None = None
        self._with_state: set[int] = set()
        # A process of a `multiprocessing.Pool` may have no children.
        self._may_start_workers = not multiprocessing.current_process().daemon

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_replica": None, "average": None}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        super().load_state_dict(state)
        self._replica, self._with_state = None, set()

    @contextmanager
    def running(self, is_trial: bool = False) -> Iterator[None]:
        """A trial waits for the workers to start, and leaves them for the run that follows."""
        if self._may_start_workers:
            POOL.resize(self.runtime.workers - 1)
        if is_trial:
            POOL.wait_until_started()
        try:
            with torch_threads(1):
                yield
        except BaseException:
            is_trial = False
            raise
        finally:
            if not is_trial:
                POOL.stop()

    @contextmanager
    def on_one_core(self) -> Iterator[float]:
        replica, self._replica = self._replica, None
        try:
            yield self.runtime.workers**SCALING_EXPONENT
        finally:
            self._replica = replica

    def _plan(self, examples: StepExamples) -> Sequence[StepExamples]:
        """Return the batch's parts. Those with the longest inputs cost the most, and come first."""
        total, parts = int(examples.sizes.sum()), self.tasks
        if total < self.tasks * MIN_SPARE_PART_TOKENS:
            parts = self.runtime.workers
        return examples.split(max(math.ceil(total / parts), MIN_PART_TOKENS))[::-1]

    def _update(self, inputs: StepInputs) -> tuple[Tensor, Tensor]:
        assert torch.get_num_threads() == 1, "call this within `running`"
        parts = [(number, part, inputs.step) for number, part in enumerate(inputs.micro_batches)]
        losses, contents = zip(*self._map("_write_gradients", parts), strict=True)
        used = {i for content in contents for i, rows in enumerate(content) if rows != NO_GRADIENT}
        shards = [kept for shard in self._shards if (kept := [i for i in shard if i in used])]
        norm = math.sqrt(sum(self._map("_sum_gradients", [(shard, contents) for shard in shards])))

        # An optimizer makes a parameter's state at its first update, which must then be shared.
        makes_state = not used <= self._with_state
        if makes_state:
            self._replica = None
        self._map(
            "_update_shard", [(shard, inputs.step, inputs.schedule, norm) for shard in shards]
        )
        if makes_state:
            self._with_state |= used
            self._share()
        return torch.tensor(sum(losses)), torch.tensor(norm)

    def _write_gradients(self, number: int, part: Any, step: int) -> tuple[float, list[int]]:
        """Return a part's loss, and what its buffer now holds for each parameter."""
        loss, contents = self.local_gradients(part, step, number), []
        for parameter, buffer in zip(self.parameters, self._buffers[number], strict=True):
            gradient, parameter.grad = parameter.grad, None
            if gradient is None:
                contents.append(NO_GRADIENT)
            elif gradient.is_sparse and (count := gradient._nnz()) <= len(parameter):
                buffer.rows[:count] = gradient._indices()[0]
                buffer.values[:count] = gradient._values()
                contents.append(count)
            else:
                buffer.values.copy_(dense(gradient))
                contents.append(DENSE)
        return loss.item(), contents

    def _sum_gradients(self, shard: list[int], contents: Sequence[list[int]]) -> float:
        """Add up the parts' gradients of some parameters, and return their squared norm."""
        squared_norm = 0.0
        for index in shard:
            total = self._sums[index].zero_()
            for buffers, content in zip(self._buffers, contents, strict=False):
                (values, rows), count = buffers[index], content[index]
                if count == DENSE:
                    total.add_(values)
                elif count != NO_GRADIENT:
                    total.index_add_(0, rows[:count], values[:count])
            squared_norm += torch.dot(total.flatten(), total.flatten()).item()
        return squared_norm

    def _update_shard(self, shard: list[int], step: int, schedule: Schedule, norm: float) -> None:
        """Optimizers skip the parameters without a gradient, which are all but the shard's."""
        for index in shard:
            self.parameters[index].grad = self._sums[index]
        self.optimizer.step(step, schedule, torch.tensor(norm))
        for index in shard:
            self.parameters[index].grad = None

    def _map(self, method: str, calls: Sequence[Any]) -> list[Any]:
        if self._replica:
            return POOL.map(self, self._replica, method, calls)
        return [getattr(self, method)(*arguments) for arguments in calls]

    def _share(self) -> None:
        if not self._may_start_workers:
            return
        states = (state for each in self.optimizer.optimizers for state in each.state.values())
        buffers = (tensor for part in self._buffers for buffer in part for tensor in buffer)
        tensors = [*self.parameters, *(t for state in states for t in state.values())]
        try:
            self._replica = Replica.of(self, [*tensors, *self._sums, *buffers])
        except RuntimeError as error:
            if "shared memory" not in str(error):
                raise
            self._may_start_workers = False
            POOL.stop()
            say(
                "Warning: there is too little shared memory, so training uses one core. In Docker, "
                "give `--shm-size 2g`."
            )

    def _balanced_shards(self) -> list[list[int]]:
        """Deal the parameters' indices into shards whose updates take about equally long."""
        muons = (each for each in self.optimizer.optimizers if isinstance(each, Muon))
        matrices = {p for muon in muons for group in muon.param_groups for p in group["params"]}
        costs = [
            p.numel() * (MUON_COST * min(p.shape) if p in matrices else 1) for p in self.parameters
        ]
        shards: list[list[int]] = [[] for _ in range(self.tasks)]
        for index in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
            min(shards, key=lambda shard: sum(costs[i] for i in shard)).append(index)
        return shards
