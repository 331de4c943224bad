"""Resolves a run's recipe: its sizes, and what it inherits from the model that it continues."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from firstwords.core.errors import InputError
from firstwords.core.locations import StrPath, absolute
from firstwords.core.runs import Run
from firstwords.core.settings import dump, field_types, flatten
from firstwords.core.user_code import import_stored_code, is_stored
from firstwords.hub.converter import Unsupported
from firstwords.hub.load import architecture_of
from firstwords.models.backbone import Architecture
from firstwords.models.language_model import require_hidden_states
from firstwords.models.registry import ARCHITECTURES
from firstwords.text.corpus.settings import SplittingSettings
from firstwords.training.settings import BUDGET_KEYS

from .recipe import (
    AUTOMATIC,
    DEFAULT_RECIPE,
    Recipe,
    read_recipe,
    recipe_path,
    resolve,
    with_changes,
    with_size,
)
from .stored_recipe import read_stored_recipe, with_moved_paths

# For an --init that is not a run, and so brings no recipe of its own.
OBJECTIVES_BY_METHODS = {
    frozenset({"causal"}): "causal",
    frozenset({"mntp"}): "hybrid",
    frozenset({"mntp", "causal"}): "hybrid",
    frozenset({"enc-dec"}): "span-corruption",
}
SHAPE_KEYS = {f"model.{name}" for name in ("kind", "layers", "width", "heads", "feed_forward")}


def resolve_sizes(
    name: StrPath | None, changes: Mapping[str, Any], planned: Mapping[str, Recipe], trusted: bool
) -> tuple[Recipe, list[Recipe]]:
    """Return the changed recipe, and the same at each size that the budget may choose.

    `planned` has the recipes of models that a study has yet to train, by their paths. `trusted`
    allows code that came with a stored recipe or with `init`.
    """
    changes = flatten(changes)
    size, values = changes.pop("size", None), read_recipe(name or DEFAULT_RECIPE)
    if name and is_stored(file := recipe_path(name)):
        import_stored_code(values, file, trusted)
        if (run := Run(file.parent)).exists():
            values = with_moved_paths(values, run)
    if init := changes.get("init", values.get("init")):
        recipe = _continuing(str(init), values if name else None, size, changes, planned, trusted)
        return recipe, [recipe]
    recipe = _with_absolute_paths(resolve(with_size(values, size), changes))
    is_automatic = str(size or values.get("size")).lower() == AUTOMATIC
    if not (is_automatic and values.get("sizes")) or changes.keys() & SHAPE_KEYS:
        return recipe, [recipe]
    sizes = [resolve(with_size(values, each), changes) for each in values["sizes"]]
    return recipe, list(map(_with_absolute_paths, sizes))


def _continuing(
    init: str,
    values: dict[str, Any] | None,
    size: str | None,
    changes: Mapping[str, Any],
    planned: Mapping[str, Recipe],
    trusted: bool,
) -> Recipe:
    """Resolve a recipe with `init`'s shape and tokenizer. Without `values`, all is inherited."""
    if given := next((key for key in changes if key.startswith("tokenizer.")), None):
        flag = "--tokenizer" if given == "tokenizer.source" else given
        raise InputError(f"--init keeps its model's tokenizer. Leave out {flag}.")
    if init in planned:
        architecture, values = planned[init].model, values or _inherited(dump(planned[init]))
    else:
        try:
            architecture, methods = architecture_of(init, trusted)
        except Unsupported as reason:
            raise InputError(
                f"{init} cannot be trained further here: {reason}. --init takes what firstwords "
                "trained, and the original BERT, RoBERTa, XLM-R, GPT-2, OPT, Llama and T5."
            ) from None
        values = values or _recipe_of(Path(init).expanduser(), architecture, methods, trusted)
    require_hidden_states(architecture, "--init")
    shape = {"kind": ARCHITECTURES.name(architecture), **dump(architecture)}
    values = with_size(values, size)
    # Dropout is the one setting of a model that its weights do not depend on.
    dropout = flatten(values).get("model.dropout", shape["dropout"])
    values = {**values, "model": {**shape, "dropout": dropout}, "tokenizer": {"source": init}}
    recipe = resolve(values, {**changes, "init": init})
    for key, value in dump(recipe)["model"].items():
        if key != "dropout" and value != shape.get(key):
            raise InputError(
                f"model.{key} is {shape.get(key)} in {init}, and --init cannot change it. "
                "Leave that setting out."
            )
    return _with_absolute_paths(recipe)


def size_conflict(name: StrPath | None, size: str, recipe: Recipe) -> str | None:
    """Say how a size of the named recipe differs from the shape of the model that is continued."""
    asked, actual = (
        flatten(with_size(read_recipe(name), size)) if name else {},
        flatten(dump(recipe)),
    )
    for key in sorted(SHAPE_KEYS & asked.keys()):
        if asked[key] != actual[key]:
            return f"that size has {key} {asked[key]}, and --init keeps its model's {actual[key]}"
    return None


def _inherited(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return a run's recipe without what chose and ordered its text, which was for that text."""
    own: dict[str, Any] = {"train.milestones": [], "train.track": None, "train.earlier_plans": []}
    own["extend_vocabulary"] = None
    kept = field_types(SplittingSettings).keys() - {"reading_version"} | {"bare_speech"}
    splitting = {key: value for key, value in values["corpus"].items() if key in kept}
    return {**with_changes(values, own), "corpus": splitting, "curriculum": {}}


def _recipe_of(
    init: Path, architecture: Architecture, methods: tuple[str, ...], trusted: bool
) -> dict[str, Any]:
    """Return the recipe that a run hands on or, for any other model, `continual`."""
    if run := Run.containing(init):
        values = _inherited(read_stored_recipe(run))
        import_stored_code(values, run.recipe, trusted)
        if asked := run.record().get("asked"):
            # Steps that were fitted to the old text and machine are fitted again.
            values["train"] |= {key: flatten(asked).get(f"train.{key}") for key in BUDGET_KEYS}
            if flatten(asked).get("train.regularize_repeats"):
                values["train"]["regularize_repeats"] = True
        return values
    values = read_recipe("continual")
    kind = OBJECTIVES_BY_METHODS.get(frozenset(methods), "masked")
    length = min(values["data"]["max_length"], architecture.max_length)
    return with_changes(values, {"objective.kind": kind, "data.max_length": length})


def _with_absolute_paths(recipe: Recipe) -> Recipe:
    source, teachers = recipe.tokenizer.source, recipe.distill.teachers
    return replace(
        recipe,
        init=recipe.init and absolute(recipe.init),
        tokenizer=replace(recipe.tokenizer, source=source and absolute(source)),
        distill=replace(recipe.distill, teachers=teachers and tuple(map(absolute, teachers))),
    )
