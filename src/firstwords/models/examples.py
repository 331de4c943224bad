"""What a model is asked: inputs, and the tokens to predict from them."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True, kw_only=True)
class Examples:
    """Sequences end to end. `lengths` and `causal` have an entry per sequence, the rest per token.

    The output at a position predicts `targets` there, wherever `weights` is not zero. In
    training, a weight is that target's share of the whole step's loss. The losses of the
    parts of a step therefore just add up, however it is cut into micro-batches or processes.
    """

    lengths: NDArray[np.int64]
    inputs: NDArray[np.int64]
    targets: NDArray[np.int64]
    weights: NDArray[np.float32]
    causal: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def target_count(self) -> int:
        return int(np.count_nonzero(self.weights))

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The tokens that the model reads for each sequence."""
        return self.lengths

    def select(self, chosen: NDArray[np.int64]) -> "Examples":
        lengths = self.lengths[chosen]
        shifts = np.cumsum(self.lengths)[chosen] - np.cumsum(lengths)
        tokens = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
        return Examples(
            lengths=lengths,
            inputs=self.inputs[tokens],
            targets=self.targets[tokens],
            weights=self.weights[tokens],
            causal=self.causal[chosen],
        )

    def split(self, max_tokens: int) -> list["Examples"]:
        """Parts of about equal size, each with sequences of like length, so that they pack well."""
        order = np.argsort(self.sizes, kind="stable")
        ends = np.cumsum(self.sizes[order])
        if not len(order):
            return []
        parts = -(-ends[-1] // max_tokens)
        cuts = np.searchsorted(ends, np.arange(1, parts) * ends[-1] / parts, side="right")
        return [self.select(part) for part in np.split(order, cuts) if len(part)]
