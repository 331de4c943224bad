"""What the loop needs of the thing that it trains."""

from typing import Protocol

import numpy as np
import torch
from torch import nn

from ..data.inputs import Batch
from ..models.examples import Examples


class Trainable(Protocol):
    """A module whose forward pass takes some of a step's examples and returns their loss."""

    def examples(self, batch: Batch, rng: np.random.Generator, progress: float) -> Examples: ...

    def held_out_loss(self, examples: Examples) -> torch.Tensor: ...

    def after_step(self, progress: float) -> None: ...

    def to(self, device: torch.device) -> nn.Module: ...
