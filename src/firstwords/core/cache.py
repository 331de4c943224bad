"""A cache of folders on disk, each keyed by a hash of what it was built from."""

import hashlib
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

from .files import atomic_replace
from .locations import cache_folder

# Increase this whenever the same files and settings would give different cached contents.
CACHE_VERSION = 4


def cached(kind: str, key: object, make: Callable[[Path], None]) -> Path:
    """Return the cache folder for `key`, calling `make` to fill it if it does not exist yet.

    `kind` names the cache's subfolder, and `key` is hashed by its `repr`. A lock ensures that only
    one of several processes builds the folder.
    """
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
