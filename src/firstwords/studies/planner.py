"""Turns a study's stages into their verbs' specs, which give checks, fingerprints and costs."""

import inspect
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from firstwords.api.corpus_options import CorpusOptions
from firstwords.api.evaluate import EvaluateSpec, evaluate
from firstwords.api.finetune import TASK_FILES, AdaptSpec, FinetuneSpec, finetune
from firstwords.api.prepare import PrepareSpec, prepare
from firstwords.api.spec import Cost, StageSpec, Workspace
from firstwords.api.train import TrainSpec, train
from firstwords.core.errors import InputError, suggestion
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

    def __init__(self, study: StudyFolder) -> None:
        self.study, self.workspace = study, Workspace()

    def can_plan(self, stage: Stage) -> bool:
        """Say whether all the stages that this one needs have been resolved."""
        return all(output_path(self.study, need) in self.workspace.planned for need in stage.needs)

    def add(self, key: str, stage: Stage) -> StageSpec[Any]:
        # The device has no part in a plan, and a cluster's login node may lack it.
        spec = resolve_stage(self.study, key, stage, self.workspace, device=None)
        planned = spec.output()._replace(fingerprint=cache(spec.fingerprint))
        self.workspace.planned[output_path(self.study, key)] = planned
        return spec

    def fingerprint(self, key: str) -> str:
        return self.workspace.planned[output_path(self.study, key)].fingerprint()


def resolve_stage(
    study: StudyFolder, key: str, stage: Stage, workspace: Workspace, device: str | None
) -> StageSpec[Any]:
    """Return the spec of a stage's verb, with the other stages' outputs as paths."""
    function, resolve = VERBS[stage.verb]
    known = set(inspect.signature(function).parameters) - {"out"}
    if "options" in known:
        known = known - {"options"} | set(CorpusOptions.__annotations__)
    if stage.verb == "adapt":
        known |= {"task", *TASK_FILES}
    if unknown := sorted(stage.arguments.keys() - known):
        raise InputError(
            f"{stage.verb} has no setting {unknown[0]}. {suggestion(unknown[0], known)}"
        )
    arguments = with_outputs(stage.arguments, lambda other: output_path(study, other))
    if "device" in known:
        arguments["device"] = device
    return resolve(out=study.output(key), workspace=workspace, **arguments)


def output_path(study: StudyFolder, key: str) -> str:
    return str(study.output(key).resolve())


def estimated_seconds(cost: Cost, device: torch.device) -> float | None:
    if cost.flops is None:
        return None
    return round(cost.seconds + cost.flops / (_peak_flops(device) * UTILIZATION[device.type]), 1)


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
