"""The training loop."""

import json
import math
import time
from dataclasses import asdict, dataclass
from typing import Any, Protocol

import numpy as np

from ..console import progress, say
from ..data.inputs import Inputs
from ..data.plan import Stream
from ..errors import FirstwordsError, Stopped
from ..runs import Run
from .checkpoints import Checkpoints
from .protocol import Batches, Counted, Divisible
from .signals import deferred_signals
from .step import Diverged, Stepper, StepReport


@dataclass
class Tally:
    """How far training has come. With the weights and the optimizer, this is all its state."""

    steps: int = 0
    words_seen: int = 0
    tokens_seen: int = 0
    train_seconds: float = 0.0
    held_out_loss: float | None = None
    # Since the last row of the log.
    loss_sum: float = 0.0
    targets: int = 0
    # The log's size, to which a resume cuts it back.
    log_bytes: int = 0

    def totals(self) -> dict[str, Any]:
        names = ("steps", "words_seen", "tokens_seen", "train_seconds", "held_out_loss")
        return {name: getattr(self, name) for name in names}

    def add(self, batch: Counted, report: StepReport, seconds: float) -> None:
        self.steps += 1
        self.words_seen += batch.words
        self.tokens_seen += len(batch.ids)
        self.train_seconds += seconds
        self.loss_sum += report.loss * report.targets
        self.targets += report.targets


class Watch(Protocol):
    """Looks at the model after certain steps. `seen` holds the counts of words that one passed."""

    def is_due(self, seen: range, tally: Tally) -> bool: ...

    def look(self, seen: range, tally: Tally) -> dict[str, float]:
        """Returns scores for the log."""


class Loop:
    def __init__(
        self, stepper: Stepper, plan: Batches, held_out: Inputs | None, run: Run, watch: Watch
    ) -> None:
        self.stepper, self.plan, self.run, self.watch = stepper, plan, run, watch
        self.settings = stepper.settings
        self.checkpoints = Checkpoints(run.checkpoints)
        self.tally = Tally()
        self._held_out = self._held_out_examples(held_out) if held_out else None
        self._saved_at, self._saved_step = time.monotonic(), 0
        self._shown_loss = ""

    def train(self) -> Tally:
        """Go on from the newest checkpoint, if there is one, to the end of the plan.

        With weight averaging, the model is left holding the average.
        """
        self._resume()
        try:
            with (
                deferred_signals() as signals,
                progress("Training", self.plan.steps, self.tally.steps) as advance,
            ):
                while self.tally.steps < self.plan.steps:
                    self._step()
                    speed = self.tally.tokens_seen / self.tally.train_seconds
                    advance(self.tally.steps, f"{self._shown_loss}{speed:,.0f} tokens/s")
                    if signals or self._save_is_due():
                        self._save()
                    if signals:
                        raise Stopped(
                            f"Stopped and saved at step {self.tally.steps:,}. "
                            "Run the same command to go on.",
                            signals[0],
                        )
        except Diverged as error:
            self.run.update(status="diverged")
            kept = f" The checkpoint of step {self._saved_step:,} is kept." * (self._saved_step > 0)
            raise FirstwordsError(
                f"{error}. The learning rate is probably too high: train.lr is "
                f"{self.settings.lr:g}. Try a tenth of it, in a new --out.{kept}"
            ) from None
        self.stepper.average.swap()
        return self.tally

    def _resume(self) -> None:
        if state := self.checkpoints.load():
            self.stepper.load_state_dict(state)
            self.tally = Tally(**state["tally"])
            self._saved_step = self.tally.steps
            say(f"Resuming from the checkpoint at step {self.tally.steps:,}.")
        with self.run.metrics.open("ab") as log:
            self.tally.log_bytes = log.truncate(min(self.tally.log_bytes, log.tell()))

    def _step(self) -> None:
        tally, total = self.tally, self.plan.steps
        started = time.perf_counter()
        batch = self.plan.batch(tally.steps)
        report = self.stepper.step(batch, tally.steps, total)
        tally.add(batch, report, time.perf_counter() - started)

        checks = self.settings.held_out_checks
        check_is_due = tally.steps * checks // total > (tally.steps - 1) * checks // total
        scores = self._look(range(tally.words_seen - batch.words + 1, tally.words_seen + 1))
        log_is_due = tally.steps % self.settings.log_steps == 0 or tally.steps == total
        if check_is_due or log_is_due or scores:
            self._log(report, check_is_due, scores)

    def _look(self, seen: range) -> dict[str, float]:
        if not self.watch.is_due(seen, self.tally):
            return {}
        self._try_weights()
        with self.stepper.average.applied():
            return self.watch.look(seen, self.tally)

    def _log(self, report: StepReport, check_held_out: bool, scores: dict[str, float]) -> None:
        tally = self.tally
        row: dict[str, Any] = {
            "step": tally.steps,
            "words_seen": tally.words_seen,
            "tokens_seen": tally.tokens_seen,
            "train_seconds": round(tally.train_seconds, 3),
            "lr": report.lr,
            "gradient_norm": report.gradient_norm,
            **({"scores": scores} if scores else {}),
        }
        if check_held_out and self._held_out is not None:
            with self.stepper.average.applied():
                row["held_out_loss"] = tally.held_out_loss = self._finite_loss(self._held_out)
        if tally.targets:
            row["loss"] = tally.loss_sum / tally.targets
            self._shown_loss = f"loss {row['loss']:.3f}  "
        elif not (scores or "held_out_loss" in row):
            return
        tally.loss_sum, tally.targets = 0.0, 0
        with self.run.metrics.open("ab") as log:
            tally.log_bytes += log.write(json.dumps(row).encode() + b"\n")

    def _held_out_examples(self, inputs: Inputs) -> Divisible | None:
        """The same sample, corrupted in the same way, at every check and for every seed."""
        rng = np.random.default_rng([Stream.HELD_OUT])
        order = rng.permutation(len(inputs))
        tokens = np.cumsum(inputs.text_lengths[order] + inputs.frame_length)
        batch = inputs.batch(order[: np.searchsorted(tokens, self.settings.held_out_tokens) + 1])
        examples = self.stepper.learner.examples(batch, rng, 1.0)
        return examples if examples.target_count else None

    def _finite_loss(self, examples: Divisible) -> float:
        loss = self.stepper.measure(examples)
        if not math.isfinite(loss):
            raise Diverged(f"The loss stopped being finite after step {self.tally.steps:,}")
        return loss

    def _save_is_due(self) -> bool:
        every = self.settings.checkpoint_steps
        return (
            self.tally.steps == self.plan.steps
            or (every is not None and self.tally.steps % every == 0)
            or time.monotonic() - self._saved_at > 60 * self.settings.checkpoint_minutes
        )

    def _try_weights(self) -> None:
        """An update can ruin the weights and yet leave them finite."""
        batch = self.plan.sample()
        self._finite_loss(self.stepper.learner.examples(batch, np.random.default_rng(0), 1.0))

    def _save(self) -> None:
        self._try_weights()
        state = {**self.stepper.state_dict(), "tally": asdict(self.tally)}
        self.checkpoints.save(self.tally.steps, state)
        self._saved_at, self._saved_step = time.monotonic(), self.tally.steps
