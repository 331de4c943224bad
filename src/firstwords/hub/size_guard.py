"""Stops the building of a model whose config.json asks for more than its weights can fill."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.modules.module import register_module_parameter_registration_hook


@contextmanager
def at_most(parameters: int) -> Iterator[None]:
    """Raise `ValueError` as soon as the modules that are built have more parameters than that.

    A parameter is counted before it is initialised, and so before it takes any memory.
    """
    counted, total = set[tuple[nn.Module, str]](), 0

    def count(module: nn.Module, name: str, parameter: Tensor) -> None:
        nonlocal total
        if (module, name) not in counted:  # transformers sets each again when it loads it
            counted.add((module, name))
            total += parameter.numel()
        if total > parameters:
            raise ValueError("its config.json describes a far larger model than its weights")

    with register_module_parameter_registration_hook(count):
        yield
