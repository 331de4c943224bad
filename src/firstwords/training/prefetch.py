"""Makes each step's work, on a GPU while the step before it runs."""

from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol

from .protocols import Sampler
from .step import StepInputs, TrainStep


class Feed(Protocol):
    def __call__(self, step: int, total_steps: int) -> StepInputs: ...


@contextmanager
def prefetched(train_step: TrainStep, sampler: Sampler, ahead: bool) -> Iterator[Feed]:
    """`ahead` is only for examples that do not depend on the steps before them."""

    def make(step: int, total_steps: int) -> StepInputs:
        return train_step.work(sampler.batch(step), step, total_steps)

    if not ahead:
        yield make
        return

    made: dict[tuple[int, int], Future[StepInputs]] = {}
    # One thread makes them all, since a plan keeps its current round.
    with ThreadPoolExecutor(1) as thread:

        def take(step: int, total_steps: int) -> StepInputs:
            wanted = made.get((step, total_steps)) or thread.submit(make, step, total_steps)
            made.clear()
            if step + 1 < total_steps:
                made[step + 1, total_steps] = thread.submit(make, step + 1, total_steps)
            return wanted.result()

        yield take
