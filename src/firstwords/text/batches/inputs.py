"""Cuts the token store into inputs (training sequences), and gathers those into batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from firstwords.core.settings import Count, PositiveCount, Proportion
from firstwords.text.corpus.sentences import Separator

from .token_store import TokenStore

Ints = NDArray[np.int64]
Length = Annotated[int, Field(ge=4)]


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """A recipe's `data` section: how the corpus is cut into inputs.

    Attributes:
        unit: An input is one `sentence`, one `line`, a `passage` of as many whole sentences as fit,
            or a `block` that is cut to length anywhere. `mixed` has both sentences and passages.
            None crosses a document boundary.
        passage_share: With `mixed`, the fraction of the passages that stay whole. The others are
            cut into their sentences.
        max_length: The most tokens in an input, special tokens included. Default: the model's
            limit.
        length_schedule: Pairs of a fraction of the budget and the length that applies from then on.
        overlong: Whether to `split` or `drop` a sentence that does not fit.
        min_words: Shorter sentences are left out, except in scripts such as Chinese or Thai, where
            spaces say nothing about length.
        cut_share: The fraction of the inputs that are cut in two at a random position.
        copies: How many copies of each input are shuffled together, as in BabyBERTa.
    """

    unit: Literal["sentence", "line", "passage", "block", "mixed"] = "sentence"
    passage_share: Proportion = 0.25
    max_length: Length | None = None
    length_schedule: tuple[tuple[Annotated[float, Field(gt=0, lt=1)], Length], ...] = ()
    overlong: Literal["split", "drop"] = "split"
    min_words: Count = 0
    cut_share: Proportion = 0.0
    copies: Annotated[PositiveCount, Field(le=100)] = 1

    def __post_init__(self) -> None:
        shares = [share for share, _ in self.length_schedule]
        if shares != sorted(set(shares)):
            raise ValueError("length_schedule needs rising shares, as in [[0.6, 256], [0.8, 512]].")


@dataclass(frozen=True, kw_only=True)
class Batch:
    """B uncorrupted inputs, concatenated without padding into N tokens.

    Attributes:
        lengths: [B] Each input's number of tokens, special tokens included.
        closed: [B] Whether an input ends at the end of a sentence.
        ids: [N] The token ids.
        is_text: [N] False for the special tokens around each input.
        word_starts: [N] Whether a token starts a word. Special tokens do.
        places: The flat index into the token store of each token for which `is_text` is true.
        times_targeted: [N] How often each token has been a target, if the masking tracks that.
            Otherwise zeros.
        words: The number of words in the batch.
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
        """[N] The segment ids: the index of the input that each token belongs to."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def text_lengths(self) -> Ints:
        """[B] Each input's number of tokens, without special tokens."""
        return np.bincount(self.owners[self.is_text], minlength=len(self.lengths))


@dataclass(frozen=True)
class Inputs:
    """The training or validation sequences, each a span of the token store.

    Attributes:
        store: The tokenized corpus.
        starts: The index into `store.ids` of each input's first token.
        text_lengths: Each input's number of tokens, without special tokens.
        words: Each input's number of words.
        too_short: The number of sentences that were left out by `data.min_words`.
        too_long: The number of sentences that were left out by `data.overlong=drop`.
    """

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
        """The number of special tokens that are added to each input."""
        return sum(map(len, self.store.tokenizer.frame))

    @cached_property
    def sources(self) -> NDArray[np.int32]:
        """The index of each input's source in `store.corpus.source_names`."""
        sentences = np.searchsorted(self.store.bounds, self.starts, "right") - 1
        return self.store.corpus.sources[sentences]

    def sample(self) -> Batch:
        """Return a small batch of the first inputs, for dry runs."""
        return self.batch(np.arange(min(len(self), 16)))

    def batches(self, tokens: int = 2**20) -> Iterator[Batch]:
        """Return an iterator over all inputs in order, in batches of about `tokens` tokens."""
        batch_numbers = np.cumsum(self.text_lengths, dtype=np.int64) // tokens
        return map(
            self.batch, np.split(np.arange(len(self)), np.flatnonzero(np.diff(batch_numbers)) + 1)
        )

    def batch(self, chosen: NDArray[np.integer]) -> Batch:
        """Return a batch of the inputs with the indices `chosen`, with their special tokens."""
        return self.joined(chosen, np.arange(len(chosen)))

    def joined(self, chosen: NDArray[np.integer], firsts: Ints) -> Batch:
        """Return a batch in which runs of inputs are concatenated into longer ones.

        Args:
            chosen: The indices of the inputs, in order.
            firsts: The positions in `chosen` at which a new sequence begins, rising from 0.

        Returns:
            A batch of `len(firsts)` sequences, each with one set of special tokens around it.
        """
        before, after = self.store.tokenizer.frame
        span_lengths = self.text_lengths[chosen].astype(np.int64)
        within = positions_within(span_lengths)
        indices = np.repeat(self.starts[chosen], span_lengths) + within
        text_lengths = np.add.reduceat(span_lengths, firsts)
        lengths = text_lengths + self.frame_length
        offsets = positions_within(lengths) - len(before)
        is_text = (offsets >= 0) & (offsets < np.repeat(text_lengths, lengths))
        ids = np.empty(len(offsets), dtype=np.int64)
        ids[is_text] = self.store.ids[indices]
        ids[~is_text] = np.tile(before + after, len(firsts))
        word_starts = ~is_text
        word_starts[is_text] = self.store.word_starts[indices] | (within == 0)
        ends, bounds = indices[np.cumsum(text_lengths) - 1] + 1, self.store.bounds
        return Batch(
            lengths=lengths,
            closed=bounds[np.searchsorted(bounds, ends)] == ends,
            ids=ids,
            is_text=is_text,
            word_starts=word_starts,
            places=indices,
            times_targeted=np.zeros_like(ids),
            words=int(self.words[chosen].sum()),
        )


