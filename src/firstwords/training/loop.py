"""The one training loop, for pre-training and fine-tuning: steps, logs and checkpoints."""

import math
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import numpy as np

from firstwords.core.clock import RunningClock
from firstwords.core.console import progress, say
from firstwords.core.errors import FirstwordsError, InputError, Stopped
from firstwords.core.runs import Run
from firstwords.core.torchrun import is_main_process
from firstwords.text.batches.inputs import Inputs
from firstwords.text.batches.sampler import RngStream

from .checkpoints import Checkpoints
from .distributed import ProcessLost, all_reduce_max
from .loggers import append_row, keep_rows_until, open_loggers
from .protocols import Callback, Sampler, StepExamples
from .schedule import Schedule, TimeBudget
from .signals import deferred_signals
from .state import Diverged, PendingMetrics, TrainingState
from .step import StepInputs, TrainStep, torch_threads

PrepareStep = Callable[[int, Schedule], StepInputs]


class TrainingLoop:
    """Trains from the run's newest checkpoint to the end of its schedule.

    All the processes of a run go through it in lockstep, and only the main one writes. With
    `prefetch`, a step's examples are made while the step before it runs.
    """

    def __init__(
        self,
        train_step: TrainStep,
        sampler: Sampler,
        held_out: Inputs | None,
        run: Run,
        callback: Callback,
        time_budget: TimeBudget | None = None,
        prefetch: bool = False,
    ) -> None:
        self.train_step, self.sampler, self.run, self.callback = train_step, sampler, run, callback
        self.settings, self.time_budget, self.prefetch = train_step.settings, time_budget, prefetch
        self.checkpoints, self.state = Checkpoints(run.checkpoints), TrainingState()
        self._clock = RunningClock()
        self.schedule = Schedule.of(self.settings, self.settings.steps or sampler.steps)
        self._held_out = self._held_out_examples(held_out) if held_out else None
        self._saved_at, self._saved_step = time.monotonic(), 0
        self._pending, self._gradient_norm, self._shown_loss = PendingMetrics(), 0.0, ""

    def train(self) -> TrainingState:
        """Run the remaining steps. With weight averaging, the model is left holding the average."""
        self._warn_of_settings()
        self._resume()
        loggers = open_loggers(self.settings.mirrors, self.run, self.state.steps)
        with loggers as self._send_to_loggers, self._clock, deferred_signals() as signals:
            try:
                self._take_steps(signals)
            except Diverged as error:
                raise self._divergence(error) from None
            except ProcessLost as error:
                # The weights are whole: none changes before the all-reduce has succeeded.
                self._save()
                saved = f" Saved at step {self.state.steps:,}." if is_main_process() else ""
                raise ProcessLost(f"{error}{saved} Run the same command to go on.") from None
        self.train_step.average.swap()
        return self.state

    def _warn_of_settings(self) -> None:
        for key, reason in self.settings.unused().items():
            say(f"Warning: {key} has no effect: {reason}.")
        if 0 < (steps := self.schedule.steps) < self.settings.warmup(steps):
            say(
                f"Warning: the run's {steps:,} steps end within train.warmup_steps, so the rate "
                "never reaches train.lr, and never decays. Set train.warmup_share instead."
            )

    def _take_steps(self, signals: list[int]) -> None:
        state = self.state
        with (
            self.train_step.running(),
            prefetched(self.train_step, self.sampler, self.prefetch) as prepare,
            progress("Training", self.schedule.steps, state.steps) as advance,
        ):
            while state.steps < self.schedule.steps:
                self._step(prepare)
                own = max(signals, default=0), self._save_is_due(), self._steps_to_fit()
                stop, save, total = all_reduce_max(*own)
                if self.time_budget and total != self.schedule.steps:
                    self.schedule = self.schedule.replanned(state.steps, int(total))
                    self.time_budget.store(self.schedule)
                speed = state.tokens_seen / state.train_seconds
                note = f"{self._shown_loss}{speed:,.0f} tokens/s"
                advance(state.steps, note, self.schedule.steps)
                if stop or save:
                    self._save()
                if stop:
                    saved = f"Stopped and saved at step {state.steps:,}."
                    raise Stopped(f"{saved} Run the same command to go on.", int(stop))

    def _divergence(self, error: Diverged) -> FirstwordsError:
        self.run.update(status="diverged")
        kept = f" The checkpoint of step {self._saved_step:,} is kept." if self._saved_step else ""
        return FirstwordsError(
            f"{error}. The learning rate is probably too high: train.lr is "
            f"{self.settings.lr:g}. Try a tenth of it, in a new --out.{kept}"
        )

    def _resume(self) -> None:
        if state := self.checkpoints.restore(self.train_step, self.schedule.steps):
            self.state, self._saved_step = state, state.steps
            say(f"Resuming from the checkpoint at step {self.state.steps:,}.")
        elif "run_id" not in self.run.record():
            # Random, as neither the folder's path nor the recipe tells one run from the next.
            self.run.update(run_id=uuid.uuid4().hex)
        latest, earliest = all_reduce_max(self.state.steps, -self.state.steps)
        if latest != -earliest:
            raise InputError(
                f"The processes find different checkpoints in {self.run.folder}. "
                "Give --out a folder that all the machines share."
            )
        if is_main_process():
            keep_rows_until(self.run.metrics, self.state)

    def _step(self, prepare: PrepareStep) -> None:
        state = self.state
        started = self._clock.now() - self.train_step.compile_seconds
        inputs = prepare(state.steps, self.schedule)
        metrics, batch = self.train_step.run(inputs), inputs.batch
        self._pending.append(metrics)
        state.steps += 1
        state.words_seen += batch.words
        state.tokens_seen += len(batch.ids)
        state.train_seconds += self._clock.now() - self.train_step.compile_seconds - started

        seen = range(state.words_seen - batch.words + 1, state.words_seen + 1)
        check_is_due = self._checks_by(state.steps) > self._checks_by(state.steps - 1)
        is_last = state.steps == self.schedule.steps
        log_is_due = is_last or state.steps % self.settings.log_steps == 0
        callback_is_due = self.callback.is_due(seen, state)
        if check_is_due or log_is_due or callback_is_due:
            self._read_pending_metrics()
        scores = self._run_callback(seen) if callback_is_due else {}
        if check_is_due or log_is_due or scores:
            self._log(metrics.lr, check_is_due, scores)

    def _checks_by(self, step: int) -> int:
        """Return how many checks of the held-out loss fall at or before this step."""
        return int(self.settings.held_out_checks * self.schedule.progress(step) + 1e-9)

    def _read_pending_metrics(self) -> None:
        if self._pending:
            started = self._clock.now()
            self._gradient_norm = self._pending.read_into(self.state)
            self.state.train_seconds += self._clock.now() - started

    def _steps_to_fit(self) -> int:
        """Return the total that the run should have. The main process's clock decides."""
        if not is_main_process():
            return 0
        state, schedule = self.state, self.schedule
        if self.time_budget is None:
            return schedule.steps
        return self.time_budget.steps_to_fit(schedule, state.steps, state.train_seconds)

    def _run_callback(self, seen: range) -> dict[str, float]:
        self._require_usable_weights()
        with self.train_step.average.applied(), torch_threads(self.train_step.runtime.threads):
            return self.callback.on_step_end(seen, self.state)

    def _log(self, lr: float, check_held_out: bool, scores: dict[str, float]) -> None:
        state = self.state
        row: dict[str, Any] = {
            "step": state.steps,
            "words_seen": state.words_seen,
            "tokens_seen": state.tokens_seen,
            "train_seconds": round(state.train_seconds, 3),
            "lr": lr,
            "gradient_norm": self._gradient_norm,
            **({"scores": scores} if scores else {}),
        }
        if check_held_out and self._held_out is not None:
            with self.train_step.average.applied():
                row["held_out_loss"] = state.held_out_loss = self._finite_loss(self._held_out)
        if state.targets:
            row["loss"] = state.loss_sum / state.targets
            self._shown_loss = f"loss {row['loss']:.3f}  "
        elif not (scores or "held_out_loss" in row):
            return
        state.loss_sum, state.targets = 0.0, 0
        if is_main_process():
            state.log_bytes += append_row(self.run.metrics, row)
        self._send_to_loggers(row)

    def _held_out_examples(self, inputs: Inputs) -> StepExamples | None:
        """Draw the validation sample. It and its masks are the same at every check and seed."""
        rng = np.random.default_rng([RngStream.HELD_OUT])
        order = rng.permutation(len(inputs))
        tokens = np.cumsum(inputs.text_lengths[order] + inputs.frame_length)
        batch = inputs.batch(order[: np.searchsorted(tokens, self.settings.held_out_tokens) + 1])
        examples = self.train_step.learner.examples(batch, rng, 1.0)
        return examples if examples.target_count else None

    def _finite_loss(self, examples: StepExamples) -> float:
        loss = self.train_step.held_out_loss(examples)
        if not math.isfinite(loss):
            raise Diverged(f"The loss stopped being finite after step {self.state.steps:,}")
        return loss

    def _save_is_due(self) -> bool:
        every = self.settings.checkpoint_steps
        return (
            self.state.steps == self.schedule.steps
            or (every is not None and self.state.steps % every == 0)
            or time.monotonic() - self._saved_at > 60 * self.settings.checkpoint_minutes
        )

    def _require_usable_weights(self) -> None:
        """Try a forward pass, since an update can ruin the weights and yet leave them finite."""
        batch = self.sampler.sample()
        self._finite_loss(self.train_step.learner.examples(batch, np.random.default_rng(0), 1.0))

    def _save(self) -> None:
        self._read_pending_metrics()
        self._require_usable_weights()
        if is_main_process():
            self.checkpoints.save(self.train_step, self.state)
        self._saved_at, self._saved_step = time.monotonic(), self.state.steps


@contextmanager
def prefetched(train_step: TrainStep, sampler: Sampler, ahead: bool) -> Iterator[PrepareStep]:
    """Yield a function that returns a step's inputs. With `ahead`, it also starts on the next.

    That is only for examples that do not depend on the weights.
    """

    def prepare(step: int, schedule: Schedule) -> StepInputs:
        return train_step.prepare(sampler.batch(step), step, schedule)

    def take_now(step: int, schedule: Schedule) -> StepInputs:
        inputs = prepare(step, schedule)
        train_step.learner.commit_examples()
        return inputs

    started: dict[tuple[int, Schedule], Future[StepInputs]] = {}
    # One thread makes them all, since a sampler caches its current epoch.
    with ThreadPoolExecutor(1) as thread:

        def take(step: int, schedule: Schedule) -> StepInputs:
            wanted = started.get((step, schedule)) or thread.submit(prepare, step, schedule)
            committed = thread.submit(train_step.learner.commit_examples)
            started.clear()
            if step + 1 < schedule.steps:
                started[step + 1, schedule] = thread.submit(prepare, step + 1, schedule)
            committed.result()  # so that this step's checkpoint has its counts
            return wanted.result()

        yield take if ahead else take_now
