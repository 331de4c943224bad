"""A cache of folders on disk, each keyed by a hash of what it was built from."""

import hashlib
import json
import shutil
import tempfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from .console import say
from .errors import FirstwordsError, InputError
from .files import move_into_place, visible_entries
from .locations import cache_folder

# Increase this whenever the same files and settings would give different cached contents.
CACHE_VERSION = 4
CHECKSUMS = ".checksums.json"
# How often an entry is made before giving up, if something keeps deleting it.
ATTEMPTS = 3

T = TypeVar("T")


def cached(kind: str, key: object, make: Callable[[Path], None], load: Callable[[Path], T]) -> T:
    """Return `load(folder)` for the cache's entry for `key`, which `make` fills if need be.

    `kind` names the cache's subfolder, and `key` is hashed by its `repr`. An entry whose files do
    not match their checksums is made again, so `make` may be called more than once. `load` must
    read or open all that it needs, because the cache may be deleted at any time.
    """
    name = hashlib.sha256(repr((CACHE_VERSION, key)).encode()).hexdigest()[:16]
    folder = cache_folder() / kind / name
    for _ in range(ATTEMPTS):
        if not _is_intact(folder) and not _make(folder, make):
            continue
        try:
            return load(folder)
        except (OSError, InputError):
            if _is_intact(folder):
                raise
    raise FirstwordsError(
        f"{folder} was deleted each time it was made. Set FIRSTWORDS_CACHE to another folder."
    )


def checksum(file: Path) -> str:
    """Return a file's size and CRC-32, which is several times faster than a cryptographic hash."""
    crc = 0
    with file.open("rb") as stream:
        while block := stream.read(2**20):
            crc = zlib.crc32(block, crc)
        return f"{stream.tell()}:{crc:08x}"


def _checksums(folder: Path, name: str) -> bytes:
    """List an entry's name and its files' checksums. Hidden files are not ours."""
    files = {file.name: checksum(file) for file in sorted(visible_entries(folder))}
    return json.dumps({"entry": name, "files": files}).encode()


def _is_intact(folder: Path) -> bool:
    try:
        return (folder / CHECKSUMS).read_bytes() == _checksums(folder, folder.name)
    except OSError:
        return False


def _make(folder: Path, make: Callable[[Path], None]) -> bool:
    """Make the entry in only one of several processes. Return False if it was deleted meanwhile."""
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder.with_suffix(".lock")).acquire()
    except OSError as error:
        raise InputError(
            f"Cannot write to the cache in {folder.parent}: {error.strerror}. Set FIRSTWORDS_CACHE "
            "to another folder."
        ) from None
    with lock:
        if _is_intact(folder):
            return True
        if folder.exists():
            say(f"The cache's entry {folder} is damaged, and is made again.")
        for stale in [folder, *folder.parent.glob(f".{folder.name}.*.partial")]:
            if stale.is_dir() and not stale.is_symlink():
                shutil.rmtree(stale)
            else:
                stale.unlink(missing_ok=True)
        with tempfile.TemporaryDirectory(".partial", f".{folder.name}.", folder.parent) as scratch:
            # Writing a file recreates its folder, so only this marker shows that earlier ones went.
            marker, new = Path(scratch, "started"), Path(scratch, "entry")
            try:
                marker.touch()
                new.mkdir()
                make(new)
                (new / CHECKSUMS).write_bytes(_checksums(new, folder.name))
                marker.stat()
                move_into_place(new, folder)
            except (OSError, InputError):
                if marker.exists() and new.exists() and not _is_intact(folder):
                    raise
                return False
    return True
