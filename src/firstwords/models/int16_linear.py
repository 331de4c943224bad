"""A linear layer whose products run in 16-bit integers, for CPUs that have AVX2 but no bf16.

Such a CPU can do up to twice as many of those as of fp32. Each vector of a dot product is scaled
to the length `NORM` and rounded. By Cauchy and Schwarz, no sum can then overflow 32 bits. The
rounding error is 1e-4 to 4e-4 of the result, a tenth of bf16's.
"""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .kernels import Floats, kernel
from .simd import (
    TILE_COLUMNS,
    TILE_ROWS,
    full,
    length_marker,
    load,
    multiply_tile,
    store,
    store_pairs,
    store_rounded,
    total,
)

NORM = 32_000
# It keeps a vector of zeros from dividing by zero.
MIN_SQUARED_NORM = 1e-36
PANEL = length_marker(TILE_COLUMNS)
# Fewer rows do not repay rounding the weights.
MIN_ROWS = 64
Pairs = NDArray[np.int32]  # two int16 in each entry


def int16_linear(x: Tensor, weight: Tensor) -> Tensor | None:
    """Compute `F.linear(x, weight)` for training, or return None if the operands do not suit."""
    is_matrix = x.ndim == 2 and x.shape[1] == weight.shape[1] and len(x) >= MIN_ROWS
    is_training = torch.is_grad_enabled() and x.dtype == weight.dtype == torch.float32
    if not (is_matrix and is_training) or any(side % TILE_COLUMNS for side in weight.shape):
        return None
    return _Int16Linear.apply(x, weight)


class _Int16Linear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor) -> Tensor:
        ctx.save_for_backward(x, weight)
        rows, scales = _round_rows(_array(weight))
        out = x.new_empty(len(x), len(weight))
        _multiply(*_round_rows(_array(x)), False, _rows_as_panels(rows), scales, out.numpy())
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, weight, grad = map(_array, (*ctx.saved_tensors, gradient))
        grad_x, grad_weight = gradient.new_empty(x.shape), gradient.new_empty(weight.shape)
        _multiply(*_round_rows(grad), False, *_round_columns(weight), grad_x.numpy())
        _multiply(*_round_columns(grad), True, *_round_columns(x), grad_weight.numpy())
        return grad_x, grad_weight


def _array(tensor: Tensor) -> Floats:
    return tensor.contiguous().numpy(force=True)


@kernel
def _round_rows(matrix: Floats) -> tuple[Pairs, Floats]:
    """Return the [rows, columns / 2] pairs, padded to whole tiles, and the rows' scales."""
    count, width = matrix.shape
    rounded = np.empty((-(-count // TILE_ROWS) * TILE_ROWS, width), np.int16)
    rounded[count:] = 0
    scales = np.empty(count, np.float32)
    for i in range(count):
        squares = full(0, PANEL)
        for c in range(0, width, TILE_COLUMNS):
            squares = squares + load(matrix, i, c, PANEL) * load(matrix, i, c, PANEL)
        scales[i] = math.sqrt(total(squares) + MIN_SQUARED_NORM) / NORM
        factor = np.float32(1) / scales[i]
        for c in range(0, width, TILE_COLUMNS):
            store_rounded(rounded, i, c, factor * load(matrix, i, c, PANEL))
    return rounded.view(np.int32), scales


@kernel
def _round_columns(matrix: Floats) -> tuple[Pairs, Floats]:
    """Return panels of `TILE_COLUMNS` columns, one below the other, and the columns' scales.

    Each row of a panel pairs two rows of the matrix.
    """
    count, width = matrix.shape
    squares = np.full((1, width), MIN_SQUARED_NORM, np.float32)
    for i in range(count):
        for c in range(0, width, TILE_COLUMNS):
            values = load(matrix, i, c, PANEL)
            store(squares, 0, c, load(squares, 0, c, PANEL) + values * values)
    scales = np.sqrt(squares) / np.float32(NORM)
    factors, depth = np.float32(1) / scales, (count + 1) // 2
    panels = np.empty((width // TILE_COLUMNS * depth, TILE_COLUMNS), np.int32)
    for pair in range(depth):
        for panel in range(width // TILE_COLUMNS):
            i, c = 2 * pair, panel * TILE_COLUMNS
            factor = load(factors, 0, c, PANEL)
            high = factor * load(matrix, i + 1, c, PANEL) if i + 1 < count else full(0, PANEL)
            store_pairs(panels, panel * depth + pair, 0, factor * load(matrix, i, c, PANEL), high)
    return panels, scales[0]


@kernel
def _rows_as_panels(rows: Pairs) -> Pairs:
    """Turn a result of `_round_rows` into what `_round_columns` gives for the transpose."""
    depth = rows.shape[1]
    panels = np.empty((len(rows) // TILE_COLUMNS * depth, TILE_COLUMNS), np.int32)
    for panel in range(len(rows) // TILE_COLUMNS):
        for pair in range(depth):
            for c in range(TILE_COLUMNS):
                panels[panel * depth + pair, c] = rows[panel * TILE_COLUMNS + c, pair]
    return panels


@kernel
def _multiply(
    left: Pairs, left_scales: Floats, is_panels: bool, right: Pairs, scales: Floats, out: Floats
) -> None:
    """Write the dot products of the vectors of `left`, which are rows or panels, and of `right`."""
    count, width = out.shape
    depth, right_scales = len(right) // (width // TILE_COLUMNS), scales.reshape(1, width)
    for i in range(0, count, TILE_ROWS):
        for c in range(0, width, TILE_COLUMNS):
            first = c // TILE_COLUMNS * depth
            if is_panels:
                start = (i - i % TILE_COLUMNS) * depth + i % TILE_COLUMNS
                tile = multiply_tile(left, start, 1, TILE_COLUMNS, right, first, depth)
            else:
                tile = multiply_tile(left, i * depth, depth, 1, right, first, depth)
            for r in range(TILE_ROWS):
                if i + r < count:
                    store(
                        out,
                        i + r,
                        c,
                        left_scales[i + r] * load(right_scales, 0, c, PANEL) * tile[r],
                    )
