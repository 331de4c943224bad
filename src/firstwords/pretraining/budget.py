"""Gives a length to a run that is to take some minutes, or for which no budget is set."""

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

# Without a budget, a run reads so many words, in no fewer than one pass and no more than these.
# A causal model has every token as a target in each pass, and so learns a text by heart sooner.
USUAL_WORDS, MOST_CAUSAL_PASSES, MOST_PASSES = 12_000_000, 3, 6
# A larger model pays once it gets so many tokens for each parameter outside its tables of words.
TOKENS_PER_PARAMETER = 8
# The trial of one size: its share of the run's time, and the limits in seconds and steps.
TRIAL_SHARE, LONGEST_TRIAL, FEWEST_STEPS = 0.01, 5.0, 3
UNTIMED_STEPS = 3


def fit_budget(
    sizes: Sequence[Recipe], store: TokenStore, models: SourceModels, device: torch.device
) -> tuple[Recipe, float | None]:
    """The largest of the sizes that the budget suits, and its seconds a step if they were timed."""
    chosen = None
    for recipe in sizes:
        settings, pace = recipe.train, None
        if settings.minutes:
            pace = time_a_step(recipe, store, models, device)
            steps = max(round(60 * settings.minutes / pace), 1)
            settings = replace(settings, minutes=None, steps=steps)
        elif not settings.has_length:
            settings = replace(settings, epochs=usual_passes(recipe, store.corpus.summary["words"]))
        recipe = replace(recipe, train=settings)
        if chosen and not _is_fed(recipe, store):
            break
        chosen = recipe, pace
    assert chosen
    if not (chosen[1] or sizes[0].train.has_length):  # to say how long it will take
        chosen = chosen[0], time_a_step(chosen[0], store, models, device)
    if sizes[0].train.minutes and (passes := _passes(chosen[0], store)) > 2 * _most_passes(
        sizes[0]
    ):
        say(
            f"Warning: that is time for {passes:,.0f} passes over this text, and the model may "
            "learn it by heart. Without --minutes, the budget suits the text."
        )
    return chosen


def usual_passes(recipe: Recipe, words: int) -> int:
    return min(max(round(USUAL_WORDS / words), 1), _most_passes(recipe))


def time_a_step(
    recipe: Recipe, store: TokenStore, models: SourceModels, device: torch.device
) -> float:
    """In seconds, by training a copy of the model that is then thrown away."""
    phase = plain_sampler(store, recipe)
    train_step = new_train_step(models.learner(recipe, store), recipe, device)
    limit = min(TRIAL_SHARE * 60 * (recipe.train.minutes or 5), LONGEST_TRIAL)
    times: list[float] = []
    for step in range(phase.steps):
        started = time.perf_counter()
        train_step.step(phase.batch(step), step, 10**9).loss_and_norm.cpu()  # waits for a GPU
        if step >= UNTIMED_STEPS:
            times += all_reduce_max(time.perf_counter() - started)
        if len(times) >= FEWEST_STEPS and sum(times) >= limit:
            break
    # Early steps are slow whenever they meet a new shape.
    return median(times[len(times) // 2 :])


def _most_passes(recipe: Recipe) -> int:
    return MOST_CAUSAL_PASSES if recipe.objective.methods[0] == "causal" else MOST_PASSES


def _passes(recipe: Recipe, store: TokenStore) -> float:
    settings = recipe.train
    if settings.epochs:
        return settings.epochs
    if settings.words:
        return settings.words / store.corpus.summary["words"]
    return (settings.steps or 0) / plain_sampler(store, recipe).steps_a_pass


def _is_fed(recipe: Recipe, store: TokenStore) -> bool:
    parameters = count_parameters(recipe, vocab_size=1)
    return _passes(recipe, store) * len(store.ids) >= TOKENS_PER_PARAMETER * parameters
