"""Where the cache is, and where data sets are found by name."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import platformdirs

StrPath = str | os.PathLike[str]
DataKind = Literal["corpora", "eval"]


def cache_folder() -> Path:
    return Path(os.environ.get("FIRSTWORDS_CACHE") or platformdirs.user_cache_dir("firstwords"))


def data_folders(shelf: DataKind) -> list[Path]:
    """The folders that hold named data sets, in the order searched."""
    own = os.environ.get("FIRSTWORDS_DATA")
    roots = [Path(own).expanduser()] if own else []
    return [root / shelf for root in [*roots, cache_folder() / "data"]]


def locate(name: StrPath, shelf: DataKind) -> Path | None:
    """The existing path of that name, or else the data set of that name."""
    if not os.fspath(name):
        return None
    path = Path(name).expanduser()
    candidates = [path, *(folder / str(name).lower() for folder in data_folders(shelf))]
    return next((candidate for candidate in candidates if candidate.exists()), None)


def absolute(name: StrPath) -> str:
    """Return a path that means the same from any folder. A Hub id stays as it is."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else str(name)


def as_list(names: StrPath | Sequence[StrPath]) -> list[StrPath]:
    return [names] if isinstance(names, str | os.PathLike) else list(names)
