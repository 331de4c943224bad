"""Sprint's operations through compiled kernels, for training on a CPU.

They equal the plain ones of `sprint.py` up to rounding and dropout's draws. Exports never import
this file. Shapes: N tokens, D width, H heads, P pairs of a query and a key that it sees.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from . import kernels
from .dropout import Dropout
from .linear import linear
from .rows import Rows
from .simd import TILE_COLUMNS, length_marker
from .spelling import PART_WEIGHT, Spelling
from .sprint import Sprint, SprintLayer, SprintOps


class FusedOps(SprintOps):
    """Attention visits only the pairs that the mask allows, so it pays for no padding.

    The embedding tables get sparse gradients.
    """

    def __init__(self, rows: Rows, settings: Sprint, dropout: Dropout) -> None:
        self.dropout, self.first_values = dropout, None
        self.positions, self.slopes = rows.positions.numpy(), settings.alibi_slopes().numpy()
        allowed, places = rows.allowed.flatten(0, 1).numpy(), rows.places.numpy()
        token_at = np.full(len(allowed), -1)
        token_at[places] = np.arange(len(places))
        self.starts, self.previous = np.empty(len(places) + 1, np.int64), np.empty_like(places)
        keys = np.empty(np.count_nonzero(allowed), np.int64)
        reach = self.positions, settings.window or len(allowed)
        kernels.list_keys(allowed, places, token_at, *reach, self.starts, keys, self.previous)
        self.keys = keys[: self.starts[-1]]
        # The kernels check no bounds.
        assert (self.keys >= 0).all(), "a token attends to padding"

    def normalize_and_shift(self, x: Tensor, mix: Tensor | None) -> tuple[Tensor, Tensor]:
        mix = x.new_zeros(x.shape[1]) if mix is None else mix
        return _NormalizeAndShift.apply(x.float(), mix.float()[None], self.previous)

    def attend(self, layer: SprintLayer, normed: Tensor) -> Tensor:
        gate = [] if layer.gate is None else [layer.gate.T]
        weights = [layer.query_key.weight, layer.value.weight, *gate]
        # With padding, each token's projections start on a cache line.
        padding = weights[0].new_zeros(-sum(map(len, weights)) % TILE_COLUMNS, normed.shape[1])
        projected = linear(normed, torch.cat([*weights, padding])).float()  # [N, 3 * D + H + ...]
        first = None if layer.first_share is None else self.first_values
        mixed, values = _Attend.apply(projected, first, layer.first_share, layer, self)
        if self.first_values is None:
            self.first_values = values
        return mixed

    def squared_relu(self, x: Tensor) -> Tensor:
        return _SquaredRelu.apply(x) if x.dtype == torch.float32 else super().squared_relu(x)

    @staticmethod
    def embed(table: nn.Embedding, spelling: Spelling, ids: Tensor, part_ids: Tensor) -> Tensor:
        return _SpelledEmbedding.apply(table.weight, spelling.parts.weight, ids, part_ids)


def _arrays(*tensors: Tensor) -> list[Any]:
    return [tensor.contiguous().numpy(force=True) for tensor in tensors]


class _NormalizeAndShift(torch.autograd.Function):
    """Also passes `x` on, so that the residual stream's gradient is added in the same pass."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, mix: Tensor, previous: Any) -> tuple[Tensor, Tensor]:
        normed, scales, out = x.new_empty(x.shape), x.new_empty(len(x)), x.new_empty(x.shape)
        ctx.layout = previous, length_marker(x.shape[1])
        kernels.normalize_and_shift(*_arrays(x, mix), *ctx.layout, *_arrays(normed, scales, out))
        ctx.save_for_backward(mix, normed, scales)
        return x, out

    @staticmethod
    def backward(ctx: Any, grad_residual: Tensor, grad_out: Tensor) -> tuple[Tensor, Tensor, None]:
        mix, normed, scales = ctx.saved_tensors
        grad_x, grad_mix = torch.zeros_like(normed), torch.zeros_like(mix)
        given, rest = _arrays(grad_out, grad_residual, mix), (normed, scales, grad_x, grad_mix)
        kernels.normalize_and_shift_backward(*given, *ctx.layout, *_arrays(*rest))
        return grad_x, grad_mix, None


