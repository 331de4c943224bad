"""Settles the recipe of a run, and the model that it starts from."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.locations import StrPath
from firstwords.core.runs import Run
from firstwords.core.settings import dump, field_types, flatten
from firstwords.hub.fallback import FallbackArchitecture
from firstwords.hub.load import load
from firstwords.models.language_model import LanguageModel
from firstwords.models.registry import ARCHITECTURES
from firstwords.text.corpus.settings import SplittingSettings
from firstwords.training.settings import BUDGET_KEYS

from .recipe import AUTOMATIC, DEFAULT_RECIPE, Recipe, changed, read_recipe, resolve, sized

# For an --init that is not a run, and so brings no recipe of its own.
OBJECTIVES_BY_METHODS = {
    frozenset({"causal"}): "causal",
    frozenset({"mntp"}): "hybrid",
    frozenset({"mntp", "causal"}): "hybrid",
    frozenset({"enc-dec"}): "span-corruption",
}
SHAPE_KEYS = {f"model.{name}" for name in ("kind", "layers", "width", "heads", "feed_forward")}


def settle_sizes(
    name: StrPath | None, changes: Mapping[str, Any]
) -> tuple[list[Recipe], LanguageModel | None]:
    """The recipe at each size that the budget may choose, and the model that it continues."""
    recipe, start = settle_recipe(name, changes)
    values = read_recipe(name or DEFAULT_RECIPE)
    is_open = str(changes.get("size", values.get("size"))).lower() == AUTOMATIC
    if start or not is_open or not values.get("sizes") or changes.keys() & SHAPE_KEYS:
        return [recipe], start
    return [settle_recipe(name, {**changes, "size": size})[0] for size in values["sizes"]], None


def settle_recipe(
    name: StrPath | None, changes: Mapping[str, Any]
) -> tuple[Recipe, LanguageModel | None]:
    """The checked recipe, and the model that it continues, if any."""
    changes = flatten(changes)
    size = changes.pop("size", None)
    values = read_recipe(name or DEFAULT_RECIPE)
    init = changes.get("init", values.get("init"))
    if not init:
        return _with_absolute_paths(resolve(sized(values, size), changes)), None

    if given := [key for key in changes if key.startswith("tokenizer.")]:
        raise InputError(f"--init keeps its model's tokenizer. Leave out {_flag(given[0])}.")
    start = load(str(init))
    if isinstance(start.architecture, FallbackArchitecture):
        raise InputError(
            f"{init} cannot be trained further here: {start.architecture.reason}. --init takes "
            "what firstwords trained, and the original RoBERTa, GPT-2, OPT, Llama and T5."
        )
    shape = {"kind": ARCHITECTURES.name(start.architecture), **dump(start.architecture)}
    values = sized(values if name else _recipe_for_continuing(Path(init).expanduser(), start), size)
    # Dropout is the one setting of a model that its weights do not depend on.
    wanted = flatten(values).get("model.dropout", shape["dropout"])
    values = {**values, "model": {**shape, "dropout": wanted}, "tokenizer": {"source": str(init)}}
    recipe = resolve(values, {**changes, "init": str(init)})
    for key, value in dump(recipe)["model"].items():
        if key != "dropout" and value != shape.get(key):
            raise InputError(
                f"model.{key} is {shape.get(key)} in {init}, and --init cannot change it. "
                "Leave that setting out."
            )
    return _with_absolute_paths(recipe), start


def continuing(values: Mapping[str, Any]) -> dict[str, Any]:
    """What a run hands on. What chose and ordered the old text says nothing about the new."""
    own: dict[str, Any] = {"train.milestones": [], "train.track": None, "train.earlier_plans": []}
    splitting = {k: v for k, v in values["corpus"].items() if k in field_types(SplittingSettings)}
    return {**changed(values, own), "corpus": splitting, "curriculum": {}}


def _recipe_for_continuing(init: Path, start: LanguageModel) -> dict[str, Any]:
    if run := Run.containing(init):
        values = continuing(read_recipe(run.recipe))
        if asked := run.record().get("asked"):
            # Steps that were fitted to the old text and machine are fitted again.
            values["train"] |= {key: asked["train"][key] for key in BUDGET_KEYS}
        return values
    values = read_recipe("continual")
    kind = OBJECTIVES_BY_METHODS.get(frozenset(start.methods), "masked")
    length = min(values["data"]["max_length"], start.architecture.max_length)
    return changed(values, {"objective.kind": kind, "data.max_length": length})


def _with_absolute_paths(recipe: Recipe) -> Recipe:
    source, teachers = recipe.tokenizer.source, recipe.distill.teachers
    return replace(
        recipe,
        init=recipe.init and absolute(recipe.init),
        tokenizer=replace(recipe.tokenizer, source=source and absolute(source)),
        distill=replace(recipe.distill, teachers=teachers and tuple(map(absolute, teachers))),
    )


def absolute(source: str) -> str:
    """A path that means the same from any folder. A Hub id stays as it is."""
    path = Path(source).expanduser()
    return str(path.resolve()) if path.exists() else source


def _flag(key: str) -> str:
    return "--tokenizer" if key == "tokenizer.source" else key
