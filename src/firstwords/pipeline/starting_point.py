"""Settles the recipe of a run, and the model that it starts from."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..data.plan import Stream
from ..errors import InputError
from ..hub.load import load
from ..locations import StrPath
from ..models.catalogue import ARCHITECTURES
from ..models.language_model import LanguageModel, new_model
from ..recipe import DEFAULT_RECIPE, Recipe, read_recipe, resolve
from ..runs import Run
from ..settings import dump, flatten
from ..tokenizer.tokenizer import Tokenizer
from ..training.step import seed_device

# For an --init that is not a run, and so brings no recipe of its own.
RECIPES_FOR_CONTINUING = {"roberta": "continual"}


def settle_recipe(
    name: StrPath | None, changes: Mapping[str, Any]
) -> tuple[Recipe, LanguageModel | None]:
    """The checked recipe, and the model that it continues, if any."""
    changes = flatten(changes)
    values = read_recipe(name or DEFAULT_RECIPE)
    init = changes.get("init", values.get("init"))
    if not init:
        recipe = resolve(values, changes)
        source = recipe.tokenizer.source and _absolute(recipe.tokenizer.source)
        return replace(recipe, tokenizer=replace(recipe.tokenizer, source=source)), None

    if given := [key for key in changes if key.startswith("tokenizer.")]:
        raise InputError(f"--init keeps its model's tokenizer. Leave out {_flag(given[0])}.")
    start = load(str(init))
    shape = {"kind": ARCHITECTURES.name(start.architecture), **dump(start.architecture)}
    if name is None:
        run = Run(Path(init).expanduser())
        values = read_recipe(run.recipe if run.exists() else RECIPES_FOR_CONTINUING[shape["kind"]])
    # Dropout is the one setting of a model that its weights do not depend on.
    wanted = flatten(values).get("model.dropout", shape["dropout"])
    source = _absolute(str(init))
    values = {**values, "model": {**shape, "dropout": wanted}, "tokenizer": {"source": source}}
    recipe = resolve(values, {**changes, "init": source})
    for key, value in dump(recipe)["model"].items():
        if key != "dropout" and value != shape.get(key):
            raise InputError(
                f"model.{key} is {shape.get(key)} in {init}, and --init cannot change it. "
                "Leave that setting out."
            )
    return recipe, start


def first_model(recipe: Recipe, tokenizer: Tokenizer, start: LanguageModel | None) -> LanguageModel:
    seed_device(torch.device("cpu"), [recipe.seed, Stream.WEIGHTS])
    size = start.vocabulary.size if start else None
    model = new_model(recipe.model, tokenizer, recipe.objective.methods, size)
    if start:
        model.backbone.load_state_dict(start.backbone.state_dict())
    return model


def _absolute(source: str) -> str:
    """A path that means the same from any folder. A Hub id stays as it is."""
    path = Path(source).expanduser()
    return str(path.resolve()) if path.exists() else source


def _flag(key: str) -> str:
    return "--tokenizer" if key == "tokenizer.source" else key
