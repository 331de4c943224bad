"""Next-token prediction."""

from dataclasses import dataclass

import numpy as np

from ..data.inputs import Batch
from ..models.examples import Examples
from ..models.language_model import LanguageModel
from .objective import Objective, equal_shares


@dataclass(frozen=True, kw_only=True)
class Causal(Objective):
    """With `predict_end`, the end token is a target where an input ends with a sentence."""

    feeds = frozenset({"causal"})
    framing = "start"

    predict_end: bool = True

    @property
    def methods(self) -> tuple[str, ...]:
        return ("causal",)

    def examples(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> Examples:
        targets, is_target = np.roll(batch.ids, -1), np.roll(batch.is_text, -1)
        if self.predict_end:
            lasts = (np.cumsum(batch.lengths) - 1)[batch.closed]
            targets[lasts], is_target[lasts] = model.tokenizer.require("eos_token"), True
        return Examples(
            lengths=batch.lengths,
            inputs=batch.ids,
            targets=targets,
            weights=equal_shares(is_target),
            causal=np.ones(len(batch.lengths), dtype=bool),
        )
