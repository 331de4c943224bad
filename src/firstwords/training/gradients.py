"""Sums and norms of gradients, and their passage between processes. A table's may be sparse."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

# What `GradientBuffer.put` returns: the number of rows of a sparse gradient, or `DENSE`. If the
# gradient did not fit, it returns that itself: its rows, if it is sparse, and its values.
Receipt = int | tuple[NDArray[Any] | None, NDArray[Any]]
DENSE = -1


def dense(gradient: Tensor) -> Tensor:
    """Return a gradient as a dense tensor. This is faster than `to_dense` for rows of a table."""
    if not gradient.is_sparse:
        return gradient
    rows = gradient._values()
    return rows.new_zeros(gradient.shape).index_add_(0, gradient._indices()[0], rows)


def summed(gradients: Sequence[Tensor]) -> Tensor:
    """Add up gradients, in order, perhaps into the first. A sparse sum has each row only once."""
    first, *others = gradients
    if all(gradient.is_sparse for gradient in gradients):
        if not others and first.is_coalesced():
            return first
        from firstwords.models.fused import sparse_rows  # numba takes a while to import

        rows = torch.cat([gradient._indices().T for gradient in gradients])
        return sparse_rows(rows, torch.cat([each._values() for each in gradients]), first.shape)
    total = dense(first)
    for gradient in others:
        if gradient.is_sparse:
            total.index_add_(0, gradient._indices()[0], gradient._values())
        else:
            total.add_(gradient)
    return total


def total_norm(gradients: Sequence[Tensor]) -> Tensor:
    """Return the norm of all these results of `summed` together."""
    if not gradients[0].is_cpu:
        return torch.nn.utils.get_total_norm(gradients)
    # BLAS's dot product runs at the speed of memory; PyTorch's CPU norm does not.
    flat = [(each._values() if each.is_sparse else each).flatten() for each in gradients]
    return torch.stack([torch.dot(values, values) for values in flat]).sum().sqrt()


class GradientBuffer(NamedTuple):
    """Room for one parameter's gradient, or for some rows of it, that processes can share."""

    shape: torch.Size
    values: Tensor
    rows: Tensor

    @classmethod
    def for_gradients(cls, parameter: Tensor, seen: Sequence[Receipt] = ()) -> "GradientBuffer":
        """Return a buffer with room to spare for gradients like those that have been `seen`."""
        sizes = [each if isinstance(each, int) else _row_count(each[0]) for each in seen]
        count = min(2 * max(sizes, default=0), len(parameter) if parameter.ndim else 0)
        shape = parameter.shape if DENSE in sizes else (count, *parameter.shape[1:])
        rows = torch.empty(shape[:1], dtype=torch.int64)
        return cls(parameter.shape, parameter.new_empty(shape), rows)

    def put(self, gradient: Tensor) -> Receipt:
        """Store a result of `summed`, and return what `get` needs."""
        if not gradient.is_sparse:
            if self.values.shape != self.shape:
                return None, gradient.numpy()
            self.values.copy_(gradient)
            return DENSE
        rows, values = gradient._indices()[0], gradient._values()
        if len(rows) > len(self.rows):
            return rows.numpy(), values.numpy()
        self.rows[: len(rows)], self.values[: len(rows)] = rows, values
        return len(rows)

    def get(self, receipt: Receipt) -> Tensor:
        if receipt == DENSE:
            return self.values
        if isinstance(receipt, int):
            rows, values = self.rows[:receipt], self.values[:receipt]
        elif receipt[0] is None:
            return torch.from_numpy(receipt[1])
        else:
            rows, values = torch.from_numpy(receipt[0]), torch.from_numpy(receipt[1])
        return torch.sparse_coo_tensor(
            rows[None], values, self.shape, is_coalesced=True, check_invariants=False
        )


def _row_count(rows: NDArray[Any] | None) -> int:
    return DENSE if rows is None else len(rows)
