"""The learning-rate and weight-decay schedules, and the fitting of their length to `--minutes`."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from statistics import median_high

import numpy as np

from .settings import MAX_STEPS, TrainSettings

SPEED_CHECKS, WINDOWS, WINDOW_SHARE = 200, 3, 0.1
# The plan stands while the end is off by less than these shares of the budget and of the time left.
TOLERANCE_OF_BUDGET, TOLERANCE_OF_REST = 0.01, 0.04
# However late a run is, no cut makes the rate fall faster than in a run of a few steps: half of
# those that the whole budget is now good for, within these bounds.
SHORTEST_RUN_STEPS = 5, 25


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
        # A run that resumes from an older checkpoint has plans that it has yet to reach.
        passed = [plan for plan in self.earlier_plans if plan[0] < done]
        current = next((total for until, total in self.earlier_plans if until >= done), self.steps)
        return Schedule(self.settings, steps, (*passed, (done, current)))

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
            until, total = self.earlier_plans[0]
            if step >= until:  # else rounding would change a rate that was used
                step = self.progress(int(step)) * total
        warmup, floor = settings.warmup(total), settings.final_lr_share
        if step < warmup:
            return settings.lr * step / warmup

        def curve(at: float) -> float:
            done = (at - warmup) / max(total - warmup, 1)
            cosine = (1 + math.cos(math.pi * done)) / 2
            shapes = {"linear": 1 - done, "cosine": cosine, "constant": 1}
            return floor + (1 - floor) * shapes[settings.schedule]

        cooldown = int(settings.cooldown_share * total)
        if cooldown and step >= total - cooldown:
            # It starts at the floor, as in GPT-BERT, or without a floor where the curve has got to.
            start = floor or curve(max(total - cooldown, warmup))
            return settings.lr * start * (total - step) / cooldown
        return settings.lr * curve(step)

    def weight_decay(self, step: int) -> float:
        """Follow half a cosine from `weight_decay` to `final_weight_decay`."""
        first, final = self.settings.weight_decay, self.settings.final_weight_decay
        if final is None:
            return first
        return final + (first - final) * ((1 + math.cos(math.pi * self.progress(step))) / 2)


@dataclass
class TimeBudget:
    """Keeps a run to its minutes when the machine's speed changes, as a warm laptop's does.

    Other programs only ever slow a run down, so it believes the best speed of the last few windows
    of time. A busy spell no longer than a window then costs the steps that it took, and no more.
    `store` is given each new schedule before any step follows it.
    """

    seconds: float
    store: Callable[[Schedule], None]
    _seconds_at: list[float] = field(default_factory=list)
    _steps_at: list[int] = field(default_factory=list)
    _planned_speed: float = 0.0

    def steps_to_fit(self, schedule: Schedule, done: int, seconds: float) -> int:
        """Return the total steps that end on time, when `done` of them have taken `seconds`."""
        total, time_left = schedule.steps, max(self.seconds - seconds, 0)
        if not self._seconds_at:  # the first step, which has the cost of starting up
            self._planned_speed = (total - done) / (time_left or self.seconds)
        elif seconds - self._seconds_at[-1] < self.seconds / SPEED_CHECKS:
            return total
        self._seconds_at.append(seconds)
        self._steps_at.append(done)
        if done >= total:
            return total

        speed, latest = self._best_speed(time_left) if time_left else 0.0, self._latest_speed()
        shortest_run = np.clip(self.seconds * latest / 2, *SHORTEST_RUN_STEPS)
        decay_steps = (1 - schedule.progress(done)) * shortest_run
        if latest * time_left < 1.5 * decay_steps:
            speed = min(speed, latest)  # to wait any longer would leave no time for the decay
        tolerance = TOLERANCE_OF_BUDGET * self.seconds + TOLERANCE_OF_REST * time_left
        if abs(total - done - speed * time_left) <= speed * tolerance:
            return total
        fewest = max(min(math.ceil(decay_steps), total - done), 1)
        return min(done + max(round(speed * time_left), fewest), MAX_STEPS)

    def _latest_speed(self) -> float:
        """Return the median steps per second of the last three checks, so no one stall decides."""
        speeds = np.diff(self._steps_at[-4:]) / np.diff(self._seconds_at[-4:])
        return float(median_high([self._planned_speed, *speeds][-3:]))

    def _best_speed(self, time_left: float) -> float:
        """Return the best window's steps per second. The windows shrink towards the end."""
        window = min(WINDOW_SHARE * self.seconds, time_left / WINDOWS)
        edges = self._seconds_at[-1] - window * np.arange(WINDOWS, -1, -1)
        # Until the windows are full, the plan's own speed stands in for what is missing.
        speeds = [self._planned_speed] if edges[0] < self._seconds_at[0] else []
        edges = edges.clip(self._seconds_at[0])
        steps, spans = np.diff(np.interp(edges, self._seconds_at, self._steps_at)), np.diff(edges)
        is_long = spans > window / 8
        return float(max([*speeds, *(steps[is_long] / spans[is_long])]))
