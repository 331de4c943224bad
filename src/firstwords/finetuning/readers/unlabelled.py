"""Reads the input of `predict`: a file, standard input, or Python values."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.files import read_lines
from firstwords.core.tables.read import is_table, read_table
from firstwords.core.tables.table import Record, Table, table_from_records
from firstwords.text.conllu import split_words

from .items import Sentence
from .tags import read_tags


def as_table(given: Any, names: Collection[str], encoding: str) -> Table:
    """Return the input as a table. `names` are the columns that it may have.

    Plain texts get the column `text` if that is among the names, and otherwise the first name.
    """
    column = "text" if "text" in names else next(iter(names))
    if given is None or isinstance(given, os.PathLike):
        path = None if given is None else Path(given).expanduser()
        if path and is_table(path):
            return read_table(path, names, encoding)
        name = str(path or "standard input")
        lines = read_lines(path, encoding)
        records = [Record(f"{name}, line {n}", {column: t}) for n, t in lines if t.strip()]
    else:
        name = "The input"
        listed = given.to_dict("records") if hasattr(given, "columns") else given
        records = [
            Record(f"Item {n}", item if isinstance(item, Mapping) else {column: item})
            for n, item in enumerate([listed] if isinstance(listed, str | Mapping) else listed, 1)
        ]
    if not records:
        raise InputError(f"{name} has no text. Give one item a line.")
    return table_from_records(name, records)


def raw_sentences(given: Any, encoding: str) -> list[Sentence]:
    """Read sentences to label. Texts are split as in an English treebank, and word lists kept."""
    if isinstance(given, Path) and given.suffix.lower() == ".conllu":
        return read_tags(given, "form", encoding).items
    table = as_table(given, ("text", "sentence", "words"), encoding)
    column = table.require("text", "sentence", "words")
    sentences = []
    for place, cells in table.records:
        text = cells.get(column)
        words = text if isinstance(text, list | tuple) else split_words(str(text or ""))
        if not words or not all(isinstance(word, str) and word.strip() for word in words):
            raise InputError(f"{place}: {column} is missing or is not text. Add it.")
        others = {name: cells.get(name) for name in table.columns if name != column}
        sentences.append(Sentence.of(words, place, columns=others))
    return sentences
