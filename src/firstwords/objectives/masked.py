"""Masked language modelling (Devlin et al., 2019)."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from pydantic import Field

from ..data.inputs import Batch
from ..models.examples import Examples
from ..models.language_model import LanguageModel
from .masking import MASKINGS, Masking, TokenMasking, corrupt, policy_shares
from .objective import Objective, equal_shares

MaskRate = Annotated[float, Field(ge=0.001, le=1)]


@dataclass(frozen=True, kw_only=True)
class Masked(Objective):
    """The policy `90-10` leaves no target unchanged: BabyBERTa's unmasking removal."""

    rate: MaskRate = 0.15
    policy: str = "80-10-10"
    masking: Annotated[Masking, MASKINGS] = field(default_factory=TokenMasking)

    def __post_init__(self) -> None:
        policy_shares(self.policy)

    def examples(
        self, batch: Batch, model: LanguageModel, rng: np.random.Generator, progress: float
    ) -> Examples:
        groups = self.masking.select(batch, self.rate, rng)
        inputs, is_target = corrupt(batch, groups, self.policy, model.tokenizer, rng)
        return Examples(
            lengths=batch.lengths,
            inputs=inputs,
            targets=batch.ids,
            weights=equal_shares(is_target),
            causal=np.zeros(len(batch.lengths), dtype=bool),
        )
