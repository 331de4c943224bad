"""Saves and loads the checkpoints from which a run resumes."""

import io
import pickle
import re
import struct
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from pydantic import TypeAdapter

from firstwords.core.console import say
from firstwords.core.errors import FirstwordsError, InputError
from firstwords.core.files import write_bytes
from firstwords.core.runs import Run

from .device import is_out_of_memory
from .state import TrainingState
from .step import TrainStep

_NAME = re.compile(r"step-([0-9]{9,10})\.pt")
# What zipfile raises for a broken archive, and PyTorch for contents other than it expects.
_ZIP_ERRORS = (zipfile.BadZipFile, EOFError, OverflowError, RuntimeError, ValueError, struct.error)
_CONTENT_ERRORS = (
    *_ZIP_ERRORS,
    *(pickle.UnpicklingError, AssertionError, AttributeError, LookupError, TypeError),
)


class Checkpoints:
    """A run's folder of checkpoints. It keeps the newest two, so as to have one to fall back on."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def paths(self) -> list[Path]:
        """Return the checkpoints' files, newest first. Files of other names are the user's."""
        named = (path for path in self.folder.glob("*.pt") if _NAME.fullmatch(path.name))
        return sorted(filter(Path.is_file, named), reverse=True)

    def path(self, step: int) -> Path:
        return self.folder / f"step-{step:09d}.pt"

    def save(self, train_step: TrainStep, state: TrainingState) -> None:
        content, path = io.BytesIO(), self.path(state.steps)
        own = {"tally": asdict(state), "run_id": self._run_id()}
        torch.save({**train_step.state_dict(), **own}, content)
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
        """Return the newest checkpoint that is not damaged, or None if there is none.

        One that is whole but not this run's is refused, as a later save would delete it.
        """
        for path in self.paths():
            if (content := _verified(path)) is None:
                say(f"{path} is damaged, and is skipped.")
                continue
            with _refusing_other_contents(path):
                stored = torch.load(content, map_location="cpu", weights_only=True)
                if not isinstance(stored, dict) or path != self.path(_state_in(stored).steps):
                    raise ValueError("it is no checkpoint, or was renamed")
                if stored.get("run_id") != self._run_id():
                    raise ValueError("another run saved it")
                return stored
        return None

    def restore(self, train_step: TrainStep, total_steps: int) -> TrainingState | None:
        """Put what `load` finds into `train_step`, and return the state of training then."""
        if (stored := self.load()) is None:
            return None
        state = _state_in(stored)
        with _refusing_other_contents(self.path(state.steps)):
            if state.steps > total_steps:
                raise ValueError("it is past the run's end")
            train_step.load_state_dict(stored)
        return state

    def _run_id(self) -> str | None:
        """Return the id in `run.json`. Runs that the first release began have none."""
        return Run(self.folder.parent).record().get("run_id")


def _state_in(stored: dict[str, Any]) -> TrainingState:
    return TypeAdapter(TrainingState).validate_python(stored["tally"])


@contextmanager
def _refusing_other_contents(path: Path) -> Iterator[None]:
    try:
        yield
    except _CONTENT_ERRORS as error:
        if is_out_of_memory(error):
            raise
        raise InputError(
            f"{path} is not this run's checkpoint of that step. Move it out of the folder, and "
            "run the same command again. To start from another run's weights, use --init."
        ) from error


def _verified(path: Path) -> io.BytesIO | None:
    """Return a copy of a checkpoint's zip file, or None if it is damaged.

    `torch.load` ignores checksums, and obeys headers that they do not cover. The copy has new
    headers, so that only verified bytes are loaded.
    """
    try:
        content, copy = path.read_bytes(), io.BytesIO()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Mend or remove it.") from None
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(copy, "w") as target:
            entries = source.infolist()
            # PyTorch compresses nothing, so nothing can grow beyond the file.
            is_plain = all(entry.compress_type == zipfile.ZIP_STORED for entry in entries)
            if not is_plain or sum(entry.file_size for entry in entries) > len(content):
                return None
            for entry in entries:
                target.writestr(entry.filename, source.read(entry))
    except _ZIP_ERRORS:
        return None
    copy.seek(0)
    return copy
