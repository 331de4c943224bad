"""Finds the words in a sequence of token ids, and the features of their spelling.

Everything follows from the ids, so that an export needs no other input. A "word" here is a run of
letters and digits, a punctuation mark, a special token or, in a script without spaces, one token.
Stored models depend on `spelling_hashes`, so it must not change.

Shapes: N tokens, W words, V vocabulary, F known features.
"""

import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property, lru_cache
from itertools import groupby, pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from .rows import Ints

MAX_TOKEN_BYTES, MAX_SPELLED_CHARACTERS = 32, 40
# A word's first features are the word itself, and the next are its shapes.
WHOLE_FEATURES, SHAPE_FEATURES = 3, 3
AFFIX_LENGTHS, NGRAM_LENGTHS = (1, 2, 3, 4), (3, 4, 5)
NAMED_FEATURES = WHOLE_FEATURES + SHAPE_FEATURES + 2 * len(AFFIX_LENGTHS)


class TokenKind(IntEnum):
    """How a token relates to the word before it and to the token after it."""

    CONTINUES = 0
    BEGINS = 1
    ALONE = 2
    SPACE = 3  # it belongs to the word that follows
    SPECIAL = 4


@dataclass(frozen=True)
class Words:
    """The words of a batch of sequences, one after another.

    Attributes:
        texts: Each word's text, which is empty for a special token.
        counts: How many words each sequence has: [B].
        in_second: Whether a word is in the second text of a pair: [W].
        is_attached: Whether a word follows a punctuation mark without a space: [W].
        owners: Each token's word: [N].
        heads: Each word's first token that is no space: [W].
    """

    texts: list[str]
    counts: Ints
    in_second: NDArray[np.bool_]
    is_attached: NDArray[np.bool_]
    owners: Ints
    heads: Ints

    @property
    def sequences(self) -> Ints:
        """Each word's sequence: [W]."""
        return np.repeat(np.arange(len(self.counts)), self.counts)

    @cached_property
    def spellings(self) -> "Spellings":
        return Spellings.of(self.texts)


class WordFinder(nn.Module):
    """Groups tokens into words.

    Attributes:
        token_bytes: Each token's text without spaces, in UTF-8 and padded with zeros.
        token_kinds: Each token's `TokenKind`: [V].
    """

    token_bytes: Tensor
    token_kinds: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("token_bytes", torch.zeros(size, MAX_TOKEN_BYTES, dtype=torch.uint8))
        self.register_buffer("token_kinds", torch.zeros(size, dtype=torch.int64))

    def describe(self, pieces: Sequence[bytes], kinds: Sequence[TokenKind]) -> None:
        """Fill the tables in, from each token's bytes and kind."""
        table = np.array(pieces, f"S{MAX_TOKEN_BYTES}").view(np.uint8).reshape(len(pieces), -1)
        self.token_bytes[: len(pieces)] = torch.from_numpy(table)
        self.token_kinds[: len(kinds)] = torch.tensor(kinds)

    def forward(self, ids: Tensor, lengths: Ints) -> Words:
        """Find the words in [N] ids, which hold sequences of these [B] lengths."""
        kinds, firsts = self.token_kinds[ids].cpu().numpy(), np.cumsum(lengths) - lengths
        previous, is_special = np.roll(kinds, 1), kinds == TokenKind.SPECIAL
        previous[firsts] = TokenKind.ALONE
        follows_break = (previous == TokenKind.ALONE) | (previous == TokenKind.SPECIAL)
        begins = (kinds != TokenKind.CONTINUES) | follows_break
        begins &= (previous != TokenKind.SPACE) | is_special
        starts, owners = np.flatnonzero(begins), np.cumsum(begins) - 1

        spelled = self.token_bytes[ids].cpu().numpy().view(f"S{MAX_TOKEN_BYTES}")[:, 0].tolist()
        bounds = pairwise([*starts.tolist(), len(kinds)])
        texts = [b"".join(spelled[start:end]).decode(errors="replace") for start, end in bounds]
        spaces = np.bincount(owners, kinds == TokenKind.SPACE).astype(np.int64)
        heads = starts + np.minimum(spaces, np.bincount(owners) - 1)

        # The second text begins at the first special token that follows some text.
        ends_text = is_special & (previous != TokenKind.SPECIAL)
        ends_text[firsts] = False
        ended = np.cumsum(ends_text)
        in_second = ended > np.repeat(ended[firsts], lengths)
        counts = np.diff(owners[firsts], append=len(starts))
        is_attached = (kinds == TokenKind.CONTINUES) & (previous == TokenKind.ALONE)
        return Words(texts, counts, in_second[starts], is_attached[starts], owners, heads)


