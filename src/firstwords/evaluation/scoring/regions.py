"""Sentences that are divided into regions, and the layouts in which their tables come."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

from firstwords.core.console import say_once
from firstwords.core.display import listed
from firstwords.core.errors import InputError, shortened
from firstwords.core.tables.columns import Columns, one_spelling
from firstwords.core.tables.table import Table

from .scorer import ScoredText
from .stimulus import Stimulus, continuation
from .stimulus_files import TEXT_COLUMNS

ITEM = ("item", "item_id", "item_number")
CONDITION = ("condition", "condition_name")
REGION_NAME, REGION_NUMBER = ("region_name", "region"), "region_number"
CONTENT = ("content", "text")
# The columns that give a sentence's critical word, with the number of its first word. The second
# is that of the SAP benchmark (Huang et al., 2024).
CRITICAL_WORD = {"critical_position": 1, "disambposition_0idx": 0}
AROUND_CRITICAL = ("before", "critical", "spillover1", "spillover2", "after")
KNOWN_COLUMNS = (*ITEM, *CONDITION, *REGION_NAME, REGION_NUMBER, *CONTENT, *CRITICAL_WORD)
_NUMBER_OR_FLAG = re.compile(r"[-+]?[\d.,]*\d|true|false|yes|no|", re.IGNORECASE)
_NOTES = ("list", "note", "notes", "comment", "comments", "question", "answer", "source")
# The rules for joining two texts look no further back than this.
_JOIN_CHARACTERS = 8


class Region(NamedTuple):
    """A part of a sentence, which is a gap if its text is empty. `columns` are its row's others."""

    number: int
    name: str
    text: str
    columns: Mapping[str, Any]


@dataclass(frozen=True)
class RegionedSentence:
    """One item in one condition.

    Attributes:
        item: The item's label, or the sentence's number if the table has no items.
        condition: The condition's label, which may be empty.
        regions: The regions, in order.
        stimulus: The whole sentence.
        ends: The offset in its text at which each region ends.
    """

    item: int | str
    condition: str
    regions: Sequence[Region]
    stimulus: Stimulus
    ends: Sequence[int]

    @classmethod
    def of(
        cls, item: int | str, condition: str, regions: Sequence[Region], place: str, prefix: str
    ) -> "RegionedSentence":
        """Join the regions as a written sentence does, with no space before a comma or a clitic."""
        text, space, ends = "", "", []
        for region in regions:
            if region.text.strip():
                before = text[-_JOIN_CHARACTERS:] + space
                joined, start = continuation(region.text, before, place).joined()
                text, space = text + joined[start:], region.text[len(region.text.rstrip()) :]
            ends.append(len(text))
        if not text:
            raise InputError(f"{place}: all its regions are empty. Remove it.")
        return cls(item, condition, regions, continuation(text, prefix, place), ends)

    def spaced(self) -> "RegionedSentence":
        """Return the sentence with a space before every region, even a comma."""
        regions = [region._replace(text=f" {region.text}") for region in self.regions]
        return self.of(
            self.item, self.condition, regions, self.stimulus.place, self.stimulus.prefix
        )

    def tokens(self, scored: ScoredText) -> list[range]:
        """Return each region's scored tokens. A token belongs to the region in which it ends."""
        offset = len(scored.text) - len(self.stimulus.text)
        ends = [offset + end for end in self.ends]
        filled = [n for n, region in enumerate(self.regions) if region.text.strip()]
        spans = dict(zip(filled, scored.spans([ends[n] for n in filled]), strict=True))
        for n in filled[1:]:
            start = scored.encoding.offsets[scored.first + spans[n].start][0] if spans[n] else 0
            if start < ends[n - 1]:
                say_once(
                    f"Note: a token runs across an edge of the region {self.regions[n].name}, and "
                    "counts for the region in which it ends."
                )
        return [spans.get(n, range(0)) for n in range(len(self.regions))]


def has_row_per_region(table: Table) -> bool:
    return bool(table.find(*REGION_NAME, REGION_NUMBER) and table.find(*CONTENT))


def read_regions(
    table: Table, named: Sequence[str] = (), prefix: str = "", prefix_column: str | None = None
) -> tuple[list[RegionedSentence], str]:
    """Read a table with a column or a row for each region. Also say how it was read.

    Args:
        table: The table.
        named: The columns of the regions, in order, if the user named them.
        prefix: A context for every sentence.
        prefix_column: The column of each sentence's context, if it is not `prefix`.
    """
    columns, count = Columns(table), len(table.records)
    items: Sequence[int | str] = one_spelling(columns.groups("item", *ITEM), table.name)
    conditions = one_spelling(columns.groups("condition", *CONDITION), table.name)
    context = columns.take(prefix_column, role="prefix") if prefix_column else None
    if is_long := has_row_per_region(table) and not named:
        if not items[0]:
            table.require(*ITEM, advice="With a row for each region, it tells the sentences apart.")
        layout, rows = "a row for each region", _a_region_each(columns)
    else:
        items = items if items[0] else range(1, count + 1)
        layout, rows = _a_sentence_each(columns, named)
    if not context and table.find("prefix") in columns.others:
        context = columns.take("prefix", role="prefix")
    prefixes = table.texts(context, default="") if context else [prefix] * count
    if prefix and context:
        raise InputError("The table has prefixes of its own. Leave out --prefix.")

    others = [*columns.others, *filter(None, [context])]
    by_sentence: dict[object, tuple[int, list[Region]]] = {}
    for n, ((_, cells), parts) in enumerate(zip(table.records, rows, strict=True)):
        _, regions = by_sentence.setdefault((items[n], conditions[n]) if is_long else n, (n, []))
        copied = {name: cells.get(name) for name in others}
        for number, name, text in parts:
            regions.append(
                Region(len(regions) + 1 if number is None else number, name, text, copied)
            )
    sentences = []
    for n, regions in by_sentence.values():
        place = table.records[n].place
        ordered = in_order(regions, place)
        sentences.append(RegionedSentence.of(items[n], conditions[n], ordered, place, prefixes[n]))
    counts = Counter(len(sentence.regions) for sentence in sentences)
    if len(counts) > 1:
        odd = min(sentences, key=lambda sentence: counts[len(sentence.regions)])
        say_once(
            f"Note: {odd.stimulus.place} starts a sentence of {len(odd.regions)} regions, and most "
            f"have {counts.most_common(1)[0][0]}. Check its item and condition."
        )
    example = shortened(sentences[0].stimulus.text, 100)
    return sentences, f"{layout}: {columns}, as in {example!r}"


