"""Reads a table from a file: CSV, TSV, xlsx, JSON, JSON Lines or Parquet."""

import csv
import json
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from pathlib import Path

from firstwords.core.console import say_once
from firstwords.core.errors import InputError
from firstwords.core.files import (
    DAMAGED,
    MAX_LINE_CHARACTERS,
    format_suffix,
    open_bytes,
    read_lines,
)
from firstwords.core.nested import HALVES, parse_json

from .header import (
    Header,
    Lines,
    NumberedRows,
    filled,
    find_delimiter,
    find_header,
)
from .table import (
    HEADER_WITHIN_ROWS,
    SUFFIXES,
    Record,
    Table,
    is_blank,
    normalize_column,
    table_from_records,
)

MAX_XLSX_BYTES = 2**30
PARQUET_ROWS = 1024
# Formats in which each row carries the names of its columns.
RECORD_SUFFIXES = (".json", ".jsonl", ".ndjson", ".parquet")
_UNSUPPORTED_SUFFIXES = (".xls", ".ods", ".numbers")


def is_table(path: Path) -> bool:
    """Say whether a file's suffix is that of a table, even of a format that cannot be read."""
    return format_suffix(path) in (*SUFFIXES, *RECORD_SUFFIXES, *_UNSUPPORTED_SUFFIXES)


def read_table(path: Path, expected: Collection[str], encoding: str = "utf-8") -> Table:
    """Read a whole table. The `expected` column names help to tell the header from a title."""
    suffix, names = format_suffix(path), {normalize_column(column) for column in expected}
    if suffix in _UNSUPPORTED_SUFFIXES:
        raise InputError(f"{path} is a {suffix} file. Save it as .xlsx or .csv.")
    if suffix in RECORD_SUFFIXES:
        table = table_from_records(str(path), keyed_records(path, encoding))
    elif suffix == ".xlsx":
        table = _table_from_workbook(path, names)
    else:
        lines = list(_lines(path, encoding))
        rows = list(_delimited_rows(path, lines.__iter__, names))
        table = _table_from_rows(str(path), "line", rows, names)
    if not table.records:
        raise InputError(f"{path} has no rows. Give it a header, and a row for each item.")
    return table


def delimited_records(
    path: Path, expected: Collection[str], encoding: str, reading_version: int = 2
) -> Iterator[Record]:
    """Yield the rows of a CSV or TSV file one at a time, with the header found as usual."""
    names = {normalize_column(column) for column in expected}
    rows = filled(_delimited_rows(path, lambda: _lines(path, encoding), names, reading_version))
    top = list(islice(rows, HEADER_WITHIN_ROWS))
    header = find_header(top, names, reading_version)
    columns = _columns(str(path), header, {i for _, cells in top for i in range(len(cells))})
    return _records(str(path), "line", chain(top, rows), header, columns)


def keyed_records(
    path: Path, encoding: str, refused: re.Pattern[str] | None = HALVES
) -> Iterator[Record]:
    """Yield the rows of a file whose format is one of `RECORD_SUFFIXES`. See `parse_json`."""
    if format_suffix(path) == ".parquet":
        return _parquet_records(path)
    first = next((line for _, line in read_lines(path, encoding) if line.strip()), "")
    # Hugging Face's `datasets` writes JSON Lines under the name .json.
    is_one_object = first.lstrip().startswith("{") and first.rstrip().endswith("}")
    if format_suffix(path) == ".json" and not is_one_object:
        return _array_records(path, encoding, refused)
    return json_records(path, encoding, refused)


def json_records(
    path: Path, encoding: str, refused: re.Pattern[str] | None = HALVES
) -> Iterator[Record]:
    """Yield the objects of a JSON Lines file."""
    for number, line in read_lines(path, encoding):
        if not line.strip():
            continue
        location = f"{path}, line {number}"
        try:
            row = parse_json(line, refused)
        except ValueError as error:
            raise InputError(
                f"{location}: this is not a JSON object that can be read ({error}). Correct it, "
                "and put one item on each line."
            ) from None
        if not isinstance(row, dict):
            raise InputError(f"{location}: this is not a JSON object. Put one item on each line.")
        yield Record(location, row)


