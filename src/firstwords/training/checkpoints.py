"""Resumable state on disk."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from firstwords.core.console import say
from firstwords.core.errors import FirstwordsError
from firstwords.core.files import write_bytes


class Checkpoints:
    """Keeps the newest two, so that there is one to fall back on."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        """Newest first."""
        return sorted(self.folder.glob("step-*.pt"), reverse=True)

    def save(self, step: int, state: dict[str, Any]) -> None:
        content = io.BytesIO()
        torch.save(state, content)
        path = self.folder / f"step-{step:09d}.pt"
        try:
            write_bytes(path, content.getbuffer())
        except OSError as error:
            raise FirstwordsError(
                f"Cannot save {path}: {error.strerror}. Earlier checkpoints are whole. Free "
                f"{content.tell() / 1e6:,.0f} MB, and run the same command to go on."
            ) from None
        # A later one than this can only be a damaged one, which the run has fallen back from.
        kept = [other for other in self.paths() if other <= path][:2]
        for other in set(self.paths()) - set(kept):
            other.unlink()

    def load(self) -> dict[str, Any] | None:
        """The newest that is whole."""
        for path in self.paths():
            if _is_whole(path):
                return torch.load(path, map_location="cpu", weights_only=True)
            say(f"{path} is damaged, and is passed over.")
        return None


def _is_whole(path: Path) -> bool:
    """A checkpoint is a zip file, whose checksums `torch.load` does not look at."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError):
        return False
