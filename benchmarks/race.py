"""Times contenders in turns, so that a slow spell of the machine hits them all alike."""

import multiprocessing
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field

import torch
from contenders import Step, Workload
from machine import peak_megabytes

from firstwords.models.linear import use_onednn

TURNS = 10
_worker: dict[str, Step] = {}


@dataclass
class Timing:
    """`tokens` and `seconds` have one entry per turn."""

    tokens: list[int] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    targets: int = 0
    megabytes: float = 0.0

    @property
    def speed(self) -> float:
        return sum(self.tokens) / sum(self.seconds)

    def ratio_to(self, other: "Timing") -> str:
        """The ratio of the speeds, with its range over the turns."""
        turns = zip(self.tokens, self.seconds, other.tokens, other.seconds, strict=True)
        ratios = [(a / s) / (b / t) for a, s, b, t in turns]
        return f"{self.speed / other.speed:.2f}x ({min(ratios):.1f}-{max(ratios):.1f})"


def race(
    contenders: Mapping[str, tuple[Callable[[Workload], Step], Workload]],
) -> tuple[dict[str, Timing], float]:
    """Each contender's timing, and the machine's matrix-multiply rate in FLOP/s."""
    timings = {name: Timing() for name in contenders}
    rates = []
    with ExitStack() as stack:
        context = multiprocessing.get_context("spawn")
        workers = {n: stack.enter_context(ProcessPoolExecutor(1, context)) for n in contenders}
        for name, (make, work) in contenders.items():
            workers[name].submit(_start, make, work).result()
        for turn in range(TURNS):
            for name, timing in timings.items():
                # Idle threads of the last contender spin for a while before they sleep.
                time.sleep(0.25)
                steps = range(turn, contenders[name][1].steps, TURNS)
                tokens, targets, seconds, timing.megabytes = (
                    workers[name].submit(_turn, steps).result()
                )
                timing.tokens.append(tokens)
                timing.seconds.append(seconds)
                timing.targets += targets
            time.sleep(0.25)
            rates.append(multiply_rate())
    return timings, sum(rates) / len(rates)


def _start(make: Callable[[Workload], Step], work: Workload) -> None:
    _worker["step"] = make(work)
    _turn(range(2))


def _turn(steps: range) -> tuple[int, int, float, float]:
    started = time.perf_counter()
    tokens, targets = map(sum, zip(*map(_worker["step"], steps), strict=True))
    return tokens, targets, time.perf_counter() - started, peak_megabytes()


@use_onednn()
def multiply_rate(repeats: int = 50) -> float:
    """In fp32, through the faster of PyTorch's libraries."""
    left, right, out = torch.randn(2048, 256), torch.randn(256, 1024), torch.zeros(2048, 1024)
    torch.mm(left, right, out=out)
    started = time.perf_counter()
    for _ in range(repeats):
        torch.mm(left, right, out=out)
    return repeats * 2 * 2048 * 256 * 1024 / (time.perf_counter() - started)
