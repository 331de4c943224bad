"""The gated activation of LTG-BERT's feed-forward block."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def geglu(x: Tensor) -> Tensor:
    """[N, 2 * F] values and gates to the [N, F] values times the gates' tanh GELU."""
    if torch.compiler.is_compiling():
        value, gate = x.chunk(2, -1)
        return value * F.gelu(gate, approximate="tanh")
    return _Geglu.apply(x)


class _Geglu(torch.autograd.Function):
    """Writes both halves of the gradient where they belong; autograd would copy them there."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        value, gate = x.chunk(2, -1)
        return F.gelu(gate, approximate="tanh").mul_(value)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        (x,) = ctx.saved_tensors
        to_x = torch.empty_like(x)
        (value, gate), (to_value, to_gate) = x.chunk(2, -1), to_x.chunk(2, -1)
        torch.mul(gradient, F.gelu(gate, approximate="tanh"), out=to_value)
        torch.mul(gradient, value, out=to_gate)
        torch.ops.aten.gelu_backward(to_gate, gate, approximate="tanh", grad_input=to_gate)
        return to_x
