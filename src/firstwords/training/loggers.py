"""The external loggers that `train.mirrors` names: TensorBoard and Weights & Biases."""

import hashlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any

import yaml

from firstwords.core.errors import InputError
from firstwords.core.runs import Run
from firstwords.core.settings import flatten
from firstwords.core.torchrun import is_main_process

Logger = Callable[[int, Mapping[str, float]], None]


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

        yield write


@contextmanager
def _wandb(run: Run, done: int) -> Iterator[Logger]:
    import wandb

    folder, recipe = run.folder.resolve(), run.recipe.read_bytes()
    with wandb.init(
        project=os.environ.get("WANDB_PROJECT", "firstwords"),
        name=folder.name,
        id=hashlib.sha256(bytes(folder)).hexdigest()[:16],
        resume="allow",
        dir=folder,
        config=yaml.safe_load(recipe),
    ) as remote:
        yield lambda step, numbers: remote.log(dict(numbers), step=step)


_OPENERS = {"tensorboard": _tensorboard, "wandb": _wandb}
