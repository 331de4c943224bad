"""Describes the packaged recipes."""

from functools import cache
from typing import Any

import torch

from firstwords.models.backbone import Architecture, Vocabulary

from .recipe import Recipe, packaged_recipes, read_recipe, resolve, sized


def describe_recipes() -> list[dict[str, Any]]:
    """The description is the first line of the recipe's file. `sizes` has each one's parameters."""
    described = []
    for name, path in packaged_recipes().items():
        values = read_recipe(name)
        sizes = {s: count_parameters(resolve(sized(values, s))) for s in values.get("sizes", {})}
        described.append(
            {
                "name": name,
                "parameters": count_parameters(resolve(values)),
                "sizes": sizes,
                "description": path.read_text("utf-8").partition("\n")[0].removeprefix("# "),
            }
        )
    return described


def count_parameters(recipe: Recipe, words: int | None = None) -> int:
    """For a vocabulary of so many `words`, or else one that reaches the recipe's size."""
    return _count(recipe.model, words or recipe.tokenizer.vocab_size)


@cache
def _count(model: Architecture, size: int) -> int:
    vocabulary = Vocabulary(size=size, mask=0, pad=1, start=3, end=4)
    with torch.device("meta"):
        return sum(parameter.numel() for parameter in model.build(vocabulary).parameters())
