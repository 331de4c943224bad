"""Names the temporary files of atomic writes, and clears those that a killed process left."""

import os
import re
import shutil
import socket
import time
import uuid
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

# A process on another machine cannot be asked after, so its file must lie untouched this long.
ABANDONED_SECONDS = 24 * 3600
_NAME = re.compile(r"\..*\.(?:(?P<machine>[0-9a-f]{8})-(?P<pid>\d{1,9})-)?[0-9a-f]{32}\.partial")


def partial_path(path: Path) -> Path:
    """Return a hidden, unique name beside `path`, which says what process is writing."""
    owner = f"{_machine()}-{os.getpid()}"
    return path.with_name(f".{path.name[:40]}.{owner}-{uuid.uuid4().hex}.partial")


def _machine() -> str:
    """Identify the machine, or the container, within which a process id has its meaning."""
    namespace = Path("/proc/self/ns/pid")
    container = namespace.stat().st_ino if namespace.exists() else 0
    return f"{zlib.crc32(f'{socket.gethostname()} {container}'.encode()):08x}"


def clear_abandoned(partials: Iterable[Path], is_locked: bool = False) -> None:
    """Delete those temporary files and folders whose writer has gone.

    If the caller holds their folder's lock, that includes those whose name does not give a writer.
    """
    for partial in list(partials):
        name = _NAME.fullmatch(partial.name)
        # Another process may be clearing it too, or it may be another user's.
        with suppress(OSError):
            if (is_locked and not (name and name["pid"])) or (name and _is_left(partial, name)):
                remove(partial)


def _is_left(partial: Path, name: re.Match[str]) -> bool:
    # On Windows, `os.kill` would end the process.
    if name["machine"] == _machine() and os.name == "posix":
        try:
            os.kill(int(name["pid"]), 0)
        except ProcessLookupError:
            return True
        return False
    touched = max(path.lstat().st_mtime for path in (partial, *partial.rglob("*")))
    return time.time() - touched > ABANDONED_SECONDS


def remove(path: Path) -> None:
    """Delete a file, a link or a folder, if it is there."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    elif os.path.lexists(path):
        path.unlink()
