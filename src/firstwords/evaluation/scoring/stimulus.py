"""Texts to score, each with the context that it continues, read from files or Python objects."""

import os
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from firstwords.core.errors import InputError
from firstwords.core.files import read_lines
from firstwords.core.tables.read import is_table, read_table
from firstwords.core.tables.table import Record, Table, table_from_records
from firstwords.text.corpus.lines import normalize
from firstwords.text.corpus.sentences import is_unspaced


class Stimulus(NamedTuple):
    """A text to score.

    Attributes:
        text: The part that is scored.
        prefix: The context before it, which is not scored.
        place: Where it came from, such as a file and line, for error messages.
        attached: Whether to join the two as they are, without adding a space.
    """

    text: str
    prefix: str = ""
    place: str = "The text"
    attached: bool = False

    def joined(self) -> tuple[str, int]:
        """Return the text that the model reads, and how many of its characters are context."""
        prefix, text = _normalize_lines(self.prefix), _normalize_lines(self.text)
        if not prefix:
            return text, 0
        whitespace = self.prefix[len(self.prefix.rstrip()) :]
        whitespace += self.text[: len(self.text) - len(self.text.lstrip())]
        if not whitespace and (self.attached or any(map(_needs_no_space, prefix[-1] + text[:1]))):
            return prefix + text, len(prefix)
        return prefix + ("\n" if "\n" in whitespace else " ") + text, len(prefix)


def _normalize_lines(text: str) -> str:
    """Normalize a text as in training, but keep line breaks, which are part of a dialogue item."""
    return "\n".join(filter(None, map(normalize, text.split("\n"))))


def _needs_no_space(character: str) -> bool:
    """Whether a character belongs to a script without spaces, or is full-width punctuation."""
    if character.isascii():
        return False
    is_stop = unicodedata.category(character)[0] == "P"
    return is_unspaced(character) or (is_stop and unicodedata.east_asian_width(character) in "WF")


TEXT_COLUMNS = ("text", "sentence", "stimulus", "continuation")
Texts = str | os.PathLike[str] | Iterable[str] | Iterable[Mapping[str, Any]]


StimulusRow = tuple[Stimulus, Mapping[str, Any]]


def read_stimuli(
    texts: Texts | None, column: str | None, prefix_column: str | None, encoding: str = "utf-8"
) -> list[StimulusRow]:
    """Return each stimulus with the other cells of its row, if it comes from a table.

    A string is a text, a path is a file, and None is standard input.
    """
    names = [column] if column else TEXT_COLUMNS
    if texts is None or isinstance(texts, os.PathLike):
        path = None if texts is None else Path(texts).expanduser()
        if path and is_table(path):
            table = read_table(path, [*names, prefix_column or "prefix"], encoding)
            return _from_table(table, names, prefix_column)
        items: list[tuple[str, Any]] = _read_sentences(path, encoding)
    else:
        given: Any = [texts] if isinstance(texts, str) else texts
        # Iterating over a data frame would give the names of its columns.
        rows = given.to_dict("records") if hasattr(given, "columns") else given
        items = [(f"Item {n}", item) for n, item in enumerate(rows, 1)]
    if items and all(isinstance(item, Mapping) for _, item in items):
        return _from_table(
            table_from_records("The table", map(Record._make, items)), names, prefix_column
        )
    for place, text in items:
        if not isinstance(text, str):
            raise InputError(f"{place} is {text!r}, which is not a text. Remove it.")
    if column or prefix_column:
        raise InputError("Plain text has no columns. Give a .csv, .tsv, .xlsx or .jsonl file.")
    return [(Stimulus(text, place=place), {}) for place, text in items]


def _read_sentences(path: Path | None, encoding: str) -> list[tuple[str, str]]:
    """Return the location and the text of each line that is not blank."""
    name = path or "standard input"
    lines = [(n, line.strip()) for n, line in read_lines(path, encoding) if line.strip()]
    if not lines:
        raise InputError(f"There is no text in {name}. Give one sentence per line.")
    if all("\t" in line for _, line in lines):
        raise InputError(f"Every line of {name} has a tab. Give a table a name that ends in .tsv.")
    return [(f"{name}, line {n}", line) for n, line in lines]


def _from_table(table: Table, names: Sequence[str], prefix_column: str | None) -> list[StimulusRow]:
    """Read the texts from the one column, among `names`, that the table has."""
    column = table.require(*names, advice="Name the one to score with --column.")
    if len(found := [name for name in names if table.find(name)]) > 1:
        raise InputError(f"{table.name} has {' and '.join(found)}. Choose one with --column.")
    prefixes = table.texts(table.require(prefix_column) if prefix_column else "prefix", default="")
    others = [name for name in table.columns if name != column]
    cells = ({name: record.cells.get(name) for name in others} for record in table.records)
    return list(zip(column_stimuli(table, table.texts(column), prefixes), cells, strict=True))


def column_stimuli(table: Table, texts: list[str], prefixes: list[str]) -> list[Stimulus]:
    """Make a stimulus for each row of a table, from a column of texts and one of prefixes."""
    return list(map(Stimulus, texts, prefixes, (record.place for record in table.records)))
