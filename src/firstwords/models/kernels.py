"""Compiled CPU kernels for what lies between Sprint's matrix products, forward and backward.

numba compiles each one on first use, for this CPU, and caches it on disk. They take contiguous
float32 arrays, write into arrays that the caller provides, and use one thread. `fused.py` wraps
them for autograd. Shapes: N tokens, D width, H heads, P pairs of a query and a key that it sees.
"""

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numba import njit
from numpy.typing import NDArray

from .simd import FAST_MATH, full, load, store, total

Floats = NDArray[np.float32]
Ints = NDArray[np.int64]
Marker = tuple[bool, ...]
f32 = np.float32
LAYER_NORM_EPSILON = 1e-5


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function on first use."""
    compiled = njit(nogil=True, fastmath=set(FAST_MATH), error_model="numpy")(function)
    with suppress(RuntimeError):  # no folder is writable
        compiled.enable_caching()
    return compiled


@kernel
def list_keys(
    allowed: NDArray[np.bool_],
    places: Ints,
    token_at: Ints,
    positions: Ints,
    window: int,
    starts: Ints,
    keys: Ints,
    previous: Ints,
) -> None:
    """Turn a [B * T, T] attention mask into each token's list of keys.

    Token i sees `keys[starts[i] : starts[i + 1]]`, all fewer than `window` positions away.
    `previous[i]` becomes the nearest of them on its left, or else i.
    `token_at` is the inverse of `places`.
    """
    length, count = allowed.shape[1], 0
    for i, place in enumerate(places):
        starts[i], previous[i] = count, i
        row_start = place - place % length
        for column in range(length):
            j = token_at[row_start + column]
            if allowed[place, column] and (j < 0 or abs(positions[i] - positions[j]) < window):
                keys[count] = j
                if row_start + column < place:
                    previous[i] = keys[count]
                count += 1
    starts[len(places)] = count


@kernel
def normalize_and_shift(
    x: Floats, mix: Floats, previous: Ints, row: Marker, normed: Floats, scales: Floats, out: Floats
) -> None:
    """Apply a layer norm to [N, D], and mix each token with its `previous` one, by [1, D] weights.

    `previous[i]` is at most i, and `row` is the `length_marker` of D. `normed` and the [N] inverse
    deviations are kept for the backward pass.
    """
    for i in range(len(x)):
        own = load(x, i, 0, row)
        own = own - total(own) / len(row)
        scales[i] = 1 / math.sqrt(total(own * own) / len(row) + LAYER_NORM_EPSILON)
        own = scales[i] * own
        store(normed, i, 0, own)
        store(out, i, 0, own + load(mix, 0, 0, row) * (load(normed, previous[i], 0, row) - own))


@kernel
def normalize_and_shift_backward(
    grad_out: Floats,
    grad_residual: Floats,
    mix: Floats,
    previous: Ints,
    row: Marker,
    normed: Floats,
    scales: Floats,
    grad_x: Floats,
    grad_mix: Floats,
) -> None:
    """Compute the gradients, and add the residual stream's. The last two must start as zeros."""
    # Backwards, so that a token has received the shares of all later ones when its turn comes.
    for i in range(len(normed) - 1, -1, -1):
        j, grad, own = previous[i], load(grad_out, i, 0, row), load(normed, i, 0, row)
        store(grad_mix, 0, 0, load(grad_mix, 0, 0, row) + grad * (load(normed, j, 0, row) - own))
        shifted = grad * load(mix, 0, 0, row)
        store(grad_x, j, 0, load(grad_x, j, 0, row) + shifted)
        grad = load(grad_x, i, 0, row) + grad - shifted
        grad = grad - total(grad) / len(row) - total(grad * own) / len(row) * own
        store(grad_x, i, 0, load(grad_residual, i, 0, row) + scales[i] * grad)


@kernel
def attend(
    projected: Floats,
    values: Floats,
    gates: Floats,
    starts: Ints,
    keys: Ints,
    positions: Ints,
    slopes: Floats,
    kept: Floats,
    head: Marker,
    probabilities: Floats,
    out: Floats,
) -> None:
    """Compute gated attention with an ALiBi bias, over each token's own list of keys.

    Args:
        projected: [N, at least 2 * D], each token's query and then its key.
        values: [N, D].
        gates: [N, H], the factor on each head's output.
        starts: With `keys`, the result of `list_keys`.
        keys: [P].
        positions: [N], each token's position in its sequence.
        slopes: [H], ALiBi's slopes.
        kept: [H, P], dropout's factors, or [H, 0] without dropout.
        head: The `length_marker` of D / H.
        probabilities: [H, P], written for the backward pass.
        out: [N, D].
    """
    width, size, has_dropout = values.shape[1], len(head), kept.shape[1] > 0
    scale = f32(1 / math.sqrt(size))
    for h, slope in enumerate(slopes):
        column, weights = h * size, probabilities[h]
        for i in range(len(values)):
            first, last = np.uint64(starts[i]), np.uint64(starts[i + 1])
            query, highest = scale * load(projected, i, column, head), f32(-np.inf)
            for p in range(first, last):
                j = np.uint64(keys[p])
                score = total(query * load(projected, j, width + column, head))
                weights[p] = score = score - slope * f32(abs(positions[i] - positions[j]))
                highest = max(highest, score)
            normalizer = f32(0)
            for p in range(first, last):
                # The floor keeps products out of the subnormal range, where CPUs are very slow.
                weights[p] = weight = math.exp(max(weights[p] - highest, f32(-40)))
                normalizer += weight
            mixed, inverse = full(0, head), f32(1) / normalizer
            for p in range(first, last):
                weights[p] = weight = weights[p] * inverse
                if has_dropout:
                    weight *= kept[h, p]
                mixed = mixed + weight * load(values, keys[p], column, head)
            store(out, i, column, gates[i, h] * mixed)


