"""Writes tables, in such a way that no spreadsheet runs their text as a formula."""

import io
import json
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from datetime import date, time, timedelta
from itertools import chain, islice
from numbers import Real
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.files import format_csv, open_atomically, write_bytes, writing

from .table import SUFFIXES

Row = Mapping[str, Any]
ROWS_PER_WRITE = 1000
MAX_XLSX_CHARACTERS = 32_767
# A spreadsheet keeps 15 digits of a number, which would change a long id.
_MAX_XLSX_INTEGER = 10**15
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def check_writable(path: Path, source: Path | None, suffixes: Sequence[str] = SUFFIXES) -> None:
    """Refuse an output path that is the input file, or whose format cannot be written."""
    if source and path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"--out is {path}, which is the input. Give another name.")
    if path.is_dir():
        raise InputError(f"--out is {path}, which is a folder. Give the name of a file.")
    if path.suffix.lower() not in suffixes:
        raise InputError(f"--out is {path}. Give a file that ends in {', '.join(suffixes)}.")
    folder = next(parent for parent in path.absolute().parents if os.path.lexists(parent))
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise InputError(f"--out is {path}, but {folder} is not a folder that you can write to.")


def as_cells(rows: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """Return a header row followed by each row's values. A missing value becomes None."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return [list(columns), *([_flat(row.get(column)) for column in columns] for row in rows)]


def _flat(value: Any) -> Any:
    return (
        json.dumps(value, ensure_ascii=False, default=str)
        if isinstance(value, list | dict)
        else value
    )


def write_table(path: Path, rows: Sequence[Row] | Callable[[], Iterable[Row]]) -> None:
    """Write rows in the format that the path's suffix names.

    A table that is too large to keep can be given as a function that yields its rows on each call.
    """
    suffix, each_row = path.suffix.lower(), rows if callable(rows) else rows.__iter__
    if suffix == ".xlsx":
        _write_xlsx(path, as_cells(list(each_row())))
        return
    if suffix == ".jsonl":
        texts = (json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in each_row())
    else:
        columns = list(dict.fromkeys(chain.from_iterable(each_row())))
        cells = chain([columns], ([_flat(row.get(c)) for c in columns] for row in each_row()))
        chunks = iter(lambda: list(islice(cells, ROWS_PER_WRITE)), [])
        texts = (format_csv(chunk, "\t" if suffix == ".tsv" else ",") for chunk in chunks)
    with open_atomically(path) as file:
        file.writelines(text.encode(errors="backslashreplace") for text in texts)


def _write_xlsx(path: Path, rows: Sequence[Sequence[Any]]) -> None:
    import openpyxl
    from openpyxl.cell.cell import WriteOnlyCell
    from openpyxl.xml.constants import MAX_COLUMN, MAX_ROW

    from firstwords.core.console import say

    if len(rows) > MAX_ROW or len(rows[0]) > MAX_COLUMN:
        raise InputError(
            f"A sheet holds {MAX_ROW:,} rows of {MAX_COLUMN:,} columns, not {len(rows):,} of "
            f"{len(rows[0]):,}. Write a .csv."
        )
    changed: list[int] = []

    def cell(value: Any, row_number: int) -> Any:
        if _is_native(value):
            return value
        # A spreadsheet counts a character beyond U+FFFF, such as an emoji, as two.
        units = _NOT_XML.sub("\ufffd", str(value)).encode("utf-16-le")
        storable = units[: 2 * MAX_XLSX_CHARACTERS].decode("utf-16-le", "ignore")
        if storable != str(value):
            changed.append(row_number)
        text = WriteOnlyCell(sheet, storable)
        text.data_type = "s"  # Text that starts with = must not become a formula.
        return text

    book, content = openpyxl.Workbook(write_only=True), io.BytesIO()
    with writing(path):
        # The sheet has a temporary file of its own, which must be closed even on a full disk.
        with closing(book.create_sheet()) as sheet:
            for number, row in enumerate(rows, 1):
                sheet.append([cell(value, number) for value in row])
        book.save(content)
    write_bytes(path, content.getbuffer())
    if changed:
        say(
            f"Note: an .xlsx cell holds at most {MAX_XLSX_CHARACTERS:,} characters, and no control "
            f"characters. Cells cut or changed in {path}: {len(changed):,}, first in row "
            f"{changed[0]}. Write a .csv or .jsonl file to keep them whole."
        )


def _is_native(value: Any) -> bool:
    """Say whether a spreadsheet can hold a value as something other than text."""
    if isinstance(value, int):
        return abs(value) < _MAX_XLSX_INTEGER
    if isinstance(value, date | time):
        return getattr(value, "tzinfo", None) is None
    return value is None or isinstance(value, Real | timedelta)
