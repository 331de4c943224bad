"""GPT-BERT's mixture of causal and masked next-token prediction (Charpentier and Samuel, 2024)."""

from dataclasses import dataclass, field, replace
from typing import Annotated

import numpy as np
import torch

from firstwords.core.settings import NonNegative, Share
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.text.batches.inputs import Batch

from .head_loss import CrossEntropy, LossRule
from .masked import MASKINGS, Masked
from .masking import Masking
from .objective import equal_shares
from .span_masking import TiledSpans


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
