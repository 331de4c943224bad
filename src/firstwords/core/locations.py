"""Where the cache is, and where data sets are found by name."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import platformdirs

StrPath = str | os.PathLike[str]
DataKind = Literal["corpora", "eval"]


def cache_folder() -> Path:
    """Return `$FIRSTWORDS_CACHE`, or else the platform's cache folder for firstwords."""
    return Path(os.environ.get("FIRSTWORDS_CACHE") or platformdirs.user_cache_dir("firstwords"))


def data_folders(kind: DataKind) -> list[Path]:
    """Return the folders to search for named data: in `$FIRSTWORDS_DATA`, then in the cache."""
    configured = os.environ.get("FIRSTWORDS_DATA")
    roots = [Path(configured).expanduser()] if configured else []
    return [root / kind for root in [*roots, cache_folder() / "data"]]


def locate(name: StrPath, kind: DataKind) -> Path | None:
    """Return `name` as a path if it exists, or else the data set of that name, or else None."""
    if not os.fspath(name):
        return None
    path = Path(name).expanduser()
    candidates = [path, *(folder / str(name).lower() for folder in data_folders(kind))]
    return next((candidate for candidate in candidates if candidate.exists()), None)


def absolute(name: StrPath) -> str:
    """Return the absolute path of an existing file or folder. A Hub id is returned unchanged."""
    path = Path(name).expanduser()
    return str(path.resolve()) if path.exists() else str(name)


def as_list(names: StrPath | Sequence[StrPath]) -> list[StrPath]:
    """Return one name, or a sequence of names, as a list."""
    return [names] if isinstance(names, str | os.PathLike) else list(names)
