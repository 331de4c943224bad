"""The folder of a training run: its layout, its lock, and the checks before it is reused."""

import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

import yaml
from filelock import FileLock, Timeout
from pydantic import Field, StrictFloat, StrictInt

from .errors import InputError
from .files import (
    read_json,
    read_json_as,
    remove_partials,
    visible_entries,
    write_bytes,
    write_json,
)
from .settings import RESUMABLE_SETTINGS, flatten, parse_count
from .torchrun import is_main_process
from .version import __version__

FORMAT_VERSION = 1
_UNITS = {10**6: "M", 10**3: "K", 1: ""}
_Count = Annotated[StrictInt, Field(ge=0, lt=2**63)]


@dataclass
class _Totals:
    steps: _Count
    words_seen: _Count
    tokens_seen: _Count
    train_seconds: Annotated[StrictFloat, Field(allow_inf_nan=False)]
    held_out_loss: StrictFloat | None


@dataclass
class _Corpus:
    fingerprint: str
    text_fingerprint: str
    files: list[str]
    words: _Count
    tokens: _Count
    treebank_words: _Count


@dataclass
class _Versions:
    firstwords: str


@dataclass(frozen=True)
class Ancestor:
    """A model that a run learned from, directly or not. `text` is None if it was not a run.

    Attributes:
        name: The model's name when it was used.
        text: The fingerprint of its cleaned text.
        words: The words in that text.
        treebank_words: The words that its tagger was trained on.
        words_seen: The words that it saw, if the run inherits its weights, and otherwise 0.
        english_words: What its text counts as in the multilingual track, if that is known.
        word_weight: What each word that it saw counts as there.
    """

    name: str
    text: str | None = None
    words: _Count = 0
    treebank_words: _Count = 0
    words_seen: _Count = 0
    english_words: _Count | None = None
    word_weight: float = 1.0


@dataclass
class _Record:
    """The keys of `run.json` that are relied on. Runs of the first release end at `asked`."""

    status: str
    versions: _Versions
    kind: str = "train"
    command: str = ""
    corpus: _Corpus | None = None
    totals: _Totals | None = None
    asked: dict[str, Any] | None = None
    folder: str | None = None
    recipe_version: int = 1
    input_fingerprints: dict[str, Any] | None = None
    ancestors: list[Ancestor] | None = None

    def __post_init__(self) -> None:
        if self.kind == "train" and not self.corpus:
            raise ValueError("it has no corpus")
        if self.status == "finished" and not self.totals:
            raise ValueError("it has no totals")


