"""Latent bootstrapping (Samuel, 2023): predict what a mean teacher makes of the hidden tokens."""

from copy import deepcopy
from dataclasses import dataclass, field, replace
from typing import Annotated, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from firstwords.core.settings import NonNegative, Share
from firstwords.models.backbone import target_numbers
from firstwords.models.examples import Examples
from firstwords.models.language_model import LanguageModel
from firstwords.models.ltg import initialize
from firstwords.models.rows import pack

from .head_loss import CrossEntropy, head_loss
from .language_modeling import Masked
from .masking import MASKINGS, GeometricSpans, Masking, policy_shares
from .objective import Learner

NORM_EPSILON = 1e-7


@dataclass(frozen=True, kw_only=True)
class Bootstrap(Masked):
    """The teacher's decay rises in a straight line from `teacher_decay` to 1."""

    feeds = frozenset({"masked", "gapped"})

    policy: str = "100-0"
    masking: Annotated[Masking, MASKINGS] = field(default_factory=lambda: GeometricSpans(tries=128))
    token_weight: NonNegative = 0.1
    teacher_decay: Share = 0.996

    def __post_init__(self) -> None:
        if policy_shares(self.policy)[0] != 1:
            raise ValueError(
                f"policy is {self.policy}, but bootstrap deletes every target: use 100-0."
            )

    @property
    def methods(self) -> tuple[str, ...]:
        return ("pll",)

    def learner(self, model: LanguageModel) -> Learner:
        return BootstrapLearner(self, model)


class BootstrapLearner(Learner):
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

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.teacher.eval()
        return self

    def forward(self, examples: Examples) -> Tensor:
        device = self.backbone.device
        rows, at = pack(examples, device), target_numbers(examples, device)
        with torch.no_grad():
            intact = replace(rows, ids=torch.from_numpy(examples.targets).to(device))
            states = self.teacher.represent(intact, at)
            latents = F.layer_norm(states, states.shape[-1:], eps=NORM_EPSILON)
        hidden, tokens = self.backbone(rows, at), CrossEntropy(examples, device)
        errors = F.smooth_l1_loss(self.latent_head(hidden).float(), latents, reduction="none")
        latent_loss = (errors.mean(-1, keepdim=True) * tokens.weights).sum()
        return latent_loss + self.objective.token_weight * head_loss(self.backbone, hidden, tokens)

    @torch.no_grad()
    def after_step(self, progress: float) -> None:
        super().after_step(progress)
        pull = (1 - self.objective.teacher_decay) * (1 - progress)
        torch._foreach_lerp_([*self.teacher.parameters()], [*self.backbone.parameters()], pull)
