"""Sliding windows over a text that may be longer than the model's context."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

Ids = tuple[int, ...]


class Window(NamedTuple):
    """A stretch of text that fits in the model's context.

    Attributes:
        ids: The token ids, with the special tokens before and after the text.
        words: The index of the word at each position, or None for a special token.
        scored: The positions that this window scores.
        text: The positions that hold text.
        shift: What to add to a position to get the token's index in the whole text.
        ends_text: Whether this window scores the text's last token.
    """

    ids: Ids
    words: Sequence[int | None]
    scored: range
    text: range
    shift: int
    ends_text: bool


def windows(
    ids: Sequence[int],
    words: Sequence[int | None],
    first: int,
    special_tokens: tuple[Sequence[int], Sequence[int]],
    max_tokens: int,
    bidirectional: bool,
) -> Iterator[Window]:
    """Yield windows of at most `max_tokens` of text that score each token from `first` on once.

    Where the text allows, a scored token has half a window of context before it or, for a
    `bidirectional` method, a quarter on each side.
    """
    before, after = special_tokens
    behind = max_tokens // 4 if bidirectional else max_tokens // 2
    ahead = max_tokens // 4 if bidirectional else 0
    while first < len(ids):
        start = max(min(first - behind, len(ids) - max_tokens), 0)
        end = min(start + max_tokens, len(ids))
        last = end if end == len(ids) else end - ahead
        shift = start - len(before)
        yield Window(
            ids=(*before, *ids[start:end], *after),
            words=[*[None] * len(before), *words[start:end], *[None] * len(after)],
            scored=range(first - shift, last - shift),
            text=range(len(before), end - shift),
            shift=shift,
            ends_text=last == len(ids),
        )
        first = last
