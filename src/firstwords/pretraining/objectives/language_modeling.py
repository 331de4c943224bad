"""Causal and masked language modelling, and GPT-BERT's mixture of the two."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field

from firstwords.core.settings import NonNegative, PositiveShare, Share
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.text.batches.inputs import Batch, Ints

from .head_loss import CrossEntropy, LossRule
from .masking import (
    MASKINGS,
    Masking,
    TiledSpans,
    TokenMasking,
    corrupt,
    policy_shares,
)
from .objective import Objective, equal_shares

MaskRate = Annotated[float, Field(ge=0.001, le=1)]


@dataclass(frozen=True, kw_only=True)
class Causal(Objective):
    """With `predict_end`, the end token is a target where an input ends with a sentence.

    That holds for a random `end_share` of those inputs, which count for the rest. The others need
    not read their last token, and in short sentences that is much of the work.
    """

    feeds = frozenset({"causal"})
    framing = "start"

    predict_end: bool = True
    end_share: PositiveShare = 1.0

    @property
    def methods(self) -> tuple[str, ...]:
        return ("causal",)

    def examples(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> Examples:
        targets, is_target = np.roll(batch.ids, -1), np.roll(batch.is_text, -1)
        lasts = (np.cumsum(batch.lengths) - 1)[batch.closed & self.predict_end]
        if len(lasts):
            targets[lasts], is_target[lasts] = model.tokenizer.require("eos_token"), True
        weights = equal_shares(is_target)
        if self.end_share < 1:
            weights[lasts] *= (rng.random(len(lasts)) < self.end_share) / self.end_share
        return Examples(
            lengths=batch.lengths,
            inputs=batch.ids,
            targets=targets,
            weights=weights,
            causal=np.ones(len(batch.lengths), dtype=bool),
        )


@dataclass(frozen=True, kw_only=True)
class Masked(Objective):
    """The policy `90-10` leaves no target unchanged: BabyBERTa's unmasking removal.

    With a `final_rate`, the rate moves to it in a straight line over the run.
    """

    rate: MaskRate = 0.15
    final_rate: MaskRate | None = None
    policy: str = "80-10-10"
    masking: Annotated[Masking, MASKINGS] = field(default_factory=TokenMasking)

    def __post_init__(self) -> None:
        policy_shares(self.policy)

    @property
    def counts_targets(self) -> bool:
        return self.masking.counts_targets

    def corrupted(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> tuple[Ints, NDArray[np.bool_]]:
        """The ids that the model sees, and which of them are targets."""
        rate = self.rate + ((self.final_rate or self.rate) - self.rate) * progress
        groups = self.masking.select(batch, rate, rng)
        return corrupt(batch, groups, self.policy, model.tokenizer, rng)

    def examples(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> Examples:
        inputs, is_target = self.corrupted(batch, model, rng, progress)
        return Examples(
            lengths=batch.lengths,
            inputs=inputs,
            targets=batch.ids,
            weights=equal_shares(is_target),
            causal=np.zeros(len(batch.lengths), dtype=bool),
        )


@dataclass(frozen=True, kw_only=True)
class Hybrid(Masked):
    """Each input takes one of the two modes. In both, a place predicts the token after it."""

    feeds = frozenset({"masked", "causal"})
    framing = "start"

    masking: Annotated[Masking, MASKINGS] = field(default_factory=TiledSpans)
    masked_share: Share = 15 / 16
    z_loss: NonNegative = 1e-4

    @property
    def methods(self) -> tuple[str, ...]:
        """The mode that it had more of comes first."""
        shares = {"mntp": self.masked_share, "causal": 1 - self.masked_share}
        return tuple(sorted(filter(shares.get, shares), key=lambda name: -shares[name]))

    def examples(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> Examples:
        count = len(batch.lengths)
        # Rounding at random keeps the share right on average, however small the batch.
        causal = rng.permutation(count) >= np.floor(self.masked_share * count + rng.random())
        causal_text = batch.is_text & causal[batch.owners]
        to_mask = replace(batch, is_text=batch.is_text & ~causal_text)
        inputs, is_masked = self.corrupted(to_mask, model, rng, progress)

        # Each mode takes the mean over its own targets: pooled, the causal ones would swamp.
        share = self.masked_share
        if not (is_masked.any() and causal_text.any()):
            share = float(is_masked.any())
        weights = share * equal_shares(is_masked) + (1 - share) * equal_shares(causal_text)
        return Examples(
            lengths=batch.lengths,
            inputs=inputs,
            targets=np.roll(batch.ids, -1),
            weights=np.roll(weights, -1).astype(np.float32),
            causal=causal,
        )

    def loss_rule(self, examples: Examples, device: torch.device) -> LossRule:
        return CrossEntropy(examples, device, self.z_loss)
