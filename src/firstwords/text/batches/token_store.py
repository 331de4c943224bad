"""Encodes a corpus once, and keeps its token ids in memory-mapped files."""

from collections.abc import Callable, Iterator
from functools import cached_property, partial
from itertools import chain
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstwords.core.cache import cached
from firstwords.text.corpus.prepared import PreparedCorpus
from firstwords.text.corpus.sentences import Separator
from firstwords.text.tokenizer.fit import TokenizerSettings, cuts_at_spaces, fit_to_words
from firstwords.text.tokenizer.tokenizer import Tokenizer

# Which sentences may follow another in one input, and so are encoded with a leading space.
JoinScope = Literal["none", "document", "any"]
SENTENCES_PER_COUNT = 100_000

MAX_CACHED_WORDS = 1_000_000
MAX_CACHED_TOKENS = 10_000_000
_TOKEN = np.dtype([("id", np.uint32), ("starts_word", bool)])


class TokenStore:
    """A tokenized corpus, without special tokens.

    Attributes:
        corpus: The `PreparedCorpus` that was encoded.
        tokenizer: The `Tokenizer` that encoded it.
        folder: The cache folder that holds the arrays.
        ids: The ids of all tokens, in corpus order.
        word_starts: Whether each token starts a word or a run of punctuation.
        bounds: The sentences' offsets. Sentence i is `ids[bounds[i] : bounds[i + 1]]`.
    """

    def __init__(self, corpus: PreparedCorpus, tokenizer: Tokenizer, joined: JoinScope) -> None:
        self.corpus, self.tokenizer = corpus, tokenizer
        bare, spaced = tokenizer.encode(["a", " a"])
        self._joined = joined if bare.ids != spaced.ids else "none"
        self._id_type: np.dtype[Any] = np.dtype(np.uint16 if tokenizer.size <= 2**16 else np.uint32)
        key = (corpus.fingerprint, tokenizer.fingerprint, self._joined)
        opened = cached("tokens", key, self._write, self._open)
        self.folder, self.ids, self.word_starts, self.bounds = opened

    def _open(self, folder: Path) -> tuple[Path, NDArray[Any], NDArray[np.bool_], NDArray[Any]]:
        ids = np.asarray(np.memmap(folder / "ids.bin", self._id_type, mode="r"))
        word_starts = np.asarray(np.memmap(folder / "word_starts.bin", bool, mode="r"))
        return folder, ids, word_starts, np.asarray(np.load(folder / "bounds.npy", mmap_mode="r"))

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """How often each token occurs in the training text, [V]."""
        counts, lengths = np.zeros(self.tokenizer.size, np.int64), np.diff(self.bounds)
        for start in range(0, len(lengths), SENTENCES_PER_COUNT):
            part = slice(start, start + SENTENCES_PER_COUNT)
            kept = np.repeat(~self.corpus.held_out[part], lengths[part])
            ids = self.ids[self.bounds[start] :][: len(kept)]
            counts += np.bincount(ids[kept], minlength=len(counts))
        return counts

    @cached_property
    def shares(self) -> NDArray[np.float64]:
        """The unigram frequencies of the training text, [V].

        Each count is smoothed by adding 0.5, and each sentence counts as having an end token.
        """
        counts = self.counts + 0.5
        if (end := self.tokenizer.id_of("eos_token")) is not None:
            counts[end] += np.count_nonzero(~self.corpus.held_out)
        return counts / counts.sum()

    def texts(self) -> Iterator[list[str]]:
        """Yield the sentences in batches, exactly as they are passed to the tokenizer."""
        done = 0
        for texts in self.corpus.batches():
            if self._joined != "none":
                separators = self.corpus.separators[done : done + len(texts)]
                spaced = separators != Separator.NOTHING
                if self._joined == "document":
                    spaced &= separators != Separator.DOCUMENT
                pairs = zip(spaced.tolist(), texts, strict=True)
                texts = [f" {text}" if has_space else text for has_space, text in pairs]
            yield texts
            done += len(texts)

    def _write(self, folder: Path) -> None:
        bounds = np.zeros(len(self.corpus.words) + 1, dtype=np.int64)
        encode, done = bulk_encoder(self.tokenizer), 0
        ids_path, starts_path = folder / "ids.bin", folder / "word_starts.bin"
        with ids_path.open("wb") as ids, starts_path.open("wb") as starts:
            for texts in self.texts():
                encoded = encode(texts)
                ids.write(encoded.ids.astype(self._id_type).tobytes())
                starts.write(encoded.word_starts.tobytes())
                bounds[done + 1 : done + 1 + len(texts)] = encoded.lengths
                done += len(texts)
        np.save(folder / "bounds.npy", np.cumsum(bounds))


