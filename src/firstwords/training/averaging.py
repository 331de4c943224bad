"""An exponential moving average (EMA) of the weights."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import torch
from torch import Tensor


class WeightAverage:
    """An EMA of the weights. Without a `decay` it holds nothing, and its methods do nothing."""

    def __init__(self, weights: Sequence[Tensor], decay: float | None) -> None:
        self.decay = decay
        self._weights = list(weights) if decay else []
        self.values = [weight.detach().clone() for weight in self._weights]

    @torch.no_grad()
    def update(self, step: int) -> None:
        """Move the average. Its decay starts low, or a short run would keep its random start."""
        if self.decay:
            decay = min(self.decay, (1 + step) / (10 + step))
            torch._foreach_lerp_(self.values, self._weights, 1 - decay)

    def load(self, values: Sequence[Tensor]) -> None:
        for own, value in zip(self.values, values, strict=True):
            own.copy_(value)

    def swap(self) -> None:
        """Exchange the weights and their average."""
        for index, weight in enumerate(self._weights):
            weight.data, self.values[index] = self.values[index], weight.data

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Put the average in the place of the weights, for the length of a block."""
        self.swap()
        try:
            yield
        finally:
            self.swap()
