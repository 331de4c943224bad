"""Dropout with a faster source of random bits on CPUs."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


def is_exported() -> bool:
    """Return whether the pass is being recorded as a graph to keep, as for ONNX."""
    return torch.compiler.is_exporting() or torch.jit.is_tracing()  # type: ignore[attr-defined]


def is_traced() -> bool:
    """Return whether the pass is being compiled or exported, and so must be plain PyTorch."""
    return torch.compiler.is_compiling() or is_exported()


def is_eager_cpu(x: Tensor) -> bool:
    """Return whether `x` is on a CPU and not traced, where hand-written passes pay."""
    return x.is_cpu and not is_traced()


class Dropout:
    """Dropout for one forward pass. It is no module: make a new one in each `forward`.

    PyTorch's CPU dropout draws a double for each entry. This draws 16 bits, from a fast generator
    that is seeded from PyTorch's. That costs a tenth as much, and rounds the rate to about 1e-5.

    Args:
        rate: The probability of zeroing an entry.
        training: Whether the model is in training mode. If not, the rate is 0.

    Attributes:
        scale: The factor on the kept entries, 1 / (1 - rate).
    """

    def __init__(self, rate: float, training: bool) -> None:
        self.rate = rate if training else 0.0
        self._threshold = min(round(self.rate * 2**16), 2**16 - 1)
        self.scale = 2**16 / (2**16 - self._threshold)
        self._generator: np.random.SFC64 | None = None

    def __call__(self, x: Tensor) -> Tensor:
        """Return `x` with random entries zeroed and the others scaled up."""
        if not self.rate:
            return x
        return x * self.kept(x).mul_(self.scale) if is_eager_cpu(x) else F.dropout(x, self.rate)

    def add(self, residual: Tensor, x: Tensor) -> Tensor:
        """Return `residual + dropout(x)`, computed in one pass."""
        if not self.rate or not is_eager_cpu(x):
            return residual + self(x)
        return _AddMasked.apply(residual, x, self.kept(x).mul_(self.scale))

    def kept(self, x: Tensor) -> Tensor:
        """Draw a mask like the CPU tensor `x`, with 1 for a kept entry and 0 for a dropped one."""
        if self._generator is None:
            self._generator = np.random.SFC64(int(torch.randint(2**62, ())))
        bits = self._generator.random_raw((x.numel() + 3) // 4).view(np.uint16)[: x.numel()]
        kept = (bits >= self._threshold).astype(np.float32).reshape(x.shape)
        return torch.from_numpy(kept).to(x.dtype)


class _AddMasked(torch.autograd.Function):
    """Computes `residual + x * mask`. Unlike `addcmul`, it does not save `x` for backward."""

    @staticmethod
    def forward(ctx: Any, residual: Tensor, x: Tensor, mask: Tensor) -> Tensor:
        ctx.save_for_backward(mask)
        return torch.addcmul(residual, x, mask)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, Tensor, None]:
        return gradient, gradient * ctx.saved_tensors[0], None
