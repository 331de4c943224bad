"""What the loop needs of the thing that it trains, in pre-training and in fine-tuning."""

from collections.abc import Sized
from typing import Any, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn


class StepBatch(Protocol):
    """A step's data, as the plan gives them."""

    @property
    def words(self) -> int: ...

    @property
    def ids(self) -> Sized: ...


class Sampler(Protocol):
    steps: int

    def batch(self, step: int) -> StepBatch: ...

    def sample(self) -> StepBatch:
        """A few inputs, on which to try the weights."""


class StepExamples(Protocol):
    """A step's examples. The losses of their parts add up to the step's."""

    def __len__(self) -> int: ...

    @property
    def target_count(self) -> int: ...

    @property
    def sizes(self) -> NDArray[np.int64]: ...

    def select(self, chosen: NDArray[np.int64]) -> Self: ...

    def split(self, max_tokens: int) -> list[Self]: ...


class Trainable(Protocol):
    """A module whose forward pass takes some of a step's examples and returns their loss."""

    def examples(
        self, batch: Any, rng: np.random.Generator, progress: float, /
    ) -> StepExamples: ...

    def held_out_loss(self, examples: Any, /) -> torch.Tensor: ...

    def after_step(self, progress: float) -> None: ...

    def to(self, device: torch.device) -> nn.Module: ...


class CompiledLoss(Protocol):
    """A trainable's forward pass, for examples that are packed into tensors of fixed shapes."""

    def pack(self, examples: Any, /) -> Any: ...

    def clear_gradients(self) -> None: ...

    def __call__(self, packed: Any, /) -> torch.Tensor: ...
