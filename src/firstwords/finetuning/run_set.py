"""The output folder of `finetune`: one run, or a run for each task and seed.

This module does not import torch, so that the command line can refuse `--seeds` at once.
"""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field, StrictInt

from firstwords.core.errors import InputError
from firstwords.core.files import read_json_as, visible_entries, write_json
from firstwords.core.runs import Run
from firstwords.core.settings import PositiveCount, validate
from firstwords.core.torchrun import is_main_process

FORMAT_VERSION = 1
MAX_SEEDS = 1000
_SEED_FOLDER = re.compile(r"seed-(\d+)")


def seed_count(seeds: object) -> int:
    """Validate `--seeds`."""
    count: int = validate(Annotated[PositiveCount, Field(le=MAX_SEEDS)], seeds, "--seeds")
    return count


def seed_of(run: Run) -> int | None:
    """Return the seed that a run's folder is named for, if it is."""
    match = _SEED_FOLDER.fullmatch(run.folder.name)
    return int(match[1]) if match else None


@dataclass
class _Marker:
    format_version: StrictInt


@dataclass(frozen=True)
class RunSet:
    """A folder of runs that differ only in their task or seed, which `runs.json` marks."""

    folder: Path

    @property
    def marker(self) -> Path:
        return self.folder / "runs.json"

    def run(self, task: str | None, seed: int | None) -> Run:
        """Return a run's place. A task or seed of None gets no folder of its own."""
        return Run(self.folder.joinpath(task or "", "" if seed is None else f"seed-{seed}"))

    def stored_runs(self) -> list[Run]:
        """Return the runs in the folders of tasks and seeds, but not those within other runs."""
        runs: list[Run] = []
        for folder in sorted(filter(Path.is_dir, visible_entries(self.folder))):
            seeds = map(Run, sorted(folder.glob("seed-*")))
            runs += [Run(folder)] if Run(folder).exists() else filter(Run.exists, seeds)
        return runs

    def has_seed_folders(self) -> bool:
        """Say whether earlier calls have given each seed here a folder."""
        return not Run(self.folder).exists() and any(
            seed_of(run) is not None for run in self.stored_runs()
        )

    def require_ours(self) -> None:
        """Refuse a folder whose files the runs' results or their report could overwrite."""
        if self.folder.exists() and not self.folder.is_dir():
            held = "is a file"
        elif Run(self.folder).exists():
            held = "holds a single run"
        elif self.marker.is_file():
            if read_json_as(self.marker, _Marker).format_version <= FORMAT_VERSION:
                return
            raise InputError(f"{self.folder} was made by a newer firstwords. Upgrade to open it.")
        elif others := self._other_files():
            held = f"holds other files, such as {min(others).name}"
        else:
            return
        raise InputError(f"{self.folder} {held}. Give --out a new or empty folder.")

    def _other_files(self) -> list[Path]:
        """Return what is not ours in a folder without a marker, which the first release lacked."""
        entries = visible_entries(self.folder)
        if not self.stored_runs():
            return [entry for entry in entries if entry.is_file() or visible_entries(entry)]
        # The page was written only after the mean results.
        page = self.folder / "report.html" if (self.folder / "results").is_dir() else None
        return [entry for entry in entries if entry.is_file() and entry != page]

    def mark(self) -> None:
        if is_main_process() and not self.marker.is_file():
            write_json(self.marker, {"format_version": FORMAT_VERSION})
