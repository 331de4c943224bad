"""Trains an n-gram model, which takes no steps: it reads the run's batches once, and counts."""

import time
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray

from firstwords.core.console import say
from firstwords.core.torchrun import is_main_process
from firstwords.models.language_model import LanguageModel
from firstwords.text.batches.inputs import Batch
from firstwords.training.loggers import append_row, keep_rows_until
from firstwords.training.state import TrainingState

from .data import TrainingData
from .kneser_ney import estimate
from .objectives.language_modeling import Causal
from .recipe import Recipe
from .run import PretrainingCallback

HELD_OUT_BATCH_TOKENS = 250
# The keys of `train` that apply to counting. `threads` is accepted, as it never changes a result.
COUNTING_KEYS = tuple(
    f"train.{name}"
    for name in (
        *("steps", "words", "epochs", "batch_size", "batch_tokens"),
        *("milestones", "track", "held_out_tokens", "threads"),
    )
)


def count_ngrams(
    recipe: Recipe, data: TrainingData, callback: PretrainingCallback
) -> tuple[LanguageModel, TrainingState]:
    """Estimate the model from the budget's text. A milestone has that of the text read so far."""
    state, model, parts = TrainingState(), callback.model, []
    if is_main_process():
        keep_rows_until(callback.run.metrics, state)
    started, batches = time.monotonic(), _one_epoch(recipe, data)
    batch = next(batches, None)
    while batch:
        parts.append(_sentences(batch, recipe, model))
        state.words_seen += batch.words
        state.tokens_seen += len(batch.ids)
        seen = range(state.words_seen - batch.words + 1, state.words_seen + 1)
        batch = next(batches, None)
        if batch and not callback.is_due(seen, state):
            continue
        ids, is_first = map(np.concatenate, zip(*parts, strict=True))
        parts = [(ids, is_first)]
        callback.model = estimate(model, ids, is_first)
        state.train_seconds += time.monotonic() - started
        state.held_out_loss = _held_out_loss(callback.model, recipe, data)
        row = {**state.totals(), "scores": callback.on_step_end(seen, state)}
        if is_main_process():
            append_row(callback.run.metrics, {"step": row.pop("steps"), **row})
        started = time.monotonic()
    return callback.model, state


def _one_epoch(recipe: Recipe, data: TrainingData) -> Iterator[Batch]:
    """Yield the budget's batches, up to the end of the text. A second count adds nothing."""
    words = int(data.sampler.inputs.words.sum())
    if data.sampler.words() > words:
        say("An n-gram model reads its text once, so the rest of the budget is not used.")
    for step in range(data.sampler.steps if recipe.train.steps is None else recipe.train.steps):
        if words <= 0:
            return
        batch = data.sampler.batch(step)
        words -= batch.words
        yield batch


def _sentences(
    batch: Batch, recipe: Recipe, model: LanguageModel
) -> tuple[NDArray[np.int32], NDArray[np.bool_]]:
    """Return the batch's ids with any end tokens, and which of them start an input."""
    assert isinstance(recipe.objective, Causal)
    ids, ends = batch.ids.astype(np.int32), np.cumsum(batch.lengths)
    is_first = np.zeros(len(ids), bool)
    is_first[ends - batch.lengths] = True
    if not recipe.objective.predict_end:
        return ids, is_first
    end, closed = model.tokenizer.require("eos_token"), ends[batch.closed]
    return np.insert(ids, closed, end), np.insert(is_first, closed, False)


@torch.inference_mode()
def _held_out_loss(model: LanguageModel, recipe: Recipe, data: TrainingData) -> float | None:
    """Return the mean cross-entropy on a sample of the held-out text, if there is any."""
    rng, inputs, nats, count = np.random.default_rng(0), data.held_out, 0.0, 0
    if not len(inputs):
        return None
    order = rng.permutation(len(inputs))
    tokens = np.cumsum(inputs.text_lengths[order] + inputs.frame_length)
    batch = inputs.batch(order[: np.searchsorted(tokens, recipe.train.held_out_tokens) + 1])
    for part in recipe.objective.examples(batch, model, rng, 1.0).split(HELD_OUT_BATCH_TOKENS):
        targets = torch.from_numpy(part.targets[part.weights > 0])
        logprobs = model.backbone.logits(model.backbone.at_targets(part))
        nats, count = nats - float(logprobs.gather(1, targets[:, None]).sum()), count + len(targets)
    return nats / count
