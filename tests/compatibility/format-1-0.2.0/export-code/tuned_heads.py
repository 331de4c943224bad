"""The tuned heads for tags, answers and classes. Each gives logits as transformers' own head does.

Shapes: B sequences, T words in the longest, N tokens, W words, D width, C labels.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .chain_crf import log_partition, max_marginals, path_score
from .dropout import Dropout
from .linear import Linear
from .rows import Ints
from .word_encoder import MAX_FEATURES, Encoded, HeadShape, WordEncoder
from .words import NAMED_FEATURES, FeatureTable, Spellings, Words

IGNORE_INDEX = -100
# What is taken off the logit of a label that a token should not get.
UNLIKELY = 20.0
# An answer may begin or end inside a word, but that is rare.
INSIDE_WORD = 5.0
# The transitions are few, and would learn too slowly at the rate of the other weights.
TRANSITION_GAIN = 5
# In training, the right path must win by this margin for each wrong tag, and by more for an O. A
# tagger knows the names of its training text, and would otherwise miss too many new ones.
WRONG_TAG_MARGIN, MISSED_TAG_MARGIN = 2.0, 5.0
LINEAR_WIDTH, LINEAR_GAIN, LINEAR_DROPOUT = 32, 3, 0.3
LABEL_SMOOTHING = 0.1
# A linear CRF has a weight for each feature, neighbour and tag, so its tags are limited.
NEIGHBOURS, MAX_LINEAR_TAGS = (-1, 0, 1), 40
# With so many training items, a classifier's deep and linear parts weigh the same.
EVEN_ITEMS = 2000


class TunedHead(nn.Module):
    """The words' vectors alone, on which the scorers of semantic roles build."""

    def __init__(self, shape: HeadShape, backbone_width: int, vocabulary_size: int) -> None:
        super().__init__()
        self._shape = shape
        self.encoder = WordEncoder(shape, backbone_width, vocabulary_size)

    @property
    def shape(self) -> HeadShape:
        """The shape, with the sizes that `learn_features` has given the tables."""
        return replace(self._shape, spelling_features=len(self.encoder.spelling.hashes))

    def learn_features(self, batches: Sequence[Words]) -> None:
        """Choose the features, from the words of the training items."""
        self.encoder.learn_features(Counter(text for words in batches for text in words.texts))

    def forward(self, encoded: Encoded) -> Tensor:
        """Return a row for each token or, in a classifier, for each sequence."""
        return self._dropped(encoded.vectors)[encoded.words.owners]

    def _dropped(self, vectors: Tensor) -> Tensor:
        return Dropout(self._shape.dropout, self.training)(vectors)


class Chain(NamedTuple):
    """A CRF's [B, T, C] emissions, its [C, C] transitions, and the rows' [B] lengths."""

    emissions: Tensor
    transitions: Tensor
    lengths: Tensor


