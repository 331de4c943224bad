"""CLIMB's data curricula: batches come from the easiest inputs, and ever more are admitted."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.core.settings import PositiveShare
from firstwords.text.batches.inputs import Batch, Inputs, Ints
from firstwords.text.batches.sampler import Phase, PhaseSampler, RngStream

from .order import Order, source_ranks
from .pacing import Paced


@dataclass(frozen=True, kw_only=True)
class EasiestFirst(Paced, Order):
    takes_length_schedule = True

    @abstractmethod
    def difficulty(self, inputs: Inputs) -> NDArray[Any]:
        """A number for each input. `inputs.batches()` gives their tokens, in order."""

    def phase(self, part: Phase) -> PhaseSampler:
        return PacedSampler(part, self, self.difficulty(part.inputs))


@dataclass(frozen=True, kw_only=True)
class BySource(EasiestFirst):
    sources: tuple[str, ...] = ()

    def difficulty(self, inputs: Inputs) -> NDArray[Any]:
        if len(inputs.store.corpus.source_names) < 2:
            raise InputError("A curriculum by source needs two or more sources. Give more paths.")
        return source_ranks(inputs, self.sources)


@dataclass(frozen=True, kw_only=True)
class ByUnigramPerplexity(EasiestFirst):
    def difficulty(self, inputs: Inputs) -> NDArray[Any]:
        return unigram_perplexity(inputs)


@dataclass(frozen=True, kw_only=True)
class ByOwnPerplexity(EasiestFirst):
    """The model scores every input afresh, each time that `refresh_share` of the steps has passed.

    If `exact`, by its scoring method, which takes a masked model a pass for each token.
    Otherwise by its loss under its own objective, in one pass.
    """

    takes_length_schedule = False

    initial: Literal["unigram", "constant"] = "unigram"
    refresh_share: PositiveShare = 0.0625
    exact: bool = False

    def difficulty(self, inputs: Inputs) -> NDArray[Any]:
        return unigram_perplexity(inputs) if self.initial == "unigram" else np.zeros(len(inputs))

    def phase(self, part: Phase) -> PhaseSampler:
        return PacedSampler(part, self, self.difficulty(part.inputs), is_reranked=True)


def unigram_perplexity(inputs: Inputs) -> NDArray[np.float64]:
    """Under the unsmoothed frequencies of the inputs' own tokens."""
    counts = np.zeros(inputs.store.tokenizer.size)
    for batch in inputs.batches():
        counts += np.bincount(batch.ids[batch.is_text], minlength=len(counts))
    surprisals = np.log(counts.sum() / np.maximum(counts, 1))
    totals = [np.bincount(b.owners, surprisals[b.ids] * b.is_text) for b in inputs.batches()]
    return np.exp(np.concatenate(totals) / inputs.text_lengths)


class PacedSampler:
    """Each batch is drawn afresh, without replacement, from the inputs that are open by then.

    Easy inputs may hold more words than others, or fewer. So a budget in words or epochs is
    played through beforehand, which gives the steps, and the words that each may have.
    """

    def __init__(
        self, part: Phase, pacing: Paced, difficulty: NDArray[Any], is_reranked: bool = False
    ) -> None:
        self.inputs, self._part, self._pacing = part.inputs, part, pacing
        self._is_reranked = is_reranked
        self._sizes = self.inputs.text_lengths + self.inputs.frame_length
        self._most = part.size.inputs or math.ceil((part.size.tokens or 1) / self._sizes.min())
        self.rank(difficulty)
        self._seen = [0]
        if part.budget.steps is None:
            self._play_through()
        self.steps = len(self._seen) - 1 if part.budget.steps is None else part.budget.steps

    def rank(self, difficulty: NDArray[Any]) -> None:
        difficulty = np.asarray(difficulty)
        if difficulty.shape != (len(self.inputs),) or np.isnan(difficulty).any():
            raise InputError(f"A difficulty must be {len(self.inputs):,} numbers, one an input.")
        self._easiest_first = np.argsort(difficulty, kind="stable")
        self._rising = difficulty[self._easiest_first]

    def batch(self, step: int) -> Batch:
        return self.inputs.batch(self._chosen(step))

    def words(self) -> int:
        """At the most, where the ranking will change."""
        if self._part.budget.steps is None:
            return self._seen[-1]
        if not self._is_reranked:
            return sum(int(self.inputs.words[self._chosen(n)].sum()) for n in range(self.steps))
        densest = (self.inputs.words / self._sizes).max() * (self._part.size.tokens or math.inf)
        longest = int(self.inputs.words.max())
        return self.steps * int(min(self._most * longest, densest + longest))

    def _play_through(self) -> None:
        budget = self._part.words
        while left := budget - self._seen[-1]:
            drawn = self._drawn(len(self._seen) - 1, self._seen[-1] / budget)
            totals = np.cumsum(self.inputs.words[drawn])
            fitting = max(int(np.searchsorted(totals, left, side="right")), len(self._seen) == 1)
            if fitting:
                self._seen.append(self._seen[-1] + max(int(totals[fitting - 1]), 1))
            if fitting < len(drawn) or self._seen[-1] >= budget:
                return

    def _chosen(self, step: int) -> Ints:
        if self._part.budget.steps is not None:
            return self._drawn(step, step / self.steps)
        drawn = self._drawn(step, self._seen[step] / self._part.words)
        allowed = self._seen[step + 1] - self._seen[step]
        count = np.searchsorted(np.cumsum(self.inputs.words[drawn]), allowed, side="right")
        return drawn[:count] if count else drawn[[self.inputs.words[drawn].argmin()]]

    def _drawn(self, step: int, done: float) -> Ints:
        part = self._part
        share = self._pacing.share(part.start + (part.end - part.start) * done)
        hardest = self._rising[max(math.ceil(round(share * len(self._rising), 6)), 1) - 1]
        admitted = int(np.searchsorted(self._rising, hardest, side="right"))
        rng = np.random.default_rng([part.seed, RngStream.ORDER, step, part.number])
        drawn = self._easiest_first[rng.choice(admitted, min(self._most, admitted), replace=False)]
        if not part.size.tokens:
            return drawn
        middles = np.cumsum(self._sizes[drawn]) - self._sizes[drawn] / 2
        return drawn[: max(int(np.searchsorted(middles, part.size.tokens)), 1)]
