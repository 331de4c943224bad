"""Saves and loads the checkpoints from which a run resumes."""

import io
import zipfile
from pathlib import Path
from typing import Any

import torch

from firstwords.core.console import say
from firstwords.core.errors import FirstwordsError
from firstwords.core.files import write_bytes


class Checkpoints:
    """A run's folder of checkpoints. It keeps the newest two, so as to have one to fall back on."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        """Return the checkpoints' files, newest first."""
        return sorted(self.folder.glob("step-*.pt"), reverse=True)

    def save(self, step: int, state: dict[str, Any]) -> None:
        content = io.BytesIO()
        torch.save(state, content)
        path = self.folder / f"step-{step:09d}.pt"
        try:
            write_bytes(path, content.getbuffer())
        except OSError as error:
            raise FirstwordsError(
                f"Cannot save {path}: {error.strerror}. Earlier checkpoints are intact. Free "
                f"{content.tell() / 1e6:,.0f} MB, and run the same command to go on."
            ) from None
        # A later one than this can only be a damaged one, which the run has fallen back from.
        kept = [other for other in self.paths() if other <= path][:2]
        for other in set(self.paths()) - set(kept):
            other.unlink()

    def load(self) -> dict[str, Any] | None:
        """Return the newest checkpoint that is not damaged, or None if there is none."""
        for path in self.paths():
            if _is_whole(path):
                return torch.load(path, map_location="cpu", weights_only=True)
            say(f"{path} is damaged, and is skipped.")
        return None


def _is_whole(path: Path) -> bool:
    """Verify the checksums of the checkpoint's zip file, which `torch.load` ignores."""
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.testzip() is None
    except (zipfile.BadZipFile, EOFError):
        return False
