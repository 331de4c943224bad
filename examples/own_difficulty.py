"""A curriculum from short inputs to long ones: `curriculum.order=own_difficulty:ShortestFirst`."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from firstwords.extend import EasiestFirst, Inputs


@dataclass(frozen=True, kw_only=True)
class ShortestFirst(EasiestFirst):
    def difficulty(self, inputs: Inputs) -> NDArray[np.int32]:
        return inputs.text_lengths
