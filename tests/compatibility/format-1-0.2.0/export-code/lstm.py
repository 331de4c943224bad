"""An LSTM language model (Hochreiter and Schmidhuber, 1997; Gulordava et al., 2018)."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .backbone import Architecture, Backbone, Vocabulary, run_layers, select
from .dropout import Dropout
from .linear import Linear
from .rows import Rows

EMBEDDING_STD = 0.1
# Any length can be read, and this only bounds the memory of a row's mask.
LONG_CONTEXT = 1024


@dataclass(frozen=True, kw_only=True)
class Lstm(Architecture):
    """The LSTM's settings. Dropout applies before and after each layer.

    Attributes:
        tied: Whether the output layer shares its weight with the embeddings.
    """

    reads = frozenset({"causal"})
    has_attention = False

    layers: int = 2
    width: int = 256
    heads: int = 1
    feed_forward: int = 1
    dropout: float = 0.0
    tied: bool = True

    @property
    def has_length_limit(self) -> bool:
        return False

    @property
    def context_length(self) -> int:
        return max(self.max_length, LONG_CONTEXT)

    def rough_parameters(self, vocabulary_size: int) -> int:
        return 8 * self.layers * self.width**2 + (2 - self.tied) * vocabulary_size * self.width

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return LstmBackbone(self, vocabulary)


class Steps:
    """The time steps of B packed rows, in which a new sequence starts from a state of zeros.

    Attributes:
        sources: The index of the token at each step of each row: [T * B]. Padding has 0.
        places: Each token's index among those: [N].
        goes_on: [T, B, 1], 0 at a sequence's first token, and 1 elsewhere.
        is_read: [T, B, 1], 0 at a token that the attention mask hides, and 1 elsewhere.
    """

    def __init__(self, rows: Rows, dtype: torch.dtype) -> None:
        self.cache, (count, length, keys) = rows.cache, rows.allowed.shape
        self.has_earlier_tokens, row = keys > length, rows.places // length
        self.places = (rows.places - row * length) * count + row
        tokens = torch.arange(rows.places.shape[0], device=row.device)
        self.sources = row.new_zeros(count * length).scatter(0, self.places, tokens)
        own = torch.eye(length, dtype=dtype, device=row.device)
        self.is_read = (rows.allowed[:, :, keys - length :] * own).sum(-1).T[..., None]
        is_first = (rows.positions[self.sources] == 0).view(length, count, 1)
        self.goes_on = 1 - is_first * self.is_read


class LstmLayer(nn.Module):
    """One layer, whose gates lie in the order of `torch.nn.LSTM`: input, forget, cell, output."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.input = Linear(width, 4 * width)
        self.recurrent = nn.Linear(width, 4 * width, bias=False)
        with torch.no_grad():
            self.input.bias.zero_()[width : 2 * width] = 1  # so that it starts by remembering

    def forward(self, x: Tensor, steps: Steps, dropout: Dropout, at: Tensor | None) -> Tensor:
        length, count, _ = steps.goes_on.shape
        # The inputs' part of the gates needs no earlier state, so it is one large product.
        inputs = self.input(x).index_select(0, steps.sources).view(length, count, -1)
        hidden = cell = x.new_zeros(count, x.shape[1])  # [B, D]
        if steps.cache and steps.has_earlier_tokens:
            nothing = x.new_zeros(count, 1, 0, x.shape[1])
            hidden, cell = (each[:, 0, -1] for each in steps.cache(nothing, nothing))
        weight, hiddens, cells = self.recurrent.weight.T, [], []
        for given, goes_on, is_read in zip(inputs, steps.goes_on, steps.is_read, strict=True):
            hidden, cell = hidden * goes_on, cell * goes_on
            gates = torch.addmm(given, hidden, weight).to(x.dtype)
            write, keep, content, show = gates.chunk(4, 1)
            new = torch.addcmul(keep.sigmoid() * cell, write.sigmoid(), content.tanh())
            hidden, cell = (
                hidden.lerp(show.sigmoid() * new.tanh(), is_read),
                cell.lerp(new, is_read),
            )
            hiddens.append(hidden)
            cells.append(cell)
        if steps.cache:
            steps.cache(torch.stack(hiddens, 1)[:, None], torch.stack(cells, 1)[:, None])
        return dropout(torch.cat(hiddens).index_select(0, select(steps.places, at)))


class LstmBackbone(Backbone):
    """A stack of LSTM layers, whose output bias starts as the log unigram frequencies."""

    def __init__(self, settings: Lstm, vocabulary: Vocabulary) -> None:
        super().__init__()
        self.settings = settings
        self.embedding = nn.Embedding(vocabulary.size, settings.width)
        self.layers = nn.ModuleList(LstmLayer(settings.width) for _ in range(settings.layers))
        self.output = None if settings.tied else nn.Embedding(vocabulary.size, settings.width)
        self.output_bias = nn.Parameter(torch.zeros(vocabulary.size))
        for table in filter(None, (self.embedding, self.output)):
            nn.init.normal_(table.weight, std=EMBEDDING_STD)

    @torch.no_grad()
    def prime(self, texts: Sequence[str], shares: Tensor) -> None:
        self.output_bias.copy_(shares.log())

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        dropout = Dropout(self.settings.dropout, self.training)
        x = dropout(self.look_up(rows))  # [N, D]
        return run_layers(self.layers, x, Steps(rows, x.dtype), dropout, at=at, trace=rows.trace)

    def projection(self) -> tuple[Tensor, Tensor | None]:
        return (self.output or self.embedding).weight, self.output_bias