class TagHead(TunedHead):
    """Tags each word. Its other tokens get the tags that make a pipeline find the same spans.

    Spans are found by two CRFs, whose scores are added: a deep one on the words' vectors, and a
    linear one on the spelling of a word and its neighbours. Each learns from its own loss.

    Attributes:
        later_tags: For each tag, that of the word's later tokens, as `I-PER` for `B-PER`: [C].
        space_tags: That of a bare space before the word, as `O` for `B-PER`: [C].
    """

    later_tags: Tensor
    space_tags: Tensor

    def __init__(self, shape: HeadShape, backbone_width: int, vocabulary_size: int) -> None:
        super().__init__(shape, backbone_width, vocabulary_size)
        tags = shape.outputs
        self.emit = nn.Parameter(torch.zeros(tags, shape.width))
        self.bias = nn.Parameter(torch.zeros(tags))
        has_linear = shape.crf and tags <= MAX_LINEAR_TAGS
        self.linear = (
            FeatureTable(shape.spelling_features, len(NEIGHBOURS) * tags) if has_linear else None
        )
        self.transitions = (
            nn.Parameter(torch.zeros(1 + has_linear, tags, tags)) if shape.crf else None
        )
        self.register_buffer("later_tags", torch.arange(tags))
        self.register_buffer("space_tags", torch.arange(tags))

    def learn_features(self, batches: Sequence[Words]) -> None:
        super().learn_features(batches)
        if self.linear:
            self.linear.start_with(self.encoder.spelling.hashes.numpy().copy())

    def forward(self, encoded: Encoded) -> Tensor:
        words, scores = encoded.words, self._emissions(encoded)
        if chains := self._chains(encoded, scores):
            emissions, transitions, lengths = chains[0]
            for linear in chains[1:]:
                emissions, transitions = (
                    emissions + linear.emissions,
                    transitions + linear.transitions,
                )
            scores = encoded.layout.flat(max_marginals(emissions, transitions, lengths))
        floor = (scores.amin(1, keepdim=True) - UNLIKELY).expand_as(scores)
        space, later = (
            floor.scatter_reduce(1, tags.expand_as(scores), scores, "amax")
            for tags in (self.space_tags, self.later_tags)
        )
        sides = np.sign(np.arange(len(words.owners)) - words.heads[words.owners]) + 1
        return torch.stack([space, scores, later])[sides, words.owners]

    def summed_loss(self, encoded: Encoded, labels: Tensor) -> Tensor:
        """Return the loss of [N] labels: that of each word's own scores, plus that of each CRF.

        The latter is the softmax-margin loss of Gimpel and Smith (2010).
        """
        tags, scores = self._word_tags(encoded, labels), self._emissions(encoded)
        loss = F.cross_entropy(
            scores, encoded.layout.flat(tags), ignore_index=IGNORE_INDEX, reduction="sum"
        )
        outside = self.space_tags.mode().values  # which is O
        tags = tags.masked_fill(tags == IGNORE_INDEX, outside)
        every = torch.arange(scores.shape[1], device=scores.device)
        margins = torch.where(every == outside, MISSED_TAG_MARGIN, WRONG_TAG_MARGIN)
        costs = margins * (every != tags[..., None])  # [B, T, C]
        with torch.autocast(scores.device.type, enabled=False):
            for chain in self._chains(encoded, scores):
                rivals = log_partition(chain.emissions + costs, chain.transitions, chain.lengths)
                loss = loss + (rivals - path_score(*chain, tags)).sum()
        return loss

    def _word_tags(self, encoded: Encoded, labels: Tensor) -> Tensor:
        """Return the [B, T] tags. A word without a label continues the word before it.

        That is so for the `-` and the `East` of `e-East`, which is one word in the training file.
        """
        words, layout = encoded.words, encoded.layout
        given = layout.padded(labels[words.heads] - IGNORE_INDEX) + IGNORE_INDEX
        columns = torch.arange(given.shape[1], device=given.device)
        latest = given.gather(1, torch.where(given == IGNORE_INDEX, 0, columns).cummax(1).values)
        has_text = layout.padded(given.new_tensor(list(map(bool, words.texts)), dtype=torch.bool))
        continues = (given == IGNORE_INDEX) & (latest != IGNORE_INDEX) & has_text
        return torch.where(continues, self.later_tags[latest.clamp(min=0)], given)

    def _emissions(self, encoded: Encoded) -> Tensor:
        return F.linear(self._dropped(encoded.vectors), self.emit, self.bias).float()

    def _chains(self, encoded: Encoded, scores: Tensor) -> list[Chain]:
        """Return the deep CRF and the linear one, as far as the head has them."""
        if self.transitions is None:
            return []
        layout, transitions = encoded.layout, TRANSITION_GAIN * self.transitions.float()
        emissions = [layout.padded(scores)]
        if self.linear:
            rows, weights, owners, _ = encoded.spelling
            weights = Dropout(self._shape.dropout, self.training)(weights)
            votes = layout.padded(self.linear(rows, weights, owners, len(scores)).float())
            # Each word votes on its own tag, and on those of its neighbours.
            reach, length = max(NEIGHBOURS), votes.shape[1]
            by_offset = F.pad(votes, (0, 0, reach, reach)).chunk(len(NEIGHBOURS), 2)
            shifted = (
                part[:, reach + n : reach + n + length]
                for n, part in zip(NEIGHBOURS, by_offset, strict=True)
            )
            emissions.append(torch.stack(list(shifted)).sum(0))
        return [Chain(*pair, layout.lengths) for pair in zip(emissions, transitions, strict=True)]


