"""Encodes a whole corpus, a batch at a time."""

from collections.abc import Callable
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .styles import cuts_at_spaces, words_of
from .tokenizer import Tokenizer

REMEMBERED_WORDS = 1_000_000
REMEMBERED_TOKENS = 10_000_000
_TOKEN = np.dtype([("id", np.uint32), ("starts_word", bool)])


class Encoded(NamedTuple):
    """`lengths` has an entry per text. A word start may also begin a run of punctuation."""

    ids: NDArray[np.uint32]
    word_starts: NDArray[np.bool_]
    lengths: NDArray[np.int64]


def encode_texts(tokenizer: Tokenizer, texts: list[str]) -> Encoded:
    encodings = tokenizer.encode(texts)
    lengths = np.array([len(encoding) for encoding in encodings], dtype=np.int64)
    ids = np.fromiter(chain.from_iterable(e.ids for e in encodings), np.uint32)
    words = np.fromiter(chain.from_iterable(e.word_ids for e in encodings), np.int64)
    starts = np.diff(words, prepend=-1) != 0
    starts[(np.cumsum(lengths) - lengths)[lengths > 0]] = True
    return Encoded(ids, starts, lengths)


class WordCache:
    """Gives what `encode_texts` gives for normalised sentences, but encodes a word only once."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._known: dict[str, bytes] = {}
        self._tokens = 0

    def __call__(self, texts: list[str]) -> Encoded:
        if len(self._known) > REMEMBERED_WORDS or self._tokens > REMEMBERED_TOKENS:
            self._known, self._tokens = {}, 0
        words = words_of(texts)
        self._learn([word for word in set(words) if word not in self._known])
        pieces = list(map(self._known.__getitem__, words))
        tokens = np.frombuffer(b"".join(pieces), _TOKEN)
        word_ends = np.cumsum(np.fromiter(map(len, pieces), np.int64)) // _TOKEN.itemsize
        text_ends = word_ends[np.cumsum([text.count(" ") + 1 for text in texts]) - 1]
        return Encoded(tokens["id"], tokens["starts_word"], np.diff(text_ends, prepend=0))

    def _learn(self, words: list[str]) -> None:
        encoded = encode_texts(self._tokenizer, words)
        tokens = np.empty(len(encoded.ids), _TOKEN)
        tokens["id"], tokens["starts_word"] = encoded.ids, encoded.word_starts
        content, bounds = tokens.tobytes(), [0, *np.cumsum(encoded.lengths) * _TOKEN.itemsize]
        self._known.update((w, content[bounds[i] : bounds[i + 1]]) for i, w in enumerate(words))
        self._tokens += len(tokens)


def bulk_encoder(tokenizer: Tokenizer) -> Callable[[list[str]], Encoded]:
    if cuts_at_spaces(tokenizer.backend):
        return WordCache(tokenizer)
    return lambda texts: encode_texts(tokenizer, texts)