@kernel
def attend_backward(
    grad_out: Floats,
    out: Floats,
    projected: Floats,
    values: Floats,
    gates: Floats,
    starts: Ints,
    keys: Ints,
    kept: Floats,
    head: Marker,
    probabilities: Floats,
    grad_projected: Floats,
    grad_log_gates: Floats,
) -> None:
    """Add the gradients of the queries, keys and values to `grad_projected`, [N, at least 3 * D].

    `grad_log_gates` gets the gradient with respect to the logarithms of the gates.
    """
    width, size, has_dropout = values.shape[1], len(head), kept.shape[1] > 0
    scale, grad_scores = f32(1 / math.sqrt(size)), np.empty(len(values), np.float32)
    for h, weights in enumerate(probabilities):
        column = h * size
        key_column, value_column = width + column, 2 * width + column
        for i in range(len(values)):
            first, last = np.uint64(starts[i]), np.uint64(starts[i + 1])
            grad = load(grad_out, i, column, head)
            # This is also the mean, under the softmax, of the probabilities' gradients.
            grad_log_gates[i, h] = mean = total(grad * load(out, i, column, head))
            grad = gates[i, h] * grad
            for p in range(first, last):
                j, factor = keys[p], kept[h, p] if has_dropout else f32(1)
                grad_weight = factor * total(grad * load(values, j, column, head))
                grad_scores[p - first] = scale * weights[p] * (grad_weight - mean)
                so_far = load(grad_projected, j, value_column, head)
                store(grad_projected, j, value_column, so_far + factor * weights[p] * grad)
            grad_query = full(0, head)
            for p in range(first, last):
                key = load(projected, keys[p], key_column, head)
                grad_query = grad_query + grad_scores[p - first] * key
            store(grad_projected, i, column, grad_query)
            query = load(projected, i, column, head)
            for p in range(first, last):
                so_far = load(grad_projected, keys[p], key_column, head)
                store(grad_projected, keys[p], key_column, so_far + grad_scores[p - first] * query)


@kernel
def mix_values(projected: Floats, first_values: Floats, share: float, values: Floats) -> None:
    """Write the values of `projected`, moved towards the first layer's by `share`."""
    width, weight = values.shape[1], f32(share)
    for i in range(len(values)):
        own, first, out = projected[i, 2 * width :], first_values[i], values[i]
        for c in range(width):
            out[c] = own[c] + weight * (first[c] - own[c])


@kernel
def mix_values_backward(
    projected: Floats,
    first_values: Floats,
    share: float,
    grad_projected: Floats,
    grad_first: Floats,
) -> float:
    """Split the values' gradient between `grad_projected` and `grad_first`. Return `share`'s."""
    width, weight, grad_share = first_values.shape[1], f32(share), 0.0
    for i in range(len(first_values)):
        own, first = projected[i, 2 * width :], first_values[i]
        grad, out, in_row = grad_projected[i, 2 * width :], grad_first[i], f32(0)
        for c in range(width):
            in_row += grad[c] * (first[c] - own[c])
            out[c] = weight * grad[c]
            grad[c] -= out[c]
        grad_share += float(in_row)
    return grad_share


@kernel
def square_positive(x: Floats, out: Floats) -> None:
    """Compute the squared ReLU of a flat array."""
    for i in range(len(x)):
        out[i] = f32(0) if x[i] < 0 else x[i] * x[i]


@kernel
def square_positive_backward(x: Floats, grad: Floats) -> None:
    """Overwrite `x` with its gradient."""
    for i in range(len(x)):
        x[i] = f32(0) if x[i] < 0 else f32(2) * x[i] * grad[i]


@kernel
def sum_by_id(ids: Ints, vectors: Floats, size: int) -> tuple[Ints, Floats]:
    """Add row i of `vectors` to each of `ids[i]`, all below `size`.

    Returns:
        The distinct ids in rising order, and the sum for each.
    """
    numbers = np.zeros(size, np.int64)
    for id_ in ids.flat:
        numbers[id_] = 1
    distinct = np.nonzero(numbers)[0]
    for number, id_ in enumerate(distinct):
        numbers[id_] = number
    sums = np.zeros((len(distinct), vectors.shape[1]), np.float32)
    for i, vector in enumerate(vectors):
        for id_ in ids[i]:
            summed = sums[numbers[id_]]
            for c in range(len(vector)):
                summed[c] += vector[c]
    return distinct, sums
