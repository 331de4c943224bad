"""The gradient of embedding tables, without a pass over all their rows."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def plain_tables(module: nn.Module) -> list[nn.Embedding]:
    """Return the trainable embeddings whose gradient is a plain sum over the looked-up rows."""
    return [
        table
        for table in module.modules()
        if type(table) is nn.Embedding
        and table.weight.requires_grad
        and table.padding_idx is None
        and not table.scale_grad_by_freq
    ]


@contextmanager
def gradients_added_in_place(tables: list[nn.Embedding]) -> Iterator[None]:
    """Accumulate the tables' gradients sparsely, around a forward and backward pass.

    Autograd would make a zeroed [V, D] matrix for the few rows that were read, and add it to
    the output layer's gradient. Here the lookups are cut from the graph and added afterwards.
    """
    lookups: list[tuple[Tensor, Tensor, Tensor]] = []

    def cut(table: nn.Embedding, arguments: tuple[Tensor, ...], vectors: Tensor) -> Tensor:
        if not (arguments and vectors.requires_grad):
            return vectors
        lookups.append((table.weight, arguments[0], vectors.detach().requires_grad_()))
        return lookups[-1][2].clone()  # a leaf could not be changed in place

    hooks = [table.register_forward_hook(cut) for table in tables]
    try:
        yield
    finally:
        for hook in hooks:
            hook.remove()
    for weight, ids, vectors in lookups:
        if weight.grad is None:
            weight.grad = torch.zeros_like(weight)
        if vectors.grad is not None:
            weight.grad.index_add_(0, ids.flatten(), vectors.grad.reshape(-1, weight.shape[1]))