def in_order(regions: Sequence[Region], place: str) -> list[Region]:
    """Sort a sentence's regions by their numbers, and refuse one that is there twice."""
    if len({region.number for region in regions}) < len(regions):
        raise InputError(
            f"{place}: this item has a region twice in one condition. Give each sentence its own "
            "item and condition."
        )
    return sorted(regions, key=lambda region: region.number)


# The number, if the table gives one, the name and the text of each region in a row.
_RowParts = list[tuple[int | None, str, str]]


def _a_region_each(columns: Columns) -> list[_RowParts]:
    table = columns.table
    texts = table.texts(columns.take(*CONTENT, role="text"), default="")
    names = columns.groups("region", *REGION_NAME)
    if table.find(REGION_NUMBER):
        numbers = _whole_numbers(columns, REGION_NUMBER)
    elif all(name.removesuffix(".0").isdecimal() for name in names):
        numbers = _whole_numbers(columns, table.require(*REGION_NAME))
    else:
        # Without numbers, only a name that comes again shows two sentences under one label.
        keys = zip(
            *(table.labels(*each, default="") for each in (ITEM, CONDITION)), names, strict=True
        )
        seen: dict[object, str] = {}
        for (place, _), key in zip(table.records, keys, strict=True):
            if seen.setdefault(key, place) != place:
                raise InputError(
                    f"{place}: this item has the region {key[2]} twice in one condition. Give each "
                    f"sentence its own item and condition, or add a column {REGION_NUMBER}."
                )
        return [[(None, name, text)] for name, text in zip(names, texts, strict=True)]
    rows = zip(numbers, names, texts, strict=True)
    return [[(number, name or str(number), text)] for number, name, text in rows]


def _a_sentence_each(columns: Columns, named: Sequence[str]) -> tuple[str, list[_RowParts]]:
    table = columns.table
    if not named and (position := table.find(*CRITICAL_WORD)):
        parts = _around_critical_word(columns, position)
        return f"sentences with a critical word ({', '.join(AROUND_CRITICAL)})", list(parts)
    names = [columns.take(name, flag="--regions") for name in named]
    if len(set(names)) < len(names):
        raise InputError(f"--regions names a column of {table.name} twice. Name each once.")
    names = names or list(map(columns.take, _region_columns(columns)))
    rows = zip(*(table.texts(name, default="") for name in names), strict=True)
    by_row: list[_RowParts] = [[(None, *each) for each in zip(names, r, strict=True)] for r in rows]
    return "a column for each region", by_row


def _region_columns(columns: Columns) -> list[str]:
    """Return the columns after the item's and the condition's, without last ones of numbers."""
    table, others = columns.table, columns.others
    taken = [n for n, name in enumerate(table.columns) if name not in others]
    later = table.columns[max(taken, default=-1) + 1 :]
    whole = [name for name in map(table.find, TEXT_COLUMNS[:3]) if name]
    worded = [
        name
        for name in later
        if name not in map(table.find, _NOTES) and _holds_words(table.labels(name, default=""))
    ]
    # A column such as `sentence` is the only region, or else no region at all.
    is_clear = worded == whole if whole else worded == later[: len(worded)]
    if not (worded and is_clear):
        raise InputError(
            f"It is not clear which columns of {table.name} are regions. It has "
            f"{listed(table.columns, 30)}. Name the regions in order, as in --regions a,b,c."
        )
    return worded


def _holds_words(cells: Sequence[str]) -> bool:
    """Say whether a column has more than numbers and flags. An empty one is a gap throughout."""
    return not any(cells) or not all(map(_NUMBER_OR_FLAG.fullmatch, cells))


def _around_critical_word(columns: Columns, position: str) -> Iterator[_RowParts]:
    table = columns.table
    first = next(number for name, number in CRITICAL_WORD.items() if table.find(name) == position)
    sentences = table.texts(columns.take(*TEXT_COLUMNS))
    rows = zip(table.records, sentences, _whole_numbers(columns, position), strict=True)
    for (place, _), sentence, number in rows:
        words, at = sentence.split(), number - first
        if not 0 <= at < len(words):
            raise InputError(
                f"{place}: {position} is {number}, and the sentence has {len(words)} words, "
                f"counted from {first}. Correct it."
            )
        cuts = [0, at, at + 1, at + 2, at + 3, len(words)]
        # The space keeps each word as it was written, also if it is a lone comma.
        texts = (" " + " ".join(words[a:b]) for a, b in pairwise(cuts))
        yield [(None, name, text) for name, text in zip(AROUND_CRITICAL, texts, strict=True)]


def _whole_numbers(columns: Columns, name: str) -> list[int]:
    numbers = columns.numbers(name)
    for (place, _), number in zip(columns.table.records, numbers, strict=True):
        if not number.is_integer():
            raise InputError(f"{place}: {name} must be a whole number.")
    return list(map(int, numbers))
