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
from firstwords.core.settings import PositiveProportion
from firstwords.evaluation.scoring.batched import BatchedScorer
from firstwords.evaluation.scoring.methods import METHODS, LogprobRequest
from firstwords.evaluation.scoring.windows import Window
from firstwords.models.examples import bucket_by_length
from firstwords.models.language_model import LanguageModel
from firstwords.pretraining.objectives.head_loss import scored_targets
from firstwords.pretraining.objectives.objective import Objective
from firstwords.text.batches.inputs import Batch, Inputs, Ints
from firstwords.text.batches.sampler import Phase, PhaseSampler, RngStream
from firstwords.training.device import CHUNK_SIZES

from .order import Order, source_ranks
from .pacing import Paced

RANKING_BATCH_TOKENS, LOGIT_ROWS = 8192, 256
MAX_SIMULATED_STEPS = 5_000_000


@dataclass(frozen=True, kw_only=True)
class EasiestFirst(Paced, Order):
    """A data curriculum that samples batches from the easiest inputs, and admits ever more.

    To write one, subclass it as a frozen, keyword-only dataclass, implement `difficulty`, and
    train with `--set curriculum.order=my_module:MyOrder`. Its fields, and those below, are keys of
    `curriculum.order`. Inputs of equal difficulty are admitted together.

    Attributes:
        pacing: The pacing function, along which the admitted fraction of the inputs grows:
            `linear`, `quad`, `root`, `exp`, `log` or `step`.
        first_share: The fraction of the inputs that is admitted from the beginning.
        start: The fraction of the budget after which more are admitted.
        end: The fraction of the budget by which all are admitted.

    Examples:
        Train on short inputs first::

            @dataclass(frozen=True, kw_only=True)
            class ShortestFirst(EasiestFirst):
                def difficulty(self, inputs):
                    return inputs.text_lengths
    """

    takes_length_schedule = True

    @abstractmethod
    def difficulty(self, inputs: Inputs) -> NDArray[Any]:
        """Score every training input. It must give the same scores when a run is resumed.

        Args:
            inputs: All the training inputs of one length. `inputs.batches()` yields their tokens
                in order, and `inputs.store.tokenizer` is the run's tokenizer.

        Returns:
            An array of `len(inputs)` numbers, none of them NaN. Lower is easier.
        """

    def phase(self, part: Phase) -> PhaseSampler:
        return PacedSampler(part, self, self.difficulty(part.inputs))


@dataclass(frozen=True, kw_only=True)
class BySource(EasiestFirst):
    """Admits whole sources, in the order of `sources`."""

    sources: tuple[str, ...] = ()

    def difficulty(self, inputs: Inputs) -> NDArray[Any]:
        if len(inputs.store.corpus.source_names) < 2:
            raise InputError("A curriculum by source needs two or more sources. Give more paths.")
        return source_ranks(inputs, self.sources)


@dataclass(frozen=True, kw_only=True)
class ByUnigramPerplexity(EasiestFirst):
    """Admits the inputs with the most frequent tokens first."""

    def difficulty(self, inputs: Inputs) -> NDArray[Any]:
        return unigram_perplexity(inputs)


@dataclass(frozen=True, kw_only=True)
class ByOwnPerplexity(EasiestFirst):
    """Ranks the inputs by the model's own perplexity, after each `refresh_share` of the steps.

    With `exact`, that is by its scoring method, which costs a masked model a forward pass per
    token. Otherwise it is estimated in one pass, from the cross-entropy under its objective.
    `initial` is the ranking until the first refresh.
    """

    takes_length_schedule = False

    initial: Literal["unigram", "constant"] = "unigram"
    refresh_share: PositiveProportion = 0.0625
    exact: bool = False

    def difficulty(self, inputs: Inputs) -> NDArray[Any]:
        return unigram_perplexity(inputs) if self.initial == "unigram" else np.zeros(len(inputs))

    def phase(self, part: Phase) -> PhaseSampler:
        return PacedSampler(part, self, self.difficulty(part.inputs), is_reranked=True)


