"""The items that labelled files hold. Runs store a hash of their `repr`, so it must stay."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar

from .labels import label_key


@dataclass(frozen=True, kw_only=True, slots=True)
class Item:
    """One example of a task. Its `repr` holds all that training depends on.

    Items of one `group` share a sentence or a document, and a train/dev split keeps them together.
    `place` is the file and line, for error messages. `columns` are the input's other columns, which
    are copied to the output.
    """

    texts: tuple[str, ...]
    group: str = field(default="", repr=False)
    place: str = field(default="The text", repr=False)
    columns: Mapping[str, Any] = field(default_factory=dict, repr=False)

    @property
    def gold(self) -> object:
        """The right answer, as plain values that tell one test from another."""
        return None


@dataclass(frozen=True, kw_only=True, slots=True)
class Classed(Item):
    """A text or a pair with its class. In MSGS, `surface` is the surface feature's label."""

    label: str | None = None
    surface: str | None = None

    @property
    def gold(self) -> object:
        return label_key(self.label), self.surface and label_key(self.surface)


@dataclass(frozen=True, kw_only=True, slots=True)
class Question(Item):
    """A question and its context. `span` is the character range of the answer to train on."""

    answers: tuple[str, ...] = ()
    span: tuple[int, int] | None = None

    @property
    def gold(self) -> object:
        return sorted(set(self.answers))


class Span(NamedTuple):
    """A labelled range of words. `end` is exclusive."""

    start: int
    end: int
    label: str


class Frame(NamedTuple):
    """A predicate's word index, with its arguments."""

    predicate: int
    arguments: tuple[Span, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Sentence(Item):
    """A tokenized sentence with its tags or semantic roles. `texts` holds the joined words.

    `source` is the raw text that the words were cut from, if any.
    """

    words: tuple[str, ...]
    tags: tuple[str, ...] = ()
    frames: tuple[Frame, ...] = ()
    source: str = field(default="", repr=False)

    @property
    def offsets(self) -> list[tuple[int, int]]:
        """Where each word starts and ends in `source` or, without one, in the joined words."""
        text, found = self.source or self.texts[0], [(0, 0)]
        for word in self.words:
            start = text.index(word, found[-1][1])
            found.append((start, start + len(word)))
        return found[1:]

    @property
    def gold(self) -> object:
        return self.tags, self.frames

    @classmethod
    def of(cls, words: Sequence[str], place: str, document: str = "", **labels: Any) -> "Sentence":
        text = " ".join(words)
        return cls(texts=(text,), words=tuple(words), place=place, group=document or text, **labels)


ItemT = TypeVar("ItemT", bound=Item)


@dataclass(frozen=True)
class Data(Generic[ItemT]):
    """The items of a file.

    Attributes:
        counts: How many were left out or changed, by reason.
        layout: The file's format and the columns that were used, to tell the user.
        as_read: The items with the file's own labels, if `items` has a model's names for them.
    """

    items: list[ItemT]
    counts: Counter[str] = field(default_factory=Counter)
    layout: str = ""
    as_read: Sequence[ItemT] = ()
