"""Chooses the inputs of each training step, as a function of the seed and the step alone."""

import math
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from enum import IntEnum
from functools import cached_property
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from .inputs import Batch, Inputs, Ints

Arrange = Callable[[NDArray[np.int32], np.random.Generator], NDArray[np.int32]]


class RngStream(IntEnum):
    """Identifiers that are mixed into the seed, so that each use has its own random stream."""

    WEIGHTS = 0
    ORDER = 1
    MASKING = 2
    DROPOUT = 3
    HELD_OUT = 4
    PACKING = 5
    RANKING = 6


@dataclass(frozen=True, kw_only=True)
class Budget:
    """The length of training, in exactly one of three units.

    A budget in words is never exceeded, except that at least one input is always trained on.
    """

    steps: int | None = None
    words: int | None = None
    epochs: float | None = None

    def between(self, start: float, end: float) -> "Budget":
        """Return the part of the budget between two fractions of it."""
        if self.steps is not None:
            return Budget(steps=round(end * self.steps) - round(start * self.steps))
        if self.words is not None:
            return Budget(words=round(end * self.words) - round(start * self.words))
        return Budget(epochs=round((end - start) * (self.epochs or 0), 9))


@dataclass(frozen=True, kw_only=True)
class BatchSize:
    """The batch size, in either inputs or tokens. Tokens are an average, as inputs stay whole."""

    inputs: int | None = None
    tokens: int | None = None

    def for_longer_inputs(self, factor: float) -> "BatchSize":
        """Return the size that keeps the tokens per step when inputs grow by this factor."""
        return BatchSize(inputs=max(round(self.inputs / factor), 1)) if self.inputs else self


@dataclass(frozen=True)
class Phase:
    """A part of training with one maximum input length.

    `number` is its index among the phases, and `start` and `end` are fractions of the whole budget.
    """

    inputs: Inputs
    budget: Budget
    size: BatchSize
    _: KW_ONLY
    max_length: int
    seed: int
    copies: int = 1
    number: int = 0
    start: float = 0.0
    end: float = 1.0

    @cached_property
    def words(self) -> int:
        """The budget in words, or 0 if it is given in steps."""
        whole = int(self.inputs.words.sum(dtype=np.int64))
        return self.budget.words or int(round((self.budget.epochs or 0) * whole, 3))


class PhaseSampler(Protocol):
    """The batch sampler of one phase. Steps count from 0."""

    steps: int

    def batch(self, step: int) -> Batch: ...

    def words(self) -> int:
        """Return the total number of words in the phase's batches."""


def _shuffled(order: NDArray[np.int32], rng: np.random.Generator) -> NDArray[np.int32]:
    rng.shuffle(order)
    return order