class AnswerHead(TunedHead):
    """Scores each word as an answer's start and as its end, against a vector of the question."""

    def __init__(self, shape: HeadShape, backbone_width: int, vocabulary_size: int) -> None:
        super().__init__(shape, backbone_width, vocabulary_size)
        self.importance = nn.Parameter(torch.zeros(shape.width))
        self.queries = Linear(shape.width, 2 * shape.width)
        self.plain_queries = nn.Parameter(torch.zeros(2, shape.width))

    def forward(self, encoded: Encoded) -> Tensor:
        words, layout, pair = encoded.words, encoded.layout, encoded.pair
        x = layout.padded(self._dropped(encoded.vectors))
        assert pair
        weights = (x @ self.importance).masked_fill(~pair.in_first, -1e4).softmax(1)  # [B, T]
        queries = self.queries((weights[:, None] @ x)[:, 0]).unflatten(1, (2, -1))  # [B, 2, D]
        scores = layout.flat(x @ (queries / x.shape[2] ** 0.5 + self.plain_queries).mT).float()
        places = np.arange(len(words.owners))
        is_last = np.diff(words.owners, append=-1) != 0
        is_inside = np.stack([places != words.heads[words.owners], ~is_last], 1)  # [N, 2]
        return scores[words.owners] - INSIDE_WORD * torch.from_numpy(is_inside).to(scores)


