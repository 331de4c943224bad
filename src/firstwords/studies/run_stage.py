"""Runs one stage of a study, in this process."""

import time
import traceback
from pathlib import Path

from filelock import FileLock

from firstwords.api.spec import Workspace
from firstwords.core.errors import FirstwordsError
from firstwords.results.study_folder import StudyFolder

from .planner import resolve_stage
from .stage import Stage


def run_stage(folder: Path, key: str, stage: Stage, device: str | None) -> None:
    """Run a stage, and record in the study whether it finished or failed. Only Ctrl-C raises."""
    study = StudyFolder(folder)
    # A process of an earlier launch may still be saving.
    with FileLock(study.log(key).with_suffix(".lock")):
        if study.status(key) == "finished":
            return
        started, device = time.monotonic(), stage.arguments.get("device", device)
        try:
            resolve_stage(study, key, stage, Workspace(), device).check_and_run()
        except Exception as error:
            traceback.print_exc()
            is_expected = isinstance(error, FirstwordsError)
            study.set_state(key, "failed", error=str(error) if is_expected else repr(error))
        else:
            study.set_state(key, "finished", seconds=round(time.monotonic() - started, 1))
