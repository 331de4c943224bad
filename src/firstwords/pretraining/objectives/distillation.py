"""Distillation from an ensemble of teachers, as in BabyLlama (Timiryasov and Tastet, 2023)."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from firstwords.core.errors import InputError
from firstwords.core.settings import Positive, Proportion
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.text.batches.inputs import Batch

from .head_loss import head_loss, scored_targets
from .objective import Learner, Objective


@dataclass(frozen=True, kw_only=True)
class DistillSettings:
    """A recipe's `distill` section. With `teachers: null` there is no distillation.

    The loss is `alpha` times the objective's own, plus `1 - alpha` times the KL divergence from the
    softmax of the teachers' mean logits, at `temperature`. By `reduction`, the divergence is
    averaged over tokens, or summed over each input as in BabyLlama.
    """

    teachers: tuple[str, ...] | None = None
    temperature: Positive = 2.0
    alpha: Proportion = 0.5
    reduction: Literal["token-mean", "input-sum"] = "token-mean"


class DistillingLearner(Learner):
    """A student that learns from its targets and from frozen teachers."""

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
        device = self.backbone.device
        temperature, alpha = self.settings.temperature, self.settings.alpha
        with torch.no_grad():
            states = [(each, each.to(device).at_targets(examples)) for each in self.teachers]
        own_rule = self.objective.loss_rule(examples, device)
        weights = scored_targets(examples, device)[1][:, None] * (1 - alpha)  # [N, 1]
        if self.settings.reduction == "input-sum":
            weights *= examples.targets_per_input

        def rule(logits: Tensor, chunk: slice) -> tuple[Tensor, Tensor]:
            # A teacher's embedding matrix may be padded beyond the tokenizer's vocabulary.
            taught = [each.logits(hidden[chunk])[:, : logits.shape[1]] for each, hidden in states]
            mean = sum(taught[1:], taught[0]).float().div_(len(taught) * temperature)  # [n, V]
            student, teacher = (logits / temperature).log_softmax(-1), mean.log_softmax(-1)
            log_ratio = teacher - student
            teacher.exp_()
            kl = (log_ratio.mul_(teacher).sum(-1, keepdim=True) * weights[chunk]).sum()
            kl_gradient = student.exp_().sub_(teacher).mul_(temperature * weights[chunk])
            loss, gradient = own_rule(logits, chunk)
            return alpha * loss + temperature**2 * kl, kl_gradient.add_(gradient, alpha=alpha)

        return head_loss(self.backbone, self.backbone.at_targets(examples), rule)


def check_teacher(name: str, teacher: LanguageModel, student: LanguageModel, length: int) -> None:
    """Refuse a teacher that cannot predict the student's targets in inputs of up to `length`."""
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
    if teacher.architecture.context_length < length:
        raise InputError(
            f"The teacher {name} reads at most {teacher.architecture.context_length} tokens, and "
            f"inputs have up to {length}. Lower data.max_length."
        )
