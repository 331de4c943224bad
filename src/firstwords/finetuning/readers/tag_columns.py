"""Finds the words and the tags in a file that has a line for each word."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from itertools import chain
from pathlib import Path

from firstwords.core.errors import InputError, shortened
from firstwords.core.files import MAX_LINE_CHARACTERS

from .tag_schemes import marks_spans

ADVICE = "Choose by number or name, as in --set task.word_column=2 --set task.tag_column=3."
NumberedLines = list[tuple[int, str]]
# A header's usual names. The later ones count only without the earlier.
_WORD_NAMES = (("word", "token", "form"), ("text",))
_TAG_NAMES = (("tag", "label"), ("pos", "ner", "bio", "ner_tag"))
# In order of preference. A space after a comma or a semicolon is only padding.
_SEPARATORS = {"\t": "\t", " ": "^[,;] |[^,; ] ", ";": ";", ",": ","}
_METADATA = re.compile(r"# \w+( id)? ?=")
_ROW_NUMBER = re.compile(r"\d[\d.,eE+-]*")
_PLACEHOLDERS = {"-", "_"}


class TagColumns:
    """Splits a file's lines into a word and a tag, with the separator that its top lines use.

    The word is the first column and the tag the last, as in CoNLL-2003, unless the user or a header
    names others. A first column of row numbers, and columns of placeholders, are passed over.
    """

    def __init__(
        self,
        path: Path,
        blocks: Sequence[NumberedLines],
        chosen: Sequence[str | None],
        takes_last: bool,
    ) -> None:
        self.path, self.chosen, self.takes_last = path, chosen, takes_last
        top = [line.strip() for block in blocks[:20] for _, line in block]
        top = [line for line in top if not line.startswith(("# ", "-DOC"))] or top
        uses = {s: sum(bool(re.search(p, line)) for line in top) for s, p in _SEPARATORS.items()}
        self.separator = next((s for s, count in uses.items() if count > len(top) / 2), "\t")
        counts = Counter(len(self._cells(line)) for line in top)
        self.count = max(max(counts, key=counts.__getitem__, default=2), 2)
        lines = (
            (number, self._cells(line))
            for number, line in chain(*blocks)
            if not (_METADATA.match(line.strip()) or line.lstrip().startswith("-DOCSTART-"))
        )
        self.rows = {number: cells for number, cells in lines if len(cells) == self.count}
        self.header: list[str] = []
        self.header_line = 0
        self.word, self.tag = self._choose() if self.rows else (0, self.count - 1)
        self.tags = {cells[self.tag] for cells in self.rows.values()}

    def __str__(self) -> str:
        names = [self.header[n] if self.header else n + 1 for n in (self.word, self.tag)]
        return f"columns {names[0]} (word), {names[1]} (tag), of {self.count}"

    def parse(self, number: int, line: str) -> tuple[str, str] | None:
        """Return a line's word, which may be empty, and its tag. A comment or header has none."""
        if cells := self.rows.get(number):
            return cells[self.word], cells[self.tag]
        if number == self.header_line or line.lstrip().startswith("# "):
            return None
        slots, cells = self._slots(line), self._cells(line)
        if len(slots) == self.count and not slots[self.word] and slots[self.tag] in self.tags:
            return "", slots[self.tag]
        if len(cells) > self.count:
            problem = f"it has {len(cells)} columns, and other lines have {self.count}"
        elif self.tags.isdisjoint(cells):
            problem = "the tag is missing"
        else:
            problem = f"it has only {shortened(' '.join(cells))!r}, so a word or a tag is missing"
        raise InputError(
            f"{self.path}, line {number}: {problem}. Give a word and its tag, or remove the line."
        )

    def _choose(self) -> tuple[int, int]:
        """Find the columns of the word and of the tag. The first row may be a header."""
        number, cells = next(iter(self.rows.items()))
        word, tag = (_named_in(cells, tiers) for tiers in (_WORD_NAMES, _TAG_NAMES))
        if self.takes_last:
            # Reading version 1 did not know `pos` for a name.
            word = _named_in(cells, [[*chain(*_WORD_NAMES)]])[:1]
            tag = _named_in(cells, [["tag", "label", "ner", "bio"]])[-1:]
        if (word and tag) or any(name and not name.isdecimal() for name in self.chosen):
            self.header, self.header_line = self.rows.pop(number), number
        else:
            word, tag = self._by_content()
        columns = []
        for name, usual in zip(self.chosen, (word, tag), strict=True):
            found = _called(name, cells) if name else usual
            columns += found
            if len(found) != 1:
                unclear = f"what {name} is" if name else "the words and the tags"
                raise InputError(
                    f"{self.path}, line {number} has the columns {shortened(', '.join(cells), 200)}"
                    f", which do not settle {unclear}. {ADVICE}"
                )
        if columns[0] == columns[1]:
            raise InputError(
                f"{self.path}, line {number}: one column would be both words and tags. {ADVICE}"
            )
        return columns[0], columns[1]

    def _by_content(self) -> tuple[list[int], list[int]]:
        """Return the columns that could hold the words, and the tags, in a file with no header."""
        values = [set(column) for column in zip(*self.rows.values(), strict=True)]
        numbers = sum(bool(_ROW_NUMBER.fullmatch(cells[0])) for cells in self.rows.values())
        is_numbered = self.count > 2 and numbers > 0.9 * len(self.rows)
        word = int(is_numbered)
        others = [n for n in range(word + 1, self.count) if not values[n] <= _PLACEHOLDERS]
        if not is_numbered:
            return [word], others[-1:] or [self.count - 1]
        # Numbered files follow no one order: GermEval's last column is of nested names.
        return [word], [n for n in others if marks_spans(values[n]) or values[n] == {"O"}] or others

    def _cells(self, line: str) -> list[str]:
        return list(filter(None, self._slots(line.strip())))

    def _slots(self, line: str) -> list[str]:
        """Split a line. With tabs or spaces this is not CSV, as a lone quotation mark is a word."""
        if self.separator in ";,":
            csv.field_size_limit(MAX_LINE_CHARACTERS)
            cells = next(csv.reader([line], delimiter=self.separator, skipinitialspace=True))
        else:
            parts = re.split(r"\s+" if self.separator == " " else "\t", line)
            is_quoted = all(re.fullmatch(r'".*"', part) for part in parts if part)
            cells = [part[1:-1].replace('""', '"') for part in parts] if is_quoted else parts
        return [cell.strip() for cell in cells]


def _named_in(header: Sequence[str], tiers: Sequence[Sequence[str]]) -> list[int]:
    """Return the indices of the cells that have a name from the first tier that any of them has."""
    names = [cell.lower() for cell in header]
    plurals = ({*tier, *(f"{name}s" for name in tier)} for tier in tiers)
    found = ([n for n, name in enumerate(names) if name in tier] for tier in plurals)
    return next(filter(None, found), [])


def _called(name: str, header: Sequence[str]) -> list[int]:
    """Return the indices of the columns with this name, or of the one with this number."""
    names = [str(n) if name.isdecimal() else cell.lower() for n, cell in enumerate(header, 1)]
    return [n for n, each in enumerate(names) if each == name.lower()]
