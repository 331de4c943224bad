"""CLIMB's data curricula (Diehl Martinez et al., 2023): training starts on the easiest inputs."""

import math
from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from firstwords.core.console import progress
from firstwords.core.errors import InputError
from firstwords.core.settings import PositiveShare
from firstwords.evaluation.scoring.batched import BatchedScorer
from firstwords.evaluation.scoring.methods import METHODS, LogprobRequest
from firstwords.evaluation.scoring.windows import Window
from firstwords.models.examples import bucket_by_length
from firstwords.models.language_model import LanguageModel
from firstwords.pretraining.objectives.objective import Objective
from firstwords.text.batches.inputs import Batch, Inputs, Ints
from firstwords.text.batches.sampler import Phase, PhaseSampler, RngStream
from firstwords.training.device import CHUNK_SIZES

from .order import Order, source_ranks
from .pacing import Paced

TOKENS_AT_ONCE, LOGIT_ROWS = 8192, 256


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


class Reranker(nn.Module):
    """A module, so that checkpoints hold the latest ranking."""

    def __init__(
        self,
        settings: ByOwnPerplexity,
        phase: PacedSampler,
        objective: Objective,
        model: LanguageModel,
    ) -> None:
        super().__init__()
        self.settings, self.phase, self.objective, self.model = settings, phase, objective, model
        self._log_perplexity = np.zeros(0, np.float32)

    def is_due(self, steps_done: int) -> bool:
        """Not once every input is open, when the ranking no longer matters."""
        every = max(round(self.settings.refresh_share * self.phase.steps), 1)
        return steps_done % every == 0 and steps_done < self.settings.end * self.phase.steps

    def refresh(self) -> None:
        inputs, parts, done = self.phase.inputs, [], 0
        with progress("Ranking the inputs", len(inputs)) as advance:
            for batch in inputs.batches(TOKENS_AT_ONCE):
                parts.append(self._exact(batch) if self.settings.exact else self._estimate(batch))
                advance(done := done + len(batch.lengths), "")
        values = np.concatenate(parts).astype(np.float32)
        # An input in which nothing was masked counts as a middling one.
        known = values[~np.isnan(values)]
        middle = float(np.median(known)) if len(known) else 0.0
        self.set_extra_state(torch.from_numpy(np.nan_to_num(values, nan=middle)))

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self._log_perplexity)

    def set_extra_state(self, state: Tensor) -> None:
        self._log_perplexity = state.numpy().copy()
        if len(state):
            self.phase.rank(self._log_perplexity)

    def _exact(self, batch: Batch) -> NDArray[np.float64]:
        method = self.model.methods[0]
        questions = list(self._questions(batch, method))
        answers = BatchedScorer(self.model, method == "causal").logprobs(questions)[:, 0]
        return -np.bincount(batch.owners[batch.is_text], answers) / batch.text_lengths

    def _questions(self, batch: Batch, method: str) -> Iterator[LogprobRequest]:
        tokenizer = self.model.tokenizer
        ask, before = METHODS[method].asker(tokenizer, False), len(tokenizer.frame[0])
        cuts = np.cumsum(batch.lengths)[:-1]
        for ids, count in zip(np.split(batch.ids, cuts), batch.text_lengths, strict=True):
            text = range(before, before + count)
            yield from ask(Window(tuple(ids.tolist()), range(len(ids)), text, text, -before, True))

    @torch.no_grad()
    def _estimate(self, batch: Batch) -> NDArray[np.float64]:
        backbone = self.model.backbone.eval()
        rng = np.random.default_rng([RngStream.RANKING, int(batch.places[0])])
        examples = self.objective.examples(batch, self.model, rng, 1.0)
        means = np.full(len(examples), np.nan)
        size = CHUNK_SIZES[backbone.device.type].micro_batch_tokens
        for chosen in bucket_by_length(examples.sizes, size):
            part = examples.select(chosen)
            if not part.target_count:
                continue
            at = np.flatnonzero(part.weights)
            targets = torch.from_numpy(part.targets[at]).to(backbone.device).split(LOGIT_ROWS)
            losses = [
                F.cross_entropy(backbone.logits(states), wanted, reduction="none")
                for states, wanted in zip(
                    backbone.at_targets(part).split(LOGIT_ROWS), targets, strict=True
                )
            ]
            owners = np.repeat(np.arange(len(part)), part.lengths)[at]
            counts = np.bincount(owners, minlength=len(part))
            totals = np.bincount(owners, torch.cat(losses).cpu().numpy(), len(part))
            means[chosen[counts > 0]] = totals[counts > 0] / counts[counts > 0]
        return means
