"""The body of the tuned heads: a BiLSTM over words, each known by its tokens and its spelling.

It follows Lample et al. (2016) for one text. For a pair it adds the exact-match features of DrQA
(Chen, Fisch et al., 2017) and the attention of ESIM (Chen, Zhu et al., 2017).

Shapes: B sequences, T words in the longest, N tokens, W words, D width.
"""

from collections import Counter
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .dropout import Dropout
from .linear import Linear
from .rows import Ints
from .words import (
    NAMED_FEATURES,
    SHAPE_FEATURES,
    WHOLE_FEATURES,
    FeatureTable,
    Spellings,
    WordFinder,
    Words,
    folded,
)

SPELLING_WIDTH = 96
MAX_FEATURES = 200_000
# Words of a pair that begin with so many of the same characters count as forms of one word.
STEM_LENGTH = 4
# So many of a hidden word's affixes and n-grams are hidden with it.
HIDDEN_PARTS_SHARE = 0.8
# An LSTM's outputs are small beside the normalized vectors that they are added to.
LSTM_GAIN = 3


@dataclass(frozen=True, kw_only=True)
class HeadShape:
    """What a tuned head is built from. An export's config.json stores it.

    Attributes:
        width: The size of a word's vector, D: half for each direction of the BiLSTM.
        layers: The BiLSTM's layers. Between two texts, attention follows the first.
        dropout: The rate on the vectors between the layers.
        pairs: Whether an input is a pair of texts.
        outputs: The number of labels.
        crf: Whether tags are decoded by a CRF.
        spelling_features: The number of features that the words' spelling is known by.
        linear_features: The number of features of a classifier's linear model.
    """

    width: int
    layers: int
    dropout: float
    pairs: bool = False
    outputs: int = 0
    crf: bool = False
    spelling_features: int = 1
    linear_features: int = 1


