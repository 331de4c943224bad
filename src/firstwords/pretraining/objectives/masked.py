"""Masked language modelling (Devlin et al., 2019)."""

from dataclasses import dataclass, field
from typing import Annotated

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from firstwords.core.settings import Registry
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.text.batches.inputs import Batch, Ints

from .masking import Masking, TokenMasking, WholeWordMasking, corrupt, policy_shares
from .objective import Objective, equal_shares
from .span_masking import GeometricSpans, TiledSpans

MaskRate = Annotated[float, Field(ge=0.001, le=1)]
MASKINGS: Registry[Masking] = Registry(
    Masking,
    {
        "token": TokenMasking,
        "whole-word": WholeWordMasking,
        "span": GeometricSpans,
        "tiled-span": TiledSpans,
    },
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
