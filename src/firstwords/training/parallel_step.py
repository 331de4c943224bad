"""A train step that splits the batch over a CPU's cores, where PyTorch would split each operator.

A step has three phases, each a list of tasks that any core may take:

1. For each part of the batch, compute its gradients, and write them to that part's own buffers.
2. For each shard of the parameters, add up the parts' gradients, always in the same order.
3. For each shard, clip the gradients and run the optimizer. Without clipping, this needs no
   norm from the other shards, and is done in the same task as the second phase.

What a task computes does not depend on who takes it, so results do not depend on timing.
"""

import math
import multiprocessing
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor

from firstwords.core.console import say

from .device import MIN_PART_TOKENS, Runtime
from .gradients import GradientBuffer, Receipt, summed, total_norm
from .optimizers import Muon, RowRmsprop
from .protocols import CompiledLoss, StepExamples, Trainable
from .schedule import Schedule
from .settings import TrainSettings
from .step import StepInputs, TrainStep, torch_threads
from .workers import POOL, Replica

# With two tasks to a core, the others can take over the second task of one that is slow.
TASKS_PER_CORE = 2
# Each part has a fixed cost. If they would be smaller than this, a core gets only one.
MIN_SPARE_PART_TOKENS = 900
# Muon's time for each weight and each row of the shorter side, in units of AdamW's for a weight.
MUON_COST = 0.2
# A table that is updated row by row takes about as long as so many rows would with AdamW.
ROW_WISE_COST = 5000
# N workers are taken to be N to this power times as fast as one, when that cannot be measured.
SCALING_EXPONENT = 0.85
# Where one task's gradients are, by the indices of the parameters that have one.
Receipts = dict[int, Receipt]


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


