"""Reading the texts to score, from files, standard input or Python objects."""

import codecs
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from firstwords.core.console import say
from firstwords.core.display import counted, listed
from firstwords.core.errors import InputError
from firstwords.core.files import format_suffix, read_lines
from firstwords.core.tables.frames import Frame
from firstwords.core.tables.read import is_table, read_table
from firstwords.core.tables.table import Record, Table, normalize_column, table_from_records

from .stimulus import Stimulus

TEXT_COLUMNS = ("text", "sentence", "stimulus", "continuation")
# Formats that store their text in an encoding of their own.
BINARY_SUFFIXES = (".xlsx", ".parquet")
_SEPARATOR = re.compile("[,;\t|]")

Texts = str | os.PathLike[str] | Iterable[str] | Iterable[Mapping[str, Any]] | Frame
StimulusRow = tuple[Stimulus, Mapping[str, Any]]


def read_stimuli(
    texts: Texts | None, column: str | None, prefix_column: str | None, encoding: str = "utf-8"
) -> list[StimulusRow]:
    """Return each stimulus with the other cells of its row, if it comes from a table.

    A string is a text, a path is a file, and None is standard input.
    """
    names = [column] if column else TEXT_COLUMNS
    path = Path(texts).expanduser() if isinstance(texts, os.PathLike) else None
    decodes = format_suffix(path) not in BINARY_SUFFIXES if path else texts is None
    if not (decodes or is_utf8(encoding)):
        raise InputError("--encoding is for text files, and none is read here. Leave it out.")
    if path and is_table(path):
        table = read_table(path, [*names, prefix_column or "prefix"], encoding)
        rows, columns = _from_table(table, names, prefix_column)
        say(f"Read {table.name} as stimuli: columns {columns}; {counted(len(rows), 'item')}.")
        return rows
    items = _read_sentences(path, names, encoding) if decodes else _python_items(texts)
    if items and all(isinstance(item, Mapping) for _, item in items):
        table = table_from_records("The table", map(Record._make, items))
        return _from_table(table, names, prefix_column)[0]
    for place, text in items:
        if not isinstance(text, str):
            advice = "Give one file at a time" if isinstance(text, os.PathLike) else "Remove it"
            raise InputError(f"{place} is {text!r}, which is not a text. {advice}.")
    if column or prefix_column:
        raise InputError("Plain text has no columns. Give a .csv, .tsv, .xlsx or .jsonl file.")
    if decodes:
        say(f"Read {path or 'standard input'} as one text a line; {counted(len(items), 'item')}.")
    else:
        warn_of_file_names([text for _, text in items], "scored")
    return [(Stimulus(text, place=place), {}) for place, text in items]


def read_stimulus_table(texts: Texts | None, expected: Sequence[str], encoding: str) -> Table:
    """Return the table in a file, a data frame or a list of mappings, and refuse plain texts."""
    if isinstance(texts, os.PathLike):
        if is_table(path := Path(texts).expanduser()):
            return read_table(path, expected, encoding)
    elif texts is not None:
        items = _python_items(texts)
        if items and all(isinstance(item, Mapping) for _, item in items):
            return table_from_records("The table", map(Record._make, items))
    raise InputError(
        "Regions come in a table, with a column or a row for each. Give a .csv, .tsv, .xlsx or "
        ".json file; in Python, as a Path."
    )


def is_utf8(encoding: str) -> bool:
    """Say whether a name stands for the default encoding, in any of its spellings."""
    try:
        return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")
    except (LookupError, ValueError):
        return False


def _python_items(texts: Any) -> list[tuple[str, Any]]:
    """Return the location of each text or row, and the text or row itself."""
    # A mapping gives its keys, as it does to a loop, unless they look like the names of columns.
    is_row = isinstance(texts, Mapping) and not any(" " in str(key) for key in texts)
    if is_row or not isinstance(texts, Iterable):
        raise InputError(
            f"The texts are one {type(texts).__name__}. Give a list of texts or of rows, a data "
            "frame, or a Path."
        )
    given: Any = [texts] if isinstance(texts, str) else texts
    # Iterating over a data frame would give the names of its columns.
    rows = given.to_dict("records") if hasattr(given, "columns") else given
    return [(f"Item {n}", item) for n, item in enumerate(rows, 1)]


def warn_of_file_names(items: Sequence[object], action: str) -> None:
    """Warn of strings that are about to be taken as texts, but were probably meant to be opened."""

    def names_file(text: str) -> bool:
        is_data = is_table(path := Path(text)) or format_suffix(path) in (".txt", ".conllu")
        # Path.is_file raises for a name that is too long.
        return (is_data and " " not in text) or os.path.isfile(text)  # noqa: PTH113

    texts = (item for item in items[:100] if isinstance(item, str))
    if names := [text for text in texts if "\0" not in text and names_file(text)]:
        say(
            f"Warning: {names[0]!r} is {action} as a text, though it is the name of a file. To "
            f"read the file, give pathlib.Path({names[0]!r})."
        )


def _read_sentences(
    path: Path | None, names: Sequence[str], encoding: str
) -> list[tuple[str, Any]]:
    """Return the location and the text of each line that is not blank. Refuse a table."""
    name = path or "standard input"
    lines = [(n, line.strip()) for n, line in read_lines(path, encoding) if line.strip()]
    if not lines:
        raise InputError(f"There is no text in {name}. Give one sentence per line.")
    if all("\t" in line for _, line in lines):
        raise InputError(f"Every line of {name} has a tab. Give a table a name that ends in .tsv.")
    cells = {normalize_column(cell.strip('" ')) for cell in _SEPARATOR.split(lines[0][1])}
    has_cells = all(_SEPARATOR.search(line) for _, line in lines[:3])
    if has_cells and cells & {*map(normalize_column, names)}:
        raise InputError(f"{name} starts with a header. Give a table a name that ends in .csv.")
    if re.match(r'(\[\s*)?\{\s*"', "".join(line for _, line in lines[:3])):
        raise InputError(f"{name} is JSON. Give a table a name that ends in .json or .jsonl.")
    return [(f"{name}, line {n}", line) for n, line in lines]


def _from_table(
    table: Table, names: Sequence[str], prefix_column: str | None
) -> tuple[list[StimulusRow], str]:
    """Read the one column, among `names`, that the table has. Say which columns were used too."""
    column = table.require(*names, advice="Name the one to score with --column.")
    if len(found := [name for name in names if table.find(name)]) > 1:
        raise InputError(f"{table.name} has {' and '.join(found)}. Choose one with --column.")
    context = table.require(prefix_column) if prefix_column else table.find("prefix")
    if context == column:
        if prefix_column:
            raise InputError(f"{column} cannot be its own prefix. Change --prefix-column.")
        context = None
    prefixes = table.texts(context, default="") if context else [""] * len(table.records)
    others = [name for name in table.columns if name != column]
    rows: list[StimulusRow] = []
    for (place, cells), text, prefix in zip(
        table.records, table.texts(column), prefixes, strict=True
    ):
        if isinstance(cells[column], os.PathLike):
            raise InputError(f"{place}: {column} is a Path, which is not a text. Read the file.")
        rows.append((Stimulus(text, prefix, place), {name: cells.get(name) for name in others}))
    copied = [name for name in others if name != context]
    used = f"{column} (scored)" + (f", {context} (prefix)" if context else "")
    return rows, used + (f", {listed(copied)} (copied)" if copied else "")
