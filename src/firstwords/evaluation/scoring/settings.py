"""The settings that determine how a text is scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from firstwords.core.errors import InputError, suggestion

from .methods import METHODS

REDUCTIONS = ("sum", "mean", "slor")


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """How to score text. `firstwords.score` describes the fields.

    `method` defaults to the model's own, and `reduction` to the one that is usual for the method.
    """

    method: str | None = None
    reduction: str | None = None
    temperature: float = 1.0
    word_boundary: bool = False
    start_token: bool = True

    def __post_init__(self) -> None:
        if self.reduction not in (None, *REDUCTIONS):
            advice = suggestion(str(self.reduction), REDUCTIONS)
            raise InputError(f"--reduction is {self.reduction}. {advice}")
        if not 0 < self.temperature < math.inf:
            raise InputError(f"--temperature is {self.temperature}; use a number above 0.")

    def for_model(self, trained_for: Sequence[str]) -> "Scoring":
        """Return these settings with the method filled in, if the model can use them."""
        supported = [*trained_for, *(["pll-word-l2r"] if "pll" in trained_for else [])]
        method = (self.method or supported[0]).lower()
        if method not in METHODS:
            raise InputError(f"--method is {self.method}. {suggestion(method, supported)}")
        if method not in supported:
            raise InputError(
                f"This model was not trained for {method} scoring. Use {' or '.join(supported)}."
            )
        if method != "causal" and (self.word_boundary or not self.start_token):
            flag = "--word-boundary" if self.word_boundary else "--no-start-token"
            raise InputError(f"{flag} is for causal scoring, and this is {method}. Leave it out.")
        if self.reduction == "slor" and not METHODS[method].by_token:
            raise InputError(f"{method} scoring gives no SLOR. Use --method pll.")
        return replace(self, method=method)
