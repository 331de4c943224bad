"""A recipe: everything that decides what a run learns, apart from its corpus."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import Field

from .corpus.sentences import CorpusSettings
from .data.inputs import DataSettings
from .errors import InputError, suggestion
from .files import read_lines
from .locations import StrPath
from .models.backbone import Architecture
from .models.catalogue import ARCHITECTURES
from .objectives.catalogue import OBJECTIVES
from .objectives.objective import Objective
from .settings import build, field_types, flatten, kinds_of
from .tokenizer.fit import TokenizerSettings
from .training.settings import BATCH_KEYS, BUDGET_KEYS, WARMUP_KEYS, TrainSettings

RECIPE_FOLDER = Path(__file__).parent / "recipes"
DEFAULT_RECIPE = "laptop"


@dataclass(frozen=True, kw_only=True)
class Recipe:
    seed: Annotated[int, Field(ge=0)] = 0
    init: str | None = None
    corpus: CorpusSettings = field(default_factory=CorpusSettings)
    tokenizer: TokenizerSettings = field(default_factory=TokenizerSettings)
    data: DataSettings = field(default_factory=DataSettings)
    model: Annotated[Architecture, ARCHITECTURES]
    objective: Annotated[Objective, OBJECTIVES]
    train: TrainSettings

    def __post_init__(self) -> None:
        if self.max_length > self.model.max_length:
            raise ValueError(
                f"data.max_length is {self.max_length}, but the model holds only "
                f"{self.model.max_length} positions. Lower it, or raise model.max_length."
            )
        if self.max_length < 4:
            raise ValueError(f"model.max_length is {self.max_length}; use 4 or more.")

    @property
    def max_length(self) -> int:
        return self.data.max_length or self.model.max_length


def packaged_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted(RECIPE_FOLDER.glob("*.yaml"))}


def recipe_path(name: StrPath) -> Path:
    packaged = packaged_recipes()
    if str(name).lower() in packaged:
        return packaged[str(name).lower()]
    if not Path(name).expanduser().is_file():
        raise InputError(f"There is no recipe or file {name}. {suggestion(str(name), packaged)}")
    return Path(name).expanduser()


def read_recipe(name: StrPath) -> dict[str, Any]:
    """The values in a recipe's file, not yet checked."""
    path = recipe_path(name)
    try:
        values = yaml.safe_load("\n".join(line for _, line in read_lines(path)))
    except yaml.YAMLError as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        line = f", line {mark.line + 1}" if mark else ""
        raise InputError(f"{path}{line}: {problem}. Correct the YAML there.") from None
    if not isinstance(values, dict):
        raise InputError(f"{path} is no recipe. Start from `firstwords recipes {DEFAULT_RECIPE}`.")
    return values


def resolve(values: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> Recipe:
    """Apply changes, given by dotted keys, and check the whole."""
    return build(Recipe, {"model": {}, "objective": {}, "train": {}, **changed(values, changes)})


def changed(values: Mapping[str, Any], changes: Mapping[str, Any] | None) -> dict[str, Any]:
    flat = flatten(changes or {})
    result = dict(values)
    # Naming one of a group of alternatives replaces the recipe's choice among them.
    for group in (BUDGET_KEYS, BATCH_KEYS, WARMUP_KEYS):
        keys = [f"train.{name}" for name in group]
        if any(flat.get(key) is not None for key in keys):
            flat = {**dict.fromkeys(keys), **flat}
    # Kinds go first, since they decide which of the other keys exist.
    for key in sorted(flat, key=lambda key: (not key.endswith(".kind"), key.count("."))):
        result = _with_value(Recipe, result, key.split("."), flat[key], "")
    return result


def _with_value(
    cls: Any, section: Mapping[str, Any], path: list[str], value: Any, prefix: str
) -> dict[str, Any]:
    name, rest = path[0], path[1:]
    hint = field_types(cls).get(name) if hasattr(cls, "__dataclass_fields__") else None
    kinds = kinds_of(hint)
    if kinds and not rest:
        rest = ["kind"]
    if not rest:
        return {**section, name: value}
    inner = section.get(name)
    inner = {"kind": inner} if kinds and isinstance(inner, str) else inner
    inner = inner if isinstance(inner, Mapping) else {}
    if kinds:
        kind = value if rest == ["kind"] else inner.get("kind")
        hint = kinds.find(kind, f"{prefix}{name}.kind")
        if rest == ["kind"] and kind != inner.get("kind"):
            # Settings that only the old kind had go with it.
            inner = {key: kept for key, kept in inner.items() if key in field_types(hint)}
    return {**section, name: _with_value(hint, inner, rest, value, f"{prefix}{name}.")}