class ParallelTrainStep(TrainStep):
    """Trains with `runtime.workers` processes of one thread each, this one included.

    The learner must be picklable, and its loss must depend only on its parameters and its examples.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.tasks = TASKS_PER_CORE * self.runtime.workers
        self._shards = self._balanced_shards()
        # One set for each part of the batch, and the last for their sums.
        self._buffers = [list(map(GradientBuffer.for_gradients, self.parameters))] * (
            self.tasks + 1
        )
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
        sizes, workers = examples.sizes, self.runtime.workers
        if (total := int(sizes.sum())) >= self.tasks * MIN_SPARE_PART_TOKENS:
            return examples.split(math.ceil(total / self.tasks))[::-1]
        # No core has a spare part to even out the times, so each gets the same mix of lengths.
        parts: list[list[int]] = [[] for _ in range(min(workers, -(-total // MIN_PART_TOKENS)))]
        totals = [0] * len(parts)
        for index in np.argsort(-sizes, kind="stable").tolist():
            parts[smallest := totals.index(min(totals))].append(index)
            totals[smallest] += int(sizes[index])
        return [examples.select(np.array(part)) for part in parts if part]

    def _update(self, inputs: StepInputs) -> tuple[Tensor, Tensor]:
        assert torch.get_num_threads() == 1, "call this within `running`"
        parts = [(number, part, inputs.step) for number, part in enumerate(inputs.micro_batches)]
        losses, written = zip(*self._map("_write_gradients", parts), strict=True)
        used = {index for receipts in written for index in receipts}
        shards = [
            [{i: receipts[i] for i in shard if i in receipts} for receipts in written]
            for shard in self._shards
            if used.intersection(shard)
        ]

        # An optimizer makes a parameter's state at its first update, which must then be shared.
        if makes_state := not used <= self._with_state:
            self._replica = None
        when, sums = (inputs.step, inputs.schedule), list[Receipts]()
        if self.settings.clip:
            norms, sums = map(
                list, zip(*self._map("_write_sums", [(s,) for s in shards]), strict=True)
            )
            self._map("_update_from_sums", [(each, *when, math.hypot(*norms)) for each in sums])
        else:
            norms = self._map("_sum_and_update", [(shard, *when) for shard in shards])
        if makes_state:
            self._with_state |= used
            self._share(written, sums)
        return torch.tensor(sum(losses)), torch.tensor(math.hypot(*norms))

    def _write_gradients(self, number: int, part: Any, step: int) -> tuple[float, Receipts]:
        """Put a part's gradients in its buffers, and return its loss."""
        loss, receipts = self.local_gradients(part, step, number), {}
        for index, parameter in enumerate(self.parameters):
            if parameter.grad is not None:
                receipts[index] = self._buffers[number][index].put(parameter.grad)
                parameter.grad = None
        return loss.item(), receipts

    def _summed(self, shard: Sequence[Receipts]) -> tuple[float, dict[int, Tensor]]:
        """Add up the parts' gradients of a shard. Return their norm, and the sums."""
        by_parameter: dict[int, list[Tensor]] = {}
        for buffers, receipts in zip(self._buffers, shard, strict=False):
            for index, receipt in receipts.items():
                by_parameter.setdefault(index, []).append(buffers[index].get(receipt))
        sums = {index: summed(gradients) for index, gradients in by_parameter.items()}
        return total_norm(list(sums.values())).item(), sums

    def _write_sums(self, shard: Sequence[Receipts]) -> tuple[float, Receipts]:
        norm, sums = self._summed(shard)
        return norm, {index: self._buffers[-1][index].put(total) for index, total in sums.items()}

    def _update_from_sums(self, sums: Receipts, step: int, schedule: Schedule, norm: float) -> None:
        gradients = {i: self._buffers[-1][i].get(receipt) for i, receipt in sums.items()}
        self._update_shard(gradients, step, schedule, norm)

    def _sum_and_update(self, shard: Sequence[Receipts], step: int, schedule: Schedule) -> float:
        norm, sums = self._summed(shard)
        self._update_shard(sums, step, schedule, norm)
        return norm

    def _update_shard(
        self, gradients: dict[int, Tensor], step: int, schedule: Schedule, norm: float
    ) -> None:
        """Optimizers skip the parameters without a gradient, which are all but the shard's."""
        for index, gradient in gradients.items():
            self.parameters[index].grad = gradient
        self.optimizer.step(step, schedule, torch.tensor(norm))
        for index in gradients:
            self.parameters[index].grad = None

    def _map(self, method: str, calls: Sequence[Any]) -> list[Any]:
        if self._replica:
            return POOL.map(self, self._replica, method, calls)
        return [getattr(self, method)(*arguments) for arguments in calls]

    def _share(self, written: Sequence[Receipts], sums: Sequence[Receipts]) -> None:
        """Make buffers that suit this step's gradients, and share them and all the state."""
        if not self._may_start_workers:
            return
        self._buffers = [
            [
                GradientBuffer.for_gradients(p, [each[i] for each in seen if i in each])
                for i, p in enumerate(self.parameters)
            ]
            for seen in [written] * self.tasks + [sums]
        ]
        states = (state for each in self.optimizer.optimizers for state in each.state.values())
        buffers = (t for part in self._buffers for each in part for t in (each.values, each.rows))
        tensors = [*self.parameters, *(t for state in states for t in state.values())]
        try:
            self._replica = Replica.of(self, [*tensors, *buffers])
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
        costs = [self._update_cost(parameter) for parameter in self.parameters]
        shards: list[list[int]] = [[] for _ in range(self.tasks)]
        for index in sorted(range(len(costs)), key=costs.__getitem__, reverse=True):
            min(shards, key=lambda shard: sum(costs[i] for i in shard)).append(index)
        return shards

    def _update_cost(self, parameter: Tensor) -> float:
        optimizer = self.optimizer.owners[parameter]
        if isinstance(optimizer, RowRmsprop):
            return min(len(parameter), ROW_WISE_COST) * parameter.shape[1]
        factor = MUON_COST * min(parameter.shape) if isinstance(optimizer, Muon) else 1
        return factor * parameter.numel()
