"""Everything that decides what a fine-tuning run learns, apart from its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from firstwords.core.errors import InputError
from firstwords.core.settings import Positive, build, dump, flatten
from firstwords.pretraining.recipe import with_changes
from firstwords.training.settings import TrainSettings

from .tasks.named import TaskSetup
from .tasks.registry import TASKS
from .tasks.srl import Srl
from .tasks.task import Task

DEFAULTS = {"train.epochs": 5, "train.batch_size": 16, "train.weight_decay": 0.01}


@dataclass(frozen=True, kw_only=True)
class AdaptSettings:
    """Settings for task-adaptive pre-training. Those left unset are as in `train --init`."""

    epochs: Positive | None = None
    policy: str | None = None
    lr: Positive | None = None


@dataclass(frozen=True, kw_only=True)
class FinetuneRecipe:
    """The settings of one fine-tuning run.

    `held_out` is the fraction of the training file that becomes the dev set if there is no dev
    file. The scorers of semantic role labelling are large and start at zero, so their learning rate
    is `decoder_lr_factor` times the encoder's.
    """

    model: str
    seed: Annotated[int, Field(ge=0)] = 0
    held_out: Annotated[float, Field(gt=0, le=0.5)] = 0.1
    decoder_lr_factor: Positive = 5.0
    task: Annotated[Task[Any], TASKS]
    adapt: AdaptSettings = field(default_factory=AdaptSettings)
    train: TrainSettings

    def __post_init__(self) -> None:
        budgets = ("words", "minutes", "earlier_plans", "batch_tokens")
        for name in (*budgets, "milestones", "track", "regularize_repeats"):
            if getattr(self.train, name):
                raise ValueError(f"train.{name} is for pre-training. Leave it out.")
        if not self.train.has_length:
            raise ValueError("Training has no length. Set train.epochs or train.steps.")
        if type(self.task) not in TASKS.built_in.values():
            raise ValueError(f"task.kind must be one of {', '.join(TASKS.built_in)}.")

    def unused_settings(self, has_dev_file: bool) -> dict[str, str]:
        """Return the keys that would change nothing in this run, each with the reason."""
        reasons = dict.fromkeys(
            ("train.held_out_checks", "train.held_out_tokens"), "dev items are scored every epoch"
        )
        reasons |= self.train.unused()
        if self.train.compile is True:
            reasons["train.compile"] = "fine-tuning is never compiled"
        if has_dev_file:
            reasons["held_out"] = "there is a dev file"
        if not isinstance(self.task, Srl):
            reasons["decoder_lr_factor"] = "it is for semantic roles alone"
        if not self.adapt.epochs:
            reasons |= dict.fromkeys(("adapt.policy", "adapt.lr"), "there is no --adapt-epochs")
        return reasons


def finetune_recipe(
    model: str, config: Mapping[str, Any], setup: TaskSetup, changes: Mapping[str, Any]
) -> FinetuneRecipe:
    """Merge the defaults for this width, a task's published settings and a user's changes.

    A change that would have no effect is refused.
    """
    if key := next((key for key in changes if key.partition(".")[0] == "model"), None):
        raise InputError(
            f"{key} is not a setting of fine-tuning, which takes the model as it was pre-trained, "
            "with its dropout. Leave it out."
        )
    widths = (config.get(key) for key in ("hidden_size", "n_embd", "d_model", "dim"))
    # A power law through the published rates: 2e-4 at BabyBERTa's width and 4e-5 at BERT's.
    width = next((width for width in widths if isinstance(width, int) and width > 0), 768)
    rate = min(2e-4 * (256 / width) ** 1.5, 2e-3)
    defaults = {**DEFAULTS, "train.lr": float(f"{rate:.0e}"), **setup.settings}
    values = with_changes(with_changes({}, defaults, FinetuneRecipe), changes, FinetuneRecipe)
    recipe = build(FinetuneRecipe, {**values, "model": model})
    plain = FinetuneRecipe(
        model=model, task=recipe.task, train=TrainSettings(steps=1, batch_size=1)
    )
    given, unchanged = flatten(dump(recipe)), flatten(dump(plain))
    for key, reason in recipe.unused_settings(setup.dev is not None).items():
        if key in changes and given[key] != unchanged[key]:
            raise InputError(f"{key} would change nothing, since {reason}. Leave it out.")
    return recipe
