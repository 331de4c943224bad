"""Builds a run's model, the learner that computes its loss, and its train step."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray

from firstwords.core.console import say
from firstwords.core.errors import InputError
from firstwords.core.settings import names_own_code
from firstwords.hub.load import load
from firstwords.models.backbone import Backbone
from firstwords.models.language_model import LanguageModel, new_model
from firstwords.text.batches.sampler import RngStream
from firstwords.text.batches.token_store import TokenStore
from firstwords.text.tokenizer.tokenizer import Tokenizer
from firstwords.training.device import Runtime, wants_compiling
from firstwords.training.parallel_step import train_step_for
from firstwords.training.step import TrainStep, seed_device

from .curricula.curriculum import CurriculumLearner
from .curricula.easiest_first import EasiestFirst
from .curricula.order import Contextualizer
from .data import TrainingData
from .objectives.distillation import DistillingLearner, DistillSettings, check_teacher
from .objectives.language_modeling import Causal
from .objectives.objective import Learner, can_sample
from .objectives.static_loss import StaticLoss
from .recipe import Recipe


@dataclass(frozen=True)
class SourceModels:
    """The model that a run continues, if any, and its teachers."""

    init: LanguageModel | None
    teachers: Mapping[str, LanguageModel]

    @classmethod
    def load(cls, recipe: Recipe, trusted: bool = False) -> "SourceModels":
        if recipe.distill.teachers == ():
            raise InputError(
                "This recipe distils, and has no teacher. Give one or more with --teacher MODEL, "
                "or train without any by --set distill.teachers=null."
            )
        opened = partial(load, trust_remote_code=trusted)
        teachers = {name: opened(name) for name in recipe.distill.teachers or ()}
        return cls(opened(recipe.init) if recipe.init else None, teachers)

    def learner(self, recipe: Recipe, store: TokenStore) -> Learner:
        learner = new_learner(recipe, store.tokenizer, self.init, self.teachers, store.shares)
        earlier = self.init.unigram_counts if self.init else 0
        if earlier is not None:  # else most of what the model has read is unknown
            learner.model = replace(learner.model, unigram_counts=store.counts + earlier)
        return learner


def new_learner(
    recipe: Recipe,
    tokenizer: Tokenizer,
    init: LanguageModel | None = None,
    teachers: Mapping[str, LanguageModel] | None = None,
    frequencies: NDArray[np.float64] | None = None,
) -> Learner:
    """Build the recipe's learner, with random weights from its seed or with those of `init`.

    `frequencies` are the corpus's [V] unigram frequencies. By default they are uniform.
    """
    seed_device(torch.device("cpu"), [recipe.seed, RngStream.WEIGHTS])
    size = init.vocabulary.size if init else None
    model = new_model(recipe.model, tokenizer, recipe.objective.methods, size)
    if frequencies is None:
        frequencies = np.full(tokenizer.size, 1 / tokenizer.size)
    if init:
        model.backbone.load_state_dict(init.backbone.state_dict())
    elif type(model.backbone).prime is not Backbone.prime:  # else the tokens' texts are not needed
        model.backbone.prime(tokenizer.token_texts(), torch.from_numpy(frequencies))
    if not teachers:
        learner = recipe.objective.learner(model)
        learner.shares = frequencies
        return learner
    for name, teacher in teachers.items():
        check_teacher(name, teacher, model, max(length for _, length in recipe.lengths))
    return DistillingLearner(recipe.objective, model, recipe.distill, teachers)


def with_curriculum(
    learner: Learner, recipe: Recipe, data: TrainingData
) -> Learner | CurriculumLearner:
    """Return the learner that the run trains, and warn of each setting that it leaves unused.

    It is wrapped if the recipe's curriculum does more than order the batches.
    """
    for key, reason in _unused_settings(learner, recipe, data).items():
        say(f"Warning: {key} has no effect: {reason}.")
    if not recipe.curriculum.changes_steps:
        return learner
    classes = data.classes.classes if data.classes else None
    return CurriculumLearner(learner, recipe.curriculum, data.sampler, classes)


def _unused_settings(learner: Learner, recipe: Recipe, data: TrainingData) -> dict[str, str]:
    """Return the keys that the rest of the recipe overrides, each with the reason.

    They are no error, as one may come from a packaged recipe of which the user changed another key.
    """
    objective, curriculum, order = recipe.objective, recipe.curriculum, recipe.curriculum.order
    unused = {}
    if objective.rivals and not can_sample(learner):
        unused["objective.rivals"] = (
            "teachers, a z_loss and an objective's own loss all need the full softmax"
        )
    if isinstance(objective, Causal) and objective.end_share < 1 and not objective.predict_end:
        unused["objective.end_share"] = "objective.predict_end is false"
    for name in ("temperature", "alpha"):
        is_changed = getattr(recipe.distill, name) != getattr(DistillSettings(), name)
        if is_changed and not recipe.distill.teachers:
            unused[f"distill.{name}"] = "there is no --teacher"
    if curriculum.treebank and not curriculum.needs_classes:
        unused["curriculum.treebank"] = "this curriculum uses no word classes"
    if recipe.data.copies > 1 and isinstance(order, EasiestFirst | Contextualizer):
        unused["data.copies"] = "this curriculum.order draws its own batches"
    if recipe.data.cut_share and order.joined_unit:
        unused["data.cut_share"] = "this curriculum.order packs its own inputs"
    is_all_mixed = isinstance(order, Contextualizer) and not (
        order.clean_before or order.clean_after
    )
    if is_all_mixed and cast(Contextualizer, order).sources:
        unused["curriculum.order.sources"] = "it orders clean epochs, and there is none"
    if (recipe.train.batch_size or 0) > (count := len(data.sampler.inputs) * recipe.data.copies):
        unused[f"train.batch_size above {count:,}"] = "the text has only so many inputs"
    return unused


def new_train_step(
    learner: Learner | CurriculumLearner, recipe: Recipe, device: torch.device
) -> TrainStep:
    """Return the train step for this device, with a loss on fixed shapes where that is better."""
    is_wanted = wants_compiling(recipe.train, device) or device.type == "mps"
    can_compile = is_wanted and isinstance(learner, Learner) and StaticLoss.suits(learner)
    if recipe.train.compile is True and not can_compile:
        raise InputError(
            "train.compile is for causal, masked and hybrid training, without teachers, a loss of "
            "your own, a curriculum that changes the steps, or a network that has unused "
            "parameters or is affected by padding. Set it to auto."
        )
    is_built_in = not names_own_code(recipe)
    # Teachers, targets that follow the model and curricula all have state outside the parameters.
    tokens = recipe.step_tokens if type(learner) is Learner else 0
    runtime = Runtime.resolve(recipe.train, device, learner, can_compile, is_built_in, tokens)
    static = StaticLoss(cast(Learner, learner), device, runtime.compiled) if can_compile else None
    return train_step_for(learner, recipe.train, runtime, recipe.seed, static)