@dataclass(frozen=True)
class Run:
    """The output folder of one pre-training or fine-tuning run, which `run.json` describes."""

    folder: Path

    @classmethod
    def containing(cls, model: Path) -> "Run | None":
        """Return the finished run whose folder, or whose `model` folder, is this path."""
        folders = [model, model.parent] if model.name == "model" else [model]
        return next((cls(folder) for folder in folders if cls(folder).finished()), None)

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

    @property
    def milestones(self) -> Path:
        return self.folder / "milestones"

    @property
    def held_out_text(self) -> Path:
        return self.folder / "held_out.txt"

    @property
    def sentence_hashes(self) -> Path:
        return self.folder / "sentence_hashes.bin"

    def milestone(self, words: int) -> Path:
        """Return the folder for the model after `words` words, named as in BabyLM: `chck_10M`."""
        size, letter = next(unit for unit in _UNITS.items() if words % unit[0] == 0)
        return self.milestones / f"chck_{words // size}{letter}"

    def saved_milestones(self) -> dict[int, Path]:
        """Return the folders of the exported milestones by words seen, in increasing order."""
        found = (re.fullmatch(r"chck_(\d+[KM]?)", f.name) for f in self.milestones.glob("chck_*"))
        counts = sorted(int(parse_count(match[1])) for match in found if match)
        return {words: self.milestone(words) for words in counts}

    def exists(self) -> bool:
        return (self.folder / "run.json").is_file()

    def finished(self) -> bool:
        return self.exists() and self.record()["status"] == "finished"

    def require_finished(self) -> None:
        if not self.exists():
            raise InputError(f"{self.folder} is not a run. Give the --out of `firstwords train`.")
        if not self.finished():
            raise InputError(
                f"{self.folder} has not finished training. Repeat its command to resume it."
            )

    def record(self) -> dict[str, Any]:
        """Read `run.json`. Refuse one that another program or a newer release wrote."""
        record = read_json(self.folder / "run.json")
        if not isinstance(record, dict) or not isinstance(record.get("format_version"), int):
            raise InputError(f"{self.folder} holds another program's run. Choose another folder.")
        if record["format_version"] > FORMAT_VERSION:
            raise InputError(f"{self.folder} was made by a newer firstwords. Upgrade to open it.")
        read_json_as(self.folder / "run.json", _Record)
        return record

    def update(self, **fields: Any) -> None:
        """Add or replace fields of `run.json`. Only rank 0 writes."""
        if is_main_process():
            self._write_record({**self.record(), **fields})

    def _write_record(self, record: Mapping[str, Any]) -> None:
        write_json(self.folder / "run.json", valid_unicode(record))

    def store_recipe(self, recipe: Mapping[str, Any]) -> None:
        if is_main_process():
            write_bytes(self.recipe, yaml.safe_dump(dict(recipe), sort_keys=False).encode())

    def start(self, recipe: Mapping[str, Any], **fields: Any) -> None:
        """Write a new run's `run.json`, with these extra fields, and its recipe."""
        packages = {name: version(name) for name in ("torch", "tokenizers", "numpy")}
        record = {
            "format_version": FORMAT_VERSION,
            "versions": {"firstwords": __version__, **packages},
            "status": "training",
        }
        self._write_record({**record, **fields})
        self.store_recipe(recipe)

    def update_card(self, as_written: str, card: str) -> None:
        """Replace the model card with `card`, but only if its text is still `as_written`.

        A card that the user has edited, or that has scores already, is thus kept.
        """
        readme = self.model / "README.md"
        if readme.is_file() and readme.read_bytes() == valid_unicode(as_written).encode():
            write_bytes(readme, valid_unicode(card).encode())

    def started(self) -> bool:
        """Say whether `start` has completed, so that both the record and the recipe exist."""
        return self.exists() and self.recipe.is_file()

    def require_unused(self) -> None:
        """Refuse a folder whose files a new run could overwrite, or a run that has lost a part."""
        if self.exists():
            self.record()
            # A run that was killed just before it wrote its recipe has nothing else, either.
            trained = (self.checkpoints, self.metrics, self.model)
            if any(path.exists() for path in trained):
                self.require_recipe()
        elif self.recipe.is_file() and self.metrics.is_file():
            raise self._lost("run.json")
        elif self.folder.exists() and not self.folder.is_dir():
            raise InputError(f"{self.folder} is a file. Give --out a new or empty folder.")
        elif visible_entries(self.folder):
            raise InputError(f"{self.folder} holds other files. Give --out a new or empty folder.")

    def require_recipe(self) -> None:
        if not self.recipe.is_file():
            raise self._lost(self.recipe.name)

    def _lost(self, name: str) -> InputError:
        return InputError(
            f"{self.folder} has lost its {name}, so what it was trained with is unknown. Restore "
            "that file, or train again into a new or empty --out."
        )

    def require_kind(self, kind: str) -> None:
        """Refuse a run that a different command made."""
        if (other := self.record().get("kind", "train")) != kind:
            raise InputError(f"{self.folder} holds a run of `{other}`. Choose another --out.")

    def require_same(self, stored: Mapping[str, Any], asked: Mapping[str, Any]) -> None:
        """Refuse to resume if the settings that are asked for differ from the stored ones."""
        if found := differences(stored, asked):
            more = f", and {len(found) - 4} more" if len(found) > 4 else ""
            raise InputError(
                f"{self.folder} holds another run: {'; '.join(found[:4])}{more}. "
                "Repeat its command to resume it, or choose another --out."
            )

    def locked(self) -> AbstractContextManager[None]:
        return locked(self.folder)


@contextmanager
def locked(folder: Path, clean_only: str = "") -> Iterator[None]:
    """Hold a folder's write lock, or raise `InputError` at once if another process has it.

    Temporary files that a killed process left are deleted from the folder, or only from its
    subfolder `clean_only` if that is given.
    """
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise InputError(
            f"Another process is writing to {folder}. Wait, or choose another --out."
        ) from None
    try:
        remove_partials(folder / clean_only)
        yield
    finally:
        lock.release()


def differences(stored: Mapping[str, Any], asked: Mapping[str, Any]) -> list[str]:
    """Describe each setting that differs, apart from those that a resumed run may change."""
    there, here = flatten(stored), flatten(asked)
    return [
        f"{key} is {_shown(there.get(key))} there and {_shown(here.get(key))} here"
        for key in {**there, **here}
        if there.get(key) != here.get(key) and key.removeprefix("train.") not in RESUMABLE_SETTINGS
    ]


def valid_unicode(value: Any) -> Any:
    """Escape the undecodable bytes of file names, such as Latin-1 ones, in strings at any depth."""
    if isinstance(value, Mapping):
        return {valid_unicode(key): valid_unicode(part) for key, part in value.items()}
    if isinstance(value, list | tuple):
        return list(map(valid_unicode, value))
    if not isinstance(value, str):
        return value
    return re.sub("[\ud800-\udfff]", lambda match: f"\\x{ord(match[0]) & 0xFF:02x}", value)


def _shown(value: object) -> str:
    return "not set" if value is None else str(value)
