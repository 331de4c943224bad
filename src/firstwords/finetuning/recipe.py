"""Everything that decides what a fine-tuning run learns, apart from its data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any

from pydantic import Field

from firstwords.core.errors import InputError
from firstwords.core.settings import Positive, build, dump, flatten
from firstwords.hub.registry import MODEL_TYPE
from firstwords.pretraining.recipe import with_changes
from firstwords.training.settings import TrainSettings

from .tasks.named import KINDS, TaskSetup
from .tasks.registry import TASKS
from .tasks.srl import Srl
from .tasks.task import TUNED_HEAD_SETTINGS, Task
from .tuned_settings import tuned_settings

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
    file. A tuned head and the scorers of semantic role labelling are large and untrained, so their
    learning rate is `decoder_lr_factor` times the encoder's.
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

    @property
    def has_fast_decoder(self) -> bool:
        return isinstance(self.task, Srl) or self.task.head == "tuned"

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
        if not self.has_fast_decoder:
            reasons["decoder_lr_factor"] = "it is for semantic roles and tuned heads alone"
        if self.task.head == "published":
            reasons |= {f"task.{name}": "the head is published" for name in TUNED_HEAD_SETTINGS}
        if not self.adapt.epochs:
            reasons |= dict.fromkeys(("adapt.policy", "adapt.lr"), "there is no --adapt-epochs")
        return reasons


def _trained_task(config: Mapping[str, Any], kind: str) -> Mapping[str, Any]:
    """Return the task's settings of a model that is fine-tuned for this kind, or else none."""
    trained = config.get("firstwords", {}).get("task", {})
    return trained if trained.get("kind") == kind else {}


def _default_head(config: Mapping[str, Any], name: str, kind: str) -> str:
    """Choose the tuned head for a user's own task, if the model's export has our code anyway.

    Any other model would stop opening in its own class of transformers. One that is fine-tuned for
    this kind of task keeps its head.
    """
    if name not in KINDS or kind not in KINDS or config.get("model_type") != MODEL_TYPE:
        return "published"
    trained = _trained_task(config, kind)
    return trained.get("head", "published") if trained else "tuned"


def finetune_recipe(
    model: str, config: Mapping[str, Any], setup: TaskSetup, changes: Mapping[str, Any]
) -> FinetuneRecipe:
    """Merge the defaults for this width, those of the task and its head, and a user's changes.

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
    rate = float(f"{min(2e-4 * (256 / width) ** 1.5, 2e-3):.0e}")
    defaults = {**DEFAULTS, "train.lr": rate, **setup.settings}
    kind = str(changes.get("task.kind", setup.settings["task.kind"]))
    head = changes.get("task.head", _default_head(config, setup.name, kind))
    if head == "tuned" and kind in KINDS:
        kept = {k: v for k, v in defaults.items() if k.startswith("task.") or k == "train.epochs"}
        defaults = kept | tuned_settings(kind, width, rate)
        if (trained := _trained_task(config, kind)).get("head") == "tuned":
            defaults |= {f"task.{name}": trained[name] for name in TUNED_HEAD_SETTINGS}
        if str(changes.get("task.order")) == "2":  # which only the tree CRF has
            defaults.pop("task.crf", None)
    values = with_changes(with_changes({}, defaults, FinetuneRecipe), changes, FinetuneRecipe)
    recipe = build(FinetuneRecipe, {**values, "model": model})
    plain = FinetuneRecipe(
        model=model, task=type(recipe.task)(), train=TrainSettings(steps=1, batch_size=1)
    )
    given, unchanged = flatten(dump(recipe)), flatten(dump(plain))
    for key, reason in recipe.unused_settings(setup.dev is not None).items():
        if key in changes and given[key] != unchanged[key]:
            raise InputError(f"{key} would change nothing, since {reason}. Leave it out.")
    return recipe
