"""Lets a data frame stand wherever a verb takes a table's file."""

import hashlib
import json
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from firstwords.core.cache import cached
from firstwords.core.errors import InputError


@runtime_checkable
class Frame(Protocol):
    """A data frame of pandas."""

    columns: Any

    def to_json(self, *arguments: Any, **options: Any) -> Any: ...


def _rows(frame: Any) -> list[dict[str, Any]]:
    """Return a frame's rows. An index that has a name is a column too, and empty cells are None."""
    if not frame.columns.is_unique:
        raise InputError("The data frame has two columns of one name. Rename one.")
    named = [name for name in frame.index.names if name and name not in frame.columns]
    flat = (frame.reset_index(named) if named else frame).astype(object)
    rows: list[dict[str, Any]] = flat.where(flat.notna(), None).to_dict("records")
    return rows


def as_files(given: Any, name: str = "table") -> Any:
    """Replace a data frame, or each in a list, by a JSON Lines file in the cache.

    Runs and results know their inputs by the contents of files, so a run on a frame can resume.
    """
    if isinstance(given, list | tuple):
        return [
            as_files(each, f"{name}{n}" if given[1:] else name) for n, each in enumerate(given, 1)
        ]
    if not isinstance(given, Frame):
        return given
    lines = (json.dumps(row, default=_plain) + "\n" for row in _rows(given))
    content, file = "".join(lines).encode(), f"{name}.jsonl"

    def write(folder: Path) -> None:
        (folder / file).write_bytes(content)

    return cached("frames", (file, hashlib.sha256(content).hexdigest()), write, Path) / file


def _plain(cell: Any) -> Any:
    return cell.tolist() if hasattr(cell, "tolist") else str(cell)
