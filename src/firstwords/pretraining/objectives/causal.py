"""Next-token prediction."""

from dataclasses import dataclass

import numpy as np

from firstwords.core.settings import PositiveShare
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.text.batches.inputs import Batch

from .objective import Objective, equal_shares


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
