"""A recipe's `train` section."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from firstwords.core.settings import (
    BelowOne,
    Count,
    NonNegative,
    Positive,
    PositiveCount,
    Proportion,
)
from firstwords.text.batches.sampler import BatchSize, Budget

BUDGET_KEYS = ("steps", "words", "epochs", "minutes")
BATCH_KEYS = ("batch_size", "batch_tokens")
WARMUP_KEYS = ("warmup_steps", "warmup_share")
REGULARIZED_KEYS = ("model.dropout", "train.row_wise_weight_decay")
# Far above any published run: LTG-BERT has 32,768 inputs a step, and ELC-BERT 2,000 epochs.
MAX_STEPS, MAX_WORDS, MAX_EPOCHS = 10**9, 10**13, 10**6
MAX_BATCH_INPUTS, MAX_BATCH_TOKENS = 500_000, 50_000_000

Steps = Annotated[Count, Field(le=MAX_STEPS)]
PositiveSteps = Annotated[PositiveCount, Field(le=MAX_STEPS)]
Tokens = Annotated[PositiveCount, Field(le=MAX_BATCH_TOKENS)]


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """The budget, batch size, optimizer, schedule and logging of a run.

    `minutes`, or no budget at all, become `steps` or `epochs` before training starts.
    `earlier_plans` records how a run under `--minutes` was replanned, so that its stored recipe
    repeats it: see `Schedule`. `mirrors` names the external loggers. With
    `row_wise_lr_factor`, embedding tables are trained by row-wise RMSprop, at that times `lr`,
    and with a weight decay of their own if `row_wise_weight_decay` is set. `regularize_repeats`
    becomes that decay and the model's dropout, by how often the budget repeats the text.
    """

    steps: Steps | None = None
    words: Annotated[PositiveCount, Field(le=MAX_WORDS)] | None = None
    epochs: Annotated[Positive, Field(le=MAX_EPOCHS)] | None = None
    minutes: Annotated[Positive, Field(le=100_000)] | None = None
    earlier_plans: tuple[tuple[PositiveSteps, PositiveSteps], ...] = ()

    batch_size: Annotated[PositiveCount, Field(le=MAX_BATCH_INPUTS)] | None = None
    batch_tokens: Tokens | None = None
    micro_batch_tokens: Tokens | None = None

    optimizer: Literal["adamw", "lamb", "muon", "adafactor"] = "adamw"
    lr: Positive = 1e-3
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999)
    epsilon: Positive = 1e-8
    bias_correction: bool = True
    momentum: BelowOne = 0.95
    weight_decay: NonNegative = 0.0
    final_weight_decay: NonNegative | None = None
    row_wise_lr_factor: Positive | None = None
    row_wise_weight_decay: NonNegative = 0.0
    regularize_repeats: bool = False
    decay_embeddings: bool = True
    clip: Positive | None = 1.0
    average_decay: BelowOne | None = None

    schedule: Literal["linear", "cosine", "constant"] = "linear"
    warmup_steps: Steps | None = None
    warmup_share: Proportion | None = None
    final_lr_share: Proportion = 0.0
    cooldown_share: Proportion = 0.0

    precision: Literal["auto", "fp32", "bf16", "int16"] = "auto"
    compile: Literal["auto"] | bool = "auto"
    threads: Annotated[PositiveCount, Field(le=1024)] | None = None
    mirrors: tuple[Literal["tensorboard", "wandb"], ...] = ()
    log_steps: PositiveCount = 50
    held_out_checks: Steps = 10
    held_out_tokens: Annotated[PositiveCount, Field(le=MAX_WORDS)] = 20_000
    checkpoint_minutes: Annotated[float, Field(gt=0)] = 5.0
    checkpoint_steps: PositiveCount | None = None
    milestones: tuple[PositiveCount | Literal["log"], ...] = ()
    track: Literal["strict-small", "strict", "loose", "multilingual"] | None = None

    def __post_init__(self) -> None:
        if sum(getattr(self, key) is not None for key in BUDGET_KEYS) > 1:
            raise ValueError(f"{', train.'.join(BUDGET_KEYS)}: set only one of these.")
        if sum(getattr(self, key) is not None for key in BATCH_KEYS) != 1:
            raise ValueError(f"{', train.'.join(BATCH_KEYS)}: set exactly one of these.")
        ends = [*(step for step, _ in self.earlier_plans), self.steps or 0]
        if ends != sorted(set(ends)) or any(step >= total for step, total in self.earlier_plans):
            raise ValueError("earlier_plans does not fit train.steps. Set it to [].")
        if self.optimizer == "lamb" and not self.bias_correction:
            raise ValueError("bias_correction is false, but LAMB always corrects. Set it to true.")

    @property
    def budget(self) -> Budget:
        """The budget as it was first planned, which the order of the batches depends on."""
        steps = self.earlier_plans[0][1] if self.earlier_plans else self.steps
        return Budget(steps=steps, words=self.words, epochs=self.epochs)

    @property
    def has_length(self) -> bool:
        return self.budget != Budget()

    @property
    def batch(self) -> BatchSize:
        return BatchSize(inputs=self.batch_size, tokens=self.batch_tokens)

    def unused(self) -> dict[str, str]:
        """Return the keys that were changed though another makes them moot, with the reasons."""
        reasons = {}
        if self.optimizer != "muon":
            reasons["momentum"] = "only Muon has it"
        if self.optimizer == "adafactor":
            reasons |= dict.fromkeys(("betas", "epsilon", "bias_correction"), "Adafactor has none")
        if not self.row_wise_lr_factor:
            reasons["row_wise_weight_decay"] = "there is no train.row_wise_lr_factor"
        if self.schedule == "constant" and not self.cooldown_share:
            reasons["final_lr_share"] = "the schedule is constant"
        changed = (key for key in reasons if getattr(self, key) != getattr(TrainSettings, key))
        return {f"train.{key}": reasons[key] for key in changed}

    def warmup(self, total_steps: int) -> int:
        """Return the warm-up steps: the lower of the two limits, to suit a short budget."""
        by_share = None if self.warmup_share is None else int(self.warmup_share * total_steps)
        return min((n for n in (self.warmup_steps, by_share) if n is not None), default=0)
