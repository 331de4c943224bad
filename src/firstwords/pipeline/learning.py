"""The model of a run, with the teachers and the loss that train it."""

from collections.abc import Mapping

import torch

from ..curricula.learner import CurriculumLearner
from ..data.plan import Stream
from ..errors import InputError
from ..hub.load import load
from ..models.language_model import LanguageModel, new_model
from ..objectives.distillation import DistillingLearner, check_teacher
from ..objectives.objective import Learner
from ..recipe import Recipe
from ..tokenizer.tokenizer import Tokenizer
from ..training.step import seed_device
from .material import Material


def load_teachers(recipe: Recipe) -> dict[str, LanguageModel]:
    if recipe.distill.teachers == ():
        raise InputError(
            "This recipe distils, and has no teacher. Give one or more with --teacher MODEL, "
            "or train without by --set distill.teachers=null."
        )
    return {name: load(name) for name in recipe.distill.teachers or ()}


def new_learner(
    recipe: Recipe,
    tokenizer: Tokenizer,
    start: LanguageModel | None = None,
    teachers: Mapping[str, LanguageModel] | None = None,
) -> Learner:
    """With random weights from the recipe's seed, or with those of `start`."""
    seed_device(torch.device("cpu"), [recipe.seed, Stream.WEIGHTS])
    size = start.vocabulary.size if start else None
    model = new_model(recipe.model, tokenizer, recipe.objective.methods, size)
    if start:
        model.backbone.load_state_dict(start.backbone.state_dict())
    if not teachers:
        return recipe.objective.learner(model)
    for name, teacher in teachers.items():
        check_teacher(name, teacher, model, max(length for _, length in recipe.lengths))
    return DistillingLearner(recipe.objective, model, recipe.distill, teachers)


def with_curriculum(
    learner: Learner, recipe: Recipe, material: Material
) -> Learner | CurriculumLearner:
    if not recipe.curriculum.changes_steps:
        return learner
    classes = material.classes.classes if material.classes else None
    return CurriculumLearner(learner, recipe.curriculum, material.plan, classes)
