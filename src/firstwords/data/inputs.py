"""Cuts the token store into the inputs that a model reads, and gathers them into batches."""

from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from ..settings import Count, PositiveCount
from .store import TokenStore

Ints = NDArray[np.int64]


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """`max_length` counts the control tokens; without it, the model's own limit applies."""

    max_length: Annotated[int, Field(ge=4)] | None = None
    overlong: Literal["split", "drop"] = "split"
    min_words: Count = 0
    copies: Annotated[PositiveCount, Field(le=100)] = 1


@dataclass(frozen=True)
class Batch:
    """Clean inputs, end to end. `lengths` has one entry per input, the other arrays per token."""

    lengths: Ints
    ids: Ints
    is_text: NDArray[np.bool_]
    word_starts: NDArray[np.bool_]
    words: int

    @property
    def owners(self) -> Ints:
        """The input that each token belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)


@dataclass(frozen=True)
class Inputs:
    """Stretches of the token store, with counts of the sentences that were left out."""

    store: TokenStore
    starts: Ints
    text_lengths: NDArray[np.int32]
    words: NDArray[np.int32]
    too_short: int
    too_long: int

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def frame_length(self) -> int:
        return sum(map(len, self.store.tokenizer.frame))

    def batch(self, chosen: NDArray[np.integer]) -> Batch:
        before, after = self.store.tokenizer.frame
        text_lengths = self.text_lengths[chosen].astype(np.int64)
        lengths = text_lengths + self.frame_length
        offsets = positions_within(lengths) - len(before)
        is_text = (offsets >= 0) & (offsets < np.repeat(text_lengths, lengths))
        places = (np.repeat(self.starts[chosen], lengths) + offsets)[is_text]
        ids = np.empty(len(offsets), dtype=np.int64)
        ids[is_text] = self.store.ids[places]
        ids[~is_text] = np.tile(before + after, len(chosen))
        word_starts = ~is_text | (offsets == 0)
        word_starts[is_text] |= self.store.word_starts[places]
        return Batch(lengths, ids, is_text, word_starts, int(self.words[chosen].sum()))


def positions_within(lengths: Ints) -> Ints:
    """`[2, 3]` gives `[0, 1, 0, 1, 2]`."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def cut_inputs(
    store: TokenStore, settings: DataSettings, max_length: int, *, held_out: bool = False
) -> Inputs:
    corpus = store.corpus
    room = max_length - sum(map(len, store.tokenizer.frame))
    lengths = np.diff(store.bounds)
    wanted = (corpus.held_out == held_out) & (lengths > 0)
    # Counting spaces says nothing about the length of a sentence in Chinese or Thai.
    too_short = wanted & (corpus.words < settings.min_words) & ~corpus.unspaced
    too_long = wanted & ~too_short & (lengths > room) & (settings.overlong == "drop")
    kept = np.flatnonzero(wanted & ~too_short & ~too_long)
    starts, ends = _split_long(store.bounds[kept], store.bounds[kept + 1], room)

    # A cut inside a sentence shares out its words by tokens, so that totals stay exact.
    words_before = np.concatenate([[0], np.cumsum(corpus.words, dtype=np.int64)])
    first, last = (np.rint(np.interp(at, store.bounds, words_before)) for at in (starts, ends))
    return Inputs(
        store,
        starts,
        (ends - starts).astype(np.int32),
        (last - first).astype(np.int32),
        int(too_short.sum()),
        int(too_long.sum()),
    )


def _split_long(starts: Ints, ends: Ints, room: int) -> tuple[Ints, Ints]:
    pieces = -((starts - ends) // room)
    piece_starts = np.repeat(starts, pieces) + room * positions_within(pieces)
    return piece_starts, np.minimum(piece_starts + room, np.repeat(ends, pieces))
