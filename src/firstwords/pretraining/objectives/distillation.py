"""Distillation from an ensemble of teachers, as in BabyLlama (Timiryasov and Tastet, 2023)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from firstwords.core.errors import InputError
from firstwords.core.settings import Positive, Share
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.text.batches.inputs import Batch

from .head_loss import head_loss
from .objective import Learner, Objective


@dataclass(frozen=True, kw_only=True)
class DistillSettings:
    """A recipe's `distill` section. With `teachers: null` there is no distillation.

    The loss is `alpha` times the objective's own, and the rest the divergence from the teachers.
    That is averaged over tokens, or summed over each input as in the original.
    """

    teachers: tuple[str, ...] | None = None
    temperature: Positive = 2.0
    alpha: Share = 0.5
    reduction: Literal["token-mean", "input-sum"] = "token-mean"


class DistillingLearner(Learner):
    def __init__(
        self,
        objective: Objective,
        model: LanguageModel,
        settings: DistillSettings,
        teachers: Mapping[str, LanguageModel],
    ) -> None:
        super().__init__(objective, model)
        self.settings = settings
        # A plain list keeps the teachers out of the optimizer and the checkpoints.
        self.teachers = [t.backbone.requires_grad_(False).eval() for t in teachers.values()]

    def examples(self, batch: Batch, rng: np.random.Generator, progress: float) -> Examples:
        examples = super().examples(batch, rng, progress)
        return replace(examples, targets_per_input=examples.target_count / len(examples))

    def forward(self, examples: Examples) -> Tensor:
        device, temperature = self.backbone.device, self.settings.temperature
        with torch.no_grad():
            taught = [
                (teacher, teacher.to(device).at_targets(examples)) for teacher in self.teachers
            ]
        own_rule = self.objective.loss_rule(examples, device)
        weights = torch.from_numpy(examples.weights[examples.weights != 0]).to(device)[:, None]
        weights *= 1 - self.settings.alpha
        if self.settings.reduction == "input-sum":
            weights *= examples.targets_per_input

        def rule(logits: Tensor, part: slice) -> tuple[Tensor, Tensor]:
            # A teacher's table may have spare rows after the tokenizer's last.
            each = [
                teacher.logits(hidden[part])[:, : logits.shape[1]] for teacher, hidden in taught
            ]
            mean = sum(each[1:], each[0]).float().div_(len(each) * temperature)
            ours, theirs = (logits / temperature).log_softmax(-1), mean.log_softmax(-1)
            gap = theirs - ours
            theirs.exp_()
            divergence = (gap.mul_(theirs).sum(-1, keepdim=True) * weights[part]).sum()
            pull = ours.exp_().sub_(theirs).mul_(temperature * weights[part])
            loss, gradient = own_rule(logits, part)
            alpha = self.settings.alpha
            return alpha * loss + temperature**2 * divergence, pull.add_(gradient, alpha=alpha)

        return head_loss(self.backbone, self.backbone.at_targets(examples), rule)


def check_teacher(name: str, teacher: LanguageModel, student: LanguageModel, length: int) -> None:
    """`length` is that of the longest input."""
    if teacher.tokenizer.fingerprint != student.tokenizer.fingerprint:
        raise InputError(
            f"The teacher {name} has another tokenizer than the student, so their predictions "
            "cannot be compared. Train all the models with one --tokenizer."
        )
    if missing := set(student.methods) - set(teacher.methods) - {"holistic"}:
        raise InputError(
            f"The student learns {' and '.join(sorted(missing))} predictions, which the teacher "
            f"{name} does not make. Give a teacher that was trained with the same objective."
        )
    if teacher.vocabulary.size < student.vocabulary.size:
        raise InputError(f"The teacher {name} has a smaller vocabulary than the student.")
    if teacher.architecture.max_length < length:
        raise InputError(
            f"The teacher {name} reads at most {teacher.architecture.max_length} tokens, and "
            f"inputs have up to {length}. Lower data.max_length."
        )
