"""Dropout that is cheap on a CPU."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def is_eager_cpu(x: Tensor) -> bool:
    """Whether kernels written out by hand pay. A compiler does better with plain expressions."""
    return x.is_cpu and not torch.compiler.is_compiling()


class Dropout:
    """The dropout of one forward pass.

    PyTorch's CPU dropout draws a double for each entry. Sixteen bits each, from a fast
    generator that PyTorch's own seeds, cost a tenth of that and fix the rate to 1e-5.
    """

    def __init__(self, rate: float, training: bool) -> None:
        self.rate = rate if training else 0.0
        self._threshold = min(round(self.rate * 2**16), 2**16 - 1)
        self.scale = 2**16 / (2**16 - self._threshold)
        self._generator: np.random.SFC64 | None = None

    def __call__(self, x: Tensor) -> Tensor:
        if not self.rate:
            return x
        return x * self.kept(x).mul_(self.scale) if is_eager_cpu(x) else F.dropout(x, self.rate)

    def add(self, residual: Tensor, x: Tensor) -> Tensor:
        """`residual + dropout(x)`, in one pass."""
        if not self.rate or not is_eager_cpu(x):
            return residual + self(x)
        return _AddMasked.apply(residual, x, self.kept(x).mul_(self.scale))

    def kept(self, x: Tensor) -> Tensor:
        """Ones and zeros, in the shape of a tensor on the CPU."""
        if self._generator is None:
            self._generator = np.random.SFC64(int(torch.randint(2**62, ())))
        bits = self._generator.random_raw((x.numel() + 3) // 4).view(np.uint16)[: x.numel()]
        kept = (bits >= self._threshold).astype(np.float32).reshape(x.shape)
        return torch.from_numpy(kept).to(x.dtype)


class _AddMasked(torch.autograd.Function):
    """Autograd's own `addcmul` keeps `x` alive for the backward pass, where it is not needed."""

    @staticmethod
    def forward(ctx: Any, residual: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        ctx.save_for_backward(mask)
        return torch.addcmul(residual, x, mask)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        return gradient, gradient * ctx.saved_tensors[0], None
