"""Finds a table's header row and a text file's delimiter."""

import csv
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

from .table import HEADER_WITHIN_ROWS, is_blank, normalize_column

DELIMITER_WITHIN_LINES = 1000
# A tab comes first, so that a table of one column keeps its commas.
DELIMITERS = "\t,;|"

NumberedRows = Iterable[tuple[int, Sequence[Any]]]
Lines = Callable[[], Iterator[str]]


class Header(NamedTuple):
    """A row that can be a table's header.

    Attributes:
        number: Its line, or its row in a sheet.
        cells: The columns' names.
        matches: How many of those the caller expects.
        fits: Whether it has several cells, and the rows below it have just as many.
    """

    number: int = 0
    cells: Sequence[Any] = ()
    matches: int = 0
    fits: bool = False


def filled(rows: NumberedRows) -> Iterator[tuple[int, Sequence[Any]]]:
    """Yield the rows that are not empty."""
    return ((number, cells) for number, cells in rows if not all(map(is_blank, cells)))


def find_header(rows: NumberedRows, expected: set[str], reading_version: int = 2) -> Header:
    """Return the first row that is not empty, unless a better one has only titles above it.

    In version 1 of the reading rules, any row with more `expected` names is better.
    """
    top = list(islice(filled(rows), HEADER_WITHIN_ROWS))
    headers = [
        Header(
            number,
            cells,
            matches=len(expected & set(map(normalize_column, cells))),
            fits=reading_version > 1 and _fits(cells, top[i + 1 :]),
        )
        for i, (number, cells) in enumerate(top)
        if reading_version == 1 or i == 0 or _are_titles(top[:i], number, cells)
    ]
    return max(headers, key=lambda header: (header.matches, header.fits), default=Header())


def _fits(cells: Sequence[Any], below: NumberedRows) -> bool:
    # In prose a space follows each comma, so a sentence does not pass for a row of names.
    is_split = _width(cells) > 1 and not str(cells[1]).startswith(" ")
    return is_split and {len(row) for _, row in below} == {len(cells)}


def _are_titles(
    above: Sequence[tuple[int, Sequence[Any]]], number: int, cells: Sequence[Any]
) -> bool:
    """Say whether the rows `above` a row have the shape of titles, which no header has."""
    are_single = all(sum(not is_blank(cell) for cell in row) == 1 for _, row in above)
    are_narrower = all(_width(row) < _width(cells) for _, row in above)
    # Only the first empty row sets titles off, since some files have one after every row.
    are_set_off = above[-1][0] - above[0][0] == len(above) - 1 and number > above[-1][0] + 1
    if _width(cells) == 1:
        return are_set_off and all(_width(row) == 1 for _, row in above)
    return are_narrower and (are_single or are_set_off)


def _width(cells: Sequence[Any]) -> int:
    """Count the cells up to the last that is not empty."""
    return max(i for i, cell in enumerate(cells, 1) if not is_blank(cell))


def find_delimiter(lines: Lines, expected: set[str], reading_version: int = 2) -> str:
    """Return the delimiter that gives the best header. Each call of `lines` starts from the top."""

    def rows(delimiter: str) -> Iterator[tuple[int, Sequence[str]]]:
        if reading_version == 1:
            yield from enumerate(next(csv.reader([line], delimiter=delimiter)) for line in lines())
            return
        with suppress(csv.Error):
            top = islice(lines(), DELIMITER_WITHIN_LINES)
            yield from enumerate(csv.reader(top, delimiter=delimiter))

    def quality(delimiter: str) -> tuple[int, ...]:
        header = find_header(rows(delimiter), expected, reading_version)
        if reading_version == 1:
            return header.matches, len(header.cells)
        # Of equally likely headers the highest wins, as the others are its data, wrongly split.
        return header.fits + bool(header.matches), -header.number, header.matches, len(header.cells)

    return max(DELIMITERS, key=quality)
