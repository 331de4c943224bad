"""Fits a run's length, its model's size and its regularisation to its budget and its corpus."""

import math
import os
import sys
import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import mean, median
from typing import NamedTuple

import numpy as np
import torch

from firstwords.core.clock import RunningClock
from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.torchrun import world_size
from firstwords.text.batches.token_store import TokenStore
from firstwords.training.device import wants_compiling
from firstwords.training.distributed import all_reduce_max
from firstwords.training.settings import MAX_STEPS

from .curricula.order import AsGiven, Shuffled, SourceBySource
from .data import plain_sampler
from .learner import SourceModels, new_train_step
from .objectives.language_modeling import Masked
from .recipe import Recipe, count_parameters
from .tracks import word_weight

DEFAULT_WORDS, MAX_CAUSAL_EPOCHS, MAX_MASKED_EPOCHS = 12_000_000, 3, 6
MIN_TOKENS_PER_PARAMETER = 8
DROPOUT_PER_EPOCH, EPOCHS_WITHOUT_DROPOUT, MAX_DROPOUT = 0.015, 3, 0.3
MAX_REGULARIZED_EPOCHS = 30
TRIAL_SHARE, MAX_TRIAL_SECONDS, MIN_TIMED_STEPS, UNTIMED_STEPS = 0.01, 5.0, 3, 3
# The machine is busy if the training thread has a core for less than this share of the time.
BUSY_BELOW = 0.8


class StepTime(NamedTuple):
    """A step's seconds as measured, and as estimated for when no other program is running."""

    now: float
    when_idle: float


def fit_budget(
    sizes: Sequence[Recipe], store: TokenStore, models: SourceModels, device: torch.device
) -> tuple[Recipe, float | None]:
    """Return the recipe to train, with its length set, and its seconds per step if it was timed.

    `sizes` are in rising order. The largest is chosen that will see at least
    `MIN_TOKENS_PER_PARAMETER` training tokens per non-embedding parameter, or else the smallest.
    """
    sizes = [_with_budget_in_words(size, store) for size in sizes]
    recipe, step_seconds = _fit_length(sizes, store, models, device)
    return _regularized(recipe, store), step_seconds


def _with_budget_in_words(recipe: Recipe, store: TokenStore) -> Recipe:
    """Turn a budget in characters, bytes or a track's own words into the epochs that hold it."""
    corpus, unit, count = store.corpus, recipe.corpus.count, recipe.train.words
    weight = word_weight(recipe.train, corpus) if unit == "words" else 1
    if not count or (unit, weight) == ("words", 1):
        return recipe
    sizes = corpus.words if unit == "words" else corpus.sizes(unit)
    epochs = count / weight / max(int(sizes[~corpus.held_out].sum()), 1)
    return replace(recipe, train=replace(recipe.train, words=None, epochs=epochs))


def _regularized(recipe: Recipe, store: TokenStore) -> Recipe:
    """Turn `train.regularize_repeats` into the dropout and the tables' decay for this budget."""
    settings, model = recipe.train, recipe.model
    if not settings.regularize_repeats:
        return recipe
    epochs, settings = _epochs(recipe, store), replace(settings, regularize_repeats=False)
    if isinstance(recipe.objective, Masked):  # only so often is a token a target
        epochs *= recipe.objective.rate
    dropout = min(max(DROPOUT_PER_EPOCH * (epochs - EPOCHS_WITHOUT_DROPOUT), 0), MAX_DROPOUT)
    if factor := settings.row_wise_lr_factor:
        # Counted over an epoch at the highest rate, one decay suits corpora of all sizes.
        # Tables with fewer weights than the text has tokens cannot learn much of it by heart.
        capacity = np.count_nonzero(store.counts) * model.width / len(store.ids)
        per_epoch = math.sqrt(max(epochs - 1, 0)) * min(capacity, 1)
        decay = per_epoch / (factor * settings.lr * plain_sampler(store, recipe).steps_per_pass)
        settings = replace(settings, row_wise_weight_decay=float(f"{decay:.2g}"))
    return replace(recipe, model=replace(model, dropout=round(dropout, 2)), train=settings)


def _fit_length(
    sizes: Sequence[Recipe], store: TokenStore, models: SourceModels, device: torch.device
) -> tuple[Recipe, float | None]:
    asked = sizes[0].train
    if not sizes[0].model.has_hidden_states:  # counting has no steps to time
        length = asked if asked.has_length else replace(asked, minutes=None, epochs=1)
        return replace(sizes[0], train=length), None
    if asked.minutes and len(sizes) > 1 and wants_compiling(asked, device):
        # Compiling takes a minute or so for each size, so they are compared without it.
        plain = [replace(size, train=replace(size.train, compile=False)) for size in sizes]
        chosen, _ = _largest_size(plain, store, models, device)
        sizes = [next(size for size in reversed(sizes) if size.model == chosen.model)]
    recipe, timed = _largest_size(sizes, store, models, device)
    if not (asked.minutes and timed):  # without any budget, the run says how long it will take
        return recipe, None if asked.has_length else time_a_step(recipe, store, models, device).now

    step_seconds, outlook = timed.when_idle, "If they go on, it will take fewer steps"
    if not _can_be_replanned(recipe):
        step_seconds, outlook = timed.now, "Its steps are fixed: if they stop, it will end early"
        recipe = _with_minutes_as_steps(recipe, asked.minutes, step_seconds)
    if timed.when_idle < BUSY_BELOW * timed.now:
        say(f"Warning: other programs are using the CPU, and slow this run down. {outlook}.")
    most = MAX_REGULARIZED_EPOCHS if asked.regularize_repeats else 2 * _max_epochs(sizes[0])
    if (epochs := _epochs(recipe, store)) > most:
        say(
            f"Warning: that is time for {epochs:,.0f} epochs of this text, and the model may "
            "learn it by heart. Leave out --minutes for a budget that suits the text."
        )
    return recipe, step_seconds


