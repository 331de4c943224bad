"""Items as the token ids that a network reads."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.models.examples import bucket_by_length
from firstwords.text.tokenizer.tokenizer import Tokenizer

from .readers.items import Sentence

Ints = NDArray[np.integer]


class EncodedInput(NamedTuple):
    """One input of the network. `read` holds the places whose outputs are wanted."""

    ids: Ints
    types: Ints
    read: Ints


class Feature(NamedTuple):
    """One item. `layout` and `gold` are the task's own. It counts `weight` times in the loss."""

    item: Any
    windows: list[EncodedInput]
    layout: Any = None
    gold: Any = None
    weight: int = 1

    @property
    def reads(self) -> int:
        return sum(len(window.read) for window in self.windows)


@dataclass(frozen=True)
class Features:
    """A step's features, or a part of them. `total` is the whole step's weight."""

    members: Sequence[Feature]
    total: int

    @classmethod
    def of(cls, members: Sequence[Feature]) -> "Features":
        return cls(members, sum(feature.weight for feature in members))

    def __len__(self) -> int:
        return len(self.members)

    @property
    def windows(self) -> list[EncodedInput]:
        return [window for feature in self.members for window in feature.windows]

    @property
    def ids(self) -> Ints:
        return np.concatenate([window.ids for window in self.windows])

    @property
    def words(self) -> int:
        return sum(len(text.split()) for feature in self.members for text in feature.item.texts)

    @property
    def target_count(self) -> int:
        return sum(feature.weight for feature in self.members)

    @property
    def sizes(self) -> NDArray[np.int64]:
        return np.array([sum(len(w.ids) for w in f.windows) for f in self.members], np.int64)

    def select(self, chosen: NDArray[np.int64]) -> "Features":
        return Features([self.members[n] for n in chosen], self.total)

    def split(self, max_tokens: int) -> list["Features"]:
        return [self.select(part) for part in bucket_by_length(self.sizes, max_tokens)]


@dataclass(frozen=True)
class FeatureEncoder:
    """Puts the tokenizer's own control tokens around one text or two."""

    tokenizer: Tokenizer
    max_length: int
    causal: bool

    def __post_init__(self) -> None:
        if self.room(2) < 4:
            raise InputError(f"{self.max_length} tokens hold too little. Raise task.max_length.")

    def room(self, texts: int) -> int:
        return self.max_length - sum(ids is not None for ids, _ in self._templates[texts])

    def frame(self, *texts: Sequence[int]) -> tuple[EncodedInput, int]:
        """A window that is read everywhere, and the place at which its last text starts."""
        ids: list[int] = []
        types: list[int] = []
        waiting, start = iter(texts), 0
        for control, type_ in self._templates[len(texts)]:
            start = len(ids) if control is None else start
            ids += next(waiting) if control is None else [control]
            types += [type_] * (len(ids) - len(types))
        places = np.arange(len(ids), dtype=np.int32)
        return EncodedInput(np.array(ids, np.int32), np.array(types, np.int8), places), start

    def by_word(self, sentences: Sequence[Sentence]) -> Iterator[list[tuple[EncodedInput, Ints]]]:
        """Each sentence's windows, with the number of the word at each place that is read.

        A long sentence goes on in further windows. Every word has a place.
        """
        room, encodings = self.room(1), self.tokenizer.encode([s.texts[0] for s in sentences])
        for sentence, encoding in zip(sentences, encodings, strict=True):
            ids = encoding.ids
            if not ids:
                raise InputError(f"{sentence.place}: the tokenizer finds no text. Remove it.")
            tokens, words = _pieces(sentence, encoding.offsets)
            windows = []
            for first in range(0, len(ids), room):
                window, start = self.frame(ids[first : first + room])
                here = slice(*np.searchsorted(tokens, [first, first + room]))
                windows.append((window._replace(read=tokens[here] - first + start), words[here]))
            yield windows

    @cached_property
    def _templates(self) -> dict[int, list[tuple[int | None, int]]]:
        """By the number of texts: ids with their types, and None where a text goes."""
        templates: dict[int, list[tuple[int | None, int]]] = {}
        for texts in (["a"], ["a", "b"]):
            encoding = self.tokenizer.backend.encode(*texts)
            places = zip(encoding.sequence_ids, encoding.ids, encoding.type_ids, strict=True)
            templates[len(texts)] = [
                (id_ if text is None else None, type_)
                for text, run in groupby(places, key=lambda place: place[0])
                for _, id_, type_ in list(run)[: None if text is None else 1]
            ]
        return templates


def _pieces(sentence: Sentence, offsets: Sequence[tuple[int, int]]) -> tuple[Ints, Ints]:
    """Pairs of a token and its word, in order. A word without tokens borrows a neighbour's."""
    ends = [end - 1 for end in accumulate(len(word) + 1 for word in sentence.words)]
    by_word: list[list[int]] = [[] for _ in ends]
    for token, (start, end) in enumerate(offsets):
        if sentence.texts[0][start:end].strip():
            by_word[bisect_left(ends, end)].append(token)
    tokens: list[int] = []
    for own in by_word:
        tokens += own or tokens[-1:] or [0]
    return np.array(tokens), np.repeat(np.arange(len(ends)), [len(own) or 1 for own in by_word])
