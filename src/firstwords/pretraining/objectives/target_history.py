"""How often each token of the corpus has been a target."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from firstwords.text.batches.inputs import Batch


class TargetHistory(nn.Module):
    """A module, so that checkpoints hold it. Only batches that are trained on change it."""

    def __init__(self) -> None:
        super().__init__()
        self._counts = np.zeros(0, dtype=np.uint16)
        self._lent: Batch | None = None

    def lend(self, batch: Batch) -> Batch:
        """The batch with its `times_targeted`, which the masking raises for the new targets."""
        needed = int(batch.places.max()) + 1
        if needed > len(self._counts):
            self._counts = np.pad(self._counts, (0, needed - len(self._counts)))
        counts = np.zeros_like(batch.ids)
        counts[batch.is_text] = self._counts[batch.places]
        self._lent = replace(batch, times_targeted=counts)
        return self._lent

    def take_back(self) -> None:
        if batch := self._lent:
            self._counts[batch.places] = batch.times_targeted[batch.is_text].clip(max=2**16 - 1)

    def get_extra_state(self) -> Tensor:
        return torch.from_numpy(self._counts)

    def set_extra_state(self, state: Tensor) -> None:
        self._counts = state.numpy().copy()
