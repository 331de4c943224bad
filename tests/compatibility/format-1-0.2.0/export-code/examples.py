"""A model's inputs and prediction targets as NumPy arrays, before they are packed into rows."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray


class Negatives(NamedTuple):
    """The negatives of a sampled softmax.

    Attributes:
        ids: The sampled token ids.
        log_chances: Each token's log inclusion probability in the sample, [V].
    """

    ids: NDArray[np.int64]
    log_chances: NDArray[np.float64]


@dataclass(frozen=True, kw_only=True)
class Examples:
    """A batch of sequences, concatenated without padding into N tokens.

    Attributes:
        lengths: The number of tokens in each sequence.
        inputs: The input token ids, [N]. In an encoder-decoder model they are the decoder's.
        targets: The token id that the output at each position predicts, [N].
        weights: Each target's weight in the loss, [N], or 0 where there is no target. In training
            they are normalised over the whole step, so the losses of its micro-batches and
            processes simply add up.
        causal: For each sequence, whether its tokens attend only to the left.
        source: The encoder's inputs, for an encoder-decoder model.
        targets_per_input: The mean number of targets per sequence over the whole step, for
            losses that are summed over each sequence.
        rivals: The sampled-softmax negatives, or None for the full softmax.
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
        """Return bidirectional sequences of these `lengths` and `inputs`, with no targets."""
        weights, causal = np.zeros(len(inputs), np.float32), np.zeros(len(lengths), bool)
        return cls(lengths=lengths, inputs=inputs, targets=inputs, weights=weights, causal=causal)

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def target_count(self) -> int:
        """The number of tokens that have a target."""
        return int(np.count_nonzero(self.weights))

    @property
    def sizes(self) -> NDArray[np.int64]:
        """The number of tokens that the model reads for each sequence, its source included."""
        return self.lengths if self.source is None else self.lengths + self.source.lengths

    def select(self, chosen: NDArray[np.int64]) -> "Examples":
        """Return the sequences with the indices `chosen`, in that order."""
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
        """Split into micro-batches of about `max_tokens` or fewer, grouped by length."""
        return [self.select(part) for part in bucket_by_length(self.sizes, max_tokens)]


def bucket_by_length(sizes: NDArray[np.int64], max_tokens: int) -> list[NDArray[np.int64]]:
    """Group indices by size into batches with similar totals, of about `max_tokens` or fewer."""
    if not len(sizes):
        return []
    order = np.argsort(sizes, kind="stable")
    ends = np.cumsum(sizes[order])
    parts = -(-ends[-1] // max_tokens)
    cuts = np.searchsorted(ends, np.arange(1, parts) * ends[-1] / parts, side="right")
    return [part for part in np.split(order, cuts) if len(part)]
