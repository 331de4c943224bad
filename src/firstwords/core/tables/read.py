"""Reads a table from a file, and detects its delimiter, sheet and header row."""

import csv
import json
import zipfile
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.files import MAX_LINE_CHARACTERS, read_lines

from .table import SUFFIXES, Record, Table, is_blank, normalize_column, table_from_records

# How far down to look for the header, since titles and notes may come before it.
HEADER_WITHIN_ROWS = 20
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers")

NumberedRows = Iterable[tuple[int, Sequence[Any]]]


def is_table(path: Path) -> bool:
    """Say whether a file's suffix is that of a table, even of a format that cannot be read."""
    return path.suffix.lower() in (*SUFFIXES, *_UNSUPPORTED_SUFFIXES)


def read_table(path: Path, expected: Collection[str], encoding: str = "utf-8") -> Table:
    """Read a whole table. Its header is the first row with the most `expected` column names."""
    suffix, names = path.suffix.lower(), {normalize_column(column) for column in expected}
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path} is a {suffix} file. Save it as .xlsx or .csv.")
    if suffix == ".jsonl":
        table = table_from_records(str(path), json_records(path, encoding))
    elif suffix == ".xlsx":
        sheets = _sheets(path)
        title = max(sheets, key=lambda title: _find_header(sheets[title], names)[0])
        name = f"{path}, sheet {title}" if len(sheets) > 1 else str(path)
        table = _table_from_rows(name, "row", sheets[title], names)
    else:
        lines = list(_lines(path, encoding))
        rows = list(_delimited_rows(path, lines.__iter__, names))
        table = _table_from_rows(str(path), "line", rows, names)
    if not table.records:
        raise InputError(f"{path} has no rows. Give it a header, and a row for each item.")
    return table


def delimited_records(path: Path, expected: Collection[str], encoding: str) -> Iterator[Record]:
    """Yield the rows of a CSV or TSV file one at a time, with the header found as usual."""
    names = {normalize_column(column) for column in expected}
    rows = _delimited_rows(path, lambda: _lines(path, encoding), names)
    filled = ((number, cells) for number, cells in rows if not all(map(is_blank, cells)))
    top = list(islice(filled, HEADER_WITHIN_ROWS))
    _, header_number, header = _find_header(top, names)
    columns = _columns(str(path), header, {i for _, cells in top for i in range(len(cells))})
    body = ((number, cells) for number, cells in chain(top, filled) if number > header_number)
    return _records(str(path), "line", body, header_number, header, columns)


def _lines(path: Path, encoding: str) -> Iterator[str]:
    return (f"{line}\n" for _, line in read_lines(path, encoding))


def json_records(path: Path, encoding: str) -> Iterator[Record]:
    """Yield the objects of a JSON Lines file."""
    for number, line in read_lines(path, encoding):
        if not line.strip():
            continue
        location = f"{path}, line {number}"
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            row = None
        if not isinstance(row, dict):
            raise InputError(f"{location}: this is not a JSON object. Put one item on each line.")
        yield Record(location, row)


def _sheets(path: Path) -> dict[str, NumberedRows]:
    """Return the numbered rows of each sheet of an .xlsx file, by the sheet's title."""
    import openpyxl

    try:
        book = openpyxl.load_workbook(path, read_only=True, data_only=True)
    except (OSError, KeyError, ValueError, SyntaxError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} cannot be opened as .xlsx ({error}). Save it again.") from None
    sheets: dict[str, NumberedRows] = {}
    for sheet in book.worksheets:
        sheet.reset_dimensions()
        sheets[sheet.title] = list(enumerate(sheet.iter_rows(values_only=True), 1))
    book.close()
    return sheets


def _delimited_rows(
    path: Path, lines: Callable[[], Iterator[str]], expected: set[str]
) -> Iterator[tuple[int, Sequence[str]]]:
    """Yield numbered rows, split at the delimiter that gives the best header.

    The file is read several times, so each call of `lines` must start from the top.
    """
    csv.field_size_limit(MAX_LINE_CHARACTERS)

    def header_score(delimiter: str) -> tuple[int, int]:
        top = (next(csv.reader([line], delimiter=delimiter)) for line in lines())
        matches, _, cells = _find_header(enumerate(top), expected)
        return matches, len(cells)

    # A tab comes first, so that a table of one column keeps its commas.
    delimiter = max("\t,;|", key=header_score)
    if delimiter == "\t" and not _is_quoted_well(lines()):
        # Most programs write tab-separated files without any quoting.
        yield from ((n, line.removesuffix("\n").split("\t")) for n, line in enumerate(lines(), 1))
        return
    reader, number = csv.reader(lines(), delimiter=delimiter, strict=True), 1
    try:
        for cells in reader:
            yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {number}: a cell's quotation marks do not match. Put the whole "
            'cell in quotation marks, and double those inside it: """Well,"" she said."'
        ) from None


def _is_quoted_well(lines: Iterable[str]) -> bool:
    """Say whether tab-separated lines parse as quoted CSV, with no tab inside a cell."""
    try:
        rows = csv.reader(lines, delimiter="\t", strict=True)
        return not any("\t" in cell for cells in rows for cell in cells)
    except csv.Error:
        return False


def _find_header(rows: NumberedRows, expected: set[str]) -> tuple[int, int, Sequence[Any]]:
    """Return the number of expected names in the header row, its row number, and its cells."""
    filled = ((n, cells) for n, cells in rows if not all(map(is_blank, cells)))
    top = [
        (len(expected & set(map(normalize_column, cells))), number, cells)
        for number, cells in islice(filled, HEADER_WITHIN_ROWS)
    ]
    return max(top, key=lambda row: row[0], default=(0, 0, []))


def _table_from_rows(name: str, unit: str, rows: NumberedRows, expected: set[str]) -> Table:
    _, header_number, header = _find_header(rows, expected)
    body = [(n, cells) for n, cells in rows if n > header_number and not all(map(is_blank, cells))]
    used = {i for _, cells in body for i, cell in enumerate(cells) if not is_blank(cell)}
    columns = _columns(name, header, used)
    records = list(_records(name, unit, body, header_number, header, columns))
    return Table(name, list(columns.values()), records)


def _columns(name: str, header: Sequence[Any], used: set[int]) -> dict[int, str]:
    """Return the columns' names by index. An unnamed column is kept only if it is `used`."""
    columns = {
        i: f"column_{i + 1}" if is_blank(cell) else str(cell).strip()
        for i, cell in enumerate(header)
        if i in used or not is_blank(cell)
    }
    for column, count in Counter(map(normalize_column, columns.values())).items():
        if count > 1:
            raise InputError(f"{name} has {count} columns named {column}. Rename all but one.")
    return columns


def _records(
    name: str,
    unit: str,
    body: NumberedRows,
    header_number: int,
    header: Sequence[Any],
    columns: dict[int, str],
) -> Iterator[Record]:
    """Yield a record for each row. `unit` is what messages call a row: "row" or "line"."""
    for number, cells in body:
        location = f"{name}, {unit} {number}"
        if not all(map(is_blank, cells[len(header) :])):
            raise InputError(
                f"{location} has more cells than the header, in {unit} {header_number}, has names. "
                "Name every column, and quote text that holds the separator."
            )
        row = {column: cells[i] if i < len(cells) else None for i, column in columns.items()}
        yield Record(location, row)
