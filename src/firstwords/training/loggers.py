"""A run's `metrics.jsonl`, and its mirrors in TensorBoard and Weights & Biases."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.files import write_bytes, writing
from firstwords.core.runs import Run
from firstwords.core.settings import flatten
from firstwords.core.torchrun import is_main_process

from .state import TrainingState

Logger = Callable[[int, Mapping[str, float]], None]


def append_row(log: Path, row: Mapping[str, Any]) -> int:
    """Add a row of metrics to the log, and return its size in bytes."""
    with writing(log), log.open("ab") as file:
        return file.write(json.dumps(row).encode() + b"\n")


def keep_rows_until(log: Path, state: TrainingState) -> None:
    """Cut the log back to its whole rows up to the state's step, so that training can go on."""
    kept, last_step = [], 0
    for line in log.read_bytes().splitlines() if log.exists() else ():
        try:
            row = json.loads(line)
        except (ValueError, RecursionError):
            continue
        step = row.get("step") if isinstance(row, dict) else None
        if isinstance(step, int) and last_step < step <= state.steps:
            kept.append(json.dumps(row).encode() + b"\n")
            last_step = step
    content = b"".join(kept)
    if len(content) != state.log_bytes:
        say(f"Warning: rows of {log} were lost or changed. Training does not depend on them.")
    write_bytes(log, content)
    state.log_bytes = len(content)


def require_loggers(names: Sequence[str]) -> None:
    """Refuse a logger whose package is not installed."""
    for name in names:
        if not find_spec(name):
            raise InputError(f"train.mirrors has {name}. Install it, with: pip install {name}")


@contextmanager
def open_loggers(names: Sequence[str], run: Run, done: int) -> Iterator[Callable[[Any], None]]:
    """Yield a function that logs a row of metrics. Training resumes after step `done`."""
    with ExitStack() as stack:
        wanted = names if is_main_process() else ()
        opened = [stack.enter_context(_OPENERS[name](run, done)) for name in wanted]

        def send(row: Mapping[str, Any]) -> None:
            numbers = {key: value for key, value in flatten(row).items() if key != "step"}
            for logger in opened:
                logger(row["step"], numbers)

        yield send


@contextmanager
def _tensorboard(run: Run, done: int) -> Iterator[Logger]:
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(run.folder / "tensorboard"), purge_step=done + 1) as writer:

        def write(step: int, numbers: Mapping[str, float]) -> None:
            for name, value in numbers.items():
                writer.add_scalar(name, value, step)
            writer.flush()  # or a kill would lose rows from before the last checkpoint

        yield write


@contextmanager
def _wandb(run: Run, done: int) -> Iterator[Logger]:
    import wandb

    folder = run.folder.resolve()
    # A run that the first release began has no id, and is known to W&B by its path.
    run_id = run.record().get("run_id") or hashlib.sha256(bytes(folder)).hexdigest()[:16]
    try:
        remote = wandb.init(
            project=os.environ.get("WANDB_PROJECT", "firstwords"),
            name=folder.name,
            id=run_id,
            resume="allow",
            reinit="create_new",  # or a run that the caller has open would be used, and ended
            dir=folder,
            config=yaml.safe_load(run.recipe.read_bytes()),
        )
    except wandb.Error as error:
        raise InputError(
            f"Weights & Biases did not start: {str(error).rstrip('.')}. Run `wandb login`, set "
            "WANDB_MODE=offline, or take wandb out of train.mirrors."
        ) from None
    # As a context manager, it would print a traceback for Ctrl-C and for each error of ours.
    exit_code = 1
    try:
        yield lambda step, numbers: remote.log(dict(numbers), step=step)
        exit_code = 0
    finally:
        remote.finish(exit_code=exit_code)


_OPENERS = {"tensorboard": _tensorboard, "wandb": _wandb}
