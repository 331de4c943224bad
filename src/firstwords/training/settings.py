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


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """The budget, batch size, optimizer, schedule and logging of a run.

    `minutes`, or no budget at all, become `steps` or `epochs` before training starts.
    `earlier_plans` records how a run under `--minutes` was replanned, so that its stored recipe
    repeats it: see `Schedule`. `mirrors` names the external loggers.
    """

    steps: Count | None = None
    words: PositiveCount | None = None
    epochs: Positive | None = None
    minutes: Annotated[Positive, Field(le=100_000)] | None = None
    earlier_plans: tuple[tuple[PositiveCount, PositiveCount], ...] = ()

    batch_size: PositiveCount | None = None
    batch_tokens: PositiveCount | None = None
    micro_batch_tokens: PositiveCount | None = None

    optimizer: Literal["adamw", "lamb", "muon", "adafactor"] = "adamw"
    lr: Positive = 1e-3
    betas: tuple[BelowOne, BelowOne] = (0.9, 0.999)
    epsilon: Positive = 1e-8
    bias_correction: bool = True
    momentum: BelowOne = 0.95
    weight_decay: NonNegative = 0.0
    final_weight_decay: NonNegative | None = None
    decay_embeddings: bool = True
    clip: Positive | None = 1.0
    average_decay: BelowOne | None = None

    schedule: Literal["linear", "cosine", "constant"] = "linear"
    warmup_steps: Count | None = None
    warmup_share: Proportion | None = None
    final_lr_share: Proportion = 0.0
    cooldown_share: Proportion = 0.0

    precision: Literal["auto", "fp32", "bf16"] = "auto"
    compile: Literal["auto"] | bool = "auto"
    mirrors: tuple[Literal["tensorboard", "wandb"], ...] = ()
    log_steps: PositiveCount = 50
    held_out_checks: Count = 10
    held_out_tokens: PositiveCount = 20_000
    checkpoint_minutes: Annotated[float, Field(gt=0)] = 5.0
    checkpoint_steps: PositiveCount | None = None
    milestones: tuple[PositiveCount | Literal["log"], ...] = ()
    track: Literal["strict-small", "strict", "loose"] | None = None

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

    def warmup(self, total_steps: int) -> int:
        """Return the warm-up steps: the lower of the two limits, to suit a short budget."""
        by_share = None if self.warmup_share is None else int(self.warmup_share * total_steps)
        return min((n for n in (self.warmup_steps, by_share) if n is not None), default=0)
