"""Chooses a table's columns by their usual names, and refuses to choose between equals."""

from collections.abc import Sequence

from firstwords.core.errors import InputError
from firstwords.core.tables.table import Table


def usual_column(
    table: Table, tiers: Sequence[Sequence[str]], setting: str, takes_first: bool
) -> str:
    """Return the table's one column in the first tier of names that it has any of.

    `setting` is the one that names the column instead. With `takes_first`, as in reading version 1,
    the earliest name wins within a tier too.
    """
    advice = f"Name the column with --set {setting}=NAME."
    found = next(filter(None, ([*filter(None, map(table.find, names))] for names in tiers)), [])
    if len(found) > 1 and not takes_first:
        raise InputError(
            f"{table.name} has the columns {' and '.join(found)}, and each could be meant. {advice}"
        )
    return table.require(*(name for names in tiers for name in names), advice=advice)
