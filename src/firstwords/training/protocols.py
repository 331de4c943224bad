"""What the loop needs of a learner, its data and its callback, in pre-training and fine-tuning."""

from collections.abc import Callable, Sequence, Sized
from typing import Any, NamedTuple, Protocol, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from .state import TrainingState


class StepBatch(Protocol):
    """A step's data as the sampler gives them, with the words and token ids that count as seen."""

    @property
    def words(self) -> int: ...

    @property
    def ids(self) -> Sized: ...


class Sampler(Protocol):
    """A batch sampler that can go straight to any step, so that a resume replays nothing."""

    steps: int

    def batch(self, step: int) -> StepBatch: ...

    def sample(self) -> StepBatch:
        """Return a few inputs, on which to check that the weights still work."""


class StepExamples(Protocol):
    """A step's inputs with their targets. The losses of any parts of it add up to the step's."""

    def __len__(self) -> int: ...

    @property
    def target_count(self) -> int: ...

    @property
    def sizes(self) -> NDArray[np.int64]: ...

    def select(self, chosen: NDArray[np.int64]) -> Self: ...

    def split(self, max_tokens: int) -> list[Self]: ...


class ParameterGroup(NamedTuple):
    """Parameters that are not treated as the others are.

    They take `lr_factor` times the schedule's rate or, with `own_lr`, get an AdamW of their own,
    whose rate is that function of the share of training done. With `decays`, even vectors get
    weight decay.
    """

    parameters: Sequence[nn.Parameter]
    lr_factor: float = 1.0
    own_lr: Callable[[float], float] | None = None
    decays: bool = False


class Trainable(Protocol):
    """A module whose forward pass takes a micro-batch of examples and returns their loss."""

    def examples(
        self, batch: Any, rng: np.random.Generator, progress: float, /
    ) -> StepExamples: ...

    def held_out_loss(self, examples: Any, /) -> torch.Tensor: ...

    def commit_examples(self) -> None: ...

    def after_step(self, progress: float) -> None: ...

    def parameter_groups(self) -> Sequence[ParameterGroup]: ...

    def to(self, device: torch.device) -> nn.Module: ...


class CompiledLoss(Protocol):
    """A learner's forward pass, on examples that are packed into tensors of fixed shapes."""

    def pack(self, examples: Any, max_tokens: int, /) -> Any: ...

    def must_compile(self, packed: Any, /) -> bool: ...

    def stop_compiling(self) -> None: ...

    def clear_gradients(self) -> None: ...

    def __call__(self, packed: Any, /) -> torch.Tensor: ...


class Callback(Protocol):
    """Work to do after certain steps. `seen` is the range of words seen that the step covered."""

    def is_due(self, seen: range, state: TrainingState) -> bool: ...

    def on_step_end(self, seen: range, state: TrainingState) -> dict[str, float]:
        """Do the work, with the averaged weights in place, and return scores for the log."""
