"""Taking columns from a table, with a record of which were taken for what."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from firstwords.core.console import say
from firstwords.core.display import listed
from firstwords.core.errors import InputError

from .table import Table


@dataclass(frozen=True)
class Columns:
    """A table whose reader takes columns from it. `str` says which, for the user to check."""

    table: Table
    _roles: dict[str, str] = field(default_factory=dict)

    def take(self, *names: str, role: str = "", flag: str = "") -> str:
        """Return the first of these columns that the table has, and raise if it has none.

        Args:
            *names: The names that the column may have.
            role: What the column is read as, where its name does not tell.
            flag: The flag that names the column. With one, several matches are refused.
        """
        advice = f"Name the column with {flag}." if flag else "Add or rename one."
        column = self.table.require(*names, advice=advice)
        if flag and len(found := list(filter(None, map(self.table.find, names)))) > 1:
            raise InputError(f"{self.table.name} has {' and '.join(found)}. Choose with {flag}.")
        self._roles[column] = "" if role == column.lower() else role
        return column

    def texts(self, name: str, default: str | None = None) -> list[str]:
        """Return a column's texts. With a `default`, it and its cells may be missing."""
        if default is None or self.table.find(name):
            self.take(name)
        return self.table.texts(name, default=default)

    def numbers(self, *names: str) -> list[float]:
        return self.table.numbers(self.take(*names))

    def groups(self, role: str, *names: str) -> list[str]:
        """Return the labels in the first of these columns that is not empty, or else empty ones."""
        for column in filter(None, map(self.table.find, names)):
            labels = self.table.labels(column, default="")
            if all(labels):
                self.take(column, role=role)
                return labels
            if any(labels):
                raise InputError(
                    f"{self.table.records[labels.index('')].place}: {column} is empty, but other "
                    f"rows have one, and it gives the {role}. Fill it in."
                )
        return [""] * len(self.table.records)

    @property
    def others(self) -> list[str]:
        """The columns that have not been taken."""
        return [column for column in self.table.columns if column not in self._roles]

    def __str__(self) -> str:
        taken = [f"{column} ({role})" if role else column for column, role in self._roles.items()]
        rest = f", but not {listed(self.others)}" if self.others else ""
        return f"columns {', '.join(taken)}{rest}"


def one_spelling(labels: Sequence[str], source: object) -> list[str]:
    """Give labels that differ only in case, spacing, encoding or a final stop one spelling."""
    usual: dict[str, str] = {}
    counts = Counter(labels)
    spelled = {label: usual.setdefault(_key(label), label) for label, _ in counts.most_common()}
    if merged := [f"{odd!r} as {label!r}" for odd, label in spelled.items() if odd != label]:
        say(f"Note: {source} spells a label in several ways. Taking {listed(merged)}.")
    return [spelled[label] for label in labels]


def _key(label: str) -> str:
    visible = "".join(c for c in label if unicodedata.category(c) != "Cf")
    key = " ".join(unicodedata.normalize("NFKD", visible).casefold().split())
    # pandas writes whole numbers as 1.0 once their column has held a missing value.
    return re.sub(r"^(\d+)\.0$", r"\1", key).removesuffix(".") or key
