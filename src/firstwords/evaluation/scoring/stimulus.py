"""Texts to score, each with the context that it continues, read from files or Python objects."""

import os
import unicodedata
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from firstwords.core.errors import InputError
from firstwords.core.files import read_lines
from firstwords.core.tables.read import is_table, read_table
from firstwords.core.tables.table import Record, Table, table_of
from firstwords.text.corpus.lines import normalize
from firstwords.text.corpus.sentences import is_unspaced


class Stimulus(NamedTuple):
    """`place` says where it came from, for messages."""

    text: str
    prefix: str = ""
    place: str = "The text"
    # Whether the text follows its prefix directly, even if no space parts them.
    attached: bool = False

    def joined(self) -> tuple[str, int]:
        """What the model reads, and the number of its characters that are context."""
        prefix, text = _tidy(self.prefix), _tidy(self.text)
        if not prefix:
            return text, 0
        edge = self.prefix[len(self.prefix.rstrip()) :]
        edge += self.text[: len(self.text) - len(self.text.lstrip())]
        touching = self.attached or _is_wide(prefix[-1]) or _is_wide(text[:1])
        gap = "\n" if "\n" in edge else "" if touching and not edge else " "
        return prefix + gap + text, len(prefix)


def _tidy(text: str) -> str:
    """As in training, except that a line break stays: in a dialogue, it is part of the item."""
    return "\n".join(filter(None, map(normalize, text.split("\n"))))


def _is_wide(character: str) -> bool:
    """Of a script without spaces, or one of its full-width stops."""
    if not character or character.isascii():
        return False
    is_stop = unicodedata.category(character)[0] == "P"
    return is_unspaced(character) or (is_stop and unicodedata.east_asian_width(character) in "WF")


TEXT_COLUMNS = ("text", "sentence", "stimulus", "continuation")
Texts = str | os.PathLike[str] | Iterable[str] | Iterable[Mapping[str, Any]]


class Columns(NamedTuple):
    """Those that the user has named."""

    text: str | None = None
    prefix: str | None = None


class StimulusRow(NamedTuple):
    stimulus: Stimulus
    columns: Mapping[str, Any]


def read_stimuli(
    texts: Texts | None, columns: Columns, encoding: str = "utf-8"
) -> list[StimulusRow]:
    """A string is a text, a path is a file, and None is standard input."""
    if texts is None or isinstance(texts, os.PathLike):
        return _from_file(None if texts is None else Path(texts).expanduser(), columns, encoding)
    given: Any = texts
    # Iterating over a data frame would give the names of its columns.
    listed = given.to_dict("records") if hasattr(given, "columns") else given
    numbered = [
        (f"Item {n}", item)
        for n, item in enumerate([listed] if isinstance(listed, str) else listed, 1)
    ]
    if numbered and all(isinstance(item, Mapping) for _, item in numbered):
        return _from_table(table_of("The table", map(Record._make, numbered)), columns)
    for place, text in numbered:
        if not isinstance(text, str):
            raise InputError(f"{place} is {text!r}, which is no text. Remove it.")
    return _from_lines(numbered, columns)


def _from_file(path: Path | None, columns: Columns, encoding: str) -> list[StimulusRow]:
    if path and is_table(path):
        clues = [columns.text] if columns.text else TEXT_COLUMNS
        return _from_table(
            read_table(path, [*clues, columns.prefix or "prefix"], encoding), columns
        )
    name = path or "standard input"
    lines = [(f"{name}, line {n}", line) for n, line in read_lines(path, encoding) if line.strip()]
    if not lines:
        raise InputError(f"There is no text in {name}. Give one sentence a line.")
    if all("\t" in line.strip() for _, line in lines):
        raise InputError(
            f"Every line of {name} has a tab. Give a table as a file that ends in .tsv."
        )
    return _from_lines([(place, line.strip()) for place, line in lines], columns)


def _from_lines(lines: list[tuple[str, str]], columns: Columns) -> list[StimulusRow]:
    if any(columns):
        raise InputError("Plain text has no columns. Give a .csv, .tsv, .xlsx or .jsonl file.")
    return [StimulusRow(Stimulus(text, place=place), {}) for place, text in lines]


def _from_table(table: Table, columns: Columns) -> list[StimulusRow]:
    names = [columns.text] if columns.text else TEXT_COLUMNS
    column = table.require(*names, advice="Name the one to score with --column.")
    if len(found := [name for name in names if table.find(name)]) > 1:
        raise InputError(f"{table.name} has {' and '.join(found)}. Choose one with --column.")
    prefixes = table.texts(
        table.require(columns.prefix) if columns.prefix else "prefix", default=""
    )
    others = [name for name in table.columns if name != column]
    return [
        StimulusRow(Stimulus(text, prefix, place), {name: cells.get(name) for name in others})
        for text, prefix, (place, cells) in zip(
            table.texts(column), prefixes, table.records, strict=True
        )
    ]