def fitted_tokenizer(
    corpus: PreparedCorpus, settings: TokenizerSettings, language: str | None = None
) -> Tokenizer:
    """Return a tokenizer fitted to the corpus without its held-out text, using the cache."""

    def write(folder: Path) -> None:
        fit_to_words(corpus.word_counts(), settings, language).save(folder)

    def load(folder: Path) -> Tokenizer:
        return Tokenizer.read(folder / "tokenizer.json")

    return cached("tokenizers", (corpus.fingerprint, settings, language), write, load)


class EncodedTexts(NamedTuple):
    """Concatenated texts. `lengths` has one entry per text, and the other arrays one per token."""

    ids: NDArray[np.uint32]
    word_starts: NDArray[np.bool_]
    lengths: NDArray[np.int64]


def encode_texts(tokenizer: Tokenizer, texts: list[str]) -> EncodedTexts:
    """Encode the texts with the tokenizer's own batch encoder."""
    encodings = tokenizer.encode(texts)
    lengths = np.array([len(encoding) for encoding in encodings], dtype=np.int64)
    ids = np.fromiter(chain.from_iterable(e.ids for e in encodings), np.uint32)
    words = np.fromiter(chain.from_iterable(e.word_ids for e in encodings), np.int64)
    starts = np.diff(words, prepend=-1) != 0
    starts[(np.cumsum(lengths) - lengths)[lengths > 0]] = True
    return EncodedTexts(ids, starts, lengths)


class WordCache:
    """A faster `encode_texts` for normalised sentences, which encodes each distinct word once."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._cache: dict[str, bytes] = {}
        self._tokens = 0

    def __call__(self, texts: list[str]) -> EncodedTexts:
        if len(self._cache) > MAX_CACHED_WORDS or self._tokens > MAX_CACHED_TOKENS:
            self._cache, self._tokens = {}, 0
        words = "\n".join(texts).replace(" ", "\n ").split("\n")  # each keeps its leading space
        self._add([word for word in set(words) if word not in self._cache])
        pieces = list(map(self._cache.__getitem__, words))
        tokens = np.frombuffer(b"".join(pieces), _TOKEN)
        word_ends = np.cumsum(np.fromiter(map(len, pieces), np.int64)) // _TOKEN.itemsize
        text_ends = word_ends[np.cumsum([text.count(" ") + 1 for text in texts]) - 1]
        return EncodedTexts(tokens["id"], tokens["starts_word"], np.diff(text_ends, prepend=0))

    def _add(self, words: list[str]) -> None:
        encoded = encode_texts(self._tokenizer, words)
        tokens = np.empty(len(encoded.ids), _TOKEN)
        tokens["id"], tokens["starts_word"] = encoded.ids, encoded.word_starts
        content, bounds = tokens.tobytes(), [0, *np.cumsum(encoded.lengths) * _TOKEN.itemsize]
        self._cache.update((w, content[bounds[i] : bounds[i + 1]]) for i, w in enumerate(words))
        self._tokens += len(tokens)


def bulk_encoder(tokenizer: Tokenizer) -> Callable[[list[str]], EncodedTexts]:
    """Return the fastest encoder that is exact for this tokenizer."""
    if cuts_at_spaces(tokenizer.backend):
        return WordCache(tokenizer)
    return partial(encode_texts, tokenizer)