def _array_records(path: Path, encoding: str, refused: re.Pattern[str] | None) -> Iterator[Record]:
    """Yield the objects of a JSON file that holds a list of them."""
    text = "".join(_lines(path, encoding))
    try:
        rows = parse_json(text, refused)
    except ValueError as error:
        raise InputError(f"{path} is not valid JSON ({error}). Correct the file.") from None
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise InputError(
            f'{path} is not a table. Write a list with an object for each row: [{{"text": "..."}}].'
        )
    for number, row in enumerate(rows, 1):
        yield Record(f"{path}, item {number}", row)


def parquet_class_names(path: Path, column: str) -> list[str]:
    """Return the names that `datasets` stores in a Parquet file for a column's numbers."""
    if format_suffix(path) != ".parquet":
        return []
    from pyarrow.parquet import read_schema

    with open_bytes(path) as source:
        stored = (read_schema(source).metadata or {}).get(b"huggingface", b"{}")
    try:
        feature = json.loads(stored)["info"]["features"][column]
        return [str(name) for name in feature.get("feature", feature)["names"]]
    except (ValueError, KeyError, TypeError, AttributeError):
        return []


def _parquet_records(path: Path) -> Iterator[Record]:
    try:
        import pyarrow
        from pyarrow.parquet import ParquetFile
    except ImportError:
        raise InputError(
            f"Reading {path} needs pyarrow: pip install 'firstwords[parquet]'."
        ) from None
    with open_bytes(path) as source:
        try:
            file = ParquetFile(source, buffer_size=2**20, pre_buffer=False)
            rows = (row for batch in file.iter_batches(PARQUET_ROWS) for row in batch.to_pylist())
            for number, row in enumerate(rows, 1):
                yield Record(f"{path}, row {number}", row)
        except (pyarrow.ArrowException, ValueError, OverflowError, *DAMAGED) as error:
            raise InputError(
                f"{path} is no whole Parquet file ({error}). Fetch it again."
            ) from None


def _table_from_workbook(path: Path, expected: set[str]) -> Table:
    """Read the first of the sheets whose header has the most `expected` names."""
    sheets = _sheets(path)
    matches = {title: find_header(rows, expected).matches for title, rows in sheets.items()}
    title, *others = [title for title in sheets if matches[title] == max(matches.values())]
    if others and matches[title]:
        say_once(
            f"Note: of {path}, only the sheet {title} is read, and not {', '.join(others)}. "
            "To read another, move it to the front."
        )
    name = f"{path}, sheet {title}" if len(sheets) > 1 else str(path)
    return _table_from_rows(name, "row", sheets[title], expected)