class ClassHead(TunedHead):
    """A weighted mean of two classifiers: a deep one on the words' vectors, and a linear one.

    Each learns from its own loss. The linear one, on TF-IDF, is the better with few items.

    Attributes:
        rarities: The inverse document frequency of each of the linear classifier's features.
        deep_share: The weight of the deep classifier's logits.
    """

    rarities: Tensor
    deep_share: Tensor

    def __init__(self, shape: HeadShape, backbone_width: int, vocabulary_size: int) -> None:
        super().__init__(shape, backbone_width, vocabulary_size)
        width, classes = shape.width, shape.outputs
        self.hidden = Linear((8 if shape.pairs else 2) * width, width)
        self.out = nn.Parameter(torch.zeros(classes, width))
        self.biases = nn.Parameter(torch.zeros(2, classes))
        self.linear = FeatureTable(shape.linear_features, min(classes, LINEAR_WIDTH))
        # With many classes, the linear classifier has a lower rank, to bound its size.
        self.linear_out = Linear(LINEAR_WIDTH, classes, False) if classes > LINEAR_WIDTH else None
        self.register_buffer("rarities", torch.ones(shape.linear_features))
        self.register_buffer("deep_share", torch.tensor(0.5))

    @property
    def shape(self) -> HeadShape:
        return replace(super().shape, linear_features=len(self.rarities))

    def learn_features(self, batches: Sequence[Words]) -> None:
        super().learn_features(batches)
        # `words.spellings` would keep those of every batch in memory.
        terms = [_terms(words, Spellings.of(words.texts))[1] for words in batches]
        hashes, counts = np.unique(np.concatenate(terms), return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[:MAX_FEATURES])
        self.linear.start_with(hashes[kept])
        items = sum(len(words.counts) for words in batches)
        self.deep_share = torch.tensor(items / (items + EVEN_ITEMS))
        self.rarities = torch.from_numpy(1 + np.log((1 + items) / (1 + counts[kept]))).float()

    def forward(self, encoded: Encoded) -> Tensor:
        deep, linear = self._both(encoded)
        return linear.lerp(deep, self.deep_share.float())

    def summed_loss(self, encoded: Encoded, labels: Tensor) -> Tensor:
        """Return the loss of [B] labels, as the mean of the two classifiers' own."""
        deep, linear = self._both(encoded)
        deep_loss = F.cross_entropy(deep, labels, reduction="sum", label_smoothing=LABEL_SMOOTHING)
        return (deep_loss + F.cross_entropy(linear, labels, reduction="sum")) / 2

    def _both(self, encoded: Encoded) -> tuple[Tensor, Tensor]:
        """Return the [B, C] logits of the deep classifier and of the linear one."""
        x, pair = encoded.layout.padded(encoded.vectors), encoded.pair
        if pair:
            first, second = _pooled(x, pair.in_first), _pooled(x, pair.in_second)
            pooled = torch.cat([first, second, first * second / 2, (first - second).abs()], 1)
        else:
            pooled = _pooled(x, encoded.layout.is_word)
        deep = F.linear(self._dropped(F.gelu(self.hidden(self._dropped(pooled)))), self.out)
        return deep.float() + self.biases[0], self._linear(encoded.words).float() + self.biases[1]

    def _linear(self, words: Words) -> Tensor:
        sequences, hashes, counts = _terms(words, words.spellings)
        rows, is_known = self.linear.find(hashes)
        rows, owners = rows[is_known], torch.from_numpy(sequences).to(rows.device)[is_known]
        weights = self.rarities[rows].float() * (1 + rows.new_tensor(counts)[is_known].log())
        norms = weights.new_zeros(len(words.counts)).index_add(0, owners, weights.square()).sqrt()
        weights = Dropout(LINEAR_DROPOUT if self._shape.dropout else 0, self.training)(
            weights / norms[owners]
        )
        sums = self.linear(rows, LINEAR_GAIN * weights, owners, len(norms))
        return sums if self.linear_out is None else self.linear_out(sums)


def _pooled(x: Tensor, is_kept: Tensor) -> Tensor:
    """Return the mean and the maximum of the kept words of [B, T, D]: [B, 2 * D]."""
    mean = (x * is_kept[..., None]).sum(1) / is_kept.sum(1, keepdim=True).clamp(min=1)
    # The vectors are normalized, so few entries are under -4, and the maximum is about 1.
    return torch.cat([mean, x.masked_fill(~is_kept[..., None], -4).max(1).values - 1], 1)


def _terms(words: Words, spellings: Spellings) -> tuple[Ints, Ints, Ints]:
    """Return each sequence's distinct terms: the sequences' numbers, the hashes and the counts.

    The terms are words, pairs of adjacent words and character n-grams, for each text apart.
    """
    sequences = words.sequences
    plain = spellings.hashes[spellings.slots == 1] % 2**32
    bigrams = (NAMED_FEATURES + 1) << 32 | (plain[:-1] * 1_000_003 + plain[1:]) % 2**32
    is_kept = (spellings.slots == 1) | (spellings.slots == NAMED_FEATURES)
    firsts = np.flatnonzero(sequences[:-1] == sequences[1:])
    owners = np.concatenate([spellings.owners[is_kept], firsts])
    hashes = np.concatenate([spellings.hashes[is_kept], bigrams[firsts]])
    keys = sequences[owners] << 40 | words.in_second[owners].astype(np.int64) << 39 | hashes
    keys, counts = np.unique(keys, return_counts=True)
    return keys >> 40, keys % 2**40, counts


# By the ending of transformers' `AutoModelFor...` class.
TUNED_HEADS: dict[str | None, type[TunedHead]] = {
    None: TunedHead,
    "TokenClassification": TagHead,
    "QuestionAnswering": AnswerHead,
    "SequenceClassification": ClassHead,
}
