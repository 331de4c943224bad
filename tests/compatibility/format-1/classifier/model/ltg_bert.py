"""LTG-BERT (Samuel et al., 2023)."""

from dataclasses import dataclass

from torch import Tensor

from .backbone import Backbone, Vocabulary, through
from .ltg import LtgBackbone, LtgShape
from .rows import Rows


@dataclass(frozen=True, kw_only=True)
class LtgBert(LtgShape):
    def build(self, vocabulary: Vocabulary) -> Backbone:
        return LtgBertBackbone(self, vocabulary)


class LtgBertBackbone(LtgBackbone):
    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        return through(self.layers, *self.embed(rows), at=at)
