"""Causal and masked language modelling, and GPT-BERT's mixture of the two."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from firstwords.core.settings import NonNegative, PositiveProportion, Proportion
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.text.batches.inputs import Batch, Ints

from .masking import MASKINGS, Masking, TiledSpans, TokenMasking, corrupt, parse_policy
from .objective import Objective, masked_examples, mean_weights

MaskRate = Annotated[float, Field(ge=0.001, le=1)]


@dataclass(frozen=True, kw_only=True)
class Causal(Objective):
    """Causal language modelling: each position predicts the next token.

    Attributes:
        predict_end: Whether the end token is a target where an input ends with a sentence.
        end_share: The random fraction of those end tokens that is scored, weighted up to keep the
            loss unbiased. The other inputs' last tokens then need no forward pass, which is much
            of the work in short sentences.
        rivals: The number of negatives for a sampled softmax, or None for the full softmax.
    """

    feeds = frozenset({"causal"})
    framing = "start"
    methods = ("causal",)

    predict_end: bool = True
    end_share: PositiveProportion = 1.0

    def examples(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> Examples:
        # A shift by one cannot reach the next input's text, as a start token comes first.
        targets, is_target = np.roll(batch.ids, -1), np.roll(batch.is_text, -1)
        ends = (np.cumsum(batch.lengths) - 1)[batch.closed & self.predict_end]
        if len(ends):
            targets[ends], is_target[ends] = model.tokenizer.require("eos_token"), True
        weights = mean_weights(is_target)
        if self.end_share < 1:
            weights[ends] *= (rng.random(len(ends)) < self.end_share) / self.end_share
        return Examples(
            lengths=batch.lengths,
            inputs=batch.ids,
            targets=targets,
            weights=weights,
            causal=np.ones(len(batch.lengths), dtype=bool),
        )


@dataclass(frozen=True, kw_only=True)
class Masked(Objective):
    """Masked language modelling (Devlin et al., 2019).

    Attributes:
        rate: The masking rate: the fraction of tokens that become targets.
        final_rate: If given, the rate moves linearly to this over the run.
        policy: The percentages of targets that are masked, replaced by a random token, and left
            unchanged. `90-10` leaves none unchanged, which is BabyBERTa's unmasking removal.
        masking: The strategy that selects the targets.
        rivals: The number of negatives for a sampled softmax, or None for the full softmax.
    """

    rate: MaskRate = 0.15
    final_rate: MaskRate | None = None
    policy: str = "80-10-10"
    masking: Annotated[Masking, MASKINGS] = field(default_factory=TokenMasking)

    def __post_init__(self) -> None:
        parse_policy(self.policy)

    @property
    def counts_targets(self) -> bool:
        return self.masking.counts_targets

    def corrupted(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> tuple[Ints, NDArray[np.bool_]]:
        """Return the corrupted ids, and which tokens are targets, for `examples`'s arguments."""
        rate = self.rate + ((self.final_rate or self.rate) - self.rate) * progress
        groups = self.masking.select(batch, rate, rng)
        return corrupt(batch, groups, self.policy, model.tokenizer, rng)

    def examples(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> Examples:
        inputs, is_target = self.corrupted(batch, model, rng, progress)
        return masked_examples(batch.lengths, inputs, batch.ids, is_target)


@dataclass(frozen=True, kw_only=True)
class Hybrid(Masked):
    """GPT-BERT's mixture of masked and causal inputs (Charpentier and Samuel, 2024).

    A `masked_share` of the inputs is masked, and the rest are causal. In both modes a position
    predicts the token after it. `z_loss` weighs a penalty on the softmax's log-normaliser.
    """

    feeds = frozenset({"masked", "causal"})
    framing = "start"

    masking: Annotated[Masking, MASKINGS] = field(default_factory=TiledSpans)
    masked_share: Proportion = 15 / 16
    z_loss: NonNegative = 1e-4

    @property
    def methods(self) -> tuple[str, ...]:
        """The scoring method of each mode that is trained, the more frequent first."""
        if self.masked_share in (0, 1):
            return ("mntp",) if self.masked_share else ("causal",)
        return ("mntp", "causal") if self.masked_share >= 0.5 else ("causal", "mntp")

    def examples(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> Examples:
        count = len(batch.lengths)
        # Rounding at random keeps the share right on average, however small the batch.
        causal = rng.permutation(count) >= np.floor(self.masked_share * count + rng.random())
        causal_text = batch.is_text & causal[batch.owners]
        to_mask = replace(batch, is_text=batch.is_text & ~causal_text)
        inputs, is_masked = self.corrupted(to_mask, model, rng, progress)

        # Each mode takes the mean over its own targets: pooled, the causal ones would dominate.
        share = self.masked_share
        if not (is_masked.any() and causal_text.any()):
            share = float(is_masked.any())
        weights = share * mean_weights(is_masked) + (1 - share) * mean_weights(causal_text)
        return Examples(
            lengths=batch.lengths,
            inputs=inputs,
            targets=np.roll(batch.ids, -1),
            weights=np.roll(weights, -1).astype(np.float32),
            causal=causal,
        )

    @property
    def _z_loss(self) -> float:
        return self.z_loss
