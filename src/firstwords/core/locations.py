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
    return _expanded(
        os.environ.get("FIRSTWORDS_CACHE") or platformdirs.user_cache_dir("firstwords")
    )


def data_folders(kind: DataKind) -> list[Path]:
    """Return the folders to search for named data: in `$FIRSTWORDS_DATA`, then in the cache."""
    configured = os.environ.get("FIRSTWORDS_DATA")
    roots = [_expanded(configured)] if configured else []
    return [root / kind for root in [*roots, cache_folder() / "data"]]


def locate(name: StrPath, kind: DataKind) -> Path | None:
    """Return `name` as a path if it exists, or else the data set of that name, or else None."""
    if not os.fspath(name):
        return None
    spellings = (str(name).lower(), str(name))  # a set's own files may have capitals
    candidates = [_expanded(name), *(root / s for root in data_folders(kind) for s in spellings)]
    # Unlike `Path.exists`, this accepts a name that is too long for a file.
    return next(filter(os.path.exists, candidates), None)


def absolute(name: StrPath) -> str:
    """Return the absolute path of an existing file or folder. A Hub id is returned unchanged."""
    path = _expanded(name)
    return str(real_path(path)) if os.path.exists(path) else str(name)  # noqa: PTH110


def real_path(path: Path) -> Path:
    """Resolve a path's links. Unlike `Path.resolve`, this accepts a link to itself."""
    return Path(os.path.realpath(path))


def _expanded(name: StrPath) -> Path:
    """Expand `~`. Unlike `Path.expanduser`, this accepts a file's name such as `~draft.txt`."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def as_list(names: StrPath | Sequence[StrPath]) -> list[StrPath]:
    """Return one name, or a sequence of names, as a list."""
    return [names] if isinstance(names, str | os.PathLike) else list(names)