def _largest_size(
    sizes: Sequence[Recipe], store: TokenStore, models: SourceModels, device: torch.device
) -> tuple[Recipe, StepTime | None]:
    recipe, timed = _with_length(sizes[0], store, models, device)
    for size in sizes[1:]:
        larger, larger_timed = _with_length(size, store, models, device)
        tokens = _epochs(larger, store) * len(store.ids)
        if tokens < MIN_TOKENS_PER_PARAMETER * count_parameters(larger, vocab_size=1):
            break
        recipe, timed = larger, larger_timed
    return recipe, timed


def _with_length(
    recipe: Recipe, store: TokenStore, models: SourceModels, device: torch.device
) -> tuple[Recipe, StepTime | None]:
    """Turn minutes into steps, or no budget into epochs. Also return the step time, if taken."""
    if minutes := recipe.train.minutes:
        timed = time_a_step(recipe, store, models, device)
        return _with_minutes_as_steps(recipe, minutes, timed.when_idle), timed
    if not recipe.train.has_length:
        epochs = default_epochs(recipe, store.corpus.summary["words"])
        recipe = replace(recipe, train=replace(recipe.train, epochs=epochs))
    return recipe, None


def _with_minutes_as_steps(recipe: Recipe, minutes: float, step_seconds: float) -> Recipe:
    steps = min(max(round(60 * minutes / step_seconds), 1), MAX_STEPS)
    return replace(recipe, train=replace(recipe.train, minutes=None, steps=steps))


def default_epochs(recipe: Recipe, words: int) -> int:
    """Return the epochs of a run without a budget: about `DEFAULT_WORDS`, in whole epochs."""
    return min(max(round(DEFAULT_WORDS / words), 1), _max_epochs(recipe))


def time_a_step(
    recipe: Recipe, store: TokenStore, models: SourceModels, device: torch.device
) -> StepTime:
    """Time the steps of a copy of the model, which is then thrown away.

    The trial takes `TRIAL_SHARE` of the run's time, up to `MAX_TRIAL_SECONDS`.
    """
    sampler = plain_sampler(store, recipe)
    train_step = new_train_step(models.learner(recipe, store), recipe, device)
    limit = min(TRIAL_SHARE * 60 * (recipe.train.minutes or 5), MAX_TRIAL_SECONDS)

    def take(step: int) -> tuple[float, float]:
        """Return a step's seconds by the clock, and those for which this thread had a core."""
        started, cpu_started = clock.now(), time.thread_time()
        train_step.step(sampler.batch(step), step, 10**9).loss_and_norm.cpu()  # waits for a GPU
        return all_reduce_max(clock.now() - started)[0], time.thread_time() - cpu_started

    times: list[tuple[float, float]] = []
    with train_step.running(is_trial=True), RunningClock() as clock:
        for step in range(sampler.steps):
            taken = take(step)
            if step >= UNTIMED_STEPS:
                times.append(taken)
            if len(times) >= MIN_TIMED_STEPS and sum(wall for wall, _ in times) >= limit:
                break
        # Early steps are slow whenever they meet a new shape.
        wall, cpu = zip(*times[len(times) // 2 :], strict=True)
        seconds = median(wall)
        only_computes = device.type == "cpu" and world_size() == 1
        if not (recipe.train.minutes and only_computes and sum(cpu) < BUSY_BELOW * sum(wall)):
            return StepTime(seconds, seconds)

        # Threads spin while they wait for one that has lost its core, so only the CPU time of a
        # single thread says how much work a step is.
        with train_step.on_one_core() as speed_up:
            when_idle = mean(take(step)[1] for step in range(MIN_TIMED_STEPS)) / speed_up
    if train_step.runtime.workers == 1:  # else this thread did only some of the work
        when_idle = min(when_idle, mean(cpu))
    return StepTime(seconds, min(seconds, when_idle) or seconds)


def require_memory(recipe: Recipe, device: torch.device) -> None:
    """Refuse a model for which the system would kill the process, without a message."""
    if sys.platform == "win32":
        return
    # The weights are made on the CPU. Training there adds gradients and two moments.
    needed = recipe.rough_parameters * (16 if device.type == "cpu" else 4)
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if needed > memory:
        raise InputError(
            f"A model of about {recipe.rough_parameters:,} parameters needs {needed / 1e9:,.0f} GB "
            f"of memory, and this machine has {memory / 1e9:,.0f} GB. Choose a smaller one."
        )


def _can_be_replanned(recipe: Recipe) -> bool:
    """Return whether the run's batches go on past any number of steps, and no track limits them."""
    is_by_epochs = isinstance(recipe.curriculum.order, Shuffled | AsGiven | SourceBySource)
    return is_by_epochs and not (recipe.data.length_schedule or recipe.train.track)


def _max_epochs(recipe: Recipe) -> int:
    """Return the default's limit. A causal model predicts every token, and so overfits sooner."""
    if recipe.objective.methods[0] == "causal":
        return MAX_CAUSAL_EPOCHS
    return MAX_REGULARIZED_EPOCHS if recipe.train.regularize_repeats else MAX_MASKED_EPOCHS


def _epochs(recipe: Recipe, store: TokenStore) -> float:
    """Return the recipe's budget in epochs, whichever unit it is set in."""
    settings = recipe.train
    if settings.epochs:
        return settings.epochs
    if settings.words:
        return settings.words / store.corpus.summary["words"]
    return (settings.steps or 0) / plain_sampler(store, recipe).steps_per_pass
