"""Fits a run's length and model size to `--minutes`, or to its corpus when no budget is set."""

import time
from collections.abc import Sequence
from dataclasses import replace
from statistics import median

import torch

from firstwords.core.console import say
from firstwords.text.batches.token_store import TokenStore
from firstwords.training.distributed import all_reduce_max

from .data import plain_sampler
from .learner import SourceModels, new_train_step
from .recipe import Recipe, count_parameters

DEFAULT_WORDS, MAX_CAUSAL_EPOCHS, MAX_MASKED_EPOCHS = 12_000_000, 3, 6
MIN_TOKENS_PER_PARAMETER = 8
TRIAL_SHARE, MAX_TRIAL_SECONDS, MIN_TIMED_STEPS, UNTIMED_STEPS = 0.01, 5.0, 3, 3


def fit_budget(
    sizes: Sequence[Recipe], store: TokenStore, models: SourceModels, device: torch.device
) -> tuple[Recipe, float | None]:
    """Return the recipe to train, with its length set, and its seconds per step if it was timed.

    `sizes` are in rising order. The largest is chosen that will see at least
    `MIN_TOKENS_PER_PARAMETER` training tokens per non-embedding parameter, or else the smallest.
    """
    asked = sizes[0].train
    recipe, step_seconds = _with_length(sizes[0], store, models, device)
    for size in sizes[1:]:
        larger, seconds = _with_length(size, store, models, device)
        tokens = _epochs(larger, store) * len(store.ids)
        if tokens < MIN_TOKENS_PER_PARAMETER * count_parameters(larger, vocab_size=1):
            break
        recipe, step_seconds = larger, seconds
    if not (step_seconds or asked.has_length):  # to say how long it will take
        step_seconds = time_a_step(recipe, store, models, device)
    if asked.minutes and (epochs := _epochs(recipe, store)) > 2 * _max_epochs(sizes[0]):
        say(
            f"Warning: that is time for {epochs:,.0f} epochs of this text, and the model may "
            "learn it by heart. Leave out --minutes for a budget that suits the text."
        )
    return recipe, step_seconds


def _with_length(
    recipe: Recipe, store: TokenStore, models: SourceModels, device: torch.device
) -> tuple[Recipe, float | None]:
    """Turn minutes into steps, or no budget into epochs. Also return the step time, if taken."""
    settings, step_seconds = recipe.train, None
    if settings.minutes:
        step_seconds = time_a_step(recipe, store, models, device)
        steps = max(round(60 * settings.minutes / step_seconds), 1)
        settings = replace(settings, minutes=None, steps=steps)
    elif not settings.has_length:
        settings = replace(settings, epochs=default_epochs(recipe, store.corpus.summary["words"]))
    return replace(recipe, train=settings), step_seconds


def default_epochs(recipe: Recipe, words: int) -> int:
    """Return the epochs of a run without a budget: about `DEFAULT_WORDS`, in whole epochs."""
    return min(max(round(DEFAULT_WORDS / words), 1), _max_epochs(recipe))


def time_a_step(
    recipe: Recipe, store: TokenStore, models: SourceModels, device: torch.device
) -> float:
    """Return the seconds per step, by training a copy of the model that is then thrown away.

    The trial takes `TRIAL_SHARE` of the run's time, up to `MAX_TRIAL_SECONDS`.
    """
    sampler = plain_sampler(store, recipe)
    train_step = new_train_step(models.learner(recipe, store), recipe, device)
    limit = min(TRIAL_SHARE * 60 * (recipe.train.minutes or 5), MAX_TRIAL_SECONDS)
    times: list[float] = []
    for step in range(sampler.steps):
        started = time.perf_counter()
        train_step.step(sampler.batch(step), step, 10**9).loss_and_norm.cpu()  # waits for a GPU
        if step >= UNTIMED_STEPS:
            times += all_reduce_max(time.perf_counter() - started)
        if len(times) >= MIN_TIMED_STEPS and sum(times) >= limit:
            break
    # Early steps are slow whenever they meet a new shape.
    return median(times[len(times) // 2 :])


def _max_epochs(recipe: Recipe) -> int:
    """Return the default's limit. A causal model predicts every token, and so overfits sooner."""
    return MAX_CAUSAL_EPOCHS if recipe.objective.methods[0] == "causal" else MAX_MASKED_EPOCHS


def _epochs(recipe: Recipe, store: TokenStore) -> float:
    """Return the recipe's budget in epochs, whichever unit it is set in."""
    settings = recipe.train
    if settings.epochs:
        return settings.epochs
    if settings.words:
        return settings.words / store.corpus.summary["words"]
    return (settings.steps or 0) / plain_sampler(store, recipe).steps_per_pass
