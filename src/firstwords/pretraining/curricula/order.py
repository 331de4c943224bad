"""The orders that read all the text once in each round."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.text.batches.inputs import Inputs, Ints
from firstwords.text.batches.sampler import EpochSampler, Phase, PhaseSampler
from firstwords.text.corpus.babylm import source_named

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
