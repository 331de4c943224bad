"""What a model's prediction says besides one token's probability: entropy, rank and top tokens."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from firstwords.core.errors import InputError, suggestion

NAMES = ("entropy", "rank")
MAX_TOP = 100
# A block of this many log-probabilities stays in a CPU's cache between the passes over it.
BLOCK_VALUES = 2**18


class Prediction(NamedTuple):
    """The measures at one token. Entropy is in nats."""

    entropy: float
    rank: int
    top_ids: list[int]
    top_logprobs: list[float]


@dataclass(frozen=True)
class Measures:
    """The measures that are asked for: those in `names`, and the `top` most probable tokens."""

    names: tuple[str, ...] = ()
    top: int = 0

    def __post_init__(self) -> None:
        for name in self.names:
            if name not in NAMES:
                raise InputError(f"--measures has {name}. {suggestion(name, NAMES)}")
        if not 0 <= self.top <= MAX_TOP:
            raise InputError(f"--top is {self.top}; use a number from 1 to {MAX_TOP}.")

    @property
    def width(self) -> int:
        """How many numbers a token has. It is 0 if nothing is asked for."""
        return len(NAMES) + 2 * self.top if self.names or self.top else 0

    def compute(self, logprobs: Tensor, rows: Tensor, targets: Tensor) -> Tensor:
        """Return [targets, width] numbers, given [N, V] log-probabilities and each target's row."""
        numbers = logprobs.new_zeros(len(rows), self.width)
        size = max(BLOCK_VALUES // logprobs.shape[1], 1) if logprobs.is_cpu else len(logprobs)
        if "entropy" in self.names:
            sums = [block.exp().mul_(block).sum(-1) for block in logprobs.split(size)]
            numbers[:, 0] = -torch.cat(sums)[rows]
        if "rank" in self.names:
            blocks = zip(rows.split(size), logprobs[rows, targets].split(size), strict=True)
            ahead = [logprobs[at].gt_(own[:, None]).sum(-1) for at, own in blocks]
            numbers[:, 1] = torch.cat(ahead) + 1
        if self.top:
            values, ids = logprobs.topk(self.top)
            numbers[:, 2:] = torch.cat([ids.to(values.dtype), values], 1)[rows]
        return numbers

    def read(self, numbers: NDArray[np.float64]) -> Prediction:
        """Name one token's numbers."""
        entropy, rank, *top = numbers.tolist()
        return Prediction(entropy, int(rank), list(map(int, top[: self.top])), top[self.top :])
