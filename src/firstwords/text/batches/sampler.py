"""Which inputs each step trains on: a function of the seed and the step alone."""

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
    """Keeps the random numbers of different jobs apart."""

    WEIGHTS = 0
    ORDER = 1
    MASKING = 2
    DROPOUT = 3
    HELD_OUT = 4
    PACKING = 5
    RANKING = 6


@dataclass(frozen=True, kw_only=True)
class Budget:
    """Exactly one is set. A budget in words is never exceeded, beyond one input at the least."""

    steps: int | None = None
    words: int | None = None
    epochs: float | None = None

    def between(self, start: float, end: float) -> "Budget":
        """The part from one share of the budget to another."""
        if self.steps is not None:
            return Budget(steps=round(end * self.steps) - round(start * self.steps))
        if self.words is not None:
            return Budget(words=round(end * self.words) - round(start * self.words))
        return Budget(epochs=round((end - start) * (self.epochs or 0), 9))


@dataclass(frozen=True, kw_only=True)
class BatchSize:
    """Exactly one is set. Batches by tokens have that many on average, in whole inputs."""

    inputs: int | None = None
    tokens: int | None = None

    def for_longer_inputs(self, factor: float) -> "BatchSize":
        """As many tokens a step, when inputs grow by this factor."""
        return BatchSize(inputs=max(round(self.inputs / factor), 1)) if self.inputs else self


@dataclass(frozen=True)
class Phase:
    """A stretch of training with one length of input, from one share of the budget to another."""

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
        """The budget, unless that is in steps."""
        whole = int(self.inputs.words.sum(dtype=np.int64))
        return self.budget.words or int(round((self.budget.epochs or 0) * whole, 3))


class PhaseSampler(Protocol):
    """The batches of a part. Steps count from 0."""

    steps: int

    def batch(self, step: int) -> Batch: ...

    def words(self) -> int:
        """How many it will see."""


def _shuffled(order: NDArray[np.int32], rng: np.random.Generator) -> NDArray[np.int32]:
    rng.shuffle(order)
    return order


class EpochSampler:
    """Training goes in rounds. A round arranges some copies of the inputs and reads them once.

    With several copies, as in BabyBERTa, an input of n tokens appears in at most C(n, 2) of
    them. A budget that is too short for all the copies uses fewer, so as not to repeat some
    sentences while it leaves others unread.
    """

    def __init__(self, part: Phase, arrange: Arrange = _shuffled) -> None:
        inputs, budget, copies = part.inputs, part.budget, part.copies
        self.inputs, self._size, self._part, self._arrange = inputs, part.size, part, arrange
        self._loaded: tuple[int, NDArray[np.int32], Ints] | None = None
        lengths = np.minimum(inputs.text_lengths, 100)
        repeats = np.maximum(lengths * (lengths - 1) // 2, 1)
        for self._copies in range(1, copies + 1):
            self._repeats = np.minimum(repeats, self._copies)
            self._round_steps = self._count_round_steps()
            rounds = self._rounds(budget)
            if rounds <= 1:
                break

        whole_rounds = math.floor(rounds)
        self._last_cut: int | None = None
        if budget.steps is not None:
            self.steps = budget.steps
        elif rounds == whole_rounds:
            self.steps = whole_rounds * self._round_steps
        else:
            order, cuts = self._round(whole_rounds)
            words_left = round((rounds - whole_rounds) * self._round_total(inputs.words), 3)
            fitting = np.searchsorted(np.cumsum(inputs.words[order]), words_left, side="right")
            self._last_cut = max(int(fitting), whole_rounds == 0) or None
            last_steps = int(np.searchsorted(cuts, self._last_cut or 0))
            self.steps = whole_rounds * self._round_steps + last_steps

    @property
    def steps_a_pass(self) -> float:
        return self._round_steps / self._copies

    def batch(self, step: int) -> Batch:
        number, index = divmod(step, self._round_steps)
        order, cuts = self._round(number)
        end = self._last_cut if step == self.steps - 1 and self._last_cut else cuts[index + 1]
        return self.inputs.batch(order[cuts[index] : end])

    def words(self) -> int:
        if not self.steps:
            return 0
        number, index = divmod(self.steps - 1, self._round_steps)
        order, cuts = self._round(number)
        last = self.inputs.words[order[: self._last_cut or cuts[index + 1]]]
        return number * self._round_total(self.inputs.words) + int(last.sum(dtype=np.int64))

    def _round_total(self, per_input: NDArray[np.int32]) -> int:
        return int(np.dot(per_input.astype(np.int64), self._repeats))

    def _count_round_steps(self) -> int:
        if self._size.inputs:
            return math.ceil(self._repeats.sum() / self._size.inputs)
        tokens = self._round_total(self.inputs.text_lengths + self.inputs.frame_length)
        return min(math.ceil(tokens / (self._size.tokens or 1)), int(self._repeats.sum()))

    def _rounds(self, budget: Budget) -> float:
        if budget.steps is not None:
            return budget.steps / self._round_steps
        if budget.words is not None:
            return budget.words / max(self._round_total(self.inputs.words), 1)
        return (budget.epochs or 0) / self._copies

    def _round(self, number: int) -> tuple[NDArray[np.int32], Ints]:
        """The round's order of inputs, and where its batches begin and end."""
        if self._loaded is None or self._loaded[0] != number:
            self._loaded = None  # so that two orders are never in memory at once
            order = np.repeat(np.arange(len(self.inputs), dtype=np.int32), self._repeats)
            entropy = [self._part.seed, RngStream.ORDER, number, self._part.number]
            order = self._arrange(order, np.random.default_rng(entropy))
            self._loaded = (number, order, self._cuts(order))
        return self._loaded[1:]

    def _cuts(self, order: NDArray[np.int32]) -> Ints:
        steps = np.arange(self._round_steps + 1)
        if self._size.inputs:
            return np.minimum(steps * self._size.inputs, len(order))
        ends = np.cumsum((self.inputs.text_lengths + self.inputs.frame_length)[order])
        cuts = np.searchsorted(ends, np.linspace(0, ends[-1], len(steps)), side="right")
        # An input longer than a batch would leave its neighbours empty: give each step one.
        spare = np.minimum(np.maximum.accumulate(cuts - steps), len(order) - self._round_steps)
        return spare + steps


class BatchSampler:
    """Phases, one after another, each with its own length of input. `inputs` are the first's."""

    def __init__(self, inputs: Inputs, phases: Sequence[PhaseSampler]) -> None:
        self.inputs, self.phases = inputs, phases
        self.steps = sum(phase.steps for phase in phases)

    def sample(self) -> Batch:
        return self.inputs.sample()

    def words(self) -> int:
        return sum(phase.words() for phase in self.phases)

    @property
    def is_open_ended(self) -> bool:
        """Whether it has a batch for any step, however many were planned."""
        return len(self.phases) == 1 and isinstance(self.phases[0], EpochSampler)

    def batch(self, step: int) -> Batch:
        for phase in self.phases:
            if step < phase.steps or self.is_open_ended:
                return phase.batch(step)
            step -= phase.steps
        raise IndexError("the plan has no such step")
