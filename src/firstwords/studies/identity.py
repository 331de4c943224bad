"""A stage's id, which names its folder: a hash of its arguments and of the files that they name.

Stored studies depend on every detail of this hash, so it must not change. Whether a stage is up to
date is decided by its verb's fingerprint, which is stored beside it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from firstwords.api.spec import Workspace
from firstwords.core.downloads.fetch import locate_or_fetch
from firstwords.core.errors import InputError
from firstwords.core.fingerprints import path_fingerprint, value_fingerprint
from firstwords.core.runs import Run
from firstwords.core.settings import RESUMABLE_SETTINGS
from firstwords.pretraining.recipe import (
    DEFAULT_RECIPE,
    RECIPE_VERSION,
    earlier_recipe,
    read_recipe,
)
from firstwords.results.study_folder import StudyFolder
from firstwords.text.corpus.settings import READING_VERSION

from .stage import Stage

_CORPORA = ("corpus", "add_from")
_TEST_SETS = ("suites", "eval", "against", "exclude", "train", "dev", "test", "data", "contexts")
_MODELS = ("model", "init", "tokenizer", "teachers")


class Versions(NamedTuple):
    """The versions of the reading rules and of the packaged recipes that a study began with."""

    reading: int = READING_VERSION
    recipe: int = RECIPE_VERSION

    @classmethod
    def of(cls, study: StudyFolder) -> "Versions":
        """Return those that the study stored. A new one gets today's."""
        if not study.exists():
            return cls()
        return cls(study.record["reading_version"], study.record["recipe_version"])


@dataclass
class StageHasher:
    """Computes stage ids, and reads each file only once.

    Files are identified by their contents, so a study can be moved, and edited text gives a new
    stage. The version of the reading rules decides which files of a folder are its corpus.
    """

    workspace: Workspace
    versions: Versions
    _hashes: dict[tuple[str, str, int], Any] = field(default_factory=dict)

    def stage_id(self, stage: Stage) -> str:
        default = earlier_recipe(None, self.versions.recipe) or DEFAULT_RECIPE
        arguments = {"recipe": default} if stage.verb == "train" else {}
        given = {k: v for k, v in stage.arguments.items() if k not in ("device", "threads")}
        arguments |= {key: value for key, value in given.items() if value is not None}
        changes = dict(stage.arguments.get("set") or {})
        own = arguments.get("reading_version", changes.get("corpus.reading_version"))
        version = own if isinstance(own, int) else self.versions.reading
        identity = {key: self._contents(key, value, version) for key, value in arguments.items()}
        identity["set"] = {
            k: v for k, v in changes.items() if k.removeprefix("train.") not in RESUMABLE_SETTINGS
        }
        return f"{stage.verb}-{value_fingerprint(identity)[:10]}"

    def _contents(self, key: str, value: Any, version: int) -> Any:
        """Return an argument's value, with each file's name replaced by a hash of its contents."""
        readers: dict[str, Callable[[str], Any]] = {
            **dict.fromkeys(_CORPORA, partial(self.workspace.corpus_fingerprint, version=version)),
            **dict.fromkeys(_TEST_SETS, _test_set_identity),
            **dict.fromkeys(_MODELS, _model_identity),
            "recipe": read_recipe,
        }
        if isinstance(value, list):
            return [self._contents(key, part, version) for part in value]
        if key not in readers or not isinstance(value, str):
            return value
        if (key, value, version) not in self._hashes:
            try:
                self._hashes[key, value, version] = readers[key](value)
            except InputError:  # The study's own check reports this before any stage runs.
                self._hashes[key, value, version] = value
        return self._hashes[key, value, version]


def _test_set_identity(name: str) -> list[str]:
    """Identify a test set by its contents and also by its name, which appears in the results.

    A known one is fetched now, or else the stage would have another id the next time.
    """
    path = locate_or_fetch(name, "eval")
    return [path.resolve().name, path_fingerprint(path)] if path else [name]


def _model_identity(name: str) -> str:
    path = Path(name).expanduser()
    folder = Run(path).model if Run(path).exists() else path
    return path_fingerprint(folder, (".safetensors", ".bin", ".json")) if folder.exists() else name
