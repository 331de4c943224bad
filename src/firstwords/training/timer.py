"""Keeps a run to its minutes when the machine's speed changes, as a warm laptop's does."""

from collections.abc import Callable
from dataclasses import dataclass, field

from .settings import TrainSettings

LOOKS = 20
# The share of the time by which the end may be off before the plan changes.
TOLERANCE = 0.03


@dataclass
class TimeBudget:
    """`store` is given each new plan before any step follows it."""

    seconds: float
    store: Callable[[TrainSettings], None]
    _looks: list[tuple[int, float]] = field(default_factory=lambda: [(0, 0.0)])

    def steps_to_fit(self, done: int, seconds: float, total: int) -> int:
        """The total that ends on time, at the speed of the last two stretches."""
        if done >= total or seconds - self._looks[-1][1] < self.seconds / LOOKS:
            return total
        self._looks.append((done, seconds))
        if len(self._looks) < 3:  # the first stretch has the cost of starting up
            return total
        steps_then, seconds_then = self._looks[max(len(self._looks) - 3, 1)]
        speed = (done - steps_then) / (seconds - seconds_then)
        if abs(seconds + (total - done) / speed - self.seconds) <= TOLERANCE * self.seconds:
            return total
        return done + max(round((self.seconds - seconds) * speed), 1)
