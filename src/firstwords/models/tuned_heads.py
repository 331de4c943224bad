"""The tuned heads for tags, answers and classes. Each gives logits as transformers' own head does.

Shapes: B sequences, T words in the longest, N tokens, W words, D width, C labels.
"""

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .chain_crf import log_partition, max_marginals, path_score
from .dropout import Dropout
from .linear import Linear
from .word_encoder import MAX_FEATURES, Encoded, HeadShape, Layout, WordEncoder
from .words import NAMED_FEATURES, FeatureTable, Ints, Spellings, Words

NO_LABEL = -100
# What is taken off the logit of a label that a token should not get.
UNLIKELY = 20.0
# An answer may begin or end inside a word, but that is rare.
INSIDE_WORD = 5.0
# The transitions are few, and would learn too slowly at the rate of the other weights.
TRANSITION_GAIN = 5
LINEAR_WIDTH, LINEAR_GAIN, LINEAR_DROPOUT = 32, 3, 0.3
LABEL_SMOOTHING = 0.1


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

    def learn_features(self, batches: Iterable[Words]) -> None:
        """Choose the features, from all the words of the training items."""
        self.encoder.learn_features(Counter(text for words in batches for text in words.texts))

    def forward(self, encoded: Encoded) -> Tensor:
        """Return a row for each token or, in a classifier, for each sequence."""
        return self._dropped(encoded.vectors)[encoded.words.owners]

    def _dropped(self, vectors: Tensor) -> Tensor:
        return Dropout(self._shape.dropout, self.training)(vectors)


class TagHead(TunedHead):
    """Tags each word. Its other tokens get the tags that make a pipeline find the same spans.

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
        self.transitions = nn.Parameter(torch.zeros(tags, tags)) if shape.crf else None
        self.register_buffer("later_tags", torch.arange(tags))
        self.register_buffer("space_tags", torch.arange(tags))

    def forward(self, encoded: Encoded) -> Tensor:
        words, layout, scores = encoded.words, encoded.layout, self._emissions(encoded)
        if self.transitions is not None:
            scores = layout.flat(max_marginals(*self._chain(scores, layout)))
        floor = (scores.amin(1, keepdim=True) - UNLIKELY).expand_as(scores)
        space, later = (
            floor.scatter_reduce(1, tags.expand_as(scores), scores, "amax")
            for tags in (self.space_tags, self.later_tags)
        )
        sides = np.sign(np.arange(len(words.owners)) - words.heads[words.owners]) + 1
        return torch.stack([space, scores, later])[sides, words.owners]

    def summed_loss(self, encoded: Encoded, labels: Tensor) -> Tensor:
        """Return the loss of [N] labels. A word without one continues the word before it.

        The CRF's loss is added to that of each word's own scores.
        """
        words, layout, scores = encoded.words, encoded.layout, self._emissions(encoded)
        given = layout.padded(labels[words.heads] - NO_LABEL) + NO_LABEL  # [B, T]
        columns = torch.arange(given.shape[1], device=given.device)
        latest = given.gather(1, torch.where(given == NO_LABEL, 0, columns).cummax(1).values)
        tags = torch.where(given == NO_LABEL, self.later_tags[latest.clamp(min=0)], given)
        # Special tokens, and whatever comes before the first label, are outside any span.
        is_special = layout.padded(
            torch.tensor([not text for text in words.texts]).to(given.device)
        )
        is_outside = (latest == NO_LABEL) | (is_special & (given == NO_LABEL))
        own_tags = layout.flat(tags.masked_fill(is_outside, NO_LABEL))
        loss = F.cross_entropy(scores, own_tags, ignore_index=NO_LABEL, reduction="sum")
        if self.transitions is None:
            return loss
        chain, outside = self._chain(scores, layout), self.space_tags.mode().values
        with torch.autocast(scores.device.type, enabled=False):
            gold = path_score(*chain, tags.masked_fill(is_outside, outside))
            return loss + (log_partition(*chain) - gold).sum()

    def _chain(self, scores: Tensor, layout: Layout) -> tuple[Tensor, Tensor, Tensor]:
        """Return the CRF's emissions, transitions and lengths."""
        assert self.transitions is not None
        return layout.padded(scores), TRANSITION_GAIN * self.transitions.float(), layout.lengths

    def _emissions(self, encoded: Encoded) -> Tensor:
        return F.linear(self._dropped(encoded.vectors), self.emit, self.bias).float()


