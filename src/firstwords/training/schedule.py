"""The learning-rate and weight-decay schedules, and the fitting of their length to `--minutes`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from .settings import TrainSettings

SPEED_CHECKS = 20
# The share of the time budget by which the end may be off before the run is replanned.
TOLERANCE = 0.03


@dataclass(frozen=True)
class Schedule:
    """The run's current plan. It is state: under `--minutes`, a new one can replace it.

    Each of the `earlier_plans` is a step, and the total that the run aimed at until that step.
    Steps count from 0, as in transformers' schedules.
    """

    settings: TrainSettings
    steps: int
    earlier_plans: tuple[tuple[int, int], ...]

    @classmethod
    def of(cls, settings: TrainSettings, steps: int) -> "Schedule":
        """Return the schedule that a recipe's `train` section gives over so many steps."""
        return cls(settings, steps, settings.earlier_plans)

    def replanned(self, done: int, steps: int) -> "Schedule":
        """Return a schedule of `steps` in all, which keeps the rates of the steps that are done."""
        return Schedule(self.settings, steps, (*self.earlier_plans, (done, self.steps)))

    def progress(self, step: int) -> float:
        """Return the share done, from 0 to 1. Each new plan spreads the rest over its own steps."""
        done, since = 0.0, 0
        for until, planned in (*self.earlier_plans, (self.steps, self.steps)):
            done += (1 - done) * (min(step, until) - since) / (planned - since)
            if step <= until:
                break
            since = until
        return done

    def lr(self, step: float) -> float:
        settings, total = self.settings, self.steps
        if self.earlier_plans:
            # The curve is that of the first plan, read at the same progress.
            total = self.earlier_plans[0][1]
            step = self.progress(int(step)) * total
        warmup, floor = settings.warmup(total), settings.final_lr_share
        if step < warmup:
            return settings.lr * step / warmup
        cooldown = int(settings.cooldown_share * total)
        if cooldown and step >= total - cooldown:
            return settings.lr * floor * (total - step) / cooldown
        done = (step - warmup) / max(total - warmup, 1)
        shapes = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1}
        return settings.lr * (floor + (1 - floor) * shapes[settings.schedule])

    def weight_decay(self, step: int) -> float:
        """Follow half a cosine from `weight_decay` to `final_weight_decay`."""
        first, final = self.settings.weight_decay, self.settings.final_weight_decay
        if final is None:
            return first
        return final + (first - final) * ((1 + math.cos(math.pi * self.progress(step))) / 2)


@dataclass
class TimeBudget:
    """Keeps a run to its minutes when the machine's speed changes, as a warm laptop's does.

    `store` is given each new schedule before any step follows it.
    """

    seconds: float
    store: Callable[[Schedule], None]
    _checks: list[tuple[int, float]] = field(default_factory=lambda: [(0, 0.0)])

    def steps_to_fit(self, done: int, seconds: float, total: int) -> int:
        """Return the total steps that end on time, at the speed of the last two intervals."""
        if done >= total or seconds - self._checks[-1][1] < self.seconds / SPEED_CHECKS:
            return total
        self._checks.append((done, seconds))
        if len(self._checks) < 3:  # the first interval has the cost of starting up
            return total
        steps_then, seconds_then = self._checks[max(len(self._checks) - 3, 1)]
        speed = (done - steps_then) / (seconds - seconds_then)
        if abs(seconds + (total - done) / speed - self.seconds) <= TOLERANCE * self.seconds:
            return total
        return done + max(round((self.seconds - seconds) * speed), 1)
