"""Cuts the token store into the inputs that a model reads, and gathers them into batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from firstwords.core.settings import Count, PositiveCount, Share
from firstwords.text.corpus.sentences import Opens

from .token_store import TokenStore

Ints = NDArray[np.int64]
Length = Annotated[int, Field(ge=4)]


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """`max_length` counts the control tokens; without it, the model's own limit applies.

    An input is one sentence, one line, a passage of as many whole sentences as fit, or a block
    that is cut to length anywhere. None crosses from one document to the next. `length_schedule`
    holds pairs of a share of the budget and the length that applies from then on.
    """

    unit: Literal["sentence", "line", "passage", "block"] = "sentence"
    max_length: Length | None = None
    length_schedule: tuple[tuple[Annotated[float, Field(gt=0, lt=1)], Length], ...] = ()
    overlong: Literal["split", "drop"] = "split"
    min_words: Count = 0
    cut_share: Share = 0.0
    copies: Annotated[PositiveCount, Field(le=100)] = 1

    def __post_init__(self) -> None:
        shares = [share for share, _ in self.length_schedule]
        if shares != sorted(set(shares)):
            raise ValueError("length_schedule must rise in its shares: [[0.6, 256], [0.8, 512]].")


@dataclass(frozen=True, kw_only=True)
class Batch:
    """Clean inputs, end to end. `lengths` and `closed` have an entry per input, the rest per token.

    A `closed` input ends where a sentence does. `places` are the text tokens' in the corpus.
    `times_targeted` counts how often each token has been a target, for maskings that ask.
    """

    lengths: Ints
    closed: NDArray[np.bool_]
    ids: Ints
    is_text: NDArray[np.bool_]
    word_starts: NDArray[np.bool_]
    places: Ints
    times_targeted: Ints
    words: int

    @property
    def owners(self) -> Ints:
        """The input that each token belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def text_lengths(self) -> Ints:
        return np.bincount(self.owners[self.is_text], minlength=len(self.lengths))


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

    @cached_property
    def sources(self) -> NDArray[np.int32]:
        """The number of each input's source."""
        return self.store.corpus.sources[
            np.searchsorted(self.store.bounds, self.starts, "right") - 1
        ]

    def sample(self) -> Batch:
        return self.batch(np.arange(min(len(self), 16)))

    def batches(self, tokens: int = 2**20) -> Iterator[Batch]:
        """All the inputs in order, about so many tokens at a time."""
        lots = np.cumsum(self.text_lengths, dtype=np.int64) // tokens
        return map(self.batch, np.split(np.arange(len(self)), np.flatnonzero(np.diff(lots)) + 1))

    def batch(self, chosen: NDArray[np.integer]) -> Batch:
        return self.joined(chosen, np.arange(len(chosen)))

    def joined(self, chosen: NDArray[np.integer], firsts: Ints) -> Batch:
        """Those at the places `firsts` begin an input, and the others go on in it."""
        before, after = self.store.tokenizer.frame
        stretches = self.text_lengths[chosen].astype(np.int64)
        within = positions_within(stretches)
        places = np.repeat(self.starts[chosen], stretches) + within
        text_lengths = np.add.reduceat(stretches, firsts)
        lengths = text_lengths + self.frame_length
        offsets = positions_within(lengths) - len(before)
        is_text = (offsets >= 0) & (offsets < np.repeat(text_lengths, lengths))
        ids = np.empty(len(offsets), dtype=np.int64)
        ids[is_text] = self.store.ids[places]
        ids[~is_text] = np.tile(before + after, len(firsts))
        word_starts = ~is_text
        word_starts[is_text] = self.store.word_starts[places] | (within == 0)
        ends, bounds = places[np.cumsum(text_lengths) - 1] + 1, self.store.bounds
        return Batch(
            lengths=lengths,
            closed=bounds[np.searchsorted(bounds, ends)] == ends,
            ids=ids,
            is_text=is_text,
            word_starts=word_starts,
            places=places,
            times_targeted=np.zeros_like(ids),
            words=int(self.words[chosen].sum()),
        )


@dataclass(frozen=True)
class JoinedInputs(Inputs):
    """Input i is made of the `units` numbered in `order[cuts[i] : cuts[i + 1]]`."""

    units: Inputs
    order: Ints
    cuts: Ints

    @classmethod
    def of(cls, units: Inputs, order: Ints, firsts: Ints) -> "JoinedInputs":
        lengths, words = (
            np.add.reduceat(a[order], firsts) for a in (units.text_lengths, units.words)
        )
        starts, cuts = units.starts[order[firsts]], np.append(firsts, len(order))
        return cls(units.store, starts, lengths, words, 0, 0, units, order, cuts)

    def batch(self, chosen: NDArray[np.integer]) -> Batch:
        counts = self.cuts[chosen + 1] - self.cuts[chosen]
        members = self.order[np.repeat(self.cuts[chosen], counts) + positions_within(counts)]
        return self.units.joined(members, np.cumsum(counts) - counts)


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
    starts, ends = store.bounds[kept], store.bounds[kept + 1]
    if settings.unit != "sentence" and len(kept):
        apart = (starts[1:] != ends[:-1]) | (np.diff(corpus.documents[kept]) != 0)
        if settings.unit == "line":
            apart |= corpus.opens[kept[1:]] >= Opens.LINE
        firsts = np.flatnonzero(np.append(True, apart))
        if settings.unit != "block":
            firsts = greedy_pack(starts, ends, firsts, room)
        starts, ends = starts[firsts], ends[np.append(firsts[1:], len(kept)) - 1]
    starts, ends = _split_long(starts, ends, room)
    if settings.cut_share and not held_out:
        starts, ends = _cut_some(starts, ends, settings.cut_share)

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


def greedy_pack(starts: Ints, ends: Ints, run_firsts: Ints, room: int) -> Ints:
    """Gather each run of stretches into inputs. Returns the stretches that begin one."""
    run_ends = np.append(run_firsts[1:], len(starts))
    following = np.searchsorted(ends, starts + room, side="right")
    np.minimum(following, np.repeat(run_ends, run_ends - run_firsts), out=following)
    firsts, first = [], 0
    while first < len(starts):
        firsts.append(first)
        first = max(int(following[first]), first + 1)
    return np.array(firsts)


def _cut_some(starts: Ints, ends: Ints, share: float) -> tuple[Ints, Ints]:
    """Cut a share of the inputs in two, so that the model also meets short ones."""
    rng = np.random.default_rng(0)
    chosen = (rng.random(len(starts)) < share) & (ends - starts > 1)
    cuts = rng.integers(starts[chosen] + 1, ends[chosen])
    return np.sort(np.append(starts, cuts)), np.sort(np.append(ends, cuts))


def _split_long(starts: Ints, ends: Ints, room: int) -> tuple[Ints, Ints]:
    pieces = -((starts - ends) // room)
    piece_starts = np.repeat(starts, pieces) + room * positions_within(pieces)
    return piece_starts, np.minimum(piece_starts + room, np.repeat(ends, pieces))
