"""A recipe: everything that decides what a run learns, apart from its corpus."""

from collections.abc import Mapping
from dataclasses import dataclass, field, is_dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from firstwords.core.errors import InputError, suggestion
from firstwords.core.files import read_yaml
from firstwords.core.locations import StrPath
from firstwords.core.settings import PositiveCount, build, field_types, flatten, registry_of
from firstwords.models.backbone import Architecture, Vocabulary
from firstwords.models.registry import ARCHITECTURES
from firstwords.text.batches.inputs import DataSettings
from firstwords.text.corpus.settings import CorpusSettings
from firstwords.text.tokenizer.fit import TokenizerSettings
from firstwords.training.settings import (
    BATCH_KEYS,
    BUDGET_KEYS,
    REGULARIZED_KEYS,
    WARMUP_KEYS,
    TrainSettings,
)

from .curricula.curriculum import ORDERS, Curriculum
from .objectives.distillation import DistillSettings
from .objectives.language_modeling import Causal, Masked
from .objectives.objective import Objective
from .objectives.registry import OBJECTIVES

RECIPE_FOLDER = Path(__file__).parent / "recipes"
DEFAULT_RECIPE = "laptop"
# Raise this when a packaged recipe changes after a release, and keep its old values in
# `NAME-vVERSION.yaml`, for the runs and studies that were started with them.
RECIPE_VERSION = 2
# With this `size`, the budget chooses among the recipe's `sizes`, which must be in rising order.
AUTOMATIC = "auto"
TOKENS_PER_SENTENCE = 12  # a rough figure, for estimates
MAX_PARAMETERS = 10**10


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """A checked recipe. Each field is a key or a section of its YAML file.

    `init` names a model to pre-train further, and `extend_vocabulary` is how many pieces to add to
    it. A recipe never changes once it is resolved.
    """

    seed: Annotated[int, Field(ge=0, lt=2**64)] = 0
    init: str | None = None
    extend_vocabulary: Annotated[PositiveCount, Field(le=1_000_000)] | None = None
    corpus: CorpusSettings = field(default_factory=CorpusSettings)
    tokenizer: TokenizerSettings = field(default_factory=TokenizerSettings)
    data: DataSettings = field(default_factory=DataSettings)
    model: Annotated[Architecture, ARCHITECTURES]
    objective: Annotated[Objective, OBJECTIVES]
    distill: DistillSettings = field(default_factory=DistillSettings)
    curriculum: Curriculum = field(default_factory=Curriculum)
    train: TrainSettings

    def __post_init__(self) -> None:
        if self.extend_vocabulary and not self.init:
            raise ValueError(
                "extend_vocabulary adds pieces to the model of --init. Give one or, for a new "
                "model, set tokenizer.vocab_size."
            )
        self._check_size()
        self._check_lengths()
        self._check_objective()
        self._check_curriculum()

    @property
    def max_length(self) -> int:
        """The longest input at the start of training, in tokens."""
        return self.data.max_length or self.model.max_length

    @property
    def step_tokens(self) -> int:
        """A rough figure for the tokens in a batch at the start of training."""
        length = TOKENS_PER_SENTENCE if self.data.unit == "sentence" else self.max_length
        return self.train.batch_tokens or (self.train.batch_size or 1) * length

    @property
    def lengths(self) -> list[tuple[float, int]]:
        """For each phase, the share of the budget at which it starts, and its longest input."""
        return [(0.0, self.max_length), *self.data.length_schedule]

    @property
    def rough_parameters(self) -> int:
        """An estimate of the model's size, for which nothing has to be built."""
        return self.model.rough_parameters(self.tokenizer.vocab_size)

    def _check_size(self) -> None:
        # A model to continue exists already, and so has a size that someone meant.
        if not self.init and self.rough_parameters > MAX_PARAMETERS:
            raise ValueError(
                f"The model would have about {self.rough_parameters:,} parameters, and the limit "
                f"is {MAX_PARAMETERS:,}. Lower model.width, model.layers or model.feed_forward."
            )

    def _check_lengths(self) -> None:
        for share, length in self.lengths:
            if length > self.model.max_length:
                key = "data.length_schedule reaches" if share else "data.max_length is"
                raise ValueError(
                    f"{key} {length}, but the model holds only {self.model.max_length} "
                    "positions. Lower it, or raise model.max_length."
                )
        if self.max_length < 4:
            raise ValueError(f"model.max_length is {self.max_length}; use 4 or more.")

    def _check_objective(self) -> None:
        model, objective = ARCHITECTURES.name(self.model), OBJECTIVES.name(self.objective)
        if unsupported := self.objective.feeds - self.model.reads:
            kinds = OBJECTIVES.built_in.items()
            fitting = [name for name, kind in kinds if kind.feeds <= self.model.reads]
            raise ValueError(
                f"The objective {objective} needs {' and '.join(sorted(unsupported))} input, which "
                f"a {model} model cannot read. Set objective.kind to {' or '.join(fitting)}, or "
                "change model.kind."
            )
        if not self.model.has_hidden_states:
            self._check_counting()
        if self.distill.teachers and type(self.objective).learner is not Objective.learner:
            raise ValueError(
                f"The objective {objective} computes a loss of its own, which distillation would "
                "replace. Leave out the teachers, or change objective.kind."
            )

    def _check_counting(self) -> None:
        others = (self.distill.teachers, self.curriculum.changes_steps, self.data.copies > 1)
        if type(self.objective) is not Causal or any(others):
            raise ValueError(
                "An n-gram model only counts its text. Leave out teachers, copies, an objective "
                "other than causal, and a curriculum that does more than order the text."
            )
        if getattr(self.model, "counts", None):
            raise ValueError("model.counts is found by counting. Leave it out.")

    def _check_curriculum(self) -> None:
        order = self.curriculum.order
        if self.data.length_schedule and not order.takes_length_schedule:
            raise ValueError(
                f"The order {ORDERS.name(order)} would start again at each change of length. "
                "Keep to one length, with --set 'data.length_schedule=[]'."
            )
        if self.curriculum.objective.intervals() and not isinstance(self.objective, Masked):
            raise ValueError(
                "curriculum.objective predicts the classes of masked words, which the objective "
                f"{OBJECTIVES.name(self.objective)} never masks. Set it to none."
            )
        if self.corpus.shards > 1 and not self.corpus.shard:
            raise ValueError("A run trains on one of the --shards. Say which, as in --shard 1.")


