"""Reads and validates a study's YAML file."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date
from pathlib import Path, PurePath
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from firstwords.core.errors import InputError, suggestion
from firstwords.core.files import read_yaml
from firstwords.core.locations import StrPath
from firstwords.core.settings import build, field_types, flatten, validate

PACKAGED_FOLDER = Path(__file__).parent / "shipped"
DEFAULT_SCALE = "paper"
MAX_RUNS, MAX_DEPTH = 10_000, 50
# The result tables have these columns beside those of the factors.
RESULT_COLUMNS = (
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
)


def _seeds(value: Any) -> Any:
    """Expand a number of seeds to the list 0, 1, ..."""
    if not isinstance(value, int) or isinstance(value, bool):
        return value
    if value > MAX_RUNS:
        raise ValueError(f"the limit is {MAX_RUNS:,} runs")
    return list(range(max(value, 0)))


def level_name(value: Any) -> str:
    """Return the name of a factor's level. YAML has turned `no` into False and `null` into None."""
    if isinstance(value, bool) or value is None:
        return {True: "yes", False: "no", None: "none"}[value]
    if isinstance(value, Mapping):
        raise ValueError("give each level a name, as in {small: {...}, large: {...}}")
    return "+".join(map(level_name, value)) if isinstance(value, list) else str(value)


def _levels(value: Any) -> Any:
    """Return a factor's levels by name, given a mapping, a list or a single level."""
    listed = value if isinstance(value, list | Mapping) else [value]
    levels = {
        level_name(each): value[each] if isinstance(value, Mapping) else each for each in listed
    }
    if len(levels) < len(listed):
        raise ValueError("a level is there twice")
    return levels


Seeds = Annotated[list[Annotated[int, Field(ge=0)]], BeforeValidator(_seeds), Field(min_length=1)]
Levels = Annotated[dict[str, Any], BeforeValidator(_levels), Field(min_length=1)]


@dataclass(frozen=True, kw_only=True)
class Published:
    """A paper's own results, which the report shows beside the study's.

    Attributes:
        source: The citation.
        differs: Why the study's results are not directly comparable.
        table: A header row, followed by the rows of results.
    """

    source: str
    differs: str = "the data and the code differ."
    table: Annotated[list[list[Any]], Field(min_length=2)]


@dataclass(frozen=True, kw_only=True)
class Design:
    """The contents of a study's file.

    Attributes:
        about: A one-line description.
        data: Where to get each named data set. It is quoted when one is missing. For a corpus
            it may be the name of a known one, which is then fetched in its place.
        recipe: The recipe of every stage that trains a new model.
        size: The size of that recipe.
        set: Recipe keys for every stage that trains a new model. A stage's own keys win.
        override: Recipe keys for every pre-training stage. They win over a stage's own keys.
        seeds: The seeds with which every condition is run.
        values: Constants, which stages refer to as `$name`.
        factors: The levels of each factor. Every combination of levels is a condition.
        exclude: Combinations of levels to leave out.
        compare: The factors whose levels are tested against each other. Default: all.
        stages: The steps of each condition, by name and in order.
        slurm: Options for `sbatch`.
        published: A paper's own results, with the fields of `Published`.
    """

    about: str = ""
    data: dict[str, str] = field(default_factory=dict)
    recipe: str | None = None
    size: str | None = None
    set: dict[str, Any] = field(default_factory=dict)
    override: dict[str, Any] = field(default_factory=dict)
    seeds: Seeds = field(default_factory=lambda: [0, 1, 2])
    values: dict[str, Any] = field(default_factory=dict)
    factors: dict[str, Levels] = field(default_factory=dict)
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
        if len({*(self.compare or ())}) < len(self.compare or ()):
            raise ValueError("compare has a factor twice. Give each once.")
        for name, count in Counter([*self.values, *self.factors, *self.stages]).items():
            if count > 1:
                raise ValueError(f"{name} names two of the values, factors and stages. Rename one.")
        for name in self.factors:
            if name in RESULT_COLUMNS:
                raise ValueError(f"The factor {name} has the name of a result column. Rename it.")
        for name in [*(self.compare or ()), *(factor for rule in self.exclude for factor in rule)]:
            if name not in self.factors:
                raise ValueError(f"There is no factor {name}. {suggestion(name, self.factors)}")
        if self.published:
            build(Published, self.published, "published.")


def packaged_studies() -> dict[str, Path]:
    """Return the files of the published experiments that come with firstwords, by name."""
    return {path.stem: path for path in sorted(PACKAGED_FOLDER.glob("*.yaml"))}


def study_path(name: StrPath) -> Path:
    """Return the file of a study, given its path or the name of a packaged study."""
    path, packaged = Path(name).expanduser(), packaged_studies()
    if not path.is_file() and str(name).lower() not in packaged:
        raise InputError(f"There is no study or file {name}. {suggestion(str(name), packaged)}")
    return path if path.is_file() else packaged[str(name).lower()]


