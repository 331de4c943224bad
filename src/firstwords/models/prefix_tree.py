"""Rows for causal sequences in which each shared beginning stands only once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .backbone import Backbone
from .examples import Examples
from .rows import Rows

# Wider rows share more, and spend more on attention.
ROW_TOKENS, SHORT_ROW_TOKENS = 96, 32


class Forest(NamedTuple):
    """`paths` holds, for each of its sequences, the numbers of its tokens among the rows'."""

    rows: Rows
    paths: list[list[int]]


def forests(
    sequences: Sequence[tuple[int, ...]], max_tokens: int, device: torch.device
) -> Iterator[Forest]:
    """Cover the sequences in their order. Only neighbours share, so sort them first."""
    done = 0
    while done < len(sequences):
        forest = _grow(sequences, done, max(ROW_TOKENS, len(sequences[done])), max_tokens, device)
        done += len(forest.paths)
        yield forest


def shared_at_targets(backbone: Backbone, examples: Examples) -> Tensor:
    """Equals `backbone.at_targets` for causal examples. Nothing after a last target is read."""
    scored, ends = np.flatnonzero(examples.weights), np.cumsum(examples.lengths)
    if not len(scored) or examples.lengths.min() > SHORT_ROW_TOKENS:
        return backbone.at_targets(examples)
    owners, starts = np.searchsorted(ends, scored, "right"), ends - examples.lengths
    needed = np.zeros(len(ends), np.int64)
    needed[owners] = scored - starts[owners] + 1
    ids, spans = examples.inputs.tolist(), zip(starts.tolist(), needed.tolist(), strict=True)
    listed = sorted((tuple(ids[start : start + n]), start) for start, n in spans if n)
    width = max(SHORT_ROW_TOKENS, int(needed.max()))
    rows, paths = _grow([sequence for sequence, _ in listed], 0, width, 2**62, backbone.device)
    nodes = [0] * len(ids)
    for (_, start), path in zip(listed, paths, strict=True):
        nodes[start : start + len(path)] = path
    return backbone(rows).index_select(
        0, torch.from_numpy(np.array(nodes)[scored]).to(backbone.device)
    )


def _grow(
    sequences: Sequence[tuple[int, ...]],
    first: int,
    width: int,
    max_tokens: int,
    device: torch.device,
) -> Forest:
    ids: list[int] = []
    positions: list[int] = []
    row_starts, paths = [0], []
    previous: tuple[int, ...] = ()
    path: list[int] = []
    for index in range(first, len(sequences)):
        sequence = sequences[index]
        shared = _shared_length(previous, sequence)
        if len(ids) - row_starts[-1] + len(sequence) - shared > width:
            if len(sequence) > width or (len(row_starts) + 1) * width > max_tokens:
                break
            # A token attends only within its row, so a new row repeats the beginning.
            row_starts.append(len(ids))
            shared = 0
        path = [*path[:shared], *range(len(ids), len(ids) + len(sequence) - shared)]
        ids += sequence[shared:]
        positions += range(shared, len(sequence))
        paths.append(path)
        previous = sequence
    return Forest(_rows(ids, positions, row_starts, paths, device), paths)


def _shared_length(first: tuple[int, ...], second: tuple[int, ...]) -> int:
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _rows(
    ids: list[int],
    positions: list[int],
    row_starts: list[int],
    paths: list[list[int]],
    device: torch.device,
) -> Rows:
    sizes = np.diff([*row_starts, len(ids)])
    width = int(sizes.max())
    columns = np.arange(len(ids)) - np.repeat(row_starts, sizes)
    places = np.repeat(np.arange(len(sizes)) * width, sizes) + columns
    # Tokens lie in depth-first order, so those that follow from one come right after it.
    last_readers = np.tile(np.arange(width), len(sizes))
    path_ends = np.repeat([path[-1] for path in paths], [len(path) for path in paths])
    np.maximum.at(last_readers, places[np.concatenate(paths)], columns[path_ends])
    readers = np.arange(width)[:, None]
    allowed = (np.arange(width) <= readers) & (readers <= last_readers.reshape(-1, 1, width))
    tensors = (torch.as_tensor(part, device=device) for part in (ids, positions, places, allowed))
    return Rows(next(tensors), next(tensors), next(tensors), next(tensors), branching=True)