def packaged_recipes() -> dict[str, Path]:
    """Return the files of the recipes that come with firstwords, by name."""
    return {path.stem: path for path in sorted(RECIPE_FOLDER.glob("*.yaml"))}


def recipe_path(name: StrPath) -> Path:
    """Return the file of a packaged recipe's name, or of a user's path."""
    packaged = packaged_recipes()
    if str(name).lower() in packaged:
        return packaged[str(name).lower()]
    if not Path(name).expanduser().is_file():
        raise InputError(f"There is no recipe or file {name}. {suggestion(str(name), packaged)}")
    return Path(name).expanduser()


def earlier_recipe(name: StrPath | None, version: int) -> str | None:
    """Return the packaged recipe that `name` stood for in a version, if it has changed since."""
    name = str(name or DEFAULT_RECIPE).lower()
    kept = (f"{name}-v{number}" for number in range(version, RECIPE_VERSION))
    return next((each for each in kept if each in packaged_recipes()), None)


def read_recipe(name: StrPath) -> dict[str, Any]:
    """Return the values in a recipe's file, not yet checked."""
    path = recipe_path(name)
    values = read_yaml(path)
    if not isinstance(values, dict):
        raise InputError(f"{path} is no recipe. Start from `firstwords recipes {DEFAULT_RECIPE}`.")
    return values


