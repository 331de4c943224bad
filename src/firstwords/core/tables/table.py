"""A table in memory, whose errors name the file and the line."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from firstwords.core.errors import InputError

SUFFIXES = (".csv", ".tsv", ".xlsx", ".jsonl")
_MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none", "-", ".")
_DECIMAL_COMMA = re.compile(r"-?(\d+,(\d\d?|\d{4,})|(0|\d{4,}),\d+)(e[-+]?\d+)?", re.IGNORECASE)


def plain_name(column: object) -> str:
    """`Sentence Good` and `sentence_good` are one name."""
    return re.sub(r"[\s_-]+", "_", str(column).strip().lower())


class Record(NamedTuple):
    place: str
    cells: Mapping[str, Any]


@dataclass(frozen=True)
class Table:
    """Columns keep their own spelling, and are asked for by their plain names."""

    name: str
    columns: list[str]
    records: list[Record]

    def find(self, *names: str) -> str | None:
        """The first of these columns that the table has."""
        own = {plain_name(column): column for column in reversed(self.columns)}
        return next((own[plain_name(n)] for n in names if plain_name(n) in own), None)

    def require(self, *names: str, advice: str = "Add or rename one.") -> str:
        if (column := self.find(*names)) is None:
            raise InputError(
                f"{self.name} has no column {' or '.join(names)}. Its columns are: "
                f"{', '.join(self.columns[:30])}. {advice}"
            )
        return column

    def texts(self, *names: str, default: str | None = None) -> list[str]:
        """Without a `default`, the column must be there, with text in every row."""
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
        return [text.strip() for text in self.texts(*names, default=default)]

    def numbers(self, *names: str) -> list[float]:
        """NaN where a value is missing."""
        column = self.require(*names)
        written = self.labels(column, default="")
        # `1,234` alone could be either; `1,5` settles it for the column.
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
                    f"{place}: {column} is {text!r}. Write a plain number, such as 1234.5."
                ) from None
        return numbers


def table_of(name: str, records: Iterable[Record]) -> Table:
    """From mappings, whose keys may be spelled differently from row to row."""
    spellings: dict[str, str] = {}
    names: dict[object, str] = {}

    def column(key: object) -> str:
        if key not in names:
            names[key] = spellings.setdefault(plain_name(key), str(key))
        return names[key]

    rows = [Record(place, {column(k): v for k, v in cells.items()}) for place, cells in records]
    return Table(name, list(spellings.values()), rows)


def is_blank(value: Any) -> bool:
    # Only NaN, which is pandas' empty cell, differs from itself.
    return value is None or value != value or (isinstance(value, str) and not value.strip())
