"""The training state that checkpoints store, and the metrics that have not reached it yet."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from firstwords.core.errors import FirstwordsError


class Diverged(FirstwordsError):
    """The loss or its gradient is NaN or infinite."""


@dataclass
class TrainingState:
    """How far training has come. Checkpoints store these fields by name, so none may be renamed."""

    steps: int = 0
    words_seen: int = 0
    tokens_seen: int = 0
    train_seconds: float = 0.0
    held_out_loss: float | None = None
    # Since the last row of the log.
    loss_sum: float = 0.0
    targets: int = 0
    # The log's size, by which a resume notices lost rows.
    log_bytes: int = 0

    def totals(self) -> dict[str, Any]:
        """Return the `totals` entry of `run.json`."""
        names = ("steps", "words_seen", "tokens_seen", "train_seconds", "held_out_loss")
        return {name: getattr(self, name) for name in names}


@dataclass(frozen=True)
class StepMetrics:
    """A step's outcome. The loss and gradient norm stay on the device, as reading them blocks."""

    loss_and_norm: torch.Tensor  # [2]
    targets: int
    lr: float


class PendingMetrics(list[StepMetrics]):
    """The metrics of the latest steps, which a GPU may still be computing."""

    def read_into(self, state: TrainingState) -> float:
        """Wait for the steps, add up their losses, and return the last one's gradient norm."""
        numbers = torch.stack([metrics.loss_and_norm for metrics in self]).tolist()  # [steps, 2]
        first = state.steps - len(self) + 1
        for step, (metrics, (loss, norm)) in enumerate(zip(self, numbers, strict=True), first):
            if not math.isfinite(loss + norm):
                raise Diverged(f"The loss or its gradient stopped being finite at step {step:,}")
            state.loss_sum += loss * metrics.targets
            state.targets += metrics.targets
        self.clear()
        return numbers[-1][1]
