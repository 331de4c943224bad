"""The counts and losses of the steps so far."""

import math
from dataclasses import dataclass
from typing import Any

import torch

from firstwords.core.errors import FirstwordsError

from .step import StepReport


class Diverged(FirstwordsError):
    """The loss or its gradient is no longer a number."""


@dataclass
class TrainingState:
    """How far training has come. With the weights and the optimizer, this is all its state."""

    steps: int = 0
    words_seen: int = 0
    tokens_seen: int = 0
    train_seconds: float = 0.0
    held_out_loss: float | None = None
    # Since the last row of the log.
    loss_sum: float = 0.0
    targets: int = 0
    # The log's size, to which a resume cuts it back.
    log_bytes: int = 0

    def totals(self) -> dict[str, Any]:
        names = ("steps", "words_seen", "tokens_seen", "train_seconds", "held_out_loss")
        return {name: getattr(self, name) for name in names}


class PendingMetrics(list[StepReport]):
    """The reports of the latest steps, which a GPU may still be working on."""

    def read_into(self, tally: TrainingState) -> float:
        """Wait for the steps, add up their losses, and return the last one's gradient norm."""
        numbers = torch.stack([report.loss_and_norm for report in self]).tolist()
        first = tally.steps - len(self) + 1
        for step, (report, (loss, norm)) in enumerate(zip(self, numbers, strict=True), first):
            if not math.isfinite(loss + norm):
                raise Diverged(f"The loss or its gradient stopped being finite at step {step:,}")
            tally.loss_sum += loss * report.targets
            tally.targets += report.targets
        self.clear()
        return numbers[-1][1]
