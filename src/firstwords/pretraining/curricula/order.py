"""The data orders that read all the text once in each epoch."""

from abc import ABC, abstractmethod
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.text.batches.inputs import Batch, Inputs, Ints, JoinedInputs, greedy_pack
from firstwords.text.batches.sampler import Budget, EpochSampler, Phase, PhaseSampler, RngStream
from firstwords.text.corpus.cleaning import canonical_source_name

# The numbers of the Contextualizer's clean epochs. The mixed ones count from 0.
BEFORE, AFTER = -1, -2
# Each of them is packed once before training, to count its steps.
MAX_PACKED_EPOCHS = 10_000

_BABYLM_RANKINGS = {
    "speech-first": "childes,bnc_spoken+switchboard,open_subtitles+qed,cbt+children_stories,"
    "simple_wikipedia,wikipedia+gutenberg",
    "written-first": "cbt+children_stories,simple_wikipedia,wikipedia+gutenberg,open_subtitles,"
    "bnc_spoken+switchboard,qed+childes",
}


@dataclass(frozen=True, kw_only=True)
class Order(ABC):
    """A data order, which decides each step's inputs: a recipe's `curriculum.order` section.

    Attributes:
        takes_length_schedule: Whether it can carry on when `data.length_schedule` changes the
            inputs' length, instead of starting again.
        is_sequential: Whether a budget of under one epoch leaves the same part of the corpus
            unread for every seed.
    """

    takes_length_schedule: ClassVar[bool] = False
    is_sequential: ClassVar[bool] = False

    @property
    def joined_unit(self) -> Literal["line", "sentence"] | None:
        """The unit of text that it packs into inputs from all over the corpus, if it does so."""
        return None

    @abstractmethod
    def phase(self, part: Phase) -> PhaseSampler:
        """Return the batch sampler for a stretch of training with one input length.

        Args:
            part: The stretch's inputs, budget, batch size and seed.

        Returns:
            An object with a number of `steps`, a `batch(step)` that depends only on the seed and
            the step, and the total `words()` of those batches.
        """


@dataclass(frozen=True, kw_only=True)
class Shuffled(Order):
    """Reshuffles the inputs in each epoch. This is the default."""

    takes_length_schedule = True

    def phase(self, part: Phase) -> EpochSampler:
        return EpochSampler(part)


@dataclass(frozen=True, kw_only=True)
class AsGiven(Order):
    """Keeps the corpus's order. On transcripts sorted by age, this is BabyBERTa's age order."""

    is_sequential = True

    def phase(self, part: Phase) -> EpochSampler:
        return EpochSampler(part, lambda order, _: order)


@dataclass(frozen=True, kw_only=True)
class Reversed(AsGiven):
    """Reads the corpus from its last input to its first."""

    def phase(self, part: Phase) -> EpochSampler:
        return EpochSampler(part, lambda order, _: order[::-1])


@dataclass(frozen=True, kw_only=True)
class SourceBySource(Order):
    """Reads the `sources` one after another, each shuffled within itself."""

    is_sequential = True

    sources: tuple[str, ...] = ()

    def phase(self, part: Phase) -> PhaseSampler:
        ranks = source_ranks(part.inputs, self.sources)

        def arrange(order: NDArray[np.int32], rng: np.random.Generator) -> NDArray[np.int32]:
            rng.shuffle(order)
            return order[np.argsort(ranks[order], kind="stable")]

        return EpochSampler(part, arrange)


def source_ranks(inputs: Inputs, listed: Sequence[str]) -> Ints:
    """Return the rank of each input's source in `listed`, where `a+b` gives two sources one rank.

    An empty list stands for the corpus's own order. `speech-first` and `written-first` are CLIMB's
    rankings of BabyLM's sources.
    """
    names = inputs.store.corpus.source_names
    if not listed:
        return inputs.sources.astype(np.int64)
    keys = names
    if len(listed) == 1 and listed[0] in _BABYLM_RANKINGS:
        listed, keys = (
            _BABYLM_RANKINGS[listed[0]].split(","),
            list(map(canonical_source_name, names)),
        )
    ranks = {name: rank for rank, entry in enumerate(listed) for name in entry.split("+")}
    if unranked := [name for name, key in zip(names, keys, strict=True) if key not in ranks]:
        raise InputError(
            f"curriculum.order.sources does not rank {', '.join(unranked[:10])}. List all the "
            f"sources, easiest first: {','.join(names[:10])}."
        )
    return np.array([ranks[key] for key in keys])[inputs.sources]