def _sheets(path: Path) -> dict[str, NumberedRows]:
    """Return the numbered rows of each sheet of an .xlsx file, by the sheet's title."""
    import openpyxl
    from openpyxl.xml.constants import MAX_ROW

    sheets: dict[str, NumberedRows] = {}
    # The warnings are about styles and extensions, which a table does not need.
    with open_bytes(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > MAX_XLSX_BYTES:
                raise ValueError("it unpacks to over 1 GB")
            with closing(openpyxl.load_workbook(file, read_only=True, data_only=True)) as book:
                for sheet in book.worksheets:
                    sheet.reset_dimensions()
                    rows = sheet.iter_rows(values_only=True)
                    sheets[sheet.title] = list(enumerate(islice(rows, MAX_ROW), 1))
                    if next(rows, None) is not None:
                        raise ValueError(f"a sheet has over {MAX_ROW:,} rows")
            if not sheets:
                raise ValueError("it has no sheet")
        except Exception as error:  # openpyxl has no error of its own for a damaged file.
            raise InputError(
                f"{path} cannot be opened as .xlsx ({error}). Save it again, or as .csv."
            ) from None
    return sheets


def _lines(path: Path, encoding: str) -> Iterator[str]:
    return (f"{line}\n" for _, line in read_lines(path, encoding))


def _delimited_rows(
    path: Path, lines: Lines, expected: set[str], reading_version: int = 2
) -> Iterator[tuple[int, Sequence[str]]]:
    """Yield numbered rows. Each call of `lines` must start from the top of the file."""
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    delimiter = find_delimiter(lines, expected, reading_version)
    if delimiter == "\t" and not _is_quoted_well(lines()):
        # Most programs write tab-separated files without any quoting.
        yield from ((n, line.removesuffix("\n").split("\t")) for n, line in enumerate(lines(), 1))
        return
    reader, number, is_noted = csv.reader(lines(), delimiter=delimiter, strict=True), 1, False
    try:
        for cells in reader:
            if reader.line_num > number and not is_noted and _could_be_rows(cells, delimiter):
                is_noted = True
                say_once(
                    f"Note: {path}, lines {number} to {reader.line_num} are read as one row, "
                    "since quotation marks join them. If they are separate rows, put each cell "
                    'that holds such a mark in quotation marks, and double the mark: """Well".'
                )
            yield number, cells
            number = reader.line_num + 1
    except csv.Error:
        raise InputError(
            f"{path}, line {number}: a cell's quotation marks do not match. Put the whole "
            'cell in quotation marks, and double those inside it: """Well,"" she said."'
        ) from None


def _could_be_rows(cells: Sequence[str], delimiter: str) -> bool:
    """Say whether a cell that spans lines holds the delimiters of the rows that it would join."""
    return any(cell.count(delimiter) >= len(cells) - 1 for cell in cells if "\n" in cell)


def _is_quoted_well(lines: Iterable[str]) -> bool:
    """Say whether tab-separated lines parse as quoted CSV, with no tab inside a cell."""
    try:
        rows = csv.reader(lines, delimiter="\t", strict=True)
        return not any("\t" in cell for cells in rows for cell in cells)
    except csv.Error:
        return False


def _table_from_rows(name: str, unit: str, rows: NumberedRows, expected: set[str]) -> Table:
    rows = list(filled(rows))
    header = find_header(rows, expected)
    body = (cells for number, cells in rows if number > header.number)
    used = {i for cells in body for i, cell in enumerate(cells) if not is_blank(cell)}
    columns = _columns(name, header, used)
    return Table(name, list(columns.values()), list(_records(name, unit, rows, header, columns)))


def _columns(name: str, header: Header, used: set[int]) -> dict[int, str]:
    """Return the columns' names by index. An unnamed column is kept only if it is `used`."""
    columns = {
        i: f"column_{i + 1}" if is_blank(cell) else str(cell).strip()
        for i, cell in enumerate(header.cells)
        if i in used or not is_blank(cell)
    }
    for column, count in Counter(map(normalize_column, columns.values())).items():
        if count > 1:
            raise InputError(f"{name} has {count} columns named {column}. Rename all but one.")
    return columns


def _records(
    name: str, unit: str, rows: NumberedRows, header: Header, columns: dict[int, str]
) -> Iterator[Record]:
    """Yield a record for each row below the header. Messages call a row a `unit`, such as line."""
    for number, cells in rows:
        if number < header.number:
            say_once(f"Note: {name} has its header in {unit} {header.number}, below a title.")
        if number <= header.number:
            continue
        location = f"{name}, {unit} {number}"
        if not all(map(is_blank, cells[len(header.cells) :])):
            raise InputError(
                f"{location} has more cells than the header, in {unit} {header.number}, has names. "
                "Name every column, quote text that holds the separator, and leave an empty row "
                "below a title."
            )
        row = {column: cells[i] if i < len(cells) else None for i, column in columns.items()}
        yield Record(location, row)
