"""The data orders that read all the text once in each epoch."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.text.batches.inputs import Batch, Inputs, Ints, JoinedInputs, greedy_pack
from firstwords.text.batches.sampler import Budget, EpochSampler, Phase, PhaseSampler, RngStream
from firstwords.text.corpus.babylm import source_named

# The numbers of the clean rounds. Mixed ones count from 0.
BEFORE, AFTER = -1, -2

_BABYLM_RANKS = {
    "speech-first": [
        "childes",
        "bnc_spoken switchboard",
        "open_subtitles qed",
        "cbt children_stories",
        "simple_wikipedia",
        "wikipedia gutenberg",
    ],
    "written-first": [
        "cbt children_stories",
        "simple_wikipedia",
        "wikipedia gutenberg",
        "open_subtitles",
        "bnc_spoken switchboard",
        "qed childes",
    ],
}


@dataclass(frozen=True, kw_only=True)
class Order(ABC):
    """A recipe's `curriculum.order` section."""

    # Whether it can go on where it stands when inputs get longer.
    takes_length_schedule: ClassVar[bool] = False
    # Whether a budget of under one pass leaves the same part of the corpus unread for every seed.
    is_sequential: ClassVar[bool] = False

    @property
    def joined_unit(self) -> Literal["line", "sentence"] | None:
        """If it fills inputs with text from all over the corpus, the unit of that text."""
        return None

    @abstractmethod
    def phase(self, part: Phase) -> PhaseSampler: ...


@dataclass(frozen=True, kw_only=True)
class Shuffled(Order):
    takes_length_schedule = True

    def phase(self, part: Phase) -> EpochSampler:
        return EpochSampler(part)


@dataclass(frozen=True, kw_only=True)
class AsGiven(Order):
    """On transcripts in the order of age, this is BabyBERTa's age order."""

    is_sequential = True

    def phase(self, part: Phase) -> PhaseSampler:
        return EpochSampler(part, lambda order, _: order)


@dataclass(frozen=True, kw_only=True)
class Reversed(AsGiven):
    def phase(self, part: Phase) -> PhaseSampler:
        return EpochSampler(part, lambda order, _: order[::-1])


@dataclass(frozen=True, kw_only=True)
class SourceBySource(Order):
    """Each source is shuffled within itself."""

    is_sequential = True

    sources: tuple[str, ...] = ()

    def phase(self, part: Phase) -> PhaseSampler:
        ranks = source_ranks(part.inputs, self.sources)

        def arrange(order: NDArray[np.int32], rng: np.random.Generator) -> NDArray[np.int32]:
            rng.shuffle(order)
            return order[np.argsort(ranks[order], kind="stable")]

        return EpochSampler(part, arrange)


def source_ranks(inputs: Inputs, listed: Sequence[str]) -> Ints:
    """For each input, its source's place in the list, where `a+b` share one.

    An empty list stands for the corpus's own order. `speech-first` and `written-first` are CLIMB's
    rankings of BabyLM's sources.
    """
    names = inputs.store.corpus.source_names
    if not listed:
        return inputs.sources.astype(np.int64)
    groups, keys = [entry.split("+") for entry in listed], names
    if len(listed) == 1 and listed[0] in _BABYLM_RANKS:
        groups = [entry.split() for entry in _BABYLM_RANKS[listed[0]]]
        keys = list(map(source_named, names))
    ranks = {name: rank for rank, group in enumerate(groups) for name in group}
    if unranked := [name for name, key in zip(names, keys, strict=True) if key not in ranks]:
        raise InputError(
            f"curriculum.order.sources does not rank {', '.join(unranked[:10])}. List all the "
            f"sources, easiest first: {','.join(names[:10])}."
        )
    return np.array([ranks[key] for key in keys])[inputs.sources]


@dataclass(frozen=True, kw_only=True)
class Contextualizer(Order):
    """Each round shuffles the units of all sources together, and fills inputs with them.

    Without `repack`, inputs are filled once and only reordered, which is the control. A clean
    round keeps the corpus's order, and takes the `sources` one after another.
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
        return Rounds(self, part)


class Rounds:
    """Only the round at hand is in memory. The clean ones come out of the budget."""

    def __init__(self, settings: Contextualizer, part: Phase) -> None:
        self._settings, self._part = settings, part
        self._ranks = source_ranks(part.inputs, settings.sources)
        self._round = lru_cache(1)(self._make_round)
        self._rounds: list[tuple[int, Budget]] = []
        self._ends: list[int] = []
        self._words = 0
        self._lay_out()
        self.steps = self._ends[-1] if self._ends else 0

    def batch(self, step: int) -> Batch:
        index = int(np.searchsorted(self._ends, step, side="right"))
        return self._round(*self._rounds[index]).batch(step - (index and self._ends[index - 1]))

    def words(self) -> int:
        return self._words

    def _lay_out(self) -> None:
        settings, whole, words = self._settings, Budget(epochs=1), self._part.words
        if (steps := self._part.budget.steps) == 0:
            return
        clean_rounds = settings.clean_before + settings.clean_after
        clean = self._round(BEFORE, whole) if clean_rounds else None
        left = words if steps is None else steps
        left -= clean_rounds * (clean.words() if steps is None else clean.steps) if clean else 0
        if clean and left <= 0:
            raise InputError(
                "The Contextualizer's clean rounds take the whole budget. Give more than "
                f"--epochs {clean_rounds}, or leave them out."
            )
        if settings.clean_before:
            self._add(BEFORE, whole)
        number = 0
        while left > 0:
            full = self._round(number, whole)
            size = full.words() if steps is None else full.steps
            rest = Budget(words=left) if steps is None else Budget(steps=left)
            # A last few words might not hold even one input.
            if size <= left or not number or steps or left >= self._part.max_length:
                self._add(number, whole if size <= left else rest)
            left, number = left - size, number + 1
        if settings.clean_after:
            self._add(AFTER, whole)

    def _add(self, number: int, budget: Budget) -> None:
        phase = self._round(number, budget)
        self._rounds.append((number, budget))
        self._ends.append(phase.steps + sum(self._ends[-1:]))
        self._words += phase.words()

    def _make_round(self, number: int, budget: Budget) -> EpochSampler:
        part, is_clean = replace(self._part, budget=budget, copies=1), number < 0
        if is_clean:
            order = np.lexsort((part.inputs.sources, self._ranks))
            apart = np.flatnonzero(np.diff(part.inputs.sources[order], prepend=-1))
            return EpochSampler(
                replace(part, inputs=self._filled(order, apart)), lambda order, _: order
            )
        entropy = [part.seed, RngStream.PACKING, number * self._settings.repack]
        order = np.random.default_rng(entropy).permutation(len(part.inputs))
        return EpochSampler(
            replace(part, inputs=self._filled(order, np.zeros(1, int)), number=number)
        )

    def _filled(self, order: Ints, apart: Ints) -> JoinedInputs:
        """The units at the places in `apart` start an input, even if the last one has room."""
        units = self._part.inputs
        lengths, room = units.text_lengths[order], self._part.max_length - units.frame_length
        ends = np.cumsum(lengths, dtype=np.int64)
        return JoinedInputs.of(units, order, greedy_pack(ends - lengths, ends, apart, room))
