"""The training loops that are compared. Each runs in a process of its own.

That keeps firstwords' allocator settings from the baseline, and gives each its own peak memory.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from machine import corpus_paths
from transformers_models import transformers_model

from firstwords.models.examples import Examples
from firstwords.models.linear import use_onednn
from firstwords.pretraining.data import prepare_training_data
from firstwords.pretraining.learner import new_learner, new_train_step
from firstwords.pretraining.objectives.objective import Learner
from firstwords.pretraining.recipe import Recipe, read_recipe, resolve, with_size
from firstwords.text.batches.inputs import Batch, Inputs
from firstwords.text.corpus.sources import find_sources
from firstwords.training.device import choose_device

# Takes a step's number and trains on it. Returns the real tokens, and the targets among them.
Step = Callable[[int], tuple[int, int]]
IGNORED = -100
_for_good = ExitStack()  # a contender has its process to itself
# As in transformers' LengthGroupedSampler, which sorts within this many batches.
GROUPED_BATCHES = 50


@dataclass(frozen=True)
class Workload:
    corpus: str
    batch_size: int
    steps: int
    recipe: str = "babyberta"
    size: str | None = None
    changes: dict[str, Any] = field(default_factory=dict)
    only_full_inputs: bool = False


def set_up(work: Workload) -> tuple[Recipe, Learner, Inputs, np.ndarray]:
    """The last is [steps, batch size] input numbers, the same for every contender."""
    alike = {"steps": work.steps, "batch_size": work.batch_size, "precision": "fp32"}
    changes = {**{f"train.{key}": value for key, value in alike.items()}, **work.changes}
    recipe = resolve(
        with_size(read_recipe(work.recipe), work.size), {**changes, "corpus.clean": "none"}
    )
    data = prepare_training_data(find_sources(corpus_paths(work.corpus)), recipe)
    learner = new_learner(recipe, data.tokenizer)
    inputs = data.sampler.inputs
    shortest = inputs.text_lengths.max() if work.only_full_inputs else 0
    pool = np.flatnonzero(inputs.text_lengths >= shortest)
    chosen = np.random.default_rng(0).choice(pool, (work.steps, work.batch_size), replace=False)
    return recipe, learner, inputs, chosen


def firstwords(work: Workload) -> Step:
    """The loop's own step, with gathering and masking inside the timed part."""
    recipe, learner, inputs, chosen = set_up(work)
    train_step = new_train_step(learner, recipe, choose_device("cpu"))
    _for_good.enter_context(train_step.running(is_trial=True))

    def step(number: int) -> tuple[int, int]:
        batch = inputs.batch(chosen[number])
        return len(batch.ids), train_step.step(batch, number, work.steps).targets

    return step


def padded(work: Workload, grouped: bool = False) -> Step:
    """transformers' class with fused AdamW. Its batches are collated beforehand, untimed."""
    recipe, learner, inputs, chosen = set_up(work)
    if grouped:
        pools = np.array_split(chosen.ravel(), max(work.steps // GROUPED_BATCHES, 1))
        by_length = [pool[np.argsort(inputs.text_lengths[pool])] for pool in pools]
        chosen = np.concatenate(by_length).reshape(chosen.shape)
    rng = np.random.default_rng(0)
    batches = [inputs.batch(numbers) for numbers in chosen]
    causal = learner.model.methods == ("causal",)
    collated = [_collate(b, None if causal else learner.examples(b, rng, 0.0)) for b in batches]
    model = transformers_model(learner.model).train()
    del learner
    optimizer = torch.optim.AdamW(model.parameters(), recipe.train.lr / 10, fused=True)

    def step(number: int) -> tuple[int, int]:
        tensors = collated[number]
        if targets := int((tensors["labels"] != IGNORED).sum()):
            model(**tensors).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        return len(batches[number].ids), targets

    return step


def grouped_by_length(work: Workload) -> Step:
    return padded(work, grouped=True)


def padded_through_onednn(work: Workload) -> Step:
    """The baseline, given the matrix products that firstwords picks on AMD's AVX-512 CPUs."""
    plain = padded(work)

    def step(number: int) -> tuple[int, int]:
        with use_onednn():
            return plain(number)

    return step


def _collate(batch: Batch, masked: Examples | None) -> dict[str, torch.Tensor]:
    """Padded to the longest in the batch, as transformers' collators do."""
    inputs = labels = batch.ids.astype(np.int64)
    if masked is not None:
        inputs, labels = masked.inputs, np.where(masked.weights > 0, masked.targets, IGNORED)
    columns = {
        "input_ids": (inputs, 1),
        "attention_mask": (np.ones_like(inputs), 0),
        "labels": (labels, IGNORED),
    }
    return {
        name: torch.nn.utils.rnn.pad_sequence(
            list(torch.from_numpy(values).split(batch.lengths.tolist())), True, fill
        )
        for name, (values, fill) in columns.items()
    }
