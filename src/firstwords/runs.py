"""A run's folder: what it holds, who may write to it, and whether a command matches it."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from .errors import InputError
from .files import read_json, remove_partials, write_bytes, write_json
from .settings import flatten
from .version import __version__

FORMAT_VERSION = 1
# These change how the work is divided and recorded, so a resume may alter them.
FREE_SETTINGS = frozenset(
    {"train.micro_batch_tokens", "train.checkpoint_minutes", "train.checkpoint_steps"}
)


@dataclass(frozen=True)
class Run:
    folder: Path

    @property
    def model(self) -> Path:
        return self.folder / "model"

    @property
    def tokenizer(self) -> Path:
        return self.folder / "tokenizer"

    @property
    def checkpoints(self) -> Path:
        return self.folder / "checkpoints"

    @property
    def metrics(self) -> Path:
        return self.folder / "metrics.jsonl"

    @property
    def results(self) -> Path:
        return self.folder / "results"

    @property
    def recipe(self) -> Path:
        return self.folder / "recipe.yaml"

    def exists(self) -> bool:
        return (self.folder / "run.json").is_file()

    def finished(self) -> bool:
        return self.exists() and self.record()["status"] == "finished"

    def record(self) -> dict[str, Any]:
        record = read_json(self.folder / "run.json")
        if not isinstance(record, dict) or "format_version" not in record:
            raise InputError(f"{self.folder} holds another program's run. Choose another folder.")
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.folder} was made by a newer firstwords. Upgrade to open it.")
        return record

    def update(self, **fields: Any) -> None:
        write_json(self.folder / "run.json", {**self.record(), **fields})

    def start(self, recipe: Mapping[str, Any], **fields: Any) -> None:
        packages = {name: version(name) for name in ("torch", "tokenizers", "numpy")}
        record = {
            "format_version": FORMAT_VERSION,
            "versions": {"firstwords": __version__, **packages},
            "status": "training",
        }
        write_json(self.folder / "run.json", {**record, **fields})
        write_bytes(self.recipe, yaml.safe_dump(dict(recipe), sort_keys=False).encode())

    def started(self) -> bool:
        return self.exists() and self.recipe.is_file()

    def require_unused(self) -> None:
        """Refuse a folder whose files a new run could overwrite."""
        if self.exists():
            self.record()
            return
        if self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file. Give --out a new or empty folder.")
        if any(not path.name.startswith(".") for path in self.folder.glob("*")):
            raise InputError(f"{self.folder} holds other files. Give --out a new or empty folder.")

    def require_same(self, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
        there, here = flatten(stored), flatten(asked)
        differences = [
            f"{key} is {_shown(there.get(key))} there and {_shown(here.get(key))} here"
            for key in {**there, **here}
            if there.get(key) != here.get(key) and key not in FREE_SETTINGS
        ]
        if differences:
            more = f", and {len(differences) - 4} more" if len(differences) > 4 else ""
            raise InputError(
                f"{self.folder} holds another run: {'; '.join(differences[:4])}{more}. "
                "Repeat its command to resume it, or choose another --out."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        self.folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self.folder / ".lock", timeout=0)
        try:
            lock.acquire()
        except Timeout:
            raise InputError(
                f"Another process is writing to {self.folder}. Wait, or choose another --out."
            ) from None
        try:
            remove_partials(self.folder)
            yield
        finally:
            lock.release()


def _shown(value: object) -> str:
    return "not set" if value is None else str(value)
