"""An objective of your own: masked language modelling with the focal loss (Lin et al., 2017).

Train with: --recipe laptop-encoder --set objective.kind=own_objective:Focal
"""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from firstwords.extend import Examples, LanguageModel, Learner, Masked


@dataclass(frozen=True, kw_only=True)
class Focal(Masked):
    """The higher `focus` is, the less the targets count that the model has learned already."""

    focus: float = 1.0

    def learner(self, model: LanguageModel) -> Learner:
        return FocalLearner(self, model)


class FocalLearner(Learner):
    objective: Focal

    def forward(self, examples: Examples) -> Tensor:
        logits = self.backbone.logits(self.backbone.at_targets(examples)).float()
        scored = examples.weights != 0
        targets = torch.from_numpy(examples.targets[scored]).to(logits.device)
        weights = torch.from_numpy(examples.weights[scored]).to(logits.device)
        surprisals = F.cross_entropy(logits, targets, reduction="none")
        # A weighted sum, never a mean: this may be only a part of the step.
        return (weights * (1 - (-surprisals).exp()) ** self.objective.focus * surprisals).sum()
