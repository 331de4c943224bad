"""RoBERTa (Liu et al., 2019), and its kin: BERT, XLM-R and a pre-norm variant.

The default shape is BabyBERTa's (Huebner et al., 2021).
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .attention import Attention
from .backbone import Architecture, Backbone, Vocabulary, initialize_normal, run_layers, select
from .dropout import Dropout
from .linear import Linear
from .rows import Rows


@dataclass(frozen=True, kw_only=True)
class Roberta(Architecture):
    """RoBERTa's settings.

    Attributes:
        token_types: The number of token-type embeddings. Only BERT uses more than the first.
        norm_epsilon: The epsilon of the layer norms.
    """

    reads = frozenset({"masked"})
    _positive_fields = ("token_types",)

    token_types: int = 2
    norm_epsilon: float = 1e-5

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return RobertaBackbone(self, vocabulary)


@dataclass(frozen=True, kw_only=True)
class XlmRoberta(Roberta):
    """XLM-R (Conneau et al., 2020): RoBERTa's network, under another name in transformers."""


@dataclass(frozen=True, kw_only=True)
class Bert(Roberta):
    """BERT (Devlin et al., 2019), whose positions count from 0, and which tells two texts apart."""

    norm_epsilon: float = 1e-12


def takes_token_types(architecture: Architecture) -> bool:
    return isinstance(architecture, Bert) and architecture.token_types > 1


class RobertaLayer(nn.Module):
    """A post-norm transformer layer: [N, D] to [N, D], or to [len(at), D]."""

    def __init__(self, settings: Roberta) -> None:
        super().__init__()
        self.query_key_value = Linear(settings.width, 3 * settings.width)
        self.attention_out = Linear(settings.width, settings.width)
        self.attention_norm = nn.LayerNorm(settings.width, settings.norm_epsilon)
        self.up = Linear(settings.width, settings.feed_forward)
        self.down = Linear(settings.feed_forward, settings.width)
        self.feed_forward_norm = nn.LayerNorm(settings.width, settings.norm_epsilon)

    def forward(self, x: Tensor, attention: Attention, at: Tensor | None) -> Tensor:
        dropout = attention.dropout
        mixed = select(attention(self.query_key_value(x)), at)
        x = self.attention_norm(dropout.add(select(x, at), self.attention_out(mixed)))
        return self.feed_forward_norm(dropout.add(x, self.down(F.gelu(self.up(x)))))


class RobertaBackbone(Backbone):
    """An encoder with learned positions, whose output layer is tied to its embeddings."""

    layer_type = RobertaLayer

    def __init__(self, settings: Roberta, vocabulary: Vocabulary) -> None:
        super().__init__()
        if vocabulary.pad is None:
            raise ValueError("RoBERTa needs a tokenizer with a padding token")
        self.settings = settings
        # transformers' RoBERTa counts positions from the one after the padding id.
        self.first_position = 0 if isinstance(settings, Bert) else vocabulary.pad + 1
        self.embedding = nn.Embedding(vocabulary.size, settings.width)
        self.positions = nn.Embedding(self.first_position + settings.max_length, settings.width)
        self.token_types = nn.Embedding(settings.token_types, settings.width)
        self.embedding_norm = nn.LayerNorm(settings.width, settings.norm_epsilon)
        self.layers = nn.ModuleList(self.layer_type(settings) for _ in range(settings.layers))
        self.head_dense = Linear(settings.width, settings.width)
        self.head_norm = nn.LayerNorm(settings.width, settings.norm_epsilon)
        self.output_bias = nn.Parameter(torch.zeros(vocabulary.size))
        initialize_normal(self)

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        dropout = Dropout(self.settings.dropout, self.training)
        attention = Attention(rows, self.settings.heads, dropout)
        x = self.embedding(rows.ids) + self.positions(rows.positions + self.first_position)
        types = self.token_types.weight[0] if rows.types is None else self.token_types(rows.types)
        x = dropout(self.embedding_norm(x + types))  # [N, D]
        return run_layers(self.layers, x, attention, at=at, trace=rows.trace)

    def head(self, hidden: Tensor) -> Tensor:
        return self.head_norm(F.gelu(self.head_dense(hidden)))

    def projection(self) -> tuple[Tensor, Tensor | None]:
        return self.embedding.weight, self.output_bias


@dataclass(frozen=True, kw_only=True)
class PreNormRoberta(Roberta):
    """The settings of the pre-norm RoBERTa that CLIMB uses (Diehl Martinez et al., 2023)."""

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return PreNormBackbone(self, vocabulary)


class PreNormLayer(RobertaLayer):
    """RoBERTa's layer, with each norm before its block instead of after it."""

    def forward(self, x: Tensor, attention: Attention, at: Tensor | None) -> Tensor:
        dropout = attention.dropout
        mixed = select(attention(self.query_key_value(self.attention_norm(x))), at)
        x = dropout.add(select(x, at), self.attention_out(mixed))
        return dropout.add(x, self.down(F.gelu(self.up(self.feed_forward_norm(x)))))


class PreNormBackbone(RobertaBackbone):
    """RoBERTa with pre-norm layers, a final norm and an untied output layer."""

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
