"""Settles once, for all of a study's stages, what a single run would choose for itself."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch

from firstwords.api.spec import TOKENS_PER_WORD, StageSpec
from firstwords.api.train import TrainSpec
from firstwords.core.errors import InputError
from firstwords.core.runs import Run
from firstwords.core.settings import dump, flatten
from firstwords.pretraining.budget import MIN_TOKENS_PER_PARAMETER
from firstwords.pretraining.recipe import (
    AUTOMATIC,
    DEFAULT_RECIPE,
    Recipe,
    count_parameters,
    read_recipe,
)
from firstwords.pretraining.starting_point import SHAPE_KEYS
from firstwords.training.settings import BUDGET_KEYS

from .identity import Versions
from .planner import Planner, flops_per_second
from .stage import PRETRAINING, Stage


@dataclass(frozen=True)
class Defaults:
    """What a study has settled, as stored in `study.json`.

    Attributes:
        versions: The versions of the reading rules and of the packaged recipes.
        sizes: The model size that stands for `auto`, by the recipe's list of sizes.
        own_sizes: The ids of the runs that the first release began. Each chose a size for itself,
            and keeps it, or it would have to run again.
        stages: The study's stages, with their `defaults`.
    """

    versions: Versions
    sizes: dict[str, str]
    own_sizes: list[str]
    stages: dict[str, Stage]

    def sizes_in_use(self) -> list[str]:
        """Return the settled sizes of those models whose shapes the design does not set."""
        unshaped = (
            s for s in self.stages.values() if not SHAPE_KEYS & {*s.arguments.get("set", ())}
        )
        return sorted({stage.defaults["size"] for stage in unshaped if "size" in stage.defaults})


def settle_defaults(
    planner: Planner, stages: Mapping[str, Stage], trusted: bool, device: torch.device
) -> Defaults:
    """Give all stages one reading version and one model size, those of the folder if it has any."""
    study = planner.study
    record = study.record if study.exists() else {}
    versions, settled = Versions.of(study), {}
    for key, stage in stages.items():
        defaults: dict[str, Any] = {"trust_remote_code": True} if trusted else {}
        if stage.verb in ("prepare", *PRETRAINING) and not _has_reading_version(stage):
            defaults["reading_version"] = versions.reading
        # The first release had no other head, and a study's stages must not differ in theirs.
        if stage.verb == "finetune" and versions.recipe == 1 and not _has_head(stage):
            defaults["head"] = "published"
        settled[key] = replace(stage, defaults=defaults)

    menus = {key: menu for key, stage in stages.items() if (menu := _size_menu(stage))}
    sizes = {m: s for m, s in record.get("sizes", {}).items() if s in m.split(",")}
    if unsettled := {key: menu for key, menu in menus.items() if menu not in sizes}:
        sizes |= _choose_sizes(planner, settled, unsettled, device)
    if (listed := record.get("own_sizes")) is None:
        listed = [folder.name for folder in sorted(study.output("").glob("train-*"))]
    own_sizes = [key for key in listed if Run(study.output(key)).exists()]
    for key, menu in menus.items():
        if menu in sizes and key not in own_sizes:
            defaults = {**settled[key].defaults, "size": sizes[menu]}
            settled[key] = replace(settled[key], defaults=defaults)
    return Defaults(versions, sizes, own_sizes, settled)


def uneven_choices(defaults: Defaults, specs: Mapping[str, StageSpec[Any]]) -> Iterator[str]:
    """Describe what runs have chosen for themselves, where they did not all choose the same."""
    sizes, epochs = dict[str, set[str]](), dict[str, set[str]]()
    for key, stage in defaults.stages.items():
        if not (isinstance(spec := specs[key], TrainSpec) and spec.out.started()):
            continue
        if menu := _size_menu(stage):
            index = _stored_size(spec) if spec.sizes[1:] else None
            size = stage.defaults.get("size") if index is None else menu.split(",")[index]
            sizes.setdefault(menu, set()).update([size] if size else [])
        if all(getattr(spec.recipe.train, name) is None for name in BUDGET_KEYS):
            count = flatten(read_recipe(spec.out.recipe)).get("train.epochs")
            epochs.setdefault(stage.name.partition(" (")[0], set()).add(str(count))
    for names in (names for names in sizes.values() if len(names) > 1):
        listed = ", ".join(sorted(names))
        yield f"the models differ in size ({listed}). For one size, give --set size=NAME."
    for name, counts in epochs.items():
        if len(counts) > 1:
            yield (
                f"{name} has no budget, and its runs took {' or '.join(sorted(counts))} epochs. "
                "For one budget, give it `epochs` or `words`."
            )


def recipe_values(stage: Stage) -> dict[str, Any]:
    """Return the recipe that a stage names, or nothing if its own check is going to refuse that."""
    name = stage.arguments.get("recipe", DEFAULT_RECIPE if stage.verb == "train" else None)
    with suppress(InputError):
        return read_recipe(name) if isinstance(name, str) else {}
    return {}


def _has_reading_version(stage: Stage) -> bool:
    keys = {**flatten(recipe_values(stage)), **stage.arguments.get("set", {})}
    return "reading_version" in stage.arguments or "corpus.reading_version" in keys


def _has_head(stage: Stage) -> bool:
    return "head" in stage.arguments or "task.head" in stage.arguments.get("set", {})


def _size_menu(stage: Stage) -> str | None:
    """Return the names of the sizes, with commas, if a stage leaves the choice to its budget."""
    if stage.verb != "train":
        return None
    values = recipe_values(stage)
    given = {**values, **stage.arguments.get("set", {}), **stage.arguments}
    is_automatic = str(given.get("size")).lower() == AUTOMATIC and not given.get("init")
    sizes = values.get("sizes")
    return ",".join(map(str, sizes)) if is_automatic and isinstance(sizes, dict) else None


def _stored_size(spec: TrainSpec) -> int | None:
    """Return the index of the size that a run has chosen, if it has begun."""
    model = read_recipe(spec.out.recipe).get("model") if spec.out.started() else None
    shapes = [dump(size)["model"] for size in spec.sizes]
    return shapes.index(model) if model in shapes else None


def _choose_sizes(
    planner: Planner, stages: Mapping[str, Stage], menus: Mapping[str, str], device: torch.device
) -> dict[str, str]:
    """Return for each menu the largest size that suits all of its stages."""
    votes: dict[str, list[tuple[int, int]]] = {}
    for key, stage in stages.items():
        with suppress(InputError):  # the study's own check reports it
            if not planner.can_plan(stage):
                continue
            spec = planner.add(key, stage)
            if (
                key in menus
                and isinstance(spec, TrainSpec)
                and (vote := _vote(spec, stage, device))
            ):
                votes.setdefault(menus[key], []).append(vote)
    return {menu: menu.split(",")[min(each)[1]] for menu, each in votes.items()}


def _vote(spec: TrainSpec, stage: Stage, device: torch.device) -> tuple[int, int] | None:
    """Return a stage's rank, where the lowest has the first say, and the index of its size.

    A run that has begun has the first say. Next comes a stage that changes the model's shape, and
    so starts from the recipe as it is written: the others must differ from it only in that change.
    """
    if len(spec.sizes) == 1:
        changes = list(recipe_values(stage)["sizes"].values())
        return (1, changes.index({})) if {} in changes else None
    if (stored := _stored_size(spec)) is not None:
        return 0, stored
    suited = 0
    for size in spec.sizes[1:]:
        needed = MIN_TOKENS_PER_PARAMETER * count_parameters(size, vocab_size=1)
        if _estimated_tokens(spec, size, device) < needed:
            break
        suited += 1
    return 2, suited


def _estimated_tokens(spec: TrainSpec, size: Recipe, device: torch.device) -> float:
    """Estimate how many tokens a model of this size would see, from the verb's own costs."""
    words = 10**6
    budget: dict[str, Any] = {**dict.fromkeys(BUDGET_KEYS), "words": words}
    sample = replace(size, train=replace(size.train, **budget))
    sample_flops, flops = (replace(spec, recipe=each).cost().flops for each in (sample, size))
    if minutes := size.train.minutes:
        flops = 60 * minutes * flops_per_second(device)
    assert sample_flops and flops is not None
    return TOKENS_PER_WORD * words * flops / sample_flops
