"""Builds a run's model, the learner that computes its loss, and its train step."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import cast

import numpy as np
import torch
from numpy.typing import NDArray

from firstwords.core.errors import InputError
from firstwords.hub.load import load
from firstwords.models.backbone import Backbone
from firstwords.models.language_model import LanguageModel, new_model
from firstwords.text.batches.sampler import RngStream
from firstwords.text.batches.token_store import TokenStore
from firstwords.text.tokenizer.tokenizer import Tokenizer
from firstwords.training.device import Runtime
from firstwords.training.step import TrainStep, seed_device

from .curricula.curriculum import CurriculumLearner
from .data import TrainingData
from .objectives.distillation import DistillingLearner, check_teacher
from .objectives.objective import Learner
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
        return new_learner(recipe, store.tokenizer, self.init, self.teachers, store.shares)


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
    """Wrap the learner, if the recipe's curriculum does more than order the batches."""
    if not recipe.curriculum.changes_steps:
        return learner
    classes = data.classes.classes if data.classes else None
    return CurriculumLearner(learner, recipe.curriculum, data.sampler, classes)


def new_train_step(
    learner: Learner | CurriculumLearner, recipe: Recipe, device: torch.device
) -> TrainStep:
    """Return the train step for this device, with a compiled loss where the runtime has one."""
    can_compile = isinstance(learner, Learner) and StaticLoss.suits(learner)
    if recipe.train.compile is True and not can_compile:
        raise InputError(
            "train.compile is for causal, masked and hybrid training, without teachers or a "
            "curriculum of the vocabulary or the objective. Set it to auto."
        )
    runtime = Runtime.resolve(recipe.train, device, learner, can_compile)
    compiled = StaticLoss(cast(Learner, learner), device) if runtime.compiled else None
    return TrainStep(learner, recipe.train, runtime, recipe.seed, compiled)
