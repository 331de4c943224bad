"""A result on disk: a summary, and one row per item."""

from pathlib import Path

from ..files import table_rows, write_bytes, write_json
from ..results import TaskResult


def save_result(result: TaskResult, folder: Path) -> None:
    """The name has the method and the limit, so that a quick look never replaces a full result."""
    name = f"{result.task}-{result.method}" + (f"-first{result.limit}" if result.limit else "")
    cells = [list(result.rows[0]), *(list(row.values()) for row in result.rows)]
    write_bytes(folder / f"{name}.csv", table_rows(cells).encode())
    write_json(folder / f"{name}.json", result.to_dict())