@dataclass(frozen=True, kw_only=True)
class Contextualizer(Order):
    """Shuffles the lines or sentences of all sources together, then packs them into inputs.

    This is the Contextualizer of Xiao et al. (2023), as reconstructed from a summary of it. Without
    `repack`, inputs are packed once and only reordered, which is the control. `clean_before` and
    `clean_after` each add an epoch in the corpus's order, with the `sources` one after another.
    """

    unit: Literal["line", "sentence"] = "line"
    repack: bool = True
    clean_before: bool = False
    clean_after: bool = False
    sources: tuple[str, ...] = ()

    @property
    def joined_unit(self) -> Literal["line", "sentence"]:
        return self.unit

    def phase(self, part: Phase) -> PhaseSampler:
        return ContextualizerSampler(self, part)


class ContextualizerSampler:
    """The Contextualizer's batches. Only one epoch's packing is in memory at a time."""

    def __init__(self, settings: Contextualizer, phase: Phase) -> None:
        self._settings, self._phase = settings, phase
        self._ranks = source_ranks(phase.inputs, settings.sources)
        self._epoch = lru_cache(1)(self._make_epoch)
        self._epochs: list[tuple[int, Budget]] = []
        self._first_steps: list[int] = []
        self.steps = self._words = 0
        if phase.budget.steps != 0:
            self._plan_epochs()

    def batch(self, step: int) -> Batch:
        index = bisect_right(self._first_steps, step) - 1
        return self._epoch(*self._epochs[index]).batch(step - self._first_steps[index])

    def words(self) -> int:
        return self._words

    def _plan_epochs(self) -> None:
        """Spend the budget, in steps or words, on the clean epochs and then on mixed ones."""
        settings, whole, steps = self._settings, Budget(epochs=1), self._phase.budget.steps
        left = steps or self._phase.words
        if clean_epochs := settings.clean_before + settings.clean_after:
            clean = self._epoch(BEFORE, whole)
            left -= clean_epochs * (clean.steps if steps else clean.words())
            if left <= 0:
                raise InputError(
                    "The Contextualizer's clean epochs take the whole budget. Give more than "
                    f"--epochs {clean_epochs}, or leave them out."
                )
        if settings.clean_before:
            self._add(BEFORE, whole)
        number = 0
        while left > 0:
            full = self._epoch(number, whole)
            size = full.steps if steps else full.words()
            if left > MAX_PACKED_EPOCHS * size:
                raise InputError(
                    f"The Contextualizer plans at most {MAX_PACKED_EPOCHS:,} epochs, and this "
                    "budget has more. Give a smaller one."
                )
            rest = Budget(steps=left) if steps else Budget(words=left)
            # A last few words might not hold even one input.
            if size <= left or not number or steps or left >= self._phase.max_length:
                self._add(number, whole if size <= left else rest)
            left, number = left - size, number + 1
        if settings.clean_after:
            self._add(AFTER, whole)

    def _add(self, number: int, budget: Budget) -> None:
        epoch = self._epoch(number, budget)
        self._epochs.append((number, budget))
        self._first_steps.append(self.steps)
        self.steps += epoch.steps
        self._words += epoch.words()

    def _make_epoch(self, number: int, budget: Budget) -> EpochSampler:
        phase = replace(self._phase, budget=budget, copies=1)
        if number in (BEFORE, AFTER):
            order = np.lexsort((phase.inputs.sources, self._ranks))
            breaks = np.flatnonzero(np.diff(phase.inputs.sources[order], prepend=-1))
            return AsGiven().phase(replace(phase, inputs=self._pack(order, breaks)))
        entropy = [phase.seed, RngStream.PACKING, number if self._settings.repack else 0]
        order = np.random.default_rng(entropy).permutation(len(phase.inputs))
        inputs = self._pack(order, breaks=np.zeros(1, int))
        return EpochSampler(replace(phase, inputs=inputs, number=number))

    def _pack(self, order: Ints, breaks: Ints) -> JoinedInputs:
        """Pack the units in this order. Each index in `breaks` starts a new input."""
        units = self._phase.inputs
        lengths, room = units.text_lengths[order], self._phase.max_length - units.frame_length
        ends = np.cumsum(lengths, dtype=np.int64)
        return JoinedInputs.of(units, order, greedy_pack(ends - lengths, ends, breaks, room))
