"""Runs one stage of a study, in this process, on the inputs that were planned for it."""

import shutil
import time
import traceback
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from firstwords.api.spec import Workspace
from firstwords.core.errors import FirstwordsError, InputError
from firstwords.results.study_folder import StudyFolder

from .planner import Planner, resolve_stage
from .stage import Stage

INPUTS_CHANGED = (
    "A file or code that it uses has changed since the study started. Run the same command again, "
    "to redo every stage that the change affects."
)


def run_stage(folder: Path, key: str, stage: Stage, device: str | None) -> None:
    """Run a stage, and record in the study whether it finished or failed. Only Ctrl-C raises."""
    study = StudyFolder(folder)
    # A process of an earlier launch may still be saving.
    with FileLock(study.log(key).with_suffix(".lock")):
        if study.status(key) == "finished":
            return
        started = time.monotonic()
        try:
            _run_on_planned_inputs(study, key, stage, stage.arguments.get("device", device))
            study.finish(key, round(time.monotonic() - started, 1))
        except Exception as error:
            traceback.print_exc()
            is_expected = isinstance(error, FirstwordsError)
            study.set_state(key, "failed", error=str(error) if is_expected else repr(error))


def _run_on_planned_inputs(study: StudyFolder, key: str, stage: Stage, device: str | None) -> None:
    _require_planned_inputs(study, key, stage)
    if stage.verb == "evaluate" and study.output(key).exists():
        shutil.rmtree(study.output(key))  # what an earlier attempt left must not reach the table
    try:
        resolve_stage(study, key, stage, Workspace(), device).check_and_run()
    except Exception:
        _discard_if_inputs_changed(study, key, stage)
        raise
    _discard_if_inputs_changed(study, key, stage)


def _discard_if_inputs_changed(study: StudyFolder, key: str, stage: Stage) -> None:
    """Set aside the output of a stage that may have read either version of its inputs."""
    try:
        _require_planned_inputs(study, key, stage)
    except InputError:
        study.set_aside(key)
        raise


def _require_planned_inputs(study: StudyFolder, key: str, stage: Stage) -> None:
    """Compute the stage's fingerprint anew, and compare it with the planned one.

    The stages that it needs count with their stored fingerprints. Resolving them also imports the
    modules that the design names for their models, so those load as the user's own code.
    """
    planner = Planner(study, Workspace())
    trusted = {k: v for k, v in stage.defaults.items() if k == "trust_remote_code"}
    stages = {name: Stage(**stored) for name, stored in study.record["stages"].items()}
    needed = {*stage.needs}
    for other in reversed(stages):
        needed.update(stages[other].needs if other in needed else ())
    for other, earlier in stages.items():
        if other in needed:
            earlier = replace(earlier, defaults={**earlier.defaults, **trusted})
            planner.add(other, earlier, study.state(other)["fingerprint"])
    if planner.add(key, stage).fingerprint() != study.state(key)["fingerprint"]:
        raise InputError(INPUTS_CHANGED)
