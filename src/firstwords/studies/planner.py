"""Turns a study's stages into their verbs' specs, which give checks, fingerprints and costs."""

import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Any, get_type_hints

import torch
from pydantic import ConfigDict, TypeAdapter, ValidationError

from firstwords.api.corpus_options import CorpusOptions
from firstwords.api.evaluate import EvaluateSpec, evaluate
from firstwords.api.finetune import TASK_FILES, AdaptSpec, FinetuneSpec, finetune
from firstwords.api.prepare import PrepareSpec, prepare
from firstwords.api.spec import Cost, StageSpec, Workspace
from firstwords.api.train import TrainSpec, train
from firstwords.core.errors import InputError, suggestion
from firstwords.core.settings import parse_count
from firstwords.models.linear import linear
from firstwords.results.study_folder import StudyFolder
from firstwords.training.device import is_bf16_gpu

from .stage import Stage, with_outputs

# For each verb of a stage: the function whose arguments it takes, and what resolves them.
VERBS: dict[str, tuple[Callable[..., object], Callable[..., StageSpec[Any]]]] = {
    "prepare": (prepare, PrepareSpec.resolve),
    "train": (train, TrainSpec.resolve),
    "continue": (train, TrainSpec.resolve),
    "adapt": (train, AdaptSpec.resolve),
    "finetune": (finetune, FinetuneSpec.resolve),
    "evaluate": (evaluate, EvaluateSpec.resolve),
}
# The fraction of the device's peak FLOP/s that a training step reaches.
UTILIZATION = {"cpu": 0.55, "cuda": 0.2, "mps": 0.3}


class Planner:
    """Resolves a study's stages in order. Each sees those that it needs only as planned outputs.

    A stage's fingerprint is therefore the same before, while and after those stages run.
    """

    def __init__(self, study: StudyFolder, workspace: Workspace) -> None:
        self.study, self.workspace = study, workspace.without_plans()
        self.specs: dict[str, StageSpec[Any]] = {}

    def can_plan(self, stage: Stage) -> bool:
        """Say whether all the stages that this one needs have been resolved."""
        return all(output_path(self.study, need) in self.workspace.planned for need in stage.needs)

    def add(self, key: str, stage: Stage, fingerprint: str | None = None) -> StageSpec[Any]:
        """Resolve a stage. With a `fingerprint`, its inputs are not read to compute one."""
        # The device has no part in a plan, and a cluster's login node may lack it.
        spec = resolve_stage(self.study, key, stage, self.workspace, device=None)
        compute = cache(lambda: fingerprint or spec.fingerprint())
        planned = spec.output()._replace(fingerprint=compute)
        self.workspace.planned[output_path(self.study, key)] = planned
        self.specs[key] = spec
        return spec

    def fingerprint(self, key: str) -> str:
        return self.workspace.planned[output_path(self.study, key)].fingerprint()


def resolve_stage(
    study: StudyFolder, key: str, stage: Stage, workspace: Workspace, device: str | None
) -> StageSpec[Any]:
    """Return the spec of a stage's verb, with the other stages' outputs as paths."""
    types = argument_types(stage.verb)
    if unknown := sorted(stage.arguments.keys() - types.keys()):
        raise InputError(
            f"{stage.verb} has no setting {unknown[0]}. {suggestion(unknown[0], types)}"
        )
    if stage.verb == "adapt" and "corpus" in stage.arguments:
        raise InputError("adapt trains on its task's text. For a corpus, use `continue`.")
    given = with_outputs(stage.arguments, lambda other: output_path(study, other))
    arguments = {name: _typed(types[name], value, name) for name, value in given.items()}
    arguments |= {name: value for name, value in stage.defaults.items() if name in types}
    if "device" in types:
        arguments["device"] = device
    return VERBS[stage.verb][1](out=study.output(key), workspace=workspace, **arguments)


@cache
def argument_types(verb: str) -> dict[str, TypeAdapter[Any]]:
    """Return the settings that a stage of this verb takes, from its function's signature."""
    hints = get_type_hints(VERBS[verb][0])
    if hints.pop("options", None):
        hints |= get_type_hints(CorpusOptions)
    if verb == "adapt":
        hints |= {name: get_type_hints(finetune)[name] for name in ("task", *TASK_FILES)}
    del hints["out"], hints["return"]
    config = ConfigDict(arbitrary_types_allowed=True, coerce_numbers_to_str=True)
    return {name: TypeAdapter(hint, config=config) for name, hint in hints.items()}


def _typed(adapter: TypeAdapter[Any], value: Any, name: str) -> Any:
    """Return a value from YAML as the type of the verb's argument, as a flag's value would be."""
    if isinstance(value, str) and parse_count(value) != value:
        with suppress(ValidationError):
            return adapter.validate_python(value)
        value = parse_count(value)
    try:
        typed = adapter.validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input should", "it should")
        if isinstance(value, bool):
            reason += ". YAML reads yes, no, on and off as true or false, unless they are quoted"
        raise InputError(f"{name} is {value!r}; {reason}.") from None
    # The verb refuses `true` for a count, which would be 1 by now.
    return value if isinstance(value, bool) else typed


def output_path(study: StudyFolder, key: str) -> str:
    return str(study.output(key).resolve())


def estimated_seconds(cost: Cost, device: torch.device) -> float | None:
    if cost.flops is None:
        return None
    return round(cost.seconds + cost.flops / flops_per_second(device), 1)


def flops_per_second(device: torch.device) -> float:
    """Estimate the rate that training reaches on a device."""
    return _peak_flops(device) * UTILIZATION[device.type]


@cache
def _peak_flops(device: torch.device) -> float:
    """Time a matrix product, and return the best of 20 rates, in operations per second."""
    size = 512 if device.type == "cpu" else 4096
    matrix, best = torch.ones(size, size, device=device), 0.0
    with torch.autocast(device.type, torch.bfloat16, enabled=is_bf16_gpu(device)):
        for _ in range(20):
            started = time.perf_counter()
            linear(matrix, matrix)[0, 0].item()
            best = max(best, 2 * size**3 / (time.perf_counter() - started))
    return best
