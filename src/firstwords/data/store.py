"""A corpus as memory-mapped token ids."""

from pathlib import Path
from typing import Any

import numpy as np

from ..corpus.prepared import PreparedCorpus, cached
from ..tokenizer.bulk import bulk_encoder
from ..tokenizer.fit import TokenizerSettings, fit
from ..tokenizer.tokenizer import Tokenizer


class TokenStore:
    """Sentence i is `ids[bounds[i] : bounds[i + 1]]`. No control tokens are stored."""

    def __init__(self, folder: Path, corpus: PreparedCorpus, tokenizer: Tokenizer) -> None:
        self.corpus = corpus
        self.tokenizer = tokenizer
        self.ids = np.asarray(np.memmap(folder / "ids.bin", _id_type(tokenizer), mode="r"))
        self.word_starts = np.asarray(np.memmap(folder / "word_starts.bin", bool, mode="r"))
        self.bounds = np.asarray(np.load(folder / "bounds.npy", mmap_mode="r"))


def fitted_tokenizer(corpus: PreparedCorpus, settings: TokenizerSettings) -> Tokenizer:
    """Fitted without the held-out text."""
    folder = cached(
        "tokenizers",
        (corpus.folder.name, settings),
        lambda new: fit(corpus.training_batches(), settings).save(new),
    )
    return Tokenizer.read(folder / "tokenizer.json")


def token_store(corpus: PreparedCorpus, tokenizer: Tokenizer, *, joined: bool) -> TokenStore:
    """`joined` is for inputs that run over several sentences, which need the space between."""
    bare, spaced = tokenizer.encode(["a", " a"])
    add_spaces = joined and bare.ids != spaced.ids
    key = (corpus.folder.name, tokenizer.fingerprint, add_spaces)
    folder = cached("tokens", key, lambda new: _write(corpus, tokenizer, add_spaces, new))
    return TokenStore(folder, corpus, tokenizer)


def _id_type(tokenizer: Tokenizer) -> np.dtype[Any]:
    return np.dtype(np.uint16 if tokenizer.size <= 2**16 else np.uint32)


def _write(corpus: PreparedCorpus, tokenizer: Tokenizer, add_spaces: bool, folder: Path) -> None:
    bounds = np.zeros(len(corpus.words) + 1, dtype=np.int64)
    continues = np.diff(corpus.documents, prepend=-1) == 0
    encode, done = bulk_encoder(tokenizer), 0
    with (folder / "ids.bin").open("wb") as ids, (folder / "word_starts.bin").open("wb") as starts:
        for texts in corpus.batches():
            if add_spaces:
                texts = [f" {t}" if continues[done + i] else t for i, t in enumerate(texts)]
            encoded = encode(texts)
            ids.write(encoded.ids.astype(_id_type(tokenizer)).tobytes())
            starts.write(encoded.word_starts.tobytes())
            bounds[done + 1 : done + 1 + len(texts)] = encoded.lengths
            done += len(texts)
    np.save(folder / "bounds.npy", np.cumsum(bounds))
