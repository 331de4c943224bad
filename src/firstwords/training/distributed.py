"""Collective operations for data-parallel training. In a single process they do nothing."""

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

# The others wait while the main one prepares or tests. A process that dies is noticed at once.
TIMEOUT = timedelta(hours=12)


class ProcessLost(FirstwordsError):
    """Another process of the run has ended."""


def all_reduce_max(*numbers: float) -> list[float]:
    """Return each value's maximum over all processes. It runs on the CPU, so no GPU blocks."""
    if world_size() == 1:
        return list(numbers)
    values = torch.tensor(numbers, dtype=torch.float64)
    _all_reduce(values, dist.ReduceOp.MAX)
    return values.tolist()


def barrier() -> None:
    """Wait until every process has come this far."""
    all_reduce_max(0)


@contextmanager
def rank_zero_lock(run: Run) -> Iterator[None]:
    """Have the main process hold the run's lock, with a barrier on entering and on leaving."""
    barrier()
    with run.locked() if is_main_process() else nullcontext():
        yield
    barrier()


def sum_gradients(parameters: Sequence[nn.Parameter], loss: Tensor) -> Tensor:
    """Sum the gradients over all processes in one all-reduce, and return the summed loss.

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
    _all_reduce(flat, dist.ReduceOp.SUM)
    for parameter, gradient in zip(used, flat[:-1].split([p.numel() for p in used]), strict=True):
        parameter.grad = gradient.view_as(parameter)
    return flat[-1].clone()


def _all_reduce(values: Tensor, operation: Any) -> None:
    group = _group("nccl" if values.is_cuda else "gloo")
    try:
        dist.all_reduce(values, operation, group)
    except RuntimeError as error:
        raise ProcessLost("Another process of this run has ended.") from error


@cache
def _group(backend: str) -> Any:
    if not dist.is_initialized():
        dist.init_process_group("gloo", timeout=TIMEOUT)
        atexit.register(dist.destroy_process_group)
    return dist.new_group(backend=backend, timeout=TIMEOUT)