def with_size(values: Mapping[str, Any], size: str | None = None) -> dict[str, Any]:
    """Apply one of the recipe's `sizes`: the one given, or else the one that its `size` names."""
    rest = dict(values)
    sizes, default = rest.pop("sizes", None) or {}, rest.pop("size", None)
    if not isinstance(sizes, Mapping) or not all(isinstance(s, Mapping) for s in sizes.values()):
        raise InputError("sizes must give each name its changes, as in small: {model.layers: 4}.")
    by_name = {str(name).lower(): changes for name, changes in sizes.items()}
    if (chosen := str(size or default or "").lower()) in ("", AUTOMATIC):
        return rest
    if chosen not in by_name:
        advice = suggestion(chosen, by_name) if by_name else "It has only one; leave --size out."
        raise InputError(f"The recipe has no size {chosen}. {advice}")
    return with_changes(rest, by_name[chosen])


def resolve(values: Mapping[str, Any], changes: Mapping[str, Any] | None = None) -> Recipe:
    """Apply the recipe's default size and the changes, given by dotted keys, and check it all."""
    final = with_changes(with_size(values), changes)
    return build(Recipe, {"model": {}, "objective": {}, "train": {}, **final})


def with_changes(
    values: Mapping[str, Any], changes: Mapping[str, Any] | None, cls: type = Recipe
) -> dict[str, Any]:
    """Return a copy of the unchecked values of a `cls`, with changes by dotted keys applied."""
    flat = flatten(changes or {})
    result = dict(values)
    # Naming one of a group of alternatives replaces the recipe's choice among them.
    for group in (BUDGET_KEYS, BATCH_KEYS, WARMUP_KEYS):
        keys = [f"train.{name}" for name in group]
        if any(flat.get(key) is not None for key in keys):
            flat = {**dict.fromkeys(keys), **flat}
    if cls is Recipe and any(flat.get(f"train.{name}") is not None for name in BUDGET_KEYS):
        flat = {"train.earlier_plans": [], **flat}
    if cls is Recipe and flat.keys() & REGULARIZED_KEYS:
        flat = {"train.regularize_repeats": False, **flat}
    # Kinds go first, since they decide which of the other keys exist.
    for key in sorted(flat, key=lambda key: (not key.endswith(".kind"), key.count("."))):
        result = _with_value(cls, result, key.split("."), flat[key], "")
    return result


def _with_value(
    cls: Any, section: Mapping[str, Any], path: list[str], value: Any, prefix: str
) -> dict[str, Any]:
    """Return a copy of the section with the key at `path` set. `prefix` is for error messages."""
    name, rest = path[0], path[1:]
    hint = field_types(cls).get(name) if isinstance(cls, type) and is_dataclass(cls) else None
    kinds = registry_of(hint)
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
            # Drop the settings that only the old kind had.
            inner = {key: kept for key, kept in inner.items() if key in field_types(hint)}
    return {**section, name: _with_value(hint, inner, rest, value, f"{prefix}{name}.")}


def describe_recipes() -> list[dict[str, Any]]:
    """List the packaged recipes, each with the first line of its file and its sizes' parameters."""
    described = []
    for name, path in packaged_recipes().items():
        values = read_recipe(name)
        sizes = {
            s: count_parameters(resolve(with_size(values, s))) for s in values.get("sizes", {})
        }
        title = path.read_text("utf-8").partition("\n")[0].removeprefix("# ")
        count = count_parameters(resolve(values))
        described.append({"name": name, "parameters": count, "sizes": sizes, "description": title})
    return described


def count_parameters(recipe: Recipe, vocab_size: int | None = None) -> int:
    """Count the model's parameters. A `vocab_size` of 1 gives the non-embedding parameters."""
    return _count_on_meta_device(recipe.model, vocab_size or recipe.tokenizer.vocab_size)


@cache
def _count_on_meta_device(model: Architecture, size: int) -> int:
    vocabulary = Vocabulary(size=size, mask=0, pad=1, start=3, end=4)
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in model.build(vocabulary).parameters())
