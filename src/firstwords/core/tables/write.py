"""Writes tables, in such a way that no spreadsheet runs their text as a formula."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.files import atomic_replace, format_csv, write_bytes

from .table import SUFFIXES


def check_writable(path: Path, source: Path | None) -> None:
    """Refuse an output path that is the input file, or whose format cannot be written."""
    if source and path.exists() and source.exists() and path.samefile(source):
        raise InputError(f"--out is {path}, which is the input. Give another name.")
    if path.suffix.lower() not in SUFFIXES or path.is_dir():
        raise InputError(f"--out is {path}. Give a file that ends in {', '.join(SUFFIXES)}.")


def as_cells(rows: Sequence[Mapping[str, Any]]) -> list[list[Any]]:
    """Return a header row followed by each row's values. A missing value becomes None."""
    columns = list(dict.fromkeys(column for row in rows for column in row))
    return [list(columns), *([_flat(row.get(column)) for column in columns] for row in rows)]


def _flat(value: Any) -> Any:
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def write_table(path: Path, rows: Sequence[Mapping[str, Any]]) -> None:
    """Write rows in the format that the path's suffix names."""
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        _write_xlsx(path, as_cells(rows))
    elif suffix == ".jsonl":
        lines = (json.dumps(row, ensure_ascii=False, default=str) + "\n" for row in rows)
        write_bytes(path, "".join(lines).encode())
    else:
        write_bytes(path, format_csv(as_cells(rows), "\t" if suffix == ".tsv" else ",").encode())


def _write_xlsx(path: Path, rows: Sequence[Sequence[Any]]) -> None:
    import openpyxl
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell
    from openpyxl.xml.constants import MAX_ROW

    if len(rows) > MAX_ROW:
        raise InputError(f"A sheet holds {MAX_ROW:,} rows, not {len(rows):,}. Write a .csv.")
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()

    def cell(value: Any) -> Any:
        if not isinstance(value, str):
            return value
        text = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub("\ufffd", value))
        text.data_type = "s"  # Text that starts with = must not become a formula.
        return text

    for row in rows:
        sheet.append([cell(value) for value in row])
    with atomic_replace(path) as partial:
        book.save(partial)