def unigram_perplexity(inputs: Inputs) -> NDArray[np.float64]:
    """Return each input's perplexity under the unsmoothed unigram model of all the inputs."""
    counts = np.zeros(inputs.store.tokenizer.size)
    for batch in inputs.batches():
        counts += np.bincount(batch.ids[batch.is_text], minlength=len(counts))
    surprisals = np.log(counts.sum() / np.maximum(counts, 1))
    totals = [np.bincount(b.owners, surprisals[b.ids] * b.is_text) for b in inputs.batches()]
    return np.exp(np.concatenate(totals) / inputs.text_lengths)


class PacedSampler:
    """Draws each batch independently, without replacement, from the inputs admitted by then.

    Easy inputs may have more or fewer words than others. A budget in words or epochs is therefore
    simulated beforehand, which gives the number of steps and each step's allowance of words.
    """

    def __init__(
        self, part: Phase, pacing: Paced, difficulty: NDArray[Any], is_reranked: bool = False
    ) -> None:
        self.inputs, self._phase, self._pacing = part.inputs, part, pacing
        self._is_reranked = is_reranked
        self._sizes = self.inputs.text_lengths + self.inputs.frame_length
        size = part.size
        self._max_inputs = size.inputs or math.ceil((size.tokens or 1) / self._sizes.min())
        self.rank(difficulty)
        self._words_by = [0]  # the words seen before each step
        if part.budget.steps is None:
            self._simulate()
        self.steps = part.budget.steps or len(self._words_by) - 1

    def rank(self, difficulty: NDArray[Any]) -> None:
        """Sort the inputs by a new difficulty."""
        difficulty = np.asarray(difficulty)
        if difficulty.shape != (len(self.inputs),) or np.isnan(difficulty).any():
            raise InputError(f"difficulty() must give {len(self.inputs):,} numbers, one per input.")
        self._order = np.argsort(difficulty, kind="stable")
        self._sorted_difficulty = difficulty[self._order]

    def batch(self, step: int) -> Batch:
        return self.inputs.batch(self._choose(step))

    def words(self) -> int:
        """Return the words that will be seen, or an upper bound if reranking can change that."""
        if self._phase.budget.steps is None:
            return self._words_by[-1]
        if not self._is_reranked:
            _require_few_steps(self.steps, "--track")
            return sum(int(self.inputs.words[self._choose(n)].sum()) for n in range(self.steps))
        densest = (self.inputs.words / self._sizes).max() * (self._phase.size.tokens or math.inf)
        longest = int(self.inputs.words.max())
        return self.steps * int(min(self._max_inputs * longest, densest + longest))

    def _simulate(self) -> None:
        """Draw batches until the budget in words is spent, and record the running total."""
        budget, words = self._phase.words, self.inputs.words
        inputs_per_step = (
            self._phase.size.inputs or (self._phase.size.tokens or 1) / self._sizes.mean()
        )
        words_per_step = max(np.clip(inputs_per_step, 1, len(words)) * words.mean(), 1)
        _require_few_steps(budget / words_per_step, "a budget in words or epochs")
        while left := budget - self._words_by[-1]:
            step = len(self._words_by) - 1
            drawn = self._draw(step, self._words_by[-1] / budget)
            totals = np.cumsum(self.inputs.words[drawn])
            fitting = max(int(np.searchsorted(totals, left, side="right")), 1 if step == 0 else 0)
            if fitting:
                self._words_by.append(self._words_by[-1] + max(int(totals[fitting - 1]), 1))
            if fitting < len(drawn) or self._words_by[-1] >= budget:
                return

    def _choose(self, step: int) -> Ints:
        """Return the indices of a step's inputs, cut to its allowance of words."""
        if self._phase.budget.steps is not None:
            return self._draw(step, step / self.steps)
        drawn = self._draw(step, self._words_by[step] / self._phase.words)
        allowed = self._words_by[step + 1] - self._words_by[step]
        count = np.searchsorted(np.cumsum(self.inputs.words[drawn]), allowed, side="right")
        return drawn[:count] if count else drawn[[self.inputs.words[drawn].argmin()]]

    def _draw(self, step: int, done: float) -> Ints:
        """Return the indices of a full batch, when `done` of the phase's budget is spent."""
        part, difficulty = self._phase, self._sorted_difficulty
        share = self._pacing.share(part.start + (part.end - part.start) * done)
        hardest = difficulty[max(math.ceil(round(share * len(difficulty), 6)), 1) - 1]
        admitted = int(np.searchsorted(difficulty, hardest, side="right"))
        rng = np.random.default_rng([part.seed, RngStream.ORDER, step, part.number])
        drawn = self._order[rng.choice(admitted, min(self._max_inputs, admitted), replace=False)]
        if not part.size.tokens:
            return drawn
        middles = np.cumsum(self._sizes[drawn]) - self._sizes[drawn] / 2
        return drawn[: max(int(np.searchsorted(middles, part.size.tokens)), 1)]


