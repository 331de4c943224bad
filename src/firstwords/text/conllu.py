"""Reads CoNLL-U files, for corpora, for tagging data and for the curricula's tagger.

The maintained libraries accept malformed lines and do not report line numbers.
"""

import re
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import regex

from firstwords.core.errors import InputError
from firstwords.core.files import read_lines

COLUMNS = {"id": 0, "form": 1, "upos": 3, "xpos": 4, "deprel": 7, "misc": 9}
_TOKEN_ID = re.compile(r"\d{1,9}([-.]\d{1,9})?")
_WORD = regex.compile(
    r"\w+?(?=n['\u2019]t\b)|n['\u2019]t\b|(?<=\w)['\u2019](?:s|m|d|re|ve|ll)\b|\d+(?:[.,:]\d+)+"
    r"|\w+|\.{2,}|-{2,}|\X",
    regex.IGNORECASE,
)


class ConlluSentence(NamedTuple):
    """One sentence of a CoNLL-U file, which starts on line `line` of `path`.

    `rows` maps line numbers to their ten cells, and includes multiword tokens and empty nodes.
    """

    path: Path
    line: int
    rows: dict[int, list[str]]
    starts_document: bool

    @property
    def words(self) -> dict[int, list[str]]:
        """The rows of the syntactic words, without multiword tokens and empty nodes."""
        return {line: row for line, row in self.rows.items() if row[0].isdigit()}

    def tagged_words(self, column: str) -> list[tuple[str, str]]:
        """Return each word with its value in `column`. A missing value is an error."""
        for line, row in self.words.items():
            if row[COLUMNS[column]] == "_":
                raise InputError(
                    f"{self.path}, line {line} has no {column}. Add it, or choose another column "
                    "with task.column."
                )
        return [(row[COLUMNS["form"]], row[COLUMNS[column]]) for row in self.words.values()]


def read_conllu(path: Path, encoding: str = "utf-8") -> Iterator[ConlluSentence]:
    """Yield the sentences of a CoNLL-U file, checking the form of each line."""
    rows: dict[int, list[str]] = {}
    first_line, starts_document = 0, False
    for number, line in chain(read_lines(path, encoding), [(0, "")]):
        line = line.strip()
        if line in ("", ",", ";"):  # a spreadsheet leaves its separator on an empty line
            if rows:
                yield ConlluSentence(path, first_line, rows, starts_document)
                rows, starts_document = {}, False
            first_line = 0
            continue
        first_line = first_line or number
        if line.startswith("#"):
            starts_document |= bool(re.match(r"#\s*newdoc", line))
            continue
        rows[number] = cells = line.split("\t")
        if len(cells) == 10 and not _TOKEN_ID.fullmatch(cells[0]):
            raise InputError(
                f"{path}, line {number} starts with {cells[0][:20]!r}. A word in CoNLL-U starts "
                "with an ID, such as 1, 2-3 or 3.1. Correct the line."
            )
        if len(cells) != 10:
            raise InputError(
                f"{path}, line {number} has {len(cells)} columns. A word in CoNLL-U has an ID "
                "and nine more columns, separated by tabs. Correct the line."
            )


def split_words(text: str) -> list[str]:
    """Split raw text as English treebanks do, with clitics and punctuation as separate words."""
    return [word for part in text.split() for word in _WORD.findall(part)]
