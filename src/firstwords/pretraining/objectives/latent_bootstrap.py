"""Latent bootstrapping (Samuel, 2023): predict a mean teacher's states at the masked tokens."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstwords.core.settings import NonNegative, Proportion
from firstwords.models.backbone import target_indices
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.models.ltg import initialize
from firstwords.models.rows import pack
from firstwords.training.protocols import ParameterGroup

from .head_loss import CrossEntropy, head_loss
from .language_modeling import Masked
from .masking import MASKINGS, GeometricSpans, Masking, parse_policy
from .objective import Learner

NORM_EPSILON = 1e-7


@dataclass(frozen=True, kw_only=True)
class Bootstrap(Masked):
    """BootBERT's objective: the latent loss, plus `token_weight` times the tokens' cross-entropy.

    The teacher is an EMA of the student, whose decay rises linearly from `teacher_decay` to 1.
    With `decay_final_norms`, the gains of the encoder's and the decoder's last norms get weight
    decay, and so LAMB's trust ratio, as in the original.
    """

    feeds = frozenset({"masked", "gapped"})
    methods = ("pll",)

    policy: str = "100-0"
    masking: Annotated[Masking, MASKINGS] = field(default_factory=lambda: GeometricSpans(tries=128))
    token_weight: NonNegative = 0.1
    teacher_decay: Proportion = 0.996
    decay_final_norms: bool = False

    def __post_init__(self) -> None:
        if parse_policy(self.policy)[0] != 1:
            raise ValueError(
                f"policy is {self.policy}, but bootstrap removes all targets. Use 100-0."
            )

    def learner(self, model: LanguageModel) -> Learner:
        return BootstrapLearner(self, model)


class BootstrapLearner(Learner):
    """The student with its latent head, and the teacher, which reads the unmasked text."""

    objective: Bootstrap

    def __init__(self, objective: Bootstrap, model: LanguageModel) -> None:
        super().__init__(objective, model)
        width = model.architecture.output_width
        self.latent_head = nn.Sequential(
            nn.Linear(width, width),
            nn.GELU(),
            nn.LayerNorm(width, NORM_EPSILON, elementwise_affine=False),
            nn.Linear(width, width),
        )
        initialize(self.latent_head, width)
        self.teacher = deepcopy(model.backbone).requires_grad_(False).eval()

    def parameter_groups(self) -> list[ParameterGroup]:
        names = ("encoder_norm.weight", "decoder_norm.weight")
        gains = [gain for name, gain in self.backbone.named_parameters() if name in names]
        return [ParameterGroup(gains, decays=True)] if self.objective.decay_final_norms else []

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.teacher.eval()
        return self

    def forward(self, examples: Examples) -> Tensor:
        device = self.backbone.device
        rows, at = pack(examples, device), target_indices(examples, device)
        with torch.no_grad():
            unmasked = replace(rows, ids=torch.from_numpy(examples.targets).to(device))
            states = self.teacher.represent(unmasked, at)
            latents = F.layer_norm(states, states.shape[-1:], eps=NORM_EPSILON)  # [N, D]
        hidden, tokens = self.backbone(rows, at), CrossEntropy(examples, device)
        errors = F.smooth_l1_loss(self.latent_head(hidden).float(), latents, reduction="none")
        latent_loss = (errors.mean(-1, keepdim=True) * tokens.weights[:, None]).sum()
        return latent_loss + self.objective.token_weight * head_loss(self.backbone, hidden, tokens)

    @torch.no_grad()
    def after_step(self, progress: float) -> None:
        super().after_step(progress)
        step_size = (1 - self.objective.teacher_decay) * (1 - progress)
        torch._foreach_lerp_([*self.teacher.parameters()], [*self.backbone.parameters()], step_size)
