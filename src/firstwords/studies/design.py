"""A study's file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from firstwords.core.errors import InputError, suggestion
from firstwords.core.files import read_yaml
from firstwords.core.locations import StrPath
from firstwords.core.settings import build, field_types, flatten

SHIPPED = Path(__file__).parent / "shipped"
OWN_SCALE = "paper"
MOST_RUNS = 10_000
# The long tables have columns of these names.
RESERVED = {
    "seed",
    "task",
    "metric",
    "score",
    "spread",
    "seeds",
    "failed",
    "waiting",
    "low",
    "high",
}


def _seeds(value: Any) -> Any:
    is_count = isinstance(value, int) and not isinstance(value, bool)
    return list(range(min(value, MOST_RUNS + 1))) if is_count else value


def level_name(value: Any) -> str:
    """YAML reads `no` as false, and `null` as nothing."""
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "none"}[value]
    if isinstance(value, Mapping):
        raise ValueError("give each level a name, as in {small: {...}, large: {...}}")
    return "+".join(map(level_name, value)) if isinstance(value, list) else str(value)


def _levels(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {level_name(name): level for name, level in value.items()}
    listed = value if isinstance(value, list) else [value]
    if len(levels := {level_name(level): level for level in listed}) < len(listed):
        raise ValueError("a level is there twice")
    return levels


@dataclass(frozen=True, kw_only=True)
class Published:
    """`differs` says why the study's own results are not comparable. The `table` has a header."""

    source: str
    differs: str = "the data and the code differ."
    table: Annotated[list[list[Any]], Field(min_length=2)]


@dataclass(frozen=True, kw_only=True)
class Design:
    """`recipe`, `size` and `set` are for every stage that trains a new model.

    `override` has recipe keys for every stage that pre-trains, over what the stage says itself.
    """

    about: str = ""
    data: dict[str, str] = field(default_factory=dict)
    recipe: str | None = None
    size: str | None = None
    set: dict[str, Any] = field(default_factory=dict)
    override: dict[str, Any] = field(default_factory=dict)
    seeds: Annotated[
        list[Annotated[int, Field(ge=0)]], BeforeValidator(_seeds), Field(min_length=1)
    ] = field(default_factory=lambda: [0, 1, 2])
    values: dict[str, Any] = field(default_factory=dict)
    factors: dict[str, Annotated[dict[str, Any], BeforeValidator(_levels), Field(min_length=1)]] = (
        field(default_factory=dict)
    )
    exclude: list[dict[str, Any]] = field(default_factory=list)
    compare: list[str] | None = None
    stages: dict[str, Any] = field(default_factory=dict)
    slurm: dict[str, Any] = field(default_factory=dict)
    published: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        if not self.stages:
            raise ValueError("The study has no stages. Add one, as in `first: {train: my_texts/}`.")
        if len({*self.seeds}) < len(self.seeds):
            raise ValueError("seeds has a number twice. Give each once.")
        names = [*self.values, *self.factors, *self.stages]
        for name in names:
            if names.count(name) > 1:
                raise ValueError(f"{name} names two of the values, factors and stages. Rename one.")
        for name in RESERVED.intersection(self.factors):
            raise ValueError(f"A factor cannot be called {name}, as a column of results is.")
        for name in [*(self.compare or ()), *(factor for rule in self.exclude for factor in rule)]:
            if name not in self.factors:
                raise ValueError(f"There is no factor {name}. {suggestion(name, self.factors)}")
        if self.published:
            build(Published, self.published, "published.")


def shipped_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(SHIPPED.glob("*.yaml"))}


def study_path(name: StrPath) -> Path:
    path, shipped = Path(name).expanduser(), shipped_studies()
    if not path.is_file() and str(name).lower() not in shipped:
        raise InputError(f"There is no study or file {name}. {suggestion(str(name), shipped)}")
    return path if path.is_file() else shipped[str(name).lower()]


def read_design(name: StrPath, scale: str | None, changes: Mapping[str, Any]) -> Design:
    path = study_path(name)
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise InputError(f"{path} is no study. Start from `firstwords studies unmasking`.")
    scales = values.pop("scales", None) or {}
    if not (isinstance(scales, dict) and all(isinstance(s, dict) for s in scales.values())):
        raise InputError("scales must give each name its changes, as in laptop: {seeds: 1}.")
    scales = {OWN_SCALE: {}, **{str(key).lower(): each for key, each in scales.items()}}
    if (chosen := (scale or OWN_SCALE).lower()) not in scales:
        raise InputError(f"The study has no scale {scale}. {suggestion(chosen, scales)}")
    for key, value in [*scales[chosen].items(), *changes.items()]:
        values = _changed(values, _path(values, str(key)), value)
    return build(Design, {key: value for key, value in values.items() if value is not None})


def _path(values: Mapping[str, Any], key: str) -> list[str]:
    """A key of the study, the bare name of a value or a factor, or else a key of the recipe."""
    for section in ("values", "factors"):
        if isinstance(values.get(section), Mapping) and key in values[section]:
            return [section, key]
    first, *rest = key.split(".")
    if first not in field_types(Design) or (first == "data" and rest):
        if not rest:
            known = [*field_types(Design), *values.get("values", ()), *values.get("factors", ())]
            raise InputError(f"{key} is not a setting of this study. {suggestion(key, known)}")
        return ["override", key]
    parts = [first, *rest]
    # What follows `set` is one dotted key.
    ends = (n + 1 for n, part in enumerate(parts[:-1]) if part in ("set", "override"))
    cut = next(ends, len(parts))
    return [*parts[:cut], *[".".join(parts[cut:])] * (cut < len(parts))]


def _changed(section: Any, path: list[str], value: Any) -> Any:
    if not path:
        return value
    inner = dict(section) if isinstance(section, Mapping) else {}
    if path[0] in ("set", "override") and isinstance(inner.get(path[0]), Mapping):
        inner[path[0]] = flatten(inner[path[0]])
    return {**inner, path[0]: _changed(inner.get(path[0]), path[1:], value)}
