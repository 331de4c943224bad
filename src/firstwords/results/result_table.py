"""The list in which every table of results is returned."""

from collections.abc import Mapping
from typing import Any, TypeVar

from firstwords.core.display import html_table
from firstwords.core.errors import FirstwordsError

T = TypeVar("T")
ROWS_SHOWN = 100


class ResultTable(list[T]):
    """A list of results that also shows as a table in a notebook, and converts to a data frame."""

    def to_frame(self) -> Any:
        """Return a `pandas.DataFrame` with a row for each entry. pandas must be installed."""
        try:
            import pandas
        except ImportError:
            raise FirstwordsError("to_frame needs pandas: pip install pandas.") from None
        return pandas.DataFrame(list(map(flat_row, self)))

    def _repr_html_(self) -> str:
        rows = list(map(flat_row, self[:ROWS_SHOWN]))
        names = list(dict.fromkeys(name for row in rows for name in row))
        cells = [names, *([_shown(row.get(name)) for name in names] for row in rows)]
        more = [[f"... and {len(self) - ROWS_SHOWN:,} more"]] if self[ROWS_SHOWN:] else []
        return html_table([*cells, *more])


def flat_row(entry: Any) -> dict[str, Any]:
    """Return an entry's cells, with a column for each factor and for each end of its interval."""
    if isinstance(entry, Mapping):
        return dict(entry)
    if hasattr(entry, "_flat_row"):
        return dict(entry._flat_row())
    cells = dict(vars(entry))
    low, high = cells.pop("interval", None) or (None, None)
    return {**cells.pop("levels", {}), **cells, "low": low, "high": high}


def as_tables(result: object, *names: str) -> None:
    """Make the named lists of a frozen dataclass into `ResultTable`s."""
    vars(result).update({name: ResultTable(getattr(result, name)) for name in names})


def _shown(cell: object) -> str:
    return "" if cell is None else f"{cell:.4f}" if isinstance(cell, float) else str(cell)
