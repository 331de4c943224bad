"""A corpus as memory-mapped token ids."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstwords.core.cache import cached
from firstwords.text.corpus.prepared import PreparedCorpus
from firstwords.text.corpus.sentences import Opens
from firstwords.text.tokenizer.fit import TokenizerSettings, cuts_at_spaces, fit_to_words, words_of
from firstwords.text.tokenizer.tokenizer import Tokenizer

# Which sentences an input may run on to. They need the space between them.
Joined = Literal["none", "document", "any"]
COUNTED_AT_ONCE = 100_000

REMEMBERED_WORDS = 1_000_000
REMEMBERED_TOKENS = 10_000_000
_TOKEN = np.dtype([("id", np.uint32), ("starts_word", bool)])


class TokenStore:
    """Sentence i is `ids[bounds[i] : bounds[i + 1]]`. No control tokens are stored."""

    def __init__(self, corpus: PreparedCorpus, tokenizer: Tokenizer, joined: Joined) -> None:
        self.corpus, self.tokenizer = corpus, tokenizer
        bare, spaced = tokenizer.encode(["a", " a"])
        self._joined = joined if bare.ids != spaced.ids else "none"
        self._id_type: np.dtype[Any] = np.dtype(np.uint16 if tokenizer.size <= 2**16 else np.uint32)
        key = (corpus.fingerprint, tokenizer.fingerprint, self._joined)
        self.folder = folder = cached("tokens", key, self._write)
        self.ids = np.asarray(np.memmap(folder / "ids.bin", self._id_type, mode="r"))
        self.word_starts = np.asarray(np.memmap(folder / "word_starts.bin", bool, mode="r"))
        self.bounds = np.asarray(np.load(folder / "bounds.npy", mmap_mode="r"))

    @cached_property
    def shares(self) -> NDArray[np.float64]:
        """Each token's share of the training text, in which every sentence has an end token."""
        counts, lengths = np.full(self.tokenizer.size, 0.5), np.diff(self.bounds)
        for start in range(0, len(lengths), COUNTED_AT_ONCE):
            part = slice(start, start + COUNTED_AT_ONCE)
            kept = np.repeat(~self.corpus.held_out[part], lengths[part])
            ids = self.ids[self.bounds[start] :][: len(kept)]
            counts += np.bincount(ids[kept], minlength=len(counts))
        if (end := self.tokenizer.id_of("eos_token")) is not None:
            counts[end] += np.count_nonzero(~self.corpus.held_out)
        return counts / counts.sum()

    def texts(self) -> Iterator[list[str]]:
        """The sentences in batches, as they are encoded."""
        opens, done = self.corpus.opens, 0
        for texts in self.corpus.batches():
            if self._joined != "none":
                own = opens[done : done + len(texts)]
                spaced = (own != Opens.NOTHING) & (
                    (own != Opens.DOCUMENT) | (self._joined == "any")
                )
                texts = [
                    " " * space + text for space, text in zip(spaced.tolist(), texts, strict=True)
                ]
            yield texts
            done += len(texts)

    def _write(self, folder: Path) -> None:
        bounds = np.zeros(len(self.corpus.words) + 1, dtype=np.int64)
        encode, done = bulk_encoder(self.tokenizer), 0
        with (
            (folder / "ids.bin").open("wb") as ids,
            (folder / "word_starts.bin").open("wb") as starts,
        ):
            for texts in self.texts():
                encoded = encode(texts)
                ids.write(encoded.ids.astype(self._id_type).tobytes())
                starts.write(encoded.word_starts.tobytes())
                bounds[done + 1 : done + 1 + len(texts)] = encoded.lengths
                done += len(texts)
        np.save(folder / "bounds.npy", np.cumsum(bounds))


def fitted_tokenizer(corpus: PreparedCorpus, settings: TokenizerSettings) -> Tokenizer:
    """Fitted without the held-out text."""
    folder = cached(
        "tokenizers",
        (corpus.fingerprint, settings),
        lambda new: fit_to_words(corpus.tokenizer_words(), settings).save(new),
    )
    return Tokenizer.read(folder / "tokenizer.json")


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
