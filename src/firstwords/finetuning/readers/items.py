"""What a labelled file holds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, NamedTuple, TypeVar


@dataclass(frozen=True, kw_only=True, slots=True)
class Item:
    """Items of one `group` share a sentence or a document, and are never parted by a split.

    The `repr` holds all that training depends on. `columns` pass through to the item's row.
    """

    texts: tuple[str, ...]
    group: str = field(default="", repr=False)
    place: str = field(default="The text", repr=False)
    columns: Mapping[str, Any] = field(default_factory=dict, repr=False)


@dataclass(frozen=True, kw_only=True, slots=True)
class Classed(Item):
    """One text or two. In MSGS, `surface` is the label that the surface feature gives."""

    label: str | None = None
    surface: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class Question(Item):
    """The question and its context. `span` holds the characters of the answer to train on."""

    answers: tuple[str, ...] = ()
    span: tuple[int, int] | None = None


class Span(NamedTuple):
    """Words from `start` up to, but without, `end`."""

    start: int
    end: int
    label: str


class Frame(NamedTuple):
    predicate: int
    arguments: tuple[Span, ...]


@dataclass(frozen=True, kw_only=True, slots=True)
class Sentence(Item):
    """Its one text is its words, joined by spaces."""

    words: tuple[str, ...]
    tags: tuple[str, ...] = ()
    frames: tuple[Frame, ...] = ()

    @classmethod
    def of(cls, words: Sequence[str], place: str, document: str = "", **labels: Any) -> "Sentence":
        text = " ".join(words)
        return cls(texts=(text,), words=tuple(words), place=place, group=document or text, **labels)


ItemT = TypeVar("ItemT", bound=Item)


@dataclass(frozen=True)
class Data(Generic[ItemT]):
    """`counts` says how many items were left out or changed, by reason."""

    items: list[ItemT]
    counts: Counter[str] = field(default_factory=Counter)


def bio_spans(tags: Sequence[str]) -> list[Span]:
    """As in CoNLL's scorer, an I that continues nothing begins a span. BIOES is read too."""
    spans: list[Span] = []
    is_open = False
    for number, tag in enumerate(tags):
        mark, _, label = tag.partition("-")
        if is_open and mark in ("I", "E") and label == spans[-1].label:
            spans[-1] = spans[-1]._replace(end=number + 1)
        elif label:
            spans.append(Span(number, number + 1, label))
        is_open = mark in ("B", "I")
    return spans