class _Attend(torch.autograd.Function):
    """From the projected queries, keys, values and gate logits to the heads' outputs and values."""

    @staticmethod
    def forward(
        ctx: Any,
        projected: Tensor,
        first: Tensor | None,
        share: Tensor | None,
        layer: SprintLayer,
        ops: FusedOps,
    ) -> tuple[Tensor, Tensor]:
        count, heads, width = len(projected), len(ops.slopes), layer.value.out_features
        ctx.logits = None if layer.gate is None else slice(3 * width, 3 * width + heads)
        gates = projected.new_ones(count, heads)
        if ctx.logits:
            gates = projected[:, ctx.logits].sigmoid().mul_(2)
        values, out = projected.new_empty(count, width), projected.new_empty(count, width)
        if first is None or share is None:
            values.copy_(projected[:, 2 * width : 3 * width])
        else:
            kernels.mix_values(*_arrays(projected, first), share.item(), values.numpy())
        probabilities, kept = projected.new_empty(heads, len(ops.keys)), torch.empty(heads, 0)
        if ops.dropout.rate:
            kept = ops.dropout.kept(probabilities).mul_(ops.dropout.scale)
        ctx.layout = ops.starts, ops.keys, kept.numpy(), length_marker(width // heads)
        inputs, outputs = _arrays(projected, values, gates), _arrays(probabilities, out)
        bias = ops.positions, ops.slopes
        kernels.attend(*inputs, *ctx.layout[:2], *bias, *ctx.layout[2:], *outputs)
        ctx.save_for_backward(out, projected, values, gates, probabilities, first, share)
        ctx.set_materialize_grads(False)
        return out, values

    @staticmethod
    def backward(ctx: Any, grad_out: Tensor, grad_values: Tensor | None) -> tuple[Any, ...]:
        out, projected, values, gates, probabilities, first, share = ctx.saved_tensors
        grad, grad_log_gates = torch.zeros_like(projected), torch.empty_like(gates)
        inputs, width = _arrays(grad_out, out, projected, values, gates), values.shape[1]
        kernels.attend_backward(*inputs, *ctx.layout, *_arrays(probabilities, grad, grad_log_gates))
        if ctx.logits:
            grad[:, ctx.logits] = grad_log_gates * (1 - gates / 2)
        if grad_values is not None:
            grad[:, 2 * width : 3 * width] += grad_values
        if first is None:
            return grad, None, None, None, None
        grad_first = torch.empty_like(first)
        mixed, grads = _arrays(projected, first), _arrays(grad, grad_first)
        grad_share = kernels.mix_values_backward(*mixed, share.item(), *grads)
        return grad, grad_first, torch.full_like(share, grad_share), None, None


class _SquaredRelu(torch.autograd.Function):
    """Its backward pass overwrites the input, which nothing else in a layer reads."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        out, ctx.input = x.new_empty(x.shape), x.detach()
        kernels.square_positive(*_arrays(x.view(-1), out.view(-1)))
        return out

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        x, ctx.input = ctx.input, None
        kernels.square_positive_backward(*_arrays(x.view(-1), gradient.flatten()))
        return x


class _SpelledEmbedding(torch.autograd.Function):
    """Looks up [N] ids and their [N, features] spelling features. Its gradients are sparse."""

    @staticmethod
    def forward(ctx: Any, table: Tensor, parts: Tensor, ids: Tensor, part_ids: Tensor) -> Tensor:
        ctx.ids, ctx.part_ids, ctx.shapes = ids[:, None], part_ids, (table.shape, parts.shape)
        spelled = F.embedding_bag(part_ids, parts, mode="sum")
        return table.index_select(0, ids).add_(spelled, alpha=PART_WEIGHT)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None, None]:
        own = sparse_rows(ctx.ids, gradient, ctx.shapes[0])
        return own, sparse_rows(ctx.part_ids, PART_WEIGHT * gradient, ctx.shapes[1]), None, None


def sparse_rows(ids: Tensor, vectors: Tensor, shape: torch.Size) -> Tensor:
    """Return a sparse table in which each of the [N, D] vectors is added to its [N, *] rows."""
    rows, sums = kernels.sum_by_id(*_arrays(ids, vectors), shape[0])
    indices, values = torch.from_numpy(rows)[None], torch.from_numpy(sums)
    return torch.sparse_coo_tensor(
        indices, values, shape, is_coalesced=True, check_invariants=False
    )
