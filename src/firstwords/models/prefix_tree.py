"""Packs causal sequences as prefix trees (tries), so that a common prefix is computed once."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from .backbone import Backbone
from .examples import Examples
from .rows import Rows

# Wider rows share more, and spend more on attention.
ROW_TOKENS, SHORT_ROW_TOKENS = 96, 32
TokenIds = tuple[int, ...]


class Forest(NamedTuple):
    """A batch of prefix trees.

    Attributes:
        rows: The trees' nodes, one token each, packed into rows.
        paths: For each sequence, the indices of its tokens among those nodes.
    """

    rows: Rows
    paths: list[list[int]]


def prefix_tree_batches(
    sequences: Sequence[TokenIds], max_tokens: int, device: torch.device
) -> Iterator[Forest]:
    """Pack the sequences, in order, into batches of about `max_tokens` tokens or fewer.

    Only neighbours share a prefix, so sort the sequences first.
    """
    done = 0
    while done < len(sequences):
        forest = _grow(sequences, done, max(ROW_TOKENS, len(sequences[done])), max_tokens, device)
        done += len(forest.paths)
        yield forest


def shared_at_targets(backbone: Backbone, examples: Examples) -> Tensor:
    """Compute `backbone.at_targets(examples)` for causal examples, sharing common prefixes.

    The tokens after a sequence's last target are left out, since no target depends on them.
    """
    scored, ends = np.flatnonzero(examples.weights), np.cumsum(examples.lengths)
    if not len(scored) or examples.lengths.min() > SHORT_ROW_TOKENS:
        return backbone.at_targets(examples)
    sequence_ids, starts = np.searchsorted(ends, scored, "right"), ends - examples.lengths
    needed = np.zeros(len(ends), np.int64)
    needed[sequence_ids] = scored - starts[sequence_ids] + 1
    ids, spans = examples.inputs.tolist(), zip(starts.tolist(), needed.tolist(), strict=True)
    listed = sorted((tuple(ids[start : start + n]), start) for start, n in spans if n)
    width = max(SHORT_ROW_TOKENS, int(needed.max()))
    rows, paths = _grow([sequence for sequence, _ in listed], 0, width, 2**62, backbone.device)
    nodes = [0] * len(ids)
    for (_, start), path in zip(listed, paths, strict=True):
        nodes[start : start + len(path)] = path
    target_nodes = torch.from_numpy(np.array(nodes)[scored]).to(backbone.device)  # [N]
    return backbone(rows).index_select(0, target_nodes)


def _grow(
    sequences: Sequence[TokenIds], first: int, width: int, max_tokens: int, device: torch.device
) -> Forest:
    """Pack sequences from index `first` on into rows of `width`, until one no longer fits."""
    ids: list[int] = []
    positions: list[int] = []
    row_starts, paths = [0], []
    previous: TokenIds = ()
    path: list[int] = []
    for index in range(first, len(sequences)):
        sequence = sequences[index]
        shared = _shared_length(previous, sequence)
        if len(ids) - row_starts[-1] + len(sequence) - shared > width:
            if len(sequence) > width or (len(row_starts) + 1) * width > max_tokens:
                break
            # A token attends only within its row, so a new row repeats the prefix.
            row_starts.append(len(ids))
            shared = 0
        path = [*path[:shared], *range(len(ids), len(ids) + len(sequence) - shared)]
        ids += sequence[shared:]
        positions += range(shared, len(sequence))
        paths.append(path)
        previous = sequence
    indices, allowed = _tree_layout(row_starts, len(ids), paths)
    tensor = partial(torch.as_tensor, device=device)
    rows = Rows(tensor(ids), tensor(positions), tensor(indices), tensor(allowed), branching=True)
    return Forest(rows, paths)


def _shared_length(first: TokenIds, second: TokenIds) -> int:
    """Return the length of the common prefix of two sequences."""
    differences = (i for i, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differences, min(len(first), len(second)))


def _tree_layout(row_starts: list[int], nodes: int, paths: list[list[int]]) -> tuple[Any, Any]:
    """Return the nodes' [N] flat indices, and a [B, T, T] mask that shows each its ancestors."""
    sizes = np.diff([*row_starts, nodes])
    width = int(sizes.max())
    columns = np.arange(nodes) - np.repeat(row_starts, sizes)  # [N]
    indices = np.repeat(np.arange(len(sizes)) * width, sizes) + columns
    # Nodes lie in depth-first order, so a node's descendants come right after it.
    last_descendants = np.tile(np.arange(width), len(sizes))  # [B * T]
    path_ends = np.repeat([path[-1] for path in paths], [len(path) for path in paths])
    np.maximum.at(last_descendants, indices[np.concatenate(paths)], columns[path_ends])
    queries, keys = np.arange(width)[:, None], np.arange(width)
    return indices, (keys <= queries) & (queries <= last_descendants.reshape(-1, 1, width))
