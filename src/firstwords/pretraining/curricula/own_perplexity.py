"""Ranks the inputs by the perplexity of the model in training."""

from collections.abc import Iterator

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor, nn

from firstwords.core.console import progress
from firstwords.evaluation.scoring.batched import BatchedScorer
from firstwords.evaluation.scoring.methods import METHODS, LogprobRequest
from firstwords.evaluation.scoring.windows import Window
from firstwords.models.examples import bucket_by_length
from firstwords.models.language_model import LanguageModel
from firstwords.pretraining.objectives.objective import Objective
from firstwords.text.batches.inputs import Batch
from firstwords.text.batches.sampler import RngStream
from firstwords.training.device import CHUNK_SIZES

from .easiest_first import ByOwnPerplexity, PacedSampler

TOKENS_AT_ONCE, LOGIT_ROWS = 8192, 256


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
