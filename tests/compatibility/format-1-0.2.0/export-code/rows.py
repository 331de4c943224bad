"""Sequence packing: several sequences share a row, and an attention mask keeps them apart.

Only attention uses the rows. Every other operation runs on the N real tokens, without padding.
"""

from bisect import bisect_left, insort
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .examples import Examples

_PADDING = 0  # the segment id of padding; those of sequences start at 1
Ints = NDArray[np.int64]


# It stores a pair of [B, H, T, *] tensors, and returns them with those of the earlier tokens.
Cache = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class Trace:
    """Collects each layer's [N, D] input and, unless they are None, its attention weights."""

    states: list[Tensor] = field(default_factory=list)
    attentions: list[Tensor] | None = None


@dataclass(frozen=True)
class Rows:
    """A backbone's input: N tokens, and their layout in B packed rows of length T.

    Attributes:
        ids: The token ids, [N].
        positions: Each token's position in its own sequence, counted from 0: [N].
        places: Each token's flat index into the [B, T] rows: [N].
        allowed: The boolean attention mask, [B, T, T]. `allowed[b, i, j]` says whether query i
            may attend to key j. Every query, even padding, is allowed at least one key.
        source: The encoder's rows, if these are a decoder's.
        allowed_in_source: The cross-attention mask, [B, T, source T].
        branching: Whether the rows are prefix trees, in which sequences share their first
            tokens. Otherwise the tokens of a sequence are adjacent.
        embeddings: [N, D] vectors to use in place of the ids' own. Only exports give these.
        trace: Where to record the layers' states and attention weights.
        cache: A key-value cache, which every pass must call in the same order. `allowed` then has
            a key for each cached token too, before the T new ones. A call without any token only
            reads what the next call will add to.
        types: Which text of a pair each token is in, [N], for a model that takes that.
    """

    ids: Tensor
    positions: Tensor
    places: Tensor
    allowed: Tensor
    source: "Rows | None" = None
    allowed_in_source: Tensor | None = None
    branching: bool = False
    embeddings: Tensor | None = None
    trace: Trace | None = None
    cache: Cache | None = None
    types: Tensor | None = None


def pack(examples: Examples, device: torch.device) -> Rows:
    """Pack the sequences into rows as long as the longest of them."""
    first = examples if examples.source is None else examples.source
    width = int(first.lengths.max())
    starts = np.array(_fill_rows(first.lengths.tolist(), width))
    rows, segment_ids = _lay_out(first, starts, width, device)
    if examples.source is None:
        return rows

    # Each decoder sequence goes in the row that has its source.
    row_ids = starts // width
    order = np.argsort(row_ids, kind="stable")
    row_lengths = np.bincount(row_ids, examples.lengths).astype(np.int64)
    width = int(row_lengths.max())
    starts[order] = np.cumsum(examples.lengths[order]) - examples.lengths[order]
    starts += row_ids * width - (np.cumsum(row_lengths) - row_lengths)[row_ids]
    targets, target_segment_ids = _lay_out(examples, starts, width, device)
    queries = target_segment_ids[:, :, None]  # [B, T, 1]
    allowed = (queries == segment_ids[:, None, :]) | (queries == _PADDING)
    return replace(targets, source=rows, allowed_in_source=allowed)


def pack_fixed_width(examples: Examples, width: int) -> tuple[Ints, list[NDArray[Any]]]:
    """Pack the sequences into zero-padded rows of a fixed `width`, for compiled models.

    Returns:
        The tokens' [N] flat indices, and the [B, T] ids, positions, segment ids and causal flags.
    """
    lengths = examples.lengths
    positions, indices = _token_indices(lengths, np.array(_fill_rows(lengths.tolist(), width)))
    segment_ids = np.repeat(np.arange(len(lengths)) + 1, lengths)
    per_token = (examples.inputs, positions, segment_ids, np.repeat(examples.causal, lengths))
    return indices, [_grid(values, indices, width) for values in per_token]


def segment_attention_mask(segment_ids: Tensor, causal: Tensor | None) -> Tensor:
    """Build the [B, T, T] attention mask from [B, T] segment ids and [B, T] causal flags."""
    allowed = segment_ids[:, :, None] == segment_ids[:, None, :]
    if causal is None:
        return allowed
    future = torch.ones(allowed.shape[1:], dtype=torch.bool, device=segment_ids.device).triu(1)
    return allowed & ~(causal[:, :, None] & future)


def _lay_out(
    examples: Examples, starts: Ints, width: int, device: torch.device
) -> tuple[Rows, Tensor]:
    """Place each sequence at its flat index in `starts`. Return the rows and their segment ids."""
    lengths = examples.lengths
    positions, indices = _token_indices(lengths, starts)
    tensor = partial(torch.as_tensor, device=device)

    def spread(per_sequence: NDArray[np.generic]) -> Tensor:
        return tensor(_grid(np.repeat(per_sequence, lengths), indices, width))  # [B, T]

    segment_ids = spread(np.arange(len(lengths)) + 1)
    causal = spread(examples.causal) if examples.causal.any() else None
    allowed = segment_attention_mask(segment_ids, causal)
    return Rows(tensor(examples.inputs), tensor(positions), tensor(indices), allowed), segment_ids


def _token_indices(lengths: Ints, starts: Ints) -> tuple[Ints, Ints]:
    """Return each token's position in its sequence, and its flat index into the rows."""
    positions = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return positions, np.repeat(starts, lengths) + positions


def _grid(values: NDArray[Any], indices: Ints, width: int) -> NDArray[Any]:
    """Scatter [N] values to their flat indices in a zero-padded [B, T] array."""
    grid = np.full((indices.max() // width + 1, width), _PADDING, values.dtype)
    grid.ravel()[indices] = values
    return grid


def _fill_rows(lengths: list[int], width: int) -> list[int]:
    """Pack by best-fit decreasing. Return the flat index at which each sequence starts."""
    starts = [0] * len(lengths)
    gaps: list[tuple[int, int]] = []  # (room, first free index), sorted
    row_count = 0
    for index in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        length = lengths[index]
        fitting = bisect_left(gaps, (length, 0))
        if fitting < len(gaps):
            room, start = gaps.pop(fitting)
        else:
            room, start = width, row_count * width
            row_count += 1
        starts[index] = start
        if room > length:
            insort(gaps, (room - length, start + length))
    return starts