class EpochSampler:
    """Samples without replacement. Each epoch orders the inputs with `arrange` and reads them.

    With several copies, as in BabyBERTa (Huebner et al., 2021), one epoch here holds all the
    copies, and an input of n tokens has at most C(n, 2) of them. A budget that is too short for all
    the copies uses fewer, so that no sentence is repeated while another is still unread.
    """

    def __init__(self, phase: Phase, arrange: Arrange = _shuffled) -> None:
        inputs, budget = phase.inputs, phase.budget
        self.inputs, self._size, self._phase, self._arrange = inputs, phase.size, phase, arrange
        self._cached_epoch: tuple[int, NDArray[np.int32], Ints] | None = None
        lengths = np.minimum(inputs.text_lengths, 100)
        repeats = np.maximum(lengths * (lengths - 1) // 2, 1)
        for copies in range(1, phase.copies + 1):
            self._copies, self._repeats = copies, np.minimum(repeats, copies)
            self._epoch_steps = self._count_epoch_steps()
            epochs = self._epochs(budget)
            if epochs <= 1:
                break

        whole_epochs = math.floor(epochs)
        self._last_cut: int | None = None
        if budget.steps is not None:
            self.steps = budget.steps
        elif epochs == whole_epochs:
            self.steps = whole_epochs * self._epoch_steps
        else:
            order, cuts = self._epoch(whole_epochs)
            words_left = round((epochs - whole_epochs) * self._epoch_total(inputs.words), 3)
            fitting = np.searchsorted(np.cumsum(inputs.words[order]), words_left, side="right")
            self._last_cut = max(int(fitting), whole_epochs == 0) or None
            last_steps = int(np.searchsorted(cuts, self._last_cut or 0))
            self.steps = whole_epochs * self._epoch_steps + last_steps

    @property
    def steps_per_pass(self) -> float:
        """The number of steps for one pass over a single copy of the inputs."""
        return self._epoch_steps / self._copies

    def batch(self, step: int) -> Batch:
        number, index = divmod(step, self._epoch_steps)
        order, cuts = self._epoch(number)
        end = self._last_cut if step == self.steps - 1 and self._last_cut else cuts[index + 1]
        return self.inputs.batch(order[cuts[index] : end])

    def words(self) -> int:
        if not self.steps:
            return 0
        number, index = divmod(self.steps - 1, self._epoch_steps)
        order, cuts = self._epoch(number)
        last = self.inputs.words[order[: self._last_cut or cuts[index + 1]]]
        return number * self._epoch_total(self.inputs.words) + int(last.sum(dtype=np.int64))

    def _epoch_total(self, per_input: NDArray[np.int32]) -> int:
        """Sum a per-input quantity over one epoch, counting every copy."""
        return int(np.dot(per_input.astype(np.int64), self._repeats))

    def _count_epoch_steps(self) -> int:
        if self._size.inputs:
            return math.ceil(self._repeats.sum() / self._size.inputs)
        tokens = self._epoch_total(self.inputs.text_lengths + self.inputs.frame_length)
        return min(math.ceil(tokens / (self._size.tokens or 1)), int(self._repeats.sum()))

    def _epochs(self, budget: Budget) -> float:
        """Return the number of epochs in the budget, which may be fractional."""
        if budget.steps is not None:
            return budget.steps / self._epoch_steps
        if budget.words is not None:
            return budget.words / max(self._epoch_total(self.inputs.words), 1)
        return (budget.epochs or 0) / self._copies

    def _epoch(self, number: int) -> tuple[NDArray[np.int32], Ints]:
        """Return an epoch's order of inputs, and the offsets of its batches in that order."""
        if self._cached_epoch is None or self._cached_epoch[0] != number:
            self._cached_epoch = None  # so that two orders are never in memory at once
            order = np.repeat(np.arange(len(self.inputs), dtype=np.int32), self._repeats)
            entropy = [self._phase.seed, RngStream.ORDER, number, self._phase.number]
            order = self._arrange(order, np.random.default_rng(entropy))
            self._cached_epoch = (number, order, self._cuts(order))
        return self._cached_epoch[1:]

    def _cuts(self, order: NDArray[np.int32]) -> Ints:
        """Return the batch offsets. Each batch gets an input, even beside one that is too long."""
        steps = np.arange(self._epoch_steps + 1)
        if self._size.inputs:
            return np.minimum(steps * self._size.inputs, len(order))
        ends = np.cumsum((self.inputs.text_lengths + self.inputs.frame_length)[order])
        cuts = np.searchsorted(ends, np.linspace(0, ends[-1], len(steps)), side="right")
        spare = np.minimum(np.maximum.accumulate(cuts - steps), len(order) - self._epoch_steps)
        return spare + steps


class BatchSampler:
    """The batch sampler of a run, which chains its phases. `inputs` are the first phase's."""

    def __init__(self, inputs: Inputs, phases: Sequence[PhaseSampler]) -> None:
        self.inputs, self.phases = inputs, phases
        self.steps = sum(phase.steps for phase in phases)

    def sample(self) -> Batch:
        return self.inputs.sample()

    def words(self) -> int:
        return sum(phase.words() for phase in self.phases)

    @property
    def is_open_ended(self) -> bool:
        """Whether there is a batch for every step, even past the planned number."""
        return len(self.phases) == 1 and isinstance(self.phases[0], EpochSampler)

    def batch(self, step: int) -> Batch:
        for phase in self.phases:
            if step < phase.steps or self.is_open_ended:
                return phase.batch(step)
            step -= phase.steps
        raise IndexError("the step is past the end of the last phase")
