"""Folders that are made once, and found again by what they were made from."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from .files import atomic_replace
from .locations import cache_folder

# Raise this whenever the same files and settings would give other cached contents.
CACHE_VERSION = 3


def cached(kind: str, key: object, make: Callable[[Path], None]) -> Path:
    """The cache's folder for `key`, filled by `make` on first use."""
    name = hashlib.sha256(repr((CACHE_VERSION, key)).encode()).hexdigest()[:16]
    folder = cache_folder() / kind / name
    if not folder.exists():
        folder.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(folder.with_suffix(".lock")):
            if not folder.exists():
                with atomic_replace(folder) as partial:
                    partial.mkdir()
                    make(partial)
    return folder
