"""CLIMB's pacing functions (Diehl Martinez et al., 2023)."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from firstwords.core.settings import PositiveProportion, Proportion

_PACING_FUNCTIONS: dict[str, Callable[[float], float]] = {
    "linear": lambda u: u,
    "quad": lambda u: u**2,
    "root": math.sqrt,
    "exp": lambda u: math.expm1(10 * u) / math.expm1(10),
    "log": lambda u: 1 + math.log(u + math.exp(-10)) / 10,
    "step": lambda u: u == 1,
}


@dataclass(frozen=True, kw_only=True)
class Paced:
    """A pacing function: the fraction of the inputs or vocabulary that is available over time.

    It rises from `first_share` to 1 along the curve `pacing`, between the fractions `start` and
    `end` of the budget.
    """

    pacing: Literal["linear", "quad", "root", "exp", "log", "step"] = "linear"
    first_share: PositiveProportion = 0.1
    start: Proportion = 0.0625
    end: Proportion = 0.875

    def __post_init__(self) -> None:
        if self.start >= self.end:
            raise ValueError(f"start is {self.start}; use less than end, which is {self.end}.")

    def share(self, progress: float) -> float:
        """Return the fraction that is available when `progress` of the training is done."""
        u = min(max((progress - self.start) / (self.end - self.start), 0), 1)
        closed = (1 - self.first_share) * (1 - _PACING_FUNCTIONS[self.pacing](u))
        return min(1 - closed, 1.0)
