"""Multi-head attention over packed rows, with a hand-written backward pass for CPUs."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .dropout import Dropout, is_eager_cpu, is_traced
from .rows import Rows

MAX_UNFUSED_LENGTH = 256


class Attention:
    """Multi-head attention for one forward pass, shared by all of its layers.

    It has no parameters. It computes the mask and the packing indices once, and each layer calls
    it with its own queries, keys and values.

    Args:
        rows: The packed batch.
        heads: The number of heads, H.
        dropout: The dropout on the attention probabilities.

    Attributes:
        bias: The additive attention mask, [B, 1, T, T]. A model may add a position bias to it.
        shape: The tuple (B, H, T).
    """

    def __init__(self, rows: Rows, heads: int, dropout: Dropout) -> None:
        self.heads, self.dropout, self._rows = heads, dropout, rows
        self.bias = mask_to_bias(rows.allowed)
        batch, length = rows.allowed.shape[:2]
        self.shape = (batch, heads, length)
        by_head = length * torch.arange(heads, device=rows.places.device)
        first_head = rows.places // length * heads * length + rows.places % length  # [N]
        self._head_indices = first_head[:, None] + by_head  # [N, H], into the flattened [B, H, T]
        self._indices: dict[int, tuple[Tensor, Tensor, Tensor]] = {}

    def __call__(self, stacked: Tensor, scale: float | None = None) -> Tensor:
        """Compute self-attention from a fused query-key-value projection.

        Args:
            stacked: Each token's query, key and value, concatenated: [N, 3 * D].
            scale: The factor on the scores. The default is 1 / sqrt(D / H).

        Returns:
            The heads' concatenated outputs, [N, D].
        """
        return self.merge(self.mix([self.split(stacked, 3)], self.bias, scale))

    def offsets(self) -> Tensor:
        """Return each query's position minus each key's.

        The shape is [T, T], or [B, 1, T, T] if the rows are prefix trees (`Rows.branching`).
        """
        if self._rows.branching:
            positions = self._head_indices.new_zeros(self.shape[0], 1, self.shape[2])
            positions.view(-1)[self._rows.places] = self._rows.positions
            return positions[..., None] - positions[..., None, :]
        columns = torch.arange(self._rows.allowed.shape[2], device=self._head_indices.device)
        return columns[-self.shape[2] :, None] - columns

    def split(self, x: Tensor, parts: int) -> Tensor:
        """Split projections into heads, and lay the tokens out in padded rows.

        Args:
            x: The concatenated projections, [N, parts * D].
            parts: How many projections `x` holds, such as 2 for queries and keys.

        Returns:
            A [parts, B, H, T, D / H] tensor. Padding holds copies of a real vector.
        """
        batch, heads, length = self.shape
        if is_traced():  # compiled batches include their padding: N = B * T
            return x.view(batch, length, parts, heads, -1).permute(2, 0, 3, 1, 4)
        to_rows, to_tokens, _ = self._index(parts)
        vectors = x.reshape(len(to_tokens), -1)
        return _Gather.apply(vectors, to_rows, to_tokens, None).view(parts, *self.shape, -1)

    def merge(self, mixed: Tensor) -> Tensor:
        """Concatenate the heads and drop the padding: [B, H, T, D / H] to [N, D]."""
        if is_traced():
            return mixed.transpose(1, 2).flatten(2).flatten(0, 1)
        to_rows, to_tokens, padding = self._index(1)
        vectors = mixed.reshape(len(to_rows), -1)
        return _Gather.apply(vectors, to_tokens, to_rows, padding).view(len(self._head_indices), -1)

    def mix(self, stacks: list[Tensor], bias: Tensor, scale: float | None = None) -> Tensor:
        """Compute scaled dot-product attention.

        Args:
            stacks: Results of `split` that together hold the queries, keys and values, in order.
            bias: Added to the scaled scores. It must broadcast to [B, H, T, T] and include the
                mask, `self.bias`.
            scale: The factor on the scores. The default is 1 / sqrt(D / H).

        Returns:
            Each head's output, [B, H, T, D / H].
        """
        scale = int(stacks[0].shape[-1]) ** -0.5 if scale is None else scale
        bias = bias.to(stacks[0].dtype)
        cache, trace = self._rows.cache, self._rows.trace
        recorded = trace.attentions if trace else None
        trains_on_short_rows = stacks[0].requires_grad and self.shape[2] <= MAX_UNFUSED_LENGTH
        is_unfused = self.dropout.rate or bias.requires_grad or trains_on_short_rows
        if is_eager_cpu(bias) and is_unfused and cache is None and recorded is None:
            # The fused CPU kernel takes no dropout or learned bias, and its backward pass is slow.
            return _Mix.apply(bias, scale, self.dropout, *stacks)
        query, key, value = (part for stack in stacks for part in stack.unbind())
        return self.weigh(query, *(cache(key, value) if cache else (key, value)), bias, scale)

    def weigh(
        self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor, scale: float
    ) -> Tensor:
        """Do as `mix`, in plain PyTorch, with keys and values that include any cached ones."""
        trace = self._rows.trace
        if trace and trace.attentions is not None:
            trace.attentions.append((scale * query @ key.mT + bias).softmax(-1))
            return self.dropout(trace.attentions[-1]) @ value
        rate = self.dropout.rate
        return F.scaled_dot_product_attention(query, key, value, bias, rate, scale=scale)

    def _index(self, parts: int) -> tuple[Tensor, Tensor, Tensor]:
        """Return the cached indices between [N, parts, H] and [parts, B, H, T], both flattened.

        The first gathers rows from tokens, the second tokens from rows, the third lists padding.
        """
        if parts not in self._indices:
            size, device = self.shape[0] * self.shape[1] * self.shape[2], self._head_indices.device
            offsets = size * torch.arange(parts, device=device)
            to_tokens = (self._head_indices[:, None, :] + offsets[:, None]).flatten()
            to_rows = torch.full((parts * size,), -1, device=device)
            to_rows[to_tokens] = torch.arange(len(to_tokens), device=device)
            self._indices[parts] = (to_rows.clamp(min=0), to_tokens, (to_rows < 0).nonzero()[:, 0])
        return self._indices[parts]


def mask_to_bias(allowed: Tensor) -> Tensor:
    """Turn a boolean [B, T, T] attention mask into an additive [B, 1, T, T] one."""
    return torch.where(allowed, 0.0, -torch.inf)[:, None]


class _Gather(torch.autograd.Function):
    """An `index_select` whose backward pass gathers by the inverse order instead of scattering."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, order: Tensor, inverse: Tensor, padding: Tensor | None
    ) -> Tensor:
        ctx.inverse, ctx.padding = inverse, padding
        return x.index_select(0, order)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        moved = gradient.index_select(0, ctx.inverse)
        if ctx.padding is not None:
            moved.index_fill_(0, ctx.padding, 0)
        return moved, None, None, None


