"""What a model is asked: inputs, and the tokens to predict from them."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Negatives(NamedTuple):
    """A sample of the vocabulary, and the logarithm of every word's chance to be in it."""

    ids: NDArray[np.int64]
    log_chances: NDArray[np.float64]


@dataclass(frozen=True, kw_only=True)
class Examples:
    """Sequences end to end. `lengths` and `causal` have an entry per sequence, the rest per token.

    The output at a position predicts `targets` there, wherever `weights` is not zero. In
    training, a weight is that target's share of the whole step's loss. The losses of the
    parts of a step therefore just add up, however it is cut into micro-batches or processes.

    For an encoder-decoder model, `inputs` go to the decoder and `source` to the encoder.
    `targets_per_input` is the whole step's mean, for losses that are summed over each input.
    """

    lengths: NDArray[np.int64]
    inputs: NDArray[np.int64]
    targets: NDArray[np.int64]
    weights: NDArray[np.float32]
    causal: NDArray[np.bool_]
    source: "Examples | None" = None
    targets_per_input: float = 1.0
    rivals: Negatives | None = None

    @classmethod
    def unscored(cls, lengths: NDArray[np.int64], inputs: NDArray[np.int64]) -> "Examples":
        """What an encoder reads."""
        weights, causal = np.zeros(len(inputs), np.float32), np.zeros(len(lengths), bool)
        return cls(lengths=lengths, inputs=inputs, targets=inputs, weights=weights, causal=causal)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def target_count(self) -> int:
        return int(np.count_nonzero(self.weights))

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The tokens that the model reads for each sequence."""
        return self.lengths if self.source is None else self.lengths + self.source.lengths

    def select(self, chosen: NDArray[np.int64]) -> "Examples":
        lengths = self.lengths[chosen]
        shifts = np.cumsum(self.lengths)[chosen] - np.cumsum(lengths)
        tokens = np.arange(lengths.sum()) + np.repeat(shifts, lengths)
        return replace(
            self,
            lengths=lengths,
            inputs=self.inputs[tokens],
            targets=self.targets[tokens],
            weights=self.weights[tokens],
            causal=self.causal[chosen],
            source=None if self.source is None else self.source.select(chosen),
        )

    def split(self, max_tokens: int) -> list["Examples"]:
        """Parts of about equal size, each with sequences of like length, so that they pack well."""
        return [self.select(part) for part in bucket_by_length(self.sizes, max_tokens)]


def bucket_by_length(sizes: NDArray[np.int64], max_tokens: int) -> list[NDArray[np.int64]]:
    """The numbers of each part's members."""
    if not len(sizes):
        return []
    order = np.argsort(sizes, kind="stable")
    ends = np.cumsum(sizes[order])
    parts = -(-ends[-1] // max_tokens)
    cuts = np.searchsorted(ends, np.arange(1, parts) * ends[-1] / parts, side="right")
    return [part for part in np.split(order, cuts) if len(part)]
