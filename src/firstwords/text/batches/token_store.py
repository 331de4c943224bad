"""A corpus as memory-mapped token ids."""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from firstwords.core.cache import cached
from firstwords.text.corpus.prepared import PreparedCorpus
from firstwords.text.corpus.sentences import Opens
from firstwords.text.tokenizer.bulk import bulk_encoder
from firstwords.text.tokenizer.fit import TokenizerSettings, fit_to_words
from firstwords.text.tokenizer.tokenizer import Tokenizer

# Which sentences an input may run on to. They need the space between them.
Joined = Literal["none", "document", "any"]
COUNTED_AT_ONCE = 100_000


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
