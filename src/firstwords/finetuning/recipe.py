"""Everything that decides what a fine-tuning run learns, apart from its data."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from firstwords.core.settings import Positive
from firstwords.training.settings import TrainSettings

from .tasks.registry import TASKS
from .tasks.task import Task


@dataclass(frozen=True, kw_only=True)
class AdaptSettings:
    """Task-adaptive pre-training. What is not set is as in `train --init`."""

    epochs: Positive | None = None
    policy: str | None = None
    lr: Positive | None = None


@dataclass(frozen=True, kw_only=True)
class FinetuneRecipe:
    """`held_out` is the share of the training file that stands in for a missing dev file.

    SRL's scorers are many and start at zero, so they learn `decoder_lr_factor` times as fast.
    """

    model: str
    seed: Annotated[int, Field(ge=0)] = 0
    held_out: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    decoder_lr_factor: Positive = 5.0
    task: Annotated[Task[Any], TASKS]
    adapt: AdaptSettings = field(default_factory=AdaptSettings)
    train: TrainSettings

    def __post_init__(self) -> None:
        for name in ("words", "minutes", "earlier_plans", "batch_tokens", "milestones", "track"):
            if getattr(self.train, name):
                raise ValueError(f"train.{name} is for pre-training. Leave it out.")
        if not self.train.has_length:
            raise ValueError("train.epochs, train.steps: set one of these.")
        if type(self.task) not in TASKS.built_in.values():
            raise ValueError(f"task.kind must be one of {', '.join(TASKS.built_in)}.")
