"""An interpolated n-gram model, stored as a trie of sorted keys.

p(w | context) = own(context, w) + backoff(context) * p(w | context without its first token)
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from .backbone import Architecture, Backbone, Vocabulary, select
from .rows import Rows

MAX_ORDER = 10
UNSEEN = -1


@dataclass(frozen=True, kw_only=True)
class Ngram(Architecture):
    """The n-gram model's settings. It has no layers, and those of the base class are moot.

    Attributes:
        order: The n of its longest n-grams.
        counts: The number of distinct n-grams of each length from 2 on. Counting fills it in.
    """

    reads = frozenset({"causal"})
    has_attention = False
    has_hidden_states = False

    order: int = 5
    counts: tuple[int, ...] = ()
    layers: int = 1
    width: int = 1
    heads: int = 1
    feed_forward: int = 1
    max_length: int = 512
    dropout: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 1 <= self.order <= MAX_ORDER:
            raise ValueError(f"order is {self.order}; use a number from 1 to {MAX_ORDER}.")
        if len(self.counts) not in (0, self.order - 1) or min(self.counts, default=0) < 0:
            raise ValueError(f"counts does not fit the order {self.order}. Leave it out.")

    @property
    def has_length_limit(self) -> bool:
        return False

    def rough_parameters(self, vocabulary_size: int) -> int:
        return vocabulary_size + 2 * sum(self.counts)

    def build(self, vocabulary: Vocabulary) -> Backbone:
        return NgramBackbone(self, vocabulary)


class NgramTable(nn.Module):
    """The n-grams of one length. A context is known by its index among those one token shorter.

    Attributes:
        keys: Each n-gram's context times V, plus its last token, in rising order.
        own: Each n-gram's discounted share of its context's count.
        backoff: Each context's weight of the shorter model. It is 1 if nothing follows it.
    """

    keys: Tensor

    def __init__(self, count: int, contexts: int) -> None:
        super().__init__()
        self.own = nn.Parameter(torch.empty(count), requires_grad=False)
        self.backoff = nn.Parameter(torch.empty(contexts), requires_grad=False)
        self.register_buffer("keys", torch.empty(count, dtype=torch.int64))


class NgramBackbone(Backbone):
    """Its "hidden states" are the indices of the n-grams that end at each token, by length.

    Attributes:
        embedding: The [V, 1] unigram probabilities. Before counting they are uniform.
    """

    def __init__(self, settings: Ngram, vocabulary: Vocabulary) -> None:
        super().__init__()
        uniform = torch.full((vocabulary.size, 1), 1 / vocabulary.size)
        self.embedding = nn.Embedding(vocabulary.size, 1, _weight=uniform).requires_grad_(False)
        contexts = (vocabulary.size, *settings.counts)
        pairs = zip(settings.counts, contexts, strict=False)
        self.tables = nn.ModuleList(NgramTable(count, before) for count, before in pairs if count)

    def forward(self, rows: Rows, at: Tensor | None = None) -> Tensor:
        size, indices = self.embedding.num_embeddings, [rows.ids]
        for table in self._tables[:-1]:
            context = torch.where(rows.positions > 0, indices[-1].roll(1), UNSEEN)
            key = context * size + rows.ids  # which is negative after an unseen context
            found = torch.searchsorted(table.keys, key).clamp(max=len(table.keys) - 1)
            indices.append(torch.where(table.keys[found] == key, found, UNSEEN))
        return select(torch.stack(indices, 1), at)

    def logits(self, hidden: Tensor) -> Tensor:
        """Return the [N, V] log-probabilities after the contexts that `forward` found."""
        size, weight = self.embedding.num_embeddings, self.embedding.weight.new_ones(len(hidden))
        seen = []
        for table, context in reversed(list(zip(self._tables, hidden.T, strict=False))):
            first, stop = (torch.searchsorted(table.keys, (context + n) * size) for n in (0, 1))
            row = torch.repeat_interleave(stop - first)
            entry = (
                torch.arange(len(row), device=row.device) + (stop - (stop - first).cumsum(0))[row]
            )
            seen.append((row * size + table.keys[entry] % size, weight[row] * table.own[entry]))
            weight = weight * torch.where(context == UNSEEN, 1.0, table.backoff[context])
        probabilities = weight[:, None] * self.embedding.weight.T
        for places, amounts in seen:
            probabilities.view(-1).index_add_(0, places, amounts)
        return probabilities.log_()

    @property
    def _tables(self) -> list[NgramTable]:
        return [table for table in self.tables if isinstance(table, NgramTable)]