class Layout:
    """Moves values between the [W] words of a batch and its [B, T] padded rows.

    Attributes:
        lengths: The number of words in each row: [B].
        is_word: False for padding: [B, T].
    """

    def __init__(self, counts: Ints, device: torch.device) -> None:
        self.lengths = torch.from_numpy(counts).to(device)
        columns = torch.arange(-(-int(counts.max()) // 4) * 4, device=device)  # see `_run_lstm`
        self.is_word = columns < self.lengths[:, None]
        self._places = self.is_word.flatten().nonzero()[:, 0]
        ends = self.lengths.cumsum(0)
        self._mirrored = (2 * ends - self.lengths - 1).repeat_interleave(self.lengths)
        self._mirrored -= torch.arange(len(self._places), device=device)

    def padded(self, by_word: Tensor) -> Tensor:
        flat = by_word.new_zeros(self.is_word.numel(), *by_word.shape[1:])
        return flat.index_copy(0, self._places, by_word).unflatten(0, self.is_word.shape)

    def flat(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self._places)

    def mirrored(self, by_word: Tensor) -> Tensor:
        """Reverse the words of each sequence."""
        return by_word.index_select(0, self._mirrored)


class BiLstm(nn.Module):
    """One layer. PyTorch's own would read the padding first or, if packed, be much slower."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.rightward = nn.LSTM(width, width // 2, batch_first=True)
        self.leftward = nn.LSTM(width, width // 2, batch_first=True)

    def forward(self, x: Tensor, layout: Layout) -> Tensor:
        rightward = _run_lstm(self.rightward, x, layout)
        leftward = layout.mirrored(_run_lstm(self.leftward, layout.mirrored(x), layout))
        return torch.cat([rightward, leftward], 1).to(x.dtype)

    def added(self, residual: Tensor, x: Tensor, layout: Layout) -> Tensor:
        """Return the normalized sum of `residual` and the layer's output for `x`."""
        return F.layer_norm(residual + LSTM_GAIN * self(x, layout), x.shape[1:])


def _run_lstm(lstm: nn.LSTM, x: Tensor, layout: Layout) -> Tensor:
    # Given fp32, autocast would ask oneDNN for bf16 even on a CPU that lacks it.
    rows = layout.padded(x.bfloat16() if x.is_cpu and torch.is_autocast_enabled("cpu") else x)
    # oneDNN compiles a kernel for each shape, so both the rows and their length are rounded up.
    return layout.flat(lstm(F.pad(rows, (0, 0, 0, 0, 0, -len(rows) % 4)))[0])


class Pair(NamedTuple):
    """How the words of two texts relate, in padded rows.

    Attributes:
        in_first: Whether a word is in the first text, or is a special token before it: [B, T].
        in_second: Whether it is in the second, or is a special token beside that: [B, T].
        matches: 2 for the same word in the other text, 1 for the same stem, or else 0: [B, T, T].
    """

    in_first: Tensor
    in_second: Tensor
    matches: Tensor

    @classmethod
    def of(cls, words: Words, layout: Layout) -> "Pair":
        device = layout.lengths.device
        in_second = layout.padded(torch.from_numpy(words.in_second).to(device))
        in_first = layout.is_word & ~in_second
        distinct = {text: folded(text) for text in set(words.texts)}
        plain = [distinct[text] for text in words.texts]
        matches = torch.zeros((), dtype=torch.int64, device=device)
        for keys in (plain, [text[:STEM_LENGTH] for text in plain]):
            numbers = {key: n for n, key in enumerate(dict.fromkeys(["", *keys]))}
            padded = layout.padded(torch.tensor([numbers[key] for key in keys], device=device))
            matches = matches + ((padded[:, :, None] == padded[:, None]) & (padded[:, None] > 0))
        return cls(in_first, in_second, matches * (in_second[:, :, None] != in_second[:, None]))


class PairAttention(nn.Module):
    """Lets each word look at the other text, by preference at the words that it matches."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.keys = Linear(width, width // 2)
        self.match_bonus = nn.Parameter(torch.tensor([2.0, 4.0]))
        self.mix = Linear(3 * width, width)

    def forward(self, x: Tensor, layout: Layout, pair: Pair) -> Tensor:
        keys = layout.padded(self.keys(x))
        scores = keys @ keys.mT / keys.shape[2] ** 0.5
        scores = scores + (pair.matches == 1) * self.match_bonus[0]
        scores = scores + (pair.matches == 2) * self.match_bonus[1]
        is_other = layout.is_word[:, None] & (pair.in_second[:, :, None] != pair.in_second[:, None])
        seen = layout.flat(scores.masked_fill(~is_other, -1e4).softmax(2) @ layout.padded(x))
        return F.gelu(self.mix(torch.cat([x, seen, x * seen], 1)))


class KnownFeatures(NamedTuple):
    """Each known feature of a batch's words: its row, its weight, its word and its slot."""

    rows: Tensor
    weights: Tensor
    owners: Tensor
    slots: Tensor


class Encoded(NamedTuple):
    """The [W, D] vectors of a batch's words, with what was found out about those words."""

    vectors: Tensor
    words: Words
    layout: Layout
    pair: Pair | None
    spelling: KnownFeatures


class WordEncoder(nn.Module):
    """Turns a backbone's states into a vector for each word."""

    def __init__(self, shape: HeadShape, backbone_width: int, vocabulary_size: int) -> None:
        super().__init__()
        self.dropout, width = shape.dropout, shape.width
        self.find_words = WordFinder(vocabulary_size)
        self.spelling = FeatureTable(shape.spelling_features, SPELLING_WIDTH)
        self.project = Linear(backbone_width + SPELLING_WIDTH, width)
        self.attached = nn.Parameter(torch.randn(width) / 2)
        self.layers: Any = nn.ModuleList(BiLstm(width) for _ in range(shape.layers))
        # For each text of a pair, one vector for each degree of matching.
        self.roles = nn.Parameter(torch.randn(6, width) / 2) if shape.pairs else None
        self.attention = PairAttention(width) if shape.pairs else None

    def learn_features(self, counts: Counter[str]) -> None:
        """Know the words that occur twice, and the parts that two words have in common."""
        spellings = Spellings.of(list(counts))
        is_part = spellings.slots >= WHOLE_FEATURES + SHAPE_FEATURES
        uses = np.where(is_part, 1, np.array(list(counts.values()))[spellings.owners])
        hashes, places = np.unique(spellings.hashes, return_inverse=True)
        totals = np.bincount(places, uses)
        commonest = np.argsort(-totals, kind="stable")[
            : np.clip((totals > 1).sum(), 1, MAX_FEATURES)
        ]
        self.spelling.start_with(hashes[np.sort(commonest)])

    def forward(self, states: Tensor, words: Words, hidden: Tensor | None = None) -> Encoded:
        """Encode the words of [N, D] token states. The [W] `hidden` ones count as unknown words."""
        device, dropout = states.device, Dropout(self.dropout, self.training)
        layout, owners = Layout(words.counts, device), torch.from_numpy(words.owners).to(device)
        sums = states.new_zeros(len(words.texts), states.shape[1]).index_add(0, owners, states)
        features = self._known_features(words)
        parts = (sums, self._spelled(features, hidden, len(words.texts)))
        x = torch.cat([F.layer_norm(part, part.shape[1:]) for part in parts], 1)
        x = self.project(dropout(x))
        x = x + torch.from_numpy(words.is_attached).to(device)[:, None] * self.attached
        pair = None
        if self.roles is not None:
            pair = Pair.of(words, layout)
            x = x + F.embedding(layout.flat(3 * pair.in_second + pair.matches.amax(2)), self.roles)
        x = x.to(states.dtype)
        for number, layer in enumerate(self.layers):
            x = layer.added(x, dropout(x), layout) if number else layer.added(0.3 * x, x, layout)
            if pair and self.attention and number == 0:
                x = x + self.attention(dropout(x), layout, pair)
        return Encoded(x, words, layout, pair, features)

    def _known_features(self, words: Words) -> KnownFeatures:
        spellings = words.spellings
        rows, is_known = self.spelling.find(spellings.hashes)
        owners, slots = (rows.new_tensor(each) for each in (spellings.owners, spellings.slots))
        # Together, the n-grams of a long word weigh little more than those of a short one.
        ngram_weights = 2 * torch.bincount(owners)[owners] ** -0.5
        weights = torch.where(slots == NAMED_FEATURES, ngram_weights, 1.0)
        return KnownFeatures(*(each[is_known] for each in (rows, weights, owners, slots)))

    def _spelled(self, features: KnownFeatures, hidden: Tensor | None, count: int) -> Tensor:
        rows, weights, owners, slots = features
        if hidden is not None:
            is_part = slots >= WHOLE_FEATURES + SHAPE_FEATURES
            is_hidden_part = is_part & (torch.rand_like(weights) < HIDDEN_PARTS_SHARE)
            weights = weights * ~(hidden[owners] & ((slots < WHOLE_FEATURES) | is_hidden_part))
        sums = self.spelling(rows, weights, owners, count)
        # The vectors start as zeros, at which a layer norm has no useful gradient.
        return sums + torch.linspace(-0.1, 0.1, SPELLING_WIDTH).to(sums)