@dataclass(frozen=True)
class JoinedInputs(Inputs):
    """Inputs that are concatenations of shorter ones, which need not be adjacent in the corpus.

    Input i is made of the `units` whose indices are `order[cuts[i] : cuts[i + 1]]`.
    """

    units: Inputs
    order: Ints
    cuts: Ints

    @classmethod
    def of(cls, units: Inputs, order: Ints, firsts: Ints) -> "JoinedInputs":
        """Join the units in this order, starting a new input at each position in `firsts`."""
        lengths = np.add.reduceat(units.text_lengths[order], firsts)
        words = np.add.reduceat(units.words[order], firsts)
        starts, cuts = units.starts[order[firsts]], np.append(firsts, len(order))
        return cls(units.store, starts, lengths, words, 0, 0, units, order, cuts)

    def batch(self, chosen: NDArray[np.integer]) -> Batch:
        counts = self.cuts[chosen + 1] - self.cuts[chosen]
        members = self.order[np.repeat(self.cuts[chosen], counts) + positions_within(counts)]
        return self.units.joined(members, np.cumsum(counts) - counts)


def positions_within(lengths: Ints) -> Ints:
    """Return each element's position in its segment: `[2, 3]` gives `[0, 1, 0, 1, 2]`."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def cut_inputs(
    store: TokenStore, settings: DataSettings, max_length: int, *, held_out: bool = False
) -> Inputs:
    """Cut the training text, or the held-out text, into inputs of at most `max_length` tokens.

    When a sentence is cut, its words are divided in proportion to its tokens, so totals stay exact.
    """
    corpus = store.corpus
    capacity = max_length - sum(map(len, store.tokenizer.frame))
    lengths = np.diff(store.bounds)
    wanted = (corpus.held_out == held_out) & (lengths > 0)
    too_short = wanted & (corpus.words < settings.min_words) & ~corpus.unspaced
    too_long = wanted & ~too_short & (lengths > capacity) & (settings.overlong == "drop")
    kept = np.flatnonzero(wanted & ~too_short & ~too_long)
    starts, ends = store.bounds[kept], store.bounds[kept + 1]
    if settings.unit != "sentence" and len(kept):
        is_boundary = (starts[1:] != ends[:-1]) | (np.diff(corpus.documents[kept]) != 0)
        if settings.unit == "line":
            is_boundary |= corpus.separators[kept[1:]] >= Separator.LINE
        firsts = np.flatnonzero(np.append(True, is_boundary))
        if settings.unit != "block":
            firsts = greedy_pack(starts, ends, firsts, capacity)
        if settings.unit == "mixed":
            firsts = _break_up(firsts, len(kept), settings.passage_share)
        starts, ends = starts[firsts], ends[np.append(firsts[1:], len(kept)) - 1]
    starts, ends = _split_long(starts, ends, capacity)
    if settings.cut_share and not held_out:
        starts, ends = _cut_at_random(starts, ends, settings.cut_share)

    words_before = np.concatenate([[0], np.cumsum(corpus.words, dtype=np.int64)])
    first, last = (np.rint(np.interp(at, store.bounds, words_before)) for at in (starts, ends))
    text_lengths, words = (ends - starts).astype(np.int32), (last - first).astype(np.int32)
    return Inputs(store, starts, text_lengths, words, int(too_short.sum()), int(too_long.sum()))


def greedy_pack(starts: Ints, ends: Ints, run_firsts: Ints, capacity: int) -> Ints:
    """Pack consecutive spans into inputs of up to `capacity` tokens, and return each one's first.

    A new input always begins at the spans in `run_firsts`. A span that is too long stands alone.
    """
    run_ends = np.append(run_firsts[1:], len(starts))
    following = np.searchsorted(ends, starts + capacity, side="right")
    np.minimum(following, np.repeat(run_ends, run_ends - run_firsts), out=following)
    firsts, first = [], 0
    while first < len(starts):
        firsts.append(first)
        first = max(int(following[first]), first + 1)
    return np.array(firsts)


def _break_up(firsts: Ints, sentences: int, whole_share: float) -> Ints:
    """Return each input's first sentence, once all but a share of the passages are broken up."""
    is_broken = np.random.default_rng(0).random(len(firsts)) >= whole_share
    is_first = np.repeat(is_broken, np.diff(firsts, append=sentences))
    is_first[firsts] = True
    return np.flatnonzero(is_first)


def _cut_at_random(starts: Ints, ends: Ints, share: float) -> tuple[Ints, Ints]:
    """Cut a fraction of the inputs in two, so that the model also sees short ones."""
    rng = np.random.default_rng(0)
    chosen = (rng.random(len(starts)) < share) & (ends - starts > 1)
    cuts = rng.integers(starts[chosen] + 1, ends[chosen])
    return np.sort(np.append(starts, cuts)), np.sort(np.append(ends, cuts))


def _split_long(starts: Ints, ends: Ints, capacity: int) -> tuple[Ints, Ints]:
    """Split each span into pieces of at most `capacity` tokens."""
    pieces = -((starts - ends) // capacity)
    piece_starts = np.repeat(starts, pieces) + capacity * positions_within(pieces)
    return piece_starts, np.minimum(piece_starts + capacity, np.repeat(ends, pieces))
