"""A masking of your own: the later a token stands in its input, the likelier it is a target.

Train with: --recipe laptop-encoder --set objective.masking.kind=own_masking:Late
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firstwords.extend import Batch, Masking


@dataclass(frozen=True, kw_only=True)
class Late(Masking):
    """At a `tilt` of 1, the rate rises from nothing to twice the recipe's."""

    tilt: float = 0.5

    def select(self, batch: Batch, rate: float, rng: np.random.Generator) -> NDArray[np.int64]:
        numbers = np.arange(len(batch.ids))
        firsts = np.cumsum(batch.lengths) - batch.lengths
        along = (numbers - firsts[batch.owners] + 0.5) / batch.lengths[batch.owners]
        chances = rate * (1 + self.tilt * (2 * along - 1))
        return np.where(rng.random(len(numbers)) < chances, numbers, -1)
