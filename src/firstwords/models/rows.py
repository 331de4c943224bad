"""What a backbone reads: real tokens end to end, and their places in packed rows.

Only attention uses the rows. Every other operation runs on the tokens, and never meets padding.
"""

from bisect import bisect_left, insort
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .examples import Examples


@dataclass(frozen=True)
class Rows:
    """`ids`, `positions` and `places` are [N]. Positions count from 0 in each sequence.

    `places` index the flattened [B, T] rows, in which a sequence's tokens are adjacent.
    `allowed[b, i, j]` says whether place i may attend to place j; none is left without any.
    """

    ids: Tensor
    positions: Tensor
    places: Tensor
    allowed: Tensor


def pack(examples: Examples, device: torch.device) -> Rows:
    """Rows are as long as the longest sequence, and shorter ones share them."""
    lengths = examples.lengths
    width = int(lengths.max())
    starts = _fill_rows(lengths.tolist(), width)
    positions = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    places = np.repeat(starts, lengths) + positions

    def spread(per_sequence: NDArray[np.generic], padding: int) -> Tensor:
        laid_out = np.full((max(starts) // width + 1, width), padding, per_sequence.dtype)
        laid_out.ravel()[places] = np.repeat(per_sequence, lengths)
        return torch.from_numpy(laid_out).to(device)

    owners = spread(np.arange(len(lengths)), -1)
    allowed = owners[:, :, None] == owners[:, None, :]
    if examples.causal.any():
        ahead = torch.ones(width, width, dtype=torch.bool, device=device).triu(1)
        allowed &= ~(spread(examples.causal, False)[:, :, None] & ahead)
    ids, *where = (torch.from_numpy(a).to(device) for a in (examples.inputs, positions, places))
    return Rows(ids, where[0], where[1], allowed)


def _fill_rows(lengths: list[int], width: int) -> list[int]:
    """Best fit, longest first. Returns each sequence's first place."""
    starts = [0] * len(lengths)
    gaps: list[tuple[int, int]] = []  # (room, first free place), sorted
    count = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        length = lengths[index]
        fitting = bisect_left(gaps, (length, 0))
        if fitting < len(gaps):
            room, place = gaps.pop(fitting)
        else:
            room, place = width, count * width
            count += 1
        starts[index] = place
        if room > length:
            insort(gaps, (room - length, place + length))
    return starts
