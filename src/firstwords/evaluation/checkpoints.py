"""The models that a MODEL argument stands for: one, a run's milestones, or a study's runs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from firstwords.core.console import say
from firstwords.core.display import listed
from firstwords.core.errors import InputError
from firstwords.core.runs import Run
from firstwords.hub.locate import model_fingerprint
from firstwords.models.language_model import LanguageModel
from firstwords.results.study_folder import StudyFolder
from firstwords.results.trajectories import FINAL

from .run import Model

_OWN_LABELS = ("stage", "seed", "checkpoint", "words_seen")


class Checkpoint(NamedTuple):
    """A model, with the labels that tell it from the others in a long table."""

    model: Model
    labels: dict[str, Any]


class RunCheckpoints(NamedTuple):
    """A run's checkpoints by words seen, of which the last is its final model."""

    run: Run
    checkpoints: list[Checkpoint]


def study_of(model: Model) -> StudyFolder | None:
    if isinstance(model, LanguageModel):
        return None
    study = StudyFolder(Path(model).expanduser())
    return study if study.exists() else None


def find_checkpoints(model: Model, milestones: bool) -> list[RunCheckpoints]:
    """List the checkpoints of a study, or of a run with `milestones`. One model gives none."""
    if study := study_of(model):
        runs = list(_runs_of(study))
    elif milestones:
        run = None if isinstance(model, LanguageModel) else Run.containing(Path(model).expanduser())
        if not run:
            raise InputError("--milestones needs a study, or a finished run of `firstwords train`.")
        runs = [(run, {})]
    else:
        return []
    if milestones and not any(run.saved_milestones() for run, _ in runs):
        raise InputError(
            f"{model} has no milestones. Train with --milestones log, or leave it out."
        )
    return [RunCheckpoints(run, _checkpoints(run, labels, milestones)) for run, labels in runs]


def _checkpoints(run: Run, labels: dict[str, Any], milestones: bool) -> list[Checkpoint]:
    saved = run.saved_milestones() if milestones else {}
    found = [
        Checkpoint(folder, {**labels, "checkpoint": folder.name, "words_seen": words})
        for words, folder in saved.items()
    ]
    if saved and model_fingerprint(saved[max(saved)]) == model_fingerprint(run.model):
        return found
    total = run.record()["totals"]["words_seen"]
    return [*found, Checkpoint(run.folder, {**labels, "checkpoint": FINAL, "words_seen": total})]


def _runs_of(study: StudyFolder) -> Iterator[tuple[Run, dict[str, Any]]]:
    """Yield each finished language model of a study, with its condition's levels and its seed."""
    names, unfinished, count = study.record["stages"], [], 0
    models = [(condition, study.language_models(condition)) for condition in study.conditions]
    has_several = any(len({*seeds.values()}) < len(seeds) for _, seeds in models)
    for condition, seeds in models:
        levels = {f"factor_{f}" if f in _OWN_LABELS else f: v for f, v in condition.levels.items()}
        for stage, seed in seeds.items():
            if study.status(stage) != "finished":
                unfinished.append(names[stage]["name"])
                continue
            count += 1
            named = {"stage": condition.name_of(stage)} if has_several else {}
            yield Run(study.output(stage)), {**levels, **named, "seed": seed}
    if not count:
        raise InputError(f"{study.folder} has no finished pre-training. Run its study first.")
    if unfinished:
        say(f"Warning: these have not finished, and are left out: {listed(unfinished)}.")
