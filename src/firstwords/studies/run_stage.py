"""Runs one stage of a study, in this process."""

import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any

from filelock import FileLock

from firstwords.api.evaluate import evaluate
from firstwords.api.finetune import finetune, task_setups
from firstwords.api.prepare import prepare
from firstwords.api.train import train
from firstwords.core.errors import FirstwordsError
from firstwords.core.files import write_bytes
from firstwords.finetuning.data import WHOLE_TEXT, read_task_data
from firstwords.finetuning.run import Start
from firstwords.results.study_folder import StudyFolder

from .stage import Stage, with_outputs

TASK_FILES = ("data", "train", "dev", "test")


def adapt(out: Path, task: str, init: str, encoding: str = "utf-8", **arguments: Any) -> None:
    """Pre-train further on a task's training text."""
    start, files = Start.of(init, False), [arguments.pop(key, None) for key in TASK_FILES]
    jobs = task_setups(task.lower(), *files)
    texts = (read_task_data(job, start.recipe(job, {}), encoding).training_text() for job in jobs)
    # Hidden, since a run starts in a folder that looks empty.
    write_bytes(text := out / ".training_text.txt", "\n\n".join(texts).encode())
    changes = WHOLE_TEXT | arguments.pop("set", {})
    train(text, out, init=init, set=changes, **arguments)


FUNCTIONS: dict[str, Callable[..., object]] = {
    "prepare": prepare,
    "train": train,
    "continue": train,
    "adapt": adapt,
    "finetune": finetune,
    "evaluate": evaluate,
}


def run_stage(folder: Path, key: str, stage: Stage, device: str | None) -> None:
    """Record how it ends. Only an interrupt is passed on."""
    study = StudyFolder(folder)
    # A process of an earlier launch may still be saving.
    with FileLock(study.log(key).with_suffix(".lock")):
        if study.status(key) == "finished":
            return
        arguments = with_outputs(stage.arguments, lambda other: str(study.output(other)))
        if stage.verb != "prepare":
            arguments.setdefault("device", device)
        started = time.monotonic()
        try:
            FUNCTIONS[stage.verb](out=study.output(key), **arguments)
        except Exception as error:
            traceback.print_exc()
            is_ours = isinstance(error, FirstwordsError)
            study.set_state(key, "failed", error=str(error) if is_ours else repr(error))
        else:
            study.set_state(key, "finished", seconds=round(time.monotonic() - started, 1))
