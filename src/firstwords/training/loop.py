"""The training loop."""

import json
import math
import time
from dataclasses import asdict
from typing import Any, Protocol

import numpy as np

from firstwords.core.console import progress, say
from firstwords.core.errors import FirstwordsError, InputError, Stopped
from firstwords.core.runs import Run
from firstwords.core.torchrun import is_main_process
from firstwords.text.batches.inputs import Inputs
from firstwords.text.batches.sampler import RngStream

from .checkpoints import Checkpoints
from .distributed import ProcessLost, all_reduce_max
from .loggers import mirrors
from .prefetch import Feed, prefetched
from .protocols import Sampler, StepExamples
from .signals import deferred_signals
from .state import Diverged, PendingMetrics, TrainingState
from .step import TrainStep
from .timer import TimeBudget


class Callback(Protocol):
    """Looks at the model after certain steps. `seen` holds the counts of words that one passed."""

    def is_due(self, seen: range, tally: TrainingState) -> bool: ...

    def on_step_end(self, seen: range, tally: TrainingState) -> dict[str, float]:
        """Returns scores for the log."""


class TrainingLoop:
    """Every process of a run goes through it in step. Only the first one writes.

    With `ahead`, a step's examples are made during the step before it.
    """

    def __init__(
        self,
        train_step: TrainStep,
        sampler: Sampler,
        held_out: Inputs | None,
        run: Run,
        callback: Callback,
        timer: TimeBudget | None = None,
        ahead: bool = False,
    ) -> None:
        self.train_step, self.sampler, self.run, self.callback = train_step, sampler, run, callback
        self.settings, self.timer, self.ahead = train_step.settings, timer, ahead
        self.checkpoints = Checkpoints(run.checkpoints)
        self.tally, self.total = TrainingState(), train_step.settings.steps or sampler.steps
        self._held_out = self._held_out_examples(held_out) if held_out else None
        self._saved_at, self._saved_step = time.monotonic(), 0
        self._unread, self._norm, self._shown_loss = PendingMetrics(), 0.0, ""

    def train(self) -> TrainingState:
        """Go on from the newest checkpoint, if there is one, to the end of the plan.

        With weight averaging, the model is left holding the average.
        """
        self._resume()
        copies = mirrors(self.settings.mirrors, self.run, self.tally.steps)
        with copies as self._mirror, deferred_signals() as signals:
            try:
                self._take_steps(signals)
            except Diverged as error:
                raise self._divergence(error) from None
            except ProcessLost as error:
                # No weight changes before all the processes have been heard.
                self._save()
                saved = f" Saved at step {self.tally.steps:,}." * is_main_process()
                raise ProcessLost(f"{error}{saved} Run the same command to go on.") from None
        self.train_step.average.swap()
        return self.tally

    def _take_steps(self, signals: list[int]) -> None:
        tally = self.tally
        with (
            prefetched(self.train_step, self.sampler, self.ahead) as work,
            progress("Training", self.total, tally.steps) as advance,
        ):
            while tally.steps < self.total:
                self._step(work)
                stop, save, total = all_reduce_max(
                    max(signals, default=0), self._save_is_due(), self._steps_to_fit()
                )
                self._replan(int(total))
                speed = tally.tokens_seen / tally.train_seconds
                advance(tally.steps, f"{self._shown_loss}{speed:,.0f} tokens/s", self.total)
                if stop or save:
                    self._save()
                if stop:
                    raise Stopped(
                        f"Stopped and saved at step {tally.steps:,}. "
                        "Run the same command to go on.",
                        int(stop),
                    )

    def _divergence(self, error: Diverged) -> FirstwordsError:
        self.run.update(status="diverged")
        kept = f" The checkpoint of step {self._saved_step:,} is kept." * (self._saved_step > 0)
        return FirstwordsError(
            f"{error}. The learning rate is probably too high: train.lr is "
            f"{self.settings.lr:g}. Try a tenth of it, in a new --out.{kept}"
        )

    def _resume(self) -> None:
        if state := self.checkpoints.load():
            self.train_step.load_state_dict(state)
            self.tally = TrainingState(**state["tally"])
            self._saved_step = self.tally.steps
            say(f"Resuming from the checkpoint at step {self.tally.steps:,}.")
        latest, earliest = all_reduce_max(self.tally.steps, -self.tally.steps)
        if latest != -earliest:
            raise InputError(
                f"The processes find different checkpoints in {self.run.folder}. "
                "Give --out a folder that all the machines share."
            )
        if is_main_process():
            with self.run.metrics.open("ab") as log:
                self.tally.log_bytes = log.truncate(min(self.tally.log_bytes, log.tell()))

    def _step(self, make_work: Feed) -> None:
        tally, total = self.tally, self.total
        started = time.perf_counter()
        work = make_work(tally.steps, total)
        report, batch = self.train_step.do(work), work.batch
        self._unread.append(report)
        tally.steps += 1
        tally.words_seen += batch.words
        tally.tokens_seen += len(batch.ids)
        tally.train_seconds += time.perf_counter() - started

        seen = range(tally.words_seen - batch.words + 1, tally.words_seen + 1)
        check_is_due = self._checks_by(tally.steps) > self._checks_by(tally.steps - 1)
        log_is_due = tally.steps % self.settings.log_steps == 0 or tally.steps == total
        look_is_due = self.callback.is_due(seen, tally)
        if check_is_due or log_is_due or look_is_due:
            self._catch_up()
        scores = self._look(seen) if look_is_due else {}
        if check_is_due or log_is_due or scores:
            self._log(report.lr, check_is_due, scores)

    def _checks_by(self, step: int) -> int:
        return int(self.settings.held_out_checks * self.settings.progress(step, self.total) + 1e-9)

    def _catch_up(self) -> None:
        if self._unread:
            started = time.perf_counter()
            self._norm = self._unread.read_into(self.tally)
            self.tally.train_seconds += time.perf_counter() - started

    def _steps_to_fit(self) -> int:
        """The first process's clock decides."""
        if not is_main_process():
            return 0
        if self.timer is None:
            return self.total
        return self.timer.steps_to_fit(self.tally.steps, self.tally.train_seconds, self.total)

    def _replan(self, total: int) -> None:
        if self.timer and total != self.total:
            self.settings, self.total = self.settings.replanned(self.tally.steps, total), total
            self.timer.store(self.settings)
            self.train_step.updater.settings = self.settings

    def _look(self, seen: range) -> dict[str, float]:
        self._try_weights()
        with self.train_step.average.applied():
            return self.callback.on_step_end(seen, self.tally)

    def _log(self, lr: float, check_held_out: bool, scores: dict[str, float]) -> None:
        tally = self.tally
        row: dict[str, Any] = {
            "step": tally.steps,
            "words_seen": tally.words_seen,
            "tokens_seen": tally.tokens_seen,
            "train_seconds": round(tally.train_seconds, 3),
            "lr": lr,
            "gradient_norm": self._norm,
            **({"scores": scores} if scores else {}),
        }
        if check_held_out and self._held_out is not None:
            with self.train_step.average.applied():
                row["held_out_loss"] = tally.held_out_loss = self._finite_loss(self._held_out)
        if tally.targets:
            row["loss"] = tally.loss_sum / tally.targets
            self._shown_loss = f"loss {row['loss']:.3f}  "
        elif not (scores or "held_out_loss" in row):
            return
        tally.loss_sum, tally.targets = 0.0, 0
        if is_main_process():
            with self.run.metrics.open("ab") as log:
                tally.log_bytes += log.write(json.dumps(row).encode() + b"\n")
        self._mirror(row)

    def _held_out_examples(self, inputs: Inputs) -> StepExamples | None:
        """The same sample, corrupted in the same way, at every check and for every seed."""
        rng = np.random.default_rng([RngStream.HELD_OUT])
        order = rng.permutation(len(inputs))
        tokens = np.cumsum(inputs.text_lengths[order] + inputs.frame_length)
        batch = inputs.batch(order[: np.searchsorted(tokens, self.settings.held_out_tokens) + 1])
        examples = self.train_step.learner.examples(batch, rng, 1.0)
        return examples if examples.target_count else None

    def _finite_loss(self, examples: StepExamples) -> float:
        loss = self.train_step.measure(examples)
        if not math.isfinite(loss):
            raise Diverged(f"The loss stopped being finite after step {self.tally.steps:,}")
        return loss

    def _save_is_due(self) -> bool:
        every = self.settings.checkpoint_steps
        return (
            self.tally.steps == self.total
            or (every is not None and self.tally.steps % every == 0)
            or time.monotonic() - self._saved_at > 60 * self.settings.checkpoint_minutes
        )

    def _try_weights(self) -> None:
        """An update can ruin the weights and yet leave them finite."""
        batch = self.sampler.sample()
        self._finite_loss(self.train_step.learner.examples(batch, np.random.default_rng(0), 1.0))

    def _save(self) -> None:
        self._catch_up()
        self._try_weights()
        if is_main_process():
            state = {**self.train_step.state_dict(), "tally": asdict(self.tally)}
            self.checkpoints.save(self.tally.steps, state)
        self._saved_at, self._saved_step = time.monotonic(), self.tally.steps
