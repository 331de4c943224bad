"""Attention within packed rows."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .dropout import Dropout, is_eager_cpu
from .rows import Rows

LONGEST_PLAIN_ROW = 256


class Attention:
    """The attention of one forward pass: what all its layers share is worked out once."""

    def __init__(self, rows: Rows, heads: int, dropout: Dropout) -> None:
        self.heads, self.dropout, self._rows = heads, dropout, rows
        self.bias = blocking_bias(rows.allowed)
        count, length = rows.allowed.shape[:2]
        self.shape = (count, heads, length)
        by_head = length * torch.arange(heads, device=rows.places.device)
        # Where each head of each token lies among the flattened [B, H, T].
        first = rows.places // length * heads * length + rows.places % length
        self._places = first[:, None] + by_head
        self._indices: dict[int, tuple[Tensor, Tensor, Tensor]] = {}

    def __call__(self, stacked: Tensor, scale: float | None = None) -> Tensor:
        """[N, 3 * D] queries, keys and values to the [N, D] mixed values."""
        return self.merge(self.mix([self.split(stacked, 3)], self.bias, scale))

    def offsets(self) -> Tensor:
        """How far each query stands after each key: [T, T], or [B, 1, T, T] if rows branch."""
        if self._rows.branching:
            positions = self._places.new_zeros(self.shape[0], 1, self.shape[2])
            positions.view(-1)[self._rows.places] = self._rows.positions
            return positions[..., None] - positions[..., None, :]
        places = torch.arange(self.shape[2], device=self._places.device)
        return places[:, None] - places

    def split(self, x: Tensor, parts: int) -> Tensor:
        """[N, parts * D] as [parts, B, H, T, D / H]. Padding holds copies of the first token."""
        count, heads, length = self.shape
        if torch.compiler.is_compiling():  # only dense rows are, whose tokens are their places
            return x.view(count, length, parts, heads, -1).permute(2, 0, 3, 1, 4)
        to_rows, to_tokens, _ = self._index(parts)
        vectors = x.reshape(len(to_tokens), -1)
        return _Move.apply(vectors, to_rows, to_tokens, None).view(parts, *self.shape, -1)

    def merge(self, mixed: Tensor) -> Tensor:
        """[B, H, T, D / H] as [N, D]."""
        if torch.compiler.is_compiling():
            return mixed.transpose(1, 2).reshape(len(self._places), -1)
        to_rows, to_tokens, padding = self._index(1)
        vectors = mixed.reshape(len(to_rows), -1)
        return _Move.apply(vectors, to_tokens, to_rows, padding).view(len(self._places), -1)

    def mix(self, stacks: list[Tensor], bias: Tensor, scale: float | None = None) -> Tensor:
        """`stacks` come from `split`, and hold queries, keys and values, in that order.

        `bias` is added to the scaled scores, and broadcasts to [B, H, T, T].
        """
        scale = stacks[0].shape[-1] ** -0.5 if scale is None else scale
        bias = bias.to(stacks[0].dtype)
        learns_on_short_rows = stacks[0].requires_grad and self.shape[2] <= LONGEST_PLAIN_ROW
        if is_eager_cpu(bias) and (self.dropout.rate or bias.requires_grad or learns_on_short_rows):
            # The fused CPU kernel takes no dropout or learned bias, and its backward pass is slow.
            return _Mix.apply(bias, scale, self.dropout, *stacks)
        query, key, value = (part for stack in stacks for part in stack.unbind())
        return F.scaled_dot_product_attention(
            query, key, value, bias, self.dropout.rate, scale=scale
        )

    def _index(self, parts: int) -> tuple[Tensor, Tensor, Tensor]:
        if parts not in self._indices:
            size, device = self.shape[0] * self.shape[1] * self.shape[2], self._places.device
            offsets = size * torch.arange(parts, device=device)
            to_tokens = (self._places[:, None, :] + offsets[:, None]).flatten()
            to_rows = torch.full((parts * size,), -1, device=device)
            to_rows[to_tokens] = torch.arange(len(to_tokens), device=device)
            self._indices[parts] = (to_rows.clamp(min=0), to_tokens, (to_rows < 0).nonzero()[:, 0])
        return self._indices[parts]


def blocking_bias(allowed: Tensor) -> Tensor:
    """[B, T, T] permissions as [B, 1, T, T] terms to add to the scores."""
    return torch.where(allowed, 0.0, -torch.inf)[:, None]


class _Move(torch.autograd.Function):
    """Reorders vectors. Knowing the way back spares the backward pass a scatter."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, there: Tensor, back: Tensor, unused: Tensor | None) -> Tensor:
        ctx.back, ctx.unused = back, unused
        return x.index_select(0, there)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        moved = gradient.index_select(0, ctx.back)
        if ctx.unused is not None:
            moved.index_fill_(0, ctx.unused, 0)
        return moved, None, None, None


class _Mix(torch.autograd.Function):
    """On short rows, autograd's many reshaping steps and their copies outweigh the arithmetic."""

    @staticmethod
    def forward(ctx: Any, bias: Tensor, scale: float, dropout: Dropout, *stacks: Tensor) -> Tensor:
        query, key, value = _matrices(stacks)
        scores = torch.bmm(query, key.mT).view(*stacks[0].shape[1:-1], -1)
        torch.add(bias, scores, alpha=scale, out=scores)
        probabilities = torch.softmax(scores, -1, out=scores).flatten(0, 1)
        kept = dropout.kept(probabilities) if dropout.rate else None
        dropped = probabilities if kept is None else kept.mul_(probabilities)
        ctx.save_for_backward(probabilities, dropped, *stacks)
        ctx.scale, ctx.dropout_scale = scale, dropout.scale
        mixed = torch.empty_like(stacks[0][0])
        mixed.flatten(0, 1).baddbmm_(dropped, value, beta=0, alpha=dropout.scale)
        return mixed

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        probabilities, dropped, *stacks = ctx.saved_tensors
        query, key, value = _matrices(stacks)
        to_mixed = gradient.flatten(0, 1)

        # Through dropout and softmax at once: with g the gradient times the dropped
        # probabilities, the scores get g - p * sum(g).
        to_scores = torch.empty_like(dropped)
        to_scores.baddbmm_(to_mixed, value.mT, beta=0, alpha=ctx.dropout_scale).mul_(dropped)
        to_scores.addcmul_(probabilities, to_scores.sum(-1, keepdim=True), value=-1)

        to_stacks = [torch.empty_like(stack) for stack in stacks]
        to_query, to_key, to_value = _matrices(to_stacks)
        to_query.baddbmm_(to_scores, key, beta=0, alpha=ctx.scale)
        to_key.baddbmm_(to_scores.mT, query, beta=0, alpha=ctx.scale)
        to_value.baddbmm_(dropped.mT, to_mixed, beta=0, alpha=ctx.dropout_scale)
        to_bias = to_scores.view(*gradient.shape[:-1], -1) if ctx.needs_input_grad[0] else None
        return to_bias, None, None, *to_stacks


def _matrices(stacks: Any) -> list[Tensor]:
    """Queries, keys and values, each as [B * H, T, D / H]."""
    return [part for stack in stacks for part in stack.flatten(1, 2).unbind()]