class AnswerHead(TunedHead):
    """Scores each word as an answer's start and as its end, against a vector of the question."""

    def __init__(self, shape: HeadShape, backbone_width: int, vocabulary_size: int) -> None:
        super().__init__(shape, backbone_width, vocabulary_size)
        self.importance = nn.Parameter(torch.zeros(shape.width))
        self.queries = Linear(shape.width, 2 * shape.width)
        self.plain_queries = nn.Parameter(torch.zeros(2, shape.width))

    def forward(self, encoded: Encoded) -> Tensor:
        (_, words, layout, pair), x = encoded, encoded.layout.padded(self._dropped(encoded.vectors))
        assert pair
        weights = (x @ self.importance).masked_fill(~pair.in_first, -1e4).softmax(1)  # [B, T]
        queries = self.queries((weights[:, None] @ x)[:, 0]).unflatten(1, (2, -1))  # [B, 2, D]
        scores = layout.flat(x @ (queries / x.shape[2] ** 0.5 + self.plain_queries).mT).float()
        places = np.arange(len(words.owners))
        is_last = np.diff(words.owners, append=-1) != 0
        is_inside = np.stack([places != words.heads[words.owners], ~is_last], 1)  # [N, 2]
        return scores[words.owners] - INSIDE_WORD * torch.from_numpy(is_inside).to(scores)


class ClassHead(TunedHead):
    """The mean of two classifiers: one on the words' vectors, and a linear one on TF-IDF.

    Each learns from its own loss. With few items the linear one is the better, and with many the
    other, so the mean is seldom much worse than either.

    Attributes:
        rarities: The inverse document frequency of each of the linear classifier's features.
    """

    rarities: Tensor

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

    @property
    def shape(self) -> HeadShape:
        return replace(super().shape, linear_features=len(self.rarities))

    def learn_features(self, batches: Iterable[Words]) -> None:
        batches = list(batches)
        super().learn_features(batches)
        hashes, counts = np.unique(
            np.concatenate([_terms(words)[1] for words in batches]), return_counts=True
        )
        kept = np.sort(np.argsort(-counts, kind="stable")[:MAX_FEATURES])
        self.linear.start_with(hashes[kept])
        items = sum(len(words.counts) for words in batches)
        self.rarities = torch.from_numpy(1 + np.log((1 + items) / (1 + counts[kept]))).float()

    def forward(self, encoded: Encoded) -> Tensor:
        return self._both(encoded).log_softmax(2).logsumexp(0) - math.log(2)

    def summed_loss(self, encoded: Encoded, labels: Tensor) -> Tensor:
        """Return the loss of [B] labels, as the mean of the two classifiers' own."""
        deep, linear = self._both(encoded)
        deep_loss = F.cross_entropy(deep, labels, reduction="sum", label_smoothing=LABEL_SMOOTHING)
        return (deep_loss + F.cross_entropy(linear, labels, reduction="sum")) / 2

    def _both(self, encoded: Encoded) -> Tensor:
        """Return the two classifiers' [2, B, C] logits."""
        x, pair = encoded.layout.padded(encoded.vectors), encoded.pair
        if pair:
            first, second = _pooled(x, pair.in_first), _pooled(x, pair.in_second)
            pooled = torch.cat([first, second, first * second / 2, (first - second).abs()], 1)
        else:
            pooled = _pooled(x, encoded.layout.is_word)
        deep = F.linear(self._dropped(F.gelu(self.hidden(self._dropped(pooled)))), self.out)
        return (
            torch.stack([deep.float(), self._linear(encoded.words).float()]) + self.biases[:, None]
        )

    def _linear(self, words: Words) -> Tensor:
        sequences, hashes = _terms(words)
        rows, is_known = self.linear.find(hashes)
        rows, owners = rows[is_known], torch.from_numpy(sequences).to(rows.device)[is_known]
        weights = self.rarities[rows].float()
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


def _terms(words: Words) -> tuple[Ints, Ints]:
    """Return each sequence's distinct terms, as the sequences' numbers and the terms' hashes.

    The terms are words, pairs of adjacent words and character n-grams, for each text apart.
    """
    spellings, sequences = Spellings.of(words.texts), words.sequences
    plain = spellings.hashes[spellings.slots == 1] % 2**32
    bigrams = (NAMED_FEATURES + 1) << 32 | (plain[:-1] * 1_000_003 + plain[1:]) % 2**32
    is_kept = (spellings.slots == 1) | (spellings.slots == NAMED_FEATURES)
    firsts = np.flatnonzero(sequences[:-1] == sequences[1:])
    owners = np.concatenate([spellings.owners[is_kept], firsts])
    hashes = np.concatenate([spellings.hashes[is_kept], bigrams[firsts]])
    keys = np.unique(
        sequences[owners] << 40 | words.in_second[owners].astype(np.int64) << 39 | hashes
    )
    return keys >> 40, keys % 2**40


# By the ending of transformers' `AutoModelFor...` class.
TUNED_HEADS: dict[str | None, type[TunedHead]] = {
    None: TunedHead,
    "TokenClassification": TagHead,
    "QuestionAnswering": AnswerHead,
    "SequenceClassification": ClassHead,
}
