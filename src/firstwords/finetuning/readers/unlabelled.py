"""Reads the input of `predict`: a file, standard input, or Python values."""

import os
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix, read_lines
from firstwords.core.tables.read import is_table, read_table
from firstwords.core.tables.table import Record, Table, is_blank, table_from_records
from firstwords.finetuning.word_cutting import WordCutter
from firstwords.text.scripts import is_unspaced

from .items import Data, Sentence
from .tags import TagReader


def as_table(given: Any, names: Collection[str], encoding: str) -> Table:
    """Return the input as a table. `names` are the columns that it may have.

    Plain texts get the column `text` if that is among the names, and otherwise the first name.
    """
    column = "text" if "text" in names else next(iter(names))
    if given is None or isinstance(given, Path):
        if given and is_table(given):
            return read_table(given, names, encoding)
        name = str(given or "standard input")
        lines = read_lines(given, encoding)
        records = [Record(f"{name}, line {n}", {column: t}) for n, t in lines if t.strip()]
    else:
        name = "The input"
        numbered = enumerate(_listed(given), 1)
        records = [_record(f"Item {n}", item, column, names) for n, item in numbered]
    if not records:
        raise InputError(f"{name} has no text. Give one item a line.")
    return table_from_records(name, records)


def _listed(given: Any) -> Iterable[Any]:
    if hasattr(given, "columns"):
        return given.to_dict("records")
    is_one = isinstance(given, str | bytes | Mapping) or not isinstance(given, Iterable)
    return [given] if is_one else given


def _record(place: str, item: Any, column: str, names: Collection[str]) -> Record:
    cells = item if isinstance(item, Mapping) else {column: item}
    for text in map(cells.get, names):
        if isinstance(text, os.PathLike):
            raise InputError(f"{place} is a path, and not a text. To read {text}, give it alone.")
    if not isinstance(item, str | list | tuple | Mapping):
        raise InputError(f"{place} is {item!r:.40}, which is not a text. Give a string.")
    return Record(place, cells)


def raw_sentences(given: Any, encoding: str, cutter: WordCutter) -> Data[Sentence]:
    """Read sentences to label. Texts are cut into words, and lists of words are kept."""
    if isinstance(given, Path) and format_suffix(given) == ".conllu":
        return Data(TagReader("form").read(given, encoding).items, layout="CoNLL-U: column form")
    table = as_table(given, ("text", "sentence", "words"), encoding)
    column = table.find("words") or ""
    if not isinstance(table.records[0].cells.get(column), list | tuple):
        column = table.require("text", "sentence", "words")
    sentences = []
    for place, cells in table.records:
        words: Any = cells.get(column)
        source = ""
        if not isinstance(words, list | tuple):
            source = "" if isinstance(words, dict) or is_blank(words) else str(words)
            words = cutter.cut(source)
        if not words or not all(isinstance(word, str) and word.strip() for word in words):
            raise InputError(f"{place}: {column} is missing or is not text. Add it.")
        others = {name: cells.get(name) for name in table.columns if name != column}
        sentences.append(Sentence.of(words, place, columns=others, source=source))
    uncut = [each for each in sentences if is_unspaced(each.source)]
    if uncut and not cutter.by_character:
        say(
            f"Warning: {uncut[0].place} is in a script without spaces, where a phrase may be taken "
            "for one word. Put a space between words, as the training file divides them."
        )
    return Data(sentences, layout=f"a table: words from {column}")
