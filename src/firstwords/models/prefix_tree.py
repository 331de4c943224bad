"""Rows for causal sequences in which each shared beginning stands only once."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch

from .rows import Rows

# Wider rows share more, and spend more on attention.
ROW_TOKENS = 96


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
        forest = _grow(sequences, done, max_tokens, device)
        done += len(forest.paths)
        yield forest


def _grow(
    sequences: Sequence[tuple[int, ...]], first: int, max_tokens: int, device: torch.device
) -> Forest:
    width = max(ROW_TOKENS, len(sequences[first]))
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
