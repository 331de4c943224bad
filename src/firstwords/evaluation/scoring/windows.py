"""Covers a text with stretches that a model can read whole."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

Ids = tuple[int, ...]


class Window(NamedTuple):
    """`ids` have their control tokens. `scored` and `text` are places in them.

    `words` numbers the word at each place, and `shift` turns a place into its token's number
    in the whole text.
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
    frame: tuple[Sequence[int], Sequence[int]],
    room: int,
    looks_ahead: bool,
) -> Iterator[Window]:
    """Each token from `first` on is scored once, in a window of at most `room` tokens.

    Where the text allows, a token has half a window before it, or a quarter on each side.
    """
    before, after = frame
    behind = room // 4 if looks_ahead else room // 2
    ahead = room // 4 if looks_ahead else 0
    while first < len(ids):
        start = max(min(first - behind, len(ids) - room), 0)
        end = min(start + room, len(ids))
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
