"""Tokenized items: the network's inputs, with their labels and their alignment to the text."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.models.examples import bucket_by_length
from firstwords.text.tokenizer.tokenizer import Tokenizer

from .readers.items import Sentence

Ints = NDArray[np.integer]


class EncodedInput(NamedTuple):
    """One input sequence, with the positions at which the task needs the network's output."""

    ids: Ints
    type_ids: Ints
    output_positions: Ints


class Feature(NamedTuple):
    """One tokenized item, as a single input sequence or, if it is long, as several windows.

    `alignment` maps outputs back to the text and `gold` holds the targets, both in a form that the
    task chooses. `weight` is the number of terms that the item adds to the summed loss.
    """

    item: Any
    windows: list[EncodedInput]
    alignment: Any = None
    gold: Any = None
    weight: int = 1

    @property
    def reads(self) -> int:
        """The number of positions at which outputs are needed, over all windows."""
        return sum(len(window.output_positions) for window in self.windows)


@dataclass(frozen=True)
class Features:
    """A batch or micro-batch of features. `total` is the weight of the whole batch."""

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
        """The number of tokens in each feature."""
        return np.array([sum(len(w.ids) for w in f.windows) for f in self.members], np.int64)

    def select(self, chosen: NDArray[np.int64]) -> "Features":
        return Features([self.members[n] for n in chosen], self.total)

    def split(self, max_tokens: int) -> list["Features"]:
        """Split into micro-batches of features with similar lengths."""
        return [self.select(part) for part in bucket_by_length(self.sizes, max_tokens)]


@dataclass(frozen=True)
class FeatureEncoder:
    """Builds input sequences from one text or a pair, with the tokenizer's special tokens."""

    tokenizer: Tokenizer
    max_length: int
    causal: bool

    def __post_init__(self) -> None:
        if self.capacity(2) < 4:
            raise InputError(f"{self.max_length} tokens are too few. Raise task.max_length.")

    def capacity(self, texts: int) -> int:
        """Return how many text tokens fit beside the special tokens of one or two texts."""
        return self.max_length - sum(ids is not None for ids, _ in self._templates[texts])

    def add_special_tokens(self, *texts: Sequence[int]) -> tuple[EncodedInput, int]:
        """Return an input with outputs at every position, and where its last text starts."""
        ids: list[int] = []
        types: list[int] = []
        remaining, start = iter(texts), 0
        for special, type_ in self._templates[len(texts)]:
            start = len(ids) if special is None else start
            ids += next(remaining) if special is None else [special]
            types += [type_] * (len(ids) - len(types))
        positions = np.arange(len(ids), dtype=np.int32)
        return EncodedInput(np.array(ids, np.int32), np.array(types, np.int8), positions), start

    def by_word(
        self,
        sentences: Sequence[Sentence],
        counts: Counter[str],
        tokens_read: Literal["all", "first", "last"] = "all",
    ) -> Iterator[Feature]:
        """Yield a feature for each sentence, whose `alignment` is the word of each output.

        A long sentence continues in further windows. `tokens_read` says which of a word's tokens
        have outputs.
        """
        encodings = self.tokenizer.encode([sentence.texts[0] for sentence in sentences])
        for sentence, encoding in zip(sentences, encodings, strict=True):
            ids, capacity, windows = encoding.ids, self.capacity(1), []
            if not ids:
                raise InputError(f"{sentence.place}: the sentence has no tokens. Remove it.")
            tokens, words = _align_tokens(sentence, encoding.offsets)
            if tokens_read != "all":
                edges = (
                    np.diff(words, append=-1)
                    if tokens_read == "last"
                    else np.diff(words, prepend=-1)
                )
                tokens, words = tokens[edges != 0], words[edges != 0]
            for first in range(0, len(ids), capacity):
                window, start = self.add_special_tokens(ids[first : first + capacity])
                inside = tokens[slice(*np.searchsorted(tokens, [first, first + capacity]))]
                windows.append(window._replace(output_positions=inside - first + start))
            counts["read_in_windows"] += len(windows) > 1
            yield Feature(sentence, windows, words, weight=len(sentence.words))

    @cached_property
    def _templates(self) -> dict[int, list[tuple[int | None, int]]]:
        """The (token id, type id) pairs for one text and for two. None stands for a whole text."""
        templates: dict[int, list[tuple[int | None, int]]] = {}
        for texts in (["a"], ["a", "b"]):
            encoding = self.tokenizer.backend.encode(*texts)
            template = templates[len(texts)] = []
            tokens = zip(encoding.sequence_ids, encoding.ids, encoding.type_ids, strict=True)
            for text, id_, type_ in tokens:
                if text is None:
                    template.append((id_, type_))
                elif text == sum(special is None for special, _ in template):
                    template.append((None, type_))
        return templates


def _align_tokens(sentence: Sentence, offsets: Sequence[tuple[int, int]]) -> tuple[Ints, Ints]:
    """Return parallel arrays of token and word indices.

    A word that has no token of its own borrows the token before it.
    """
    ends = [end - 1 for end in accumulate(len(word) + 1 for word in sentence.words)]
    by_word: list[list[int]] = [[] for _ in ends]
    for token, (start, end) in enumerate(offsets):
        if sentence.texts[0][start:end].strip():
            by_word[bisect_left(ends, end)].append(token)
    tokens: list[int] = []
    for word_tokens in by_word:
        tokens += word_tokens or tokens[-1:] or [0]
    sizes = [len(word_tokens) or 1 for word_tokens in by_word]
    return np.array(tokens), np.repeat(np.arange(len(ends)), sizes)