def folded(word: str) -> str:
    """Return a word in lower case and without accents. Vowel signs are letters, and stay."""
    letters = unicodedata.normalize("NFD", word.casefold())
    return "".join(letter for letter in letters if not "\u0300" <= letter <= "\u036f")


def _shape(word: str) -> str:
    """Write capitals as X, other letters as x and digits as 9, as in `xXxxx` for `eKapa`."""
    signs = {"Lu": "X", "Lt": "X", "Ll": "x", "Lo": "x", "Lm": "x", "Nd": "9", "Mn": "", "Mc": ""}
    return "".join(signs.get(unicodedata.category(letter), letter) for letter in word)


@lru_cache(2**16)
def spelling_hashes(word: str) -> Ints:
    """Hash a word's features: itself, its shapes, its affixes, and then its character n-grams."""
    word = unicodedata.normalize("NFC", word)[:MAX_SPELLED_CHARACTERS]
    # An inner capital divides a prefix from a name, as in isiXhosa's `eKapa` or `UKane`.
    capitals = (n for n in range(1, len(word)) if word[n].isupper())
    divide = next((n for n in capitals if not word[n - 1 : n + 2].isupper()), 0)
    plain, prefix, name = map(folded, (word, word[:divide], word[divide:]))
    shape = _shape(word)
    named = [word.casefold(), plain, name]
    named += ["".join(sign for sign, _ in groupby(shape)), shape[:6], prefix]
    named += [affix for n in AFFIX_LENGTHS for affix in (plain[:n], plain[-n:])]
    marked = dict.fromkeys([f"<{plain}>", f"<{name}>"])
    ngrams = (m[i : i + n] for m in marked for n in NGRAM_LENGTHS for i in range(len(m) - n + 1))
    hashes = [slot << 32 | crc32(text.encode()) for slot, text in enumerate(named)]
    hashes += [NAMED_FEATURES << 32 | crc32(text.encode()) for text in dict.fromkeys(ngrams)]
    return np.array(hashes, np.int64)


class Spellings(NamedTuple):
    """The features of W words, one word after another.

    Attributes:
        hashes: Each feature's hash.
        owners: Its word.
        slots: Its place in that word's list. All n-grams have `NAMED_FEATURES`.
    """

    hashes: Ints
    owners: Ints
    slots: Ints

    @classmethod
    def of(cls, texts: Sequence[str]) -> "Spellings":
        by_word = list(map(spelling_hashes, texts))
        hashes, sizes = np.concatenate(by_word), list(map(len, by_word))
        return cls(hashes, np.repeat(np.arange(len(texts)), sizes), hashes >> 32)


class FeatureTable(nn.Module):
    """A vector for each feature that the training text has. Other features count as zero.

    Attributes:
        hashes: The known features, sorted: [F].
        has_sparse_gradients: Whether they are asked for. Not every optimizer takes them.
    """

    hashes: Tensor
    has_sparse_gradients = False

    def __init__(self, size: int, width: int) -> None:
        super().__init__()
        self.register_buffer("hashes", torch.zeros(size, dtype=torch.int64))
        self.vectors = nn.Embedding(size, width, _weight=torch.zeros(size, width))

    def start_with(self, hashes: Ints) -> None:
        """Know these sorted features, each with a vector of zeros."""
        width = self.vectors.embedding_dim
        self.hashes = torch.from_numpy(hashes)
        self.vectors = nn.Embedding(len(hashes), width, _weight=torch.zeros(len(hashes), width))

    def find(self, hashes: Ints) -> tuple[Tensor, Tensor]:
        """Return each feature's row, and whether it is known. If not, the row means nothing."""
        wanted = torch.from_numpy(hashes).to(self.hashes.device)
        rows = torch.searchsorted(self.hashes, wanted).clamp(max=len(self.hashes) - 1)
        return rows, self.hashes[rows] == wanted

    def forward(self, rows: Tensor, weights: Tensor, owners: Tensor, count: int) -> Tensor:
        """Return `count` weighted sums of rows. `owners`, which is sorted, says which is whose."""
        used, places = rows.unique(return_inverse=True)
        is_sparse = self.has_sparse_gradients and rows.is_cpu
        vectors = nn.functional.embedding(used, self.vectors.weight, sparse=is_sparse)
        starts = torch.searchsorted(owners, torch.arange(count, device=owners.device))
        return nn.functional.embedding_bag(
            places, vectors, starts, mode="sum", per_sample_weights=weights.to(vectors.dtype)
        )