class _Mix(torch.autograd.Function):
    """Attention with a hand-written backward pass.

    On short rows, autograd's many reshapes and their copies cost more than the arithmetic.
    """

    @staticmethod
    def forward(ctx: Any, bias: Tensor, scale: float, dropout: Dropout, *stacks: Tensor) -> Tensor:
        query, key, value = _unstack(stacks)
        scores = torch.bmm(query, key.mT).view(*stacks[0].shape[1:-1], -1)  # [B, H, T, T]
        torch.add(bias, scores, alpha=scale, out=scores)
        probabilities = torch.softmax(scores, -1, out=scores).flatten(0, 1)  # [B * H, T, T]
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
        query, key, value = _unstack(stacks)
        grad_mixed = gradient.flatten(0, 1)  # [B * H, T, D / H]

        # Through dropout and softmax at once: with g the gradient times the dropped
        # probabilities, the scores get g - p * sum(g).
        grad_scores = torch.empty_like(dropped)
        grad_scores.baddbmm_(grad_mixed, value.mT, beta=0, alpha=ctx.dropout_scale).mul_(dropped)
        grad_scores.addcmul_(probabilities, grad_scores.sum(-1, keepdim=True), value=-1)

        grad_stacks = [torch.empty_like(stack) for stack in stacks]
        grad_query, grad_key, grad_value = _unstack(grad_stacks)
        grad_query.baddbmm_(grad_scores, key, beta=0, alpha=ctx.scale)
        grad_key.baddbmm_(grad_scores.mT, query, beta=0, alpha=ctx.scale)
        grad_value.baddbmm_(dropped.mT, grad_mixed, beta=0, alpha=ctx.dropout_scale)
        grad_bias = grad_scores.view(*gradient.shape[:-1], -1) if ctx.needs_input_grad[0] else None
        return grad_bias, None, None, *grad_stacks


def _unstack(stacks: Any) -> list[Tensor]:
    """Return views of the queries, keys and values, each [B * H, T, D / H]."""
    return [part for stack in stacks for part in stack.flatten(1, 2).unbind()]
