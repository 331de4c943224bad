"""RoBERTa with its norms before each sublayer, and an untied head, as in CLIMB."""

from dataclasses import dataclass

import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention
from .backbone import Backbone, Vocabulary, initialize_normal, select
from .linear import Linear
from .roberta import Roberta, RobertaBackbone, RobertaLayer
from .rows import Rows


@dataclass(frozen=True, kw_only=True)
class PreNormRoberta(Roberta):
    def build(self, vocabulary: Vocabulary) -> Backbone:
        return PreNormBackbone(self, vocabulary)


class PreNormLayer(RobertaLayer):
    def forward(self, x: Tensor, attention: Attention, at: Tensor | None) -> Tensor:
        dropout = attention.dropout
        mixed = select(attention(self.query_key_value(self.attention_norm(x))), at)
        x = dropout.add(select(x, at), self.attention_out(mixed))
        return dropout.add(x, self.down(F.gelu(self.up(self.feed_forward_norm(x)))))


class PreNormBackbone(RobertaBackbone):
    layer_type = PreNormLayer

    def __init__(self, settings: PreNormRoberta, vocabulary: Vocabulary) -> None:
        super().__init__(settings, vocabulary)
        self.final_norm = nn.LayerNorm(settings.width, settings.norm_epsilon)
        self.output = Linear(settings.width, vocabulary.size, bias=False)
        initialize_normal(self.output)

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        return self.final_norm(super().forward(rows, at))

    def projection(self) -> tuple[Tensor, Tensor | None]:
        return self.output.weight, self.output_bias
