"""Linear layers that use the faster of PyTorch's two matrix libraries on this CPU.

MKL, the default, leaves half the width of AMD's AVX-512 units unused. oneDNN does not, but it
compiles a kernel for each new shape, so the number of rows is rounded up to one of a few sizes.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .dropout import is_eager_cpu

# Below this many multiplications, calling oneDNN costs more than it saves.
MIN_MULTIPLICATIONS = 2**22
# It computes `F.linear(x, weight)`, or returns None for operands that do not suit it.
Product = Callable[[Tensor, Tensor], Tensor | None]
_replacement: ContextVar[Product | None] = ContextVar("product", default=None)
_LLVM_FEATURES = {
    "avx2": "avx2",
    "avx512_f": "avx512f",
    "avx512_bf16": "avx512bf16",
    "amx_bf16": "amx-bf16",
    "sse4a": "sse4a",
}


class Linear(nn.Linear):
    """A drop-in replacement for `torch.nn.Linear` that uses oneDNN where that is faster."""

    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Compute `F.linear(x, weight, bias)`, with oneDNN where that is faster."""
    replacement = _replacement.get() if is_eager_cpu(x) else None  # the compiler cannot trace it
    if replacement and (y := replacement(x, weight)) is not None:
        return y if bias is None else y.add_(bias)
    if not suits_onednn(x, weight):
        return F.linear(x, weight, bias)
    if torch.is_autocast_enabled("cpu"):
        x, weight = x.bfloat16(), weight.bfloat16()
    return _Linear.apply(x, weight, bias)


@contextmanager
def products_by(replacement: Product) -> Iterator[None]:
    """Offer each product of `linear` to another function first, for the length of a block."""
    earlier = _replacement.set(replacement)
    try:
        yield
    finally:
        _replacement.reset(earlier)


def suits_onednn(x: Tensor, weight: Tensor) -> bool:
    """Return whether this product should go to oneDNN. Large bf16 products do on any CPU."""
    if not (is_eager_cpu(x) and x.ndim == 2 and len(x) * weight.numel() >= MIN_MULTIPLICATIONS):
        return False
    return torch.is_autocast_enabled("cpu") or (x.dtype == torch.float32 and onednn_is_better())


def pad_rows(x: Tensor) -> Tensor:
    """Pad a matrix with rows of zeros, up to one of 16 sizes between each two powers of two."""
    step = max(8, 2 ** (len(x).bit_length() - 5))
    missing = -len(x) % step
    return torch.cat([x, x.new_zeros(missing, x.shape[1])]) if missing else x


@contextmanager
def use_onednn(wanted: bool = True) -> Iterator[None]:
    """Send the block's fp32 matrix products to oneDNN, if `wanted` and if this CPU gains by it."""
    with _bf16_permitted() if wanted and onednn_is_better() else nullcontext():
        yield


@contextmanager
def _bf16_permitted() -> Iterator[None]:
    """Allow bf16 in fp32 products, which is the only way to make PyTorch use oneDNN for them.

    oneDNN then really rounds to bf16 only on a CPU that has matrix units.
    """
    if matmul := getattr(torch.backends.mkldnn, "matmul", None):
        previous, set_precision = matmul.fp32_precision, partial(setattr, matmul, "fp32_precision")
        set_precision("bf16")
    else:  # before PyTorch 2.9, one setting serves all backends
        previous = torch.get_float32_matmul_precision()
        set_precision = partial(torch.set_float32_matmul_precision)
        set_precision("medium")
    try:
        yield
    finally:
        set_precision(previous)


def cpu_features() -> dict[str, Any]:
    """Return the CPU's capabilities. PyTorch reports them from 2.11 on, and LLVM for older ones."""
    if hasattr(torch.cpu, "get_capabilities"):
        return dict(torch.cpu.get_capabilities())
    try:
        from llvmlite.binding import get_host_cpu_features

        found = get_host_cpu_features()
    except (ImportError, RuntimeError):  # an export may run without it, and some ARM CPUs tell none
        return {}
    return {name: found.get(llvm_name, False) for name, llvm_name in _LLVM_FEATURES.items()}


@cache
def onednn_is_better() -> bool:
    """Return whether oneDNN is faster than MKL on this CPU, and still exact in fp32.

    Nothing is timed, so that a resumed run makes the same choice and rounds as it did before.
    """
    features = cpu_features()
    if not (features.get("sse4a") and features.get("avx512_f")):  # only AMD has SSE4a
        return False
    # bf16 would round the fraction away.
    exact = torch.full((256, 256), 1 + 2**-20, dtype=torch.float32, device="cpu")
    with _bf16_permitted(), torch.autocast("cpu", enabled=False):
        return torch.equal(exact @ torch.eye(256).to(exact), exact)


class _Linear(torch.autograd.Function):
    """A linear layer whose products, forward and backward, run on padded rows in oneDNN."""

    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padded = pad_rows(x)
        ctx.save_for_backward(padded, weight)
        with use_onednn():
            y = padded @ weight.T
        # Unlike a slice, this is no view, and so can be changed in place.
        y.resize_(len(x), len(weight))
        return y if bias is None else y.add_(bias)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        (x, weight), padded = ctx.saved_tensors, pad_rows(gradient)
        wants_x, wants_weight, wants_bias = ctx.needs_input_grad
        with use_onednn():
            grad_x = (padded @ weight).resize_(len(gradient), x.shape[1]) if wants_x else None
            grad_weight = padded.T @ x if wants_weight else None
        return grad_x, grad_weight, gradient.sum(0) if wants_bias else None
