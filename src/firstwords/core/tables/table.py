"""A table in memory, whose errors name the file and the line."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

from firstwords.core.errors import InputError, shortened

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
# How far down to look for the header, since titles and notes may come before it.
HEADER_WITHIN_ROWS = 20
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", ".")
_DECIMAL_COMMA = re.compile(r"-?(\d+,(\d\d?|\d{4,})|(0|\d{4,}),\d+)(e[-+]?\d+)?", re.IGNORECASE)


def normalize_column(column: object) -> str:
    """Normalize a column's name, so that `Sentence Good` matches `sentence_good`."""
    return re.sub(r"[\s_-]+", "_", str(column).strip().lower())


class Record(NamedTuple):
    """A row's cells by column, and its location for messages, such as "a.csv, line 3"."""

    place: str
    cells: Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    """Rows with named columns. Columns keep their spelling; `normalize_column` matches them."""

    name: str
    columns: list[str]
    records: list[Record]

    @cached_property
    def _spellings(self) -> dict[str, list[str]]:
        spellings: dict[str, list[str]] = {}
        for column in self.columns:
            spellings.setdefault(normalize_column(column), []).append(column)
        return spellings

    def find(self, *names: str) -> str | None:
        """Return the table's spelling of the first of these columns that it has, or None."""
        for name in map(normalize_column, names):
            own = list(dict.fromkeys(self._spellings.get(name, [])))
            if len(own) > 1:
                raise InputError(f"{self.name} has {' and '.join(own)}. Rename all but one.")
            if own:
                return own[0]
        return None

    def require(self, *names: str, advice: str = "Add or rename one.") -> str:
        """Like `find`, but raise `InputError`, ending with `advice`, if there is no such column."""
        if (column := self.find(*names)) is None:
            wanted = set(map(normalize_column, names))
            for place, cells in self.records[:HEADER_WITHIN_ROWS]:
                if wanted & set(map(normalize_column, cells.values())):
                    advice += f" If the header is at {place}, delete the rows above it."
                    break
            raise InputError(
                f"{self.name} has no column {' or '.join(names)}. Its columns are: "
                f"{shortened(', '.join(self.columns[:30]), 1000)}. {advice}"
            )
        return column

    def texts(self, *names: str, default: str | None = None) -> list[str]:
        """Return a column as strings. Without a `default`, a missing column or cell is an error."""
        column = self.require(*names) if default is None else self.find(*names) or ""
        texts = []
        for place, cells in self.records:
            value = cells.get(column) if column else None
            text = "" if is_blank(value) or isinstance(value, list | dict) else str(value)
            if not text and default is None:
                raise InputError(f"{place}: {column} is missing or is no text. Add it.")
            texts.append(text or default or "")
        return texts

    def labels(self, *names: str, default: str | None = None) -> list[str]:
        """Like `texts`, but without leading and trailing whitespace."""
        return [text.strip() for text in self.texts(*names, default=default)]

    def numbers(self, *names: str) -> list[float]:
        """Return a column as floats, with NaN for missing values. Decimal commas are accepted."""
        column = self.require(*names)
        written = self.labels(column, default="")
        # `1,234` is ambiguous, but one value like `1,5` shows that the column has decimal commas.
        comma = any(map(_DECIMAL_COMMA.fullmatch, written))
        numbers = []
        for (place, _), text in zip(self.records, written, strict=True):
            plain = text.replace(",", ".") if comma else text
            try:
                numbers.append(math.nan if text.lower() in _MISSING else float(plain))
                if math.isinf(numbers[-1]):
                    raise ValueError
            except ValueError:
                raise InputError(
                    f"{place}: {column} is {shortened(text)!r}. "
                    "Write a plain number, such as 1234.5."
                ) from None
        return numbers


def table_from_records(name: str, records: Iterable[Record]) -> Table:
    """Build a table from records, whose keys may be spelled differently from row to row."""
    spellings: dict[str, str] = {}
    names: dict[object, str] = {}

    def column(key: object) -> str:
        if key not in names:
            names[key] = spellings.setdefault(normalize_column(key), str(key))
        return names[key]

    def row(cells: Mapping[str, Any]) -> dict[str, Any]:
        respelled = {column(key): value for key, value in cells.items()}
        if len(respelled) < len(cells):
            # One row has both spellings, so they are two columns.
            counts = Counter(map(column, cells))
            names.update({key: str(key) for key in cells if counts[names[key]] > 1})
            return {column(key): value for key, value in cells.items()}
        return respelled

    rows = [Record(place, row(cells)) for place, cells in records]
    return Table(name, list(dict.fromkeys([*spellings.values(), *names.values()])), rows)


def is_blank(value: Any) -> bool:
    # Only NaN, which is pandas' empty cell, differs from itself.
    return value is None or value != value or (isinstance(value, str) and not value.strip())