def read_design(name: StrPath, scale: str | None, overrides: Mapping[str, Any]) -> Design:
    """Read a study's file, and apply first the scale's overrides and then the user's."""
    path = study_path(name)
    values = _plain(read_yaml(path))
    if not isinstance(values, dict):
        raise InputError(f"{path} is not a study. Start from `firstwords studies unmasking`.")
    scales = values.pop("scales", None) or {}
    if not (isinstance(scales, dict) and all(isinstance(s, dict) for s in scales.values())):
        raise InputError("scales must give each name its overrides, as in laptop: {seeds: 1}.")
    scales = {DEFAULT_SCALE: {}, **{str(key).lower(): each for key, each in scales.items()}}
    chosen = (scale or DEFAULT_SCALE).lower()
    if chosen not in scales:
        raise InputError(f"The study has no scale {scale}. {suggestion(chosen, scales)}")
    changed = _with_changes(_with_changes(values, scales[chosen]), _plain(overrides))
    design = build(Design, {key: value for key, value in changed.items() if value is not None})
    versions = [values, *(_with_changes(values, scale) for scale in scales.values())]
    return replace(design, exclude=_applicable_rules(design, versions))


def override_targets(design: Design, overrides: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the nested keys in the study's file that each of the user's overrides has set."""
    return {key: _key_path(vars(design), str(key)) for key in overrides}


def _applicable_rules(design: Design, versions: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return the rules of `exclude`, each with a list of those of its levels that the design has.

    A rule may name a level that a scale or an override has left out, but no other unknown one.
    `versions` has the file's contents, as written and at each scale.
    """
    known = {factor: dict(levels) for factor, levels in design.factors.items()}
    for version in versions:
        with suppress(InputError):  # a scale that is not in use may be incomplete
            factors = validate(dict[str, Levels], version.get("factors"), "factors")
            known = {factor: levels | factors.get(factor, {}) for factor, levels in known.items()}
    rules = []
    for written in design.exclude:
        rule = {}
        for factor, given in written.items():
            levels = validate(Levels, given, f"exclude.{factor}")
            if wrong := next((level for level in levels if level not in known[factor]), None):
                hint = suggestion(wrong, known[factor])
                raise InputError(f"exclude names {wrong}, which is no level of {factor}. {hint}")
            rule[factor] = [level for level in levels if level in design.factors[factor]]
        rules += [rule] if all(rule.values()) else []
    return rules


def _plain(value: Any) -> Any:
    """Return a value as JSON can hold it, which is how it is stored and reaches the workers."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(part) for key, part in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(part) for part in value]
    if isinstance(value, PurePath | date):
        return str(value)
    if value is None or isinstance(value, str | int | float):
        return value
    hint = "Name it, as in my_module:is_passive." if callable(value) else "Give text or numbers."
    raise InputError(f"A study cannot store {value!r}. {hint}")


def _with_changes(values: dict[str, Any], changes: Mapping[Any, Any]) -> dict[str, Any]:
    for key, value in changes.items():
        values = _with_value(values, _key_path(values, str(key)), value)
    return values


def _key_path(values: Mapping[str, Any], key: str) -> list[str]:
    """Return the nested keys in the study's file that an override's dotted key refers to.

    It may be a key of the study, the bare name of a value or factor, or else a key of the recipe.
    """
    sections = [name for name in ("values", "factors") if isinstance(values.get(name), Mapping)]
    names = {name: section for section in sections for name in values[section]}
    if key in names:
        return [names[key], key]
    first, *rest = key.split(".")
    if first not in field_types(Design) or (first == "data" and rest):
        if not rest:
            known = [*field_types(Design), *map(str, names)]
            raise InputError(f"{key} is not a setting of this study. {suggestion(key, known)}")
        return ["override", key]
    if len(rest) > MAX_DEPTH:
        raise InputError(f"A key of --set has over {MAX_DEPTH} parts. Correct it.")
    parts = [first, *rest]
    for end, part in enumerate(parts[:-1], 1):
        if part in ("set", "override"):
            # What follows is one dotted key of the recipe.
            return [*parts[:end], ".".join(parts[end:])]
    return parts


def _with_value(section: Any, path: list[str], value: Any) -> Any:
    """Return a copy of nested mappings with `value` at `path`."""
    if not path:
        return value
    if isinstance(section, list | str):
        raise InputError(f"Cannot set {'.'.join(path)} inside {section}. Replace that as a whole.")
    inner = dict(section) if isinstance(section, Mapping) else {}
    if path[0] in ("set", "override") and path[1:] and (changes := inner.get(path[0])):
        if not isinstance(changes, Mapping):  # a list of mappings, or a `$name`
            earlier = changes if isinstance(changes, list) else [changes]
            return {**inner, path[0]: [*earlier, {path[1]: value}]}
        inner[path[0]] = flatten(changes)
    return {**inner, path[0]: _with_value(inner.get(path[0]), path[1:], value)}