def _require_few_steps(steps: float, need: str) -> None:
    if steps > MAX_SIMULATED_STEPS:
        raise InputError(
            f"For {need}, this curriculum.order draws every batch before training. That is about "
            f"{steps:,.0f} steps, and the limit is {MAX_SIMULATED_STEPS:,}. Give a smaller budget, "
            "or larger batches."
        )


class Reranker(nn.Module):
    """Reranks the inputs by the model's perplexity. As a module, it is stored in checkpoints."""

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
        """Return whether to rerank now. Once every input is admitted, the ranking is moot."""
        every = max(round(self.settings.refresh_share * self.phase.steps), 1)
        return steps_done % every == 0 and steps_done < self.settings.end * self.phase.steps

    def refresh(self) -> None:
        """Score every input with the current weights, and give the sampler the new ranking."""
        inputs, parts, done = self.phase.inputs, [], 0
        with progress("Ranking the inputs", len(inputs)) as advance:
            for batch in inputs.batches(RANKING_BATCH_TOKENS):
                parts.append(self._exact(batch) if self.settings.exact else self._estimate(batch))
                done += len(batch.lengths)
                advance(done, "")
        values = np.concatenate(parts).astype(np.float32)
        # An input in which nothing was masked gets the median.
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
        """Return each input's log-perplexity under the model's default scoring method."""
        method = self.model.methods[0]
        requests = list(self._requests(batch, method))
        logprobs = BatchedScorer(self.model, method == "causal").logprobs(requests)[:, 0]
        return -np.bincount(batch.owners[batch.is_text], logprobs) / batch.text_lengths

    def _requests(self, batch: Batch, method: str) -> Iterator[LogprobRequest]:
        tokenizer = self.model.tokenizer
        ask, before = METHODS[method].request_maker(tokenizer, False), len(tokenizer.frame[0])
        cuts = np.cumsum(batch.lengths)[:-1]
        for ids, count in zip(np.split(batch.ids, cuts), batch.text_lengths, strict=True):
            text = range(before, before + count)
            yield from ask(Window(tuple(ids.tolist()), range(len(ids)), text, text, -before, True))

    @torch.no_grad()
    def _estimate(self, batch: Batch) -> NDArray[np.float64]:
        """Return each input's mean cross-entropy under the objective, or NaN without a target."""
        backbone = self.model.backbone.eval()
        rng = np.random.default_rng([RngStream.RANKING, int(batch.places[0])])
        examples = self.objective.examples(batch, self.model, rng, 1.0)
        means = np.full(len(examples), np.nan)
        size = CHUNK_SIZES[backbone.device.type].micro_batch_tokens
        for chosen in bucket_by_length(examples.sizes, size):
            part = examples.select(chosen)
            if not part.target_count:
                continue
            targets = scored_targets(part, backbone.device)[0].split(LOGIT_ROWS)
            chunks = zip(backbone.at_targets(part).split(LOGIT_ROWS), targets, strict=True)
            losses = [F.cross_entropy(backbone.logits(h), t, reduction="none") for h, t in chunks]
            input_of = np.repeat(np.arange(len(part)), part.lengths)[part.weights != 0]  # [N]
            counts = np.bincount(input_of, minlength=len(part))
            totals = np.bincount(input_of, torch.cat(losses).cpu().numpy(), len(part))
            means[chosen[counts > 0]] = totals[counts > 0] / counts[counts > 0]
        return means
