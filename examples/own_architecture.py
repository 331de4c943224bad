"""An architecture of your own: one layer, applied again and again.

Train with: --recipe laptop-encoder --set model.kind=own_architecture:Looped
"""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from firstwords.extend import Architecture, Attention, Backbone, Dropout, Linear, Rows, Vocabulary


@dataclass(frozen=True, kw_only=True)
class Looped(Architecture):
    """Fields are recipe keys: `--set model.embedding_deviation=0.1`."""

    embedding_deviation: float = 0.05

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return LoopedBackbone(self, vocabulary)


class LoopedBackbone(Backbone):
    def __init__(self, settings: Looped, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings, width = settings, settings.width
        self.embedding = nn.Embedding(vocabulary.size, width)
        self.positions = nn.Embedding(settings.max_length, width)
        self.norm = nn.LayerNorm(width)
        self.query_key_value, self.out = Linear(width, 3 * width), Linear(width, width)
        self.up = Linear(width, settings.feed_forward)
        self.down = Linear(settings.feed_forward, width)
        for table in (self.embedding, self.positions):
            nn.init.normal_(table.weight, std=settings.embedding_deviation)

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        dropout = Dropout(self.settings.dropout, self.training)
        # It keeps packed inputs apart, and hides the future from causal ones.
        attention = Attention(rows, self.settings.heads, dropout)
        x = self.embedding(rows.ids) + self.positions(rows.positions)  # [N, D]
        for _ in range(self.settings.layers):
            x = dropout.add(x, self.out(attention(self.query_key_value(self.norm(x)))))
            x = dropout.add(x, self.down(F.gelu(self.up(self.norm(x)))))
        return self.norm(x if at is None else x[at])
