"""Reading a run's recipe and log for its report. Either may be damaged."""

import math
from codecs import BOM_UTF8
from typing import Any

import numpy as np
import yaml
from pydantic import BaseModel, TypeAdapter, ValidationError

from firstwords.core.errors import InputError
from firstwords.core.runs import Run
from firstwords.core.settings import flatten

from .figures import Curve

MAX_POINTS = 150
# Each key of the log that can be an x axis, with its label and its unit.
AXES = {"words_seen": ("words seen", 1), "train_seconds": ("minutes of training", 60)}
TRAINING_LOSS, HELD_OUT_LOSS = "training loss", "held-out loss"
_Loader = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_Recipe = TypeAdapter(dict[str, Any])


class _LogRow(BaseModel):
    """What the curves need from a line of `metrics.jsonl`. A loss that diverged may be NaN."""

    words_seen: float
    train_seconds: float
    loss: float | None = None
    held_out_loss: float | None = None
    scores: dict[str, float | None] = {}


def recipe_values(run: Run) -> dict[str, Any]:
    """Return the stored recipe by dotted keys, without importing any code that it names."""
    try:
        return flatten(_Recipe.validate_python(yaml.load(run.recipe.read_bytes(), _Loader)))
    except (OSError, yaml.YAMLError, ValueError, RecursionError):
        raise InputError(f"{run.recipe} is damaged.") from None


def held_out_losses(run: Run) -> list[tuple[float, float]]:
    """Return the words seen and the held-out loss at each check."""
    words, losses = read_curves(run, []).get(HELD_OUT_LOSS, {}).get("words_seen", ((), ()))
    return list(zip(words, losses, strict=True))


def read_curves(run: Run, problems: list[str]) -> dict[str, dict[str, Curve]]:
    """Read a run's log as curves, by measure and then by x axis, averaged down to `MAX_POINTS`."""
    points: dict[str, list[tuple[float, ...]]] = {}
    content = run.metrics.read_bytes() if run.metrics.is_file() else b""
    for line in filter(bytes.strip, content.removeprefix(BOM_UTF8).splitlines()):
        try:
            row = _LogRow.model_validate_json(line)
        except ValidationError:
            problems.append(f"{run.metrics} has damaged lines, which the curves leave out.")
            continue
        measures = {TRAINING_LOSS: row.loss, HELD_OUT_LOSS: row.held_out_loss}
        measures |= {f"score on {name}": score for name, score in row.scores.items()}
        xs = [getattr(row, axis) / unit for axis, (_, unit) in AXES.items()]
        for name, value in measures.items():
            if value is not None and all(map(math.isfinite, (value, *xs))):
                points.setdefault(name, []).append((value, *xs))
    log = {}
    for name, listed in points.items():
        bins = np.array_split(np.array(listed), min(len(listed), MAX_POINTS))
        values, *coordinates = np.array([each.mean(0) for each in bins]).T.tolist()
        log[name] = {axis: (xs, values) for axis, xs in zip(AXES, coordinates, strict=True)}
    return log
