"""What a backbone reads: real tokens end to end, and their places in packed rows.

Only attention uses the rows. Every other operation runs on the tokens, and never meets padding.
"""

from bisect import bisect_left, insort
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .examples import Examples

_PADDING = 0  # sequences are numbered from 1


@dataclass(frozen=True)
class Rows:
    """`ids`, `positions` and `places` are [N]. Positions count from 0 in each sequence.

    `places` index the flattened [B, T] rows, in which a sequence's tokens are adjacent.
    `allowed[b, i, j]` says whether place i may attend to place j; none is left without any.
    A decoder's rows have the encoder's as their `source`, with permissions of the same form.
    In `branching` rows, sequences share their first tokens, and so are not adjacent.
    """

    ids: Tensor
    positions: Tensor
    places: Tensor
    allowed: Tensor
    source: "Rows | None" = None
    allowed_in_source: Tensor | None = None
    branching: bool = False


def pack(examples: Examples, device: torch.device) -> Rows:
    """Rows are as long as the longest sequence, and shorter ones share them."""
    first = examples if examples.source is None else examples.source
    width = int(first.lengths.max())
    starts = np.array(_fill_rows(first.lengths.tolist(), width))
    rows, owners = _lay_out(first, starts, width, device)
    if examples.source is None:
        return rows

    # Each target goes in the row that has its source.
    numbers = starts // width
    order = np.argsort(numbers, kind="stable")
    row_lengths = np.bincount(numbers, examples.lengths).astype(np.int64)
    width = int(row_lengths.max())
    starts[order] = np.cumsum(examples.lengths[order]) - examples.lengths[order]
    starts += numbers * width - (np.cumsum(row_lengths) - row_lengths)[numbers]
    targets, target_owners = _lay_out(examples, starts, width, device)
    reader = target_owners[:, :, None]
    allowed = (reader == owners[:, None, :]) | (reader == _PADDING)
    return replace(targets, source=rows, allowed_in_source=allowed)


def lay_out_densely(examples: Examples, width: int) -> tuple[NDArray[np.int64], list[NDArray[Any]]]:
    """Each token's place, and [B, T] ids, positions, owners and `causal`. Padding is zeros."""
    lengths = examples.lengths
    positions, places = _places(lengths, np.array(_fill_rows(lengths.tolist(), width)))
    owners, causal = (np.repeat(a, lengths) for a in (np.arange(len(lengths)) + 1, examples.causal))
    return places, [_grid(a, places, width) for a in (examples.inputs, positions, owners, causal)]


def segment_attention_mask(owners: Tensor, causal: Tensor | None) -> Tensor:
    """From [B, T] numbers of sequences, and whether those are causal, to `Rows.allowed`."""
    allowed = owners[:, :, None] == owners[:, None, :]
    if causal is None:
        return allowed
    ahead = torch.ones(allowed.shape[1:], dtype=torch.bool, device=owners.device).triu(1)
    return allowed & ~(causal[:, :, None] & ahead)


def _lay_out(
    examples: Examples, starts: NDArray[np.int64], width: int, device: torch.device
) -> tuple[Rows, Tensor]:
    """The rows, and the number of the sequence at each of their places."""
    lengths = examples.lengths
    positions, places = _places(lengths, starts)

    def spread(per_sequence: NDArray[np.generic]) -> Tensor:
        return torch.from_numpy(_grid(np.repeat(per_sequence, lengths), places, width)).to(device)

    owners = spread(np.arange(len(lengths)) + 1)
    allowed = segment_attention_mask(
        owners, spread(examples.causal) if examples.causal.any() else None
    )
    ids, *where = (torch.from_numpy(a).to(device) for a in (examples.inputs, positions, places))
    return Rows(ids, where[0], where[1], allowed), owners


def _places(
    lengths: NDArray[np.int64], starts: NDArray[np.int64]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Each token's position and place."""
    positions = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return positions, np.repeat(starts, lengths) + positions


def _grid(values: NDArray[Any], places: NDArray[np.int64], width: int) -> NDArray[Any]:
    grid = np.full((places.max() // width + 1, width), _PADDING, values.dtype)
    grid.ravel()[places] = values
    return grid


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
