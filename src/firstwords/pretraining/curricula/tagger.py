"""A fast part-of-speech tagger: a linear model over the spelling of a word and its neighbours."""

import re
from collections.abc import Sequence
from itertools import chain, count

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from firstwords.text.corpus.word_classes import LETTERS, NAMES, letter_of

OFFSETS = np.arange(-2, 3)
EPOCHS, BATCH_WORDS, LR = 8, 128, 0.1
# A word's identity feature is dropped this often, so that spelling can tag unknown words.
WORD_DROPOUT = 0.3
_UNSEEN, _EDGE = 0, ""


def _features(word: str) -> list[str]:
    """Return the word's features: its identity, its shape, a prefix and four suffixes."""
    lower = word.lower().replace("\u2019", "'")
    kinds = (
        "0" if c.isdigit() else "A" if c.isupper() else "a" if c.isalpha() else c for c in word
    )
    shape = re.sub(r"(.)\1+", r"\1", "".join(kinds))
    endings = (f"{size}>{lower[-size:]}" for size in (1, 2, 3, 4))
    return [f"={lower}", f"~{shape}", f"<{lower[:2]}", *endings]


# Each word, with its universal part of speech.
TaggedSentence = Sequence[tuple[str, str]]


class Tagger:
    """A multinomial logistic regression over five-word windows, trained on construction."""

    def __init__(self, treebank: Sequence[TaggedSentence]) -> None:
        words = dict.fromkeys([_EDGE, *(word for word, _ in chain(*treebank))])
        features = dict.fromkeys(chain.from_iterable(map(_features, words)))
        self._feature_ids = dict(zip(features, count(_UNSEEN + 1)))
        self._weights = torch.zeros(len(features) + 1, len(OFFSETS), len(NAMES))
        self._fit(treebank)

    def tag(self, sentences: Sequence[Sequence[str]]) -> NDArray[np.uint8]:
        """Return each word's class id, with the sentences concatenated."""
        features, windows = self._encode(sentences)
        by_type = F.embedding_bag(features, self._weights.flatten(1), mode="sum")
        by_type = by_type.view(len(features), len(OFFSETS), -1)
        scores = by_type[windows, torch.arange(len(OFFSETS))].sum(1)
        return scores.argmax(-1).numpy().astype(np.uint8)

    def _encode(self, sentences: Sequence[Sequence[str]]) -> tuple[torch.Tensor, torch.Tensor]:
        """Return [types, features] feature ids, and the [words, offsets] types around each word."""
        edge = [_EDGE] * int(OFFSETS.max())
        words = [*edge, *chain.from_iterable(chain(each, edge) for each in sentences)]
        types = dict(zip(dict.fromkeys(words), count()))
        type_ids = np.fromiter(map(types.__getitem__, words), np.int64, len(words))
        features = [[self._feature_ids.get(f, _UNSEEN) for f in _features(word)] for word in types]
        windows = type_ids[np.flatnonzero(type_ids != types[_EDGE])[:, None] + OFFSETS]
        return torch.tensor(features), torch.from_numpy(windows)

    @torch.no_grad()
    def _fit(self, treebank: Sequence[TaggedSentence]) -> None:
        """Train by AdaGrad, updating only the rows that a batch touches."""
        features, windows = self._encode([[word for word, _ in sentence] for sentence in treebank])
        gold = torch.tensor([LETTERS.index(letter_of(tag)) for _, tag in chain(*treebank)])
        weights, generator = self._weights.view(-1, len(NAMES)), torch.Generator().manual_seed(0)
        squares = torch.full_like(weights, 1e-2)
        for _ in range(EPOCHS):
            for batch in torch.randperm(len(gold), generator=generator).split(BATCH_WORDS):
                active = features[windows[batch]]  # [words, offsets, features]
                active[..., 0] *= torch.rand(active.shape[:2], generator=generator) > WORD_DROPOUT
                rows = (active * len(OFFSETS) + torch.arange(len(OFFSETS))[:, None]).flatten(1)
                errors = weights[rows].sum(1).softmax(-1) - F.one_hot(gold[batch], len(NAMES))
                touched, inverse = rows.flatten().unique(return_inverse=True)
                gradient = torch.zeros(len(touched), len(NAMES))
                gradient.index_add_(0, inverse, errors.repeat_interleave(rows.shape[1], 0))
                squares[touched] += gradient**2
                weights[touched] -= LR * gradient / squares[touched].sqrt()
                self._weights[_UNSEEN] = 0
