"""What the processes of one run tell each other. For a process on its own, all of it is free."""

import atexit
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from functools import cache
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from firstwords.core.errors import FirstwordsError
from firstwords.core.runs import Run
from firstwords.core.torchrun import is_main_process, world_size

# The others wait while the first prepares or tests. A process that dies is noticed at once.
PATIENCE = timedelta(hours=12)


class ProcessLost(FirstwordsError):
    """Another process of the run has ended."""


def all_reduce_max(*numbers: float) -> list[float]:
    """Of each number, over the processes. It never waits for a GPU."""
    if world_size() == 1:
        return list(numbers)
    values = torch.tensor(numbers, dtype=torch.float64)
    _reduce(values, dist.ReduceOp.MAX)
    return values.tolist()


def barrier() -> None:
    all_reduce_max(0)


@contextmanager
def rank_zero_lock(run: Run) -> Iterator[None]:
    """The first process holds the lock. None enters or leaves before the others."""
    barrier()
    with run.locked() if is_main_process() else nullcontext():
        yield
    barrier()


def sum_gradients(parameters: Sequence[nn.Parameter], loss: Tensor) -> Tensor:
    """Over the processes, in one message. Returns the summed loss.

    PyTorch's `DistributedDataParallel` needs a backward pass in every process, and a small
    batch may leave one without an input.
    """
    if world_size() == 1:
        return loss
    # What no process used keeps no gradient, or weight decay would shrink it.
    flags = all_reduce_max(*(parameter.grad is not None for parameter in parameters))
    used = [parameter for parameter, flag in zip(parameters, flags, strict=True) if flag]
    own = (torch.zeros_like(p) if p.grad is None else p.grad for p in used)
    flat = torch.cat([*(gradient.flatten() for gradient in own), loss[None]])
    _reduce(flat, dist.ReduceOp.SUM)
    for parameter, gradient in zip(used, flat[:-1].split([p.numel() for p in used]), strict=True):
        parameter.grad = gradient.view_as(parameter)
    return flat[-1].clone()


def _reduce(values: Tensor, operation: Any) -> None:
    group = _group("nccl" if values.is_cuda else "gloo")
    try:
        dist.all_reduce(values, operation, group)
    except RuntimeError as error:
        raise ProcessLost("Another process of this run has ended.") from error


@cache
def _group(backend: str) -> Any:
    if not dist.is_initialized():
        dist.init_process_group("gloo", timeout=PATIENCE)
        atexit.register(dist.destroy_process_group)
    return dist.new_group(backend=backend, timeout=PATIENCE)
