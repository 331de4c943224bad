"""The text column of a table. Each row is a document."""

import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import fmean

from firstwords.core.errors import InputError
from firstwords.core.tables.stream import stream_records
from firstwords.core.tables.table import Record, Table, is_blank, table_of

from .lines import BREAK
from .sentences import is_unspaced
from .settings import ReadingSettings

TEXT_NAMES = ("text", "sentence", "utterance", "gloss", "content", "body", "document", "article")
SAMPLE_ROWS = 50
# The cells of a column of running text have this many words on average.
PROSE_WORDS = 4
_UNREADABLE = re.compile("[\x00\ud800-\udfff]")


def read_column(path: Path, settings: ReadingSettings, changes: Counter[str]) -> Iterator[str]:
    records = stream_records(
        path, [settings.column] if settings.column else TEXT_NAMES, settings.encoding
    )
    sample = list(islice(records, SAMPLE_ROWS))
    if not sample:
        changes["tables without rows"] += 1
        return
    table = table_of(str(path), sample)
    column = _text_column(table, settings.column)
    for place, cells in chain(table.records, records):
        key = column if column in cells else table_of(place, [Record(place, cells)]).find(column)
        if key is None:
            raise InputError(f"{place}: {column} is missing. Add it, or remove the row.")
        if is_blank(text := cells[key]):
            changes["tables: rows without text dropped"] += 1
            continue
        if not isinstance(text, str) or _UNREADABLE.search(text):
            raise InputError(f"{place}: {column} is no text. Correct it, or remove the row.")
        yield from filter(str.strip, re.split("[\r\n]", text))
        yield BREAK


def _text_column(table: Table, asked: str | None) -> str:
    if asked:
        return table.require(asked, advice="Name one of those with --column.")
    if named := table.find("text"):
        return named
    texts = {name: cells for name in table.columns if (cells := _strings(table, name))}
    likely = [name for name in texts if fmean(map(_size, texts[name])) >= PROSE_WORDS]
    named_ones = [name for name in map(table.find, TEXT_NAMES) if name]
    candidates = named_ones or likely or (list(texts) if len(table.columns) == 1 else [])
    if len(candidates) != 1:
        raise InputError(
            f"{table.name} has the columns {', '.join(table.columns[:30])}, and it is not plain "
            "which holds the text. Name it with --column, or keep the file out of the corpus."
        )
    (column,) = candidates
    if _size(column) >= PROSE_WORDS or column.endswith((".", "?", "!")):
        raise InputError(f"{table.name} seems to have no header. Add one that names a column text.")
    return column


def _strings(table: Table, column: str) -> list[str]:
    cells = (record.cells.get(column) for record in table.records)
    return [cell for cell in cells if isinstance(cell, str) and any(map(str.isalpha, cell))]


def _size(text: str) -> float:
    """In words, roughly."""
    return len(text) / 2 if is_unspaced(text) else len(text[:1000].split())
