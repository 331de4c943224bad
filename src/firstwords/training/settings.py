"""A recipe's `train` section."""

import math
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from firstwords.core.settings import BelowOne, Count, NonNegative, Positive, PositiveCount, Share
from firstwords.text.batches.sampler import BatchSize, Budget

BUDGET_KEYS = ("steps", "words", "epochs", "minutes")
BATCH_KEYS = ("batch_size", "batch_tokens")
WARMUP_KEYS = ("warmup_steps", "warmup_share")


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    """`minutes`, or no budget at all, become `steps` before training starts.

    Each of the `earlier_plans` is a step, and the total that the run aimed at until then.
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
    warmup_share: Share | None = None
    final_lr_share: Share = 0.0
    cooldown_share: Share = 0.0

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
        """As first planned."""
        steps = self.earlier_plans[0][1] if self.earlier_plans else self.steps
        return Budget(steps=steps, words=self.words, epochs=self.epochs)

    @property
    def has_length(self) -> bool:
        return self.budget != Budget()

    def replanned(self, done: int, steps: int) -> "TrainSettings":
        return replace(
            self, steps=steps, earlier_plans=(*self.earlier_plans, (done, self.steps or 0))
        )

    def progress(self, step: int, total_steps: int) -> float:
        """From 0 to 1. Each new plan spreads what is left over its own steps."""
        done, since = 0.0, 0
        for until, planned in (*self.earlier_plans, (total_steps, total_steps)):
            done += (1 - done) * (min(step, until) - since) / (planned - since)
            if step <= until:
                break
            since = until
        return done

    @property
    def batch(self) -> BatchSize:
        return BatchSize(inputs=self.batch_size, tokens=self.batch_tokens)

    def warmup(self, total_steps: int) -> int:
        """The shorter of the two limits, so that warm-up shrinks with a short budget."""
        by_share = None if self.warmup_share is None else int(self.warmup_share * total_steps)
        return min((n for n in (self.warmup_steps, by_share) if n is not None), default=0)

    def lr_at(self, step: int, total_steps: int) -> float:
        """Steps count from 0, as in transformers' schedules."""
        if self.earlier_plans:
            planned = self.earlier_plans[0][1]
            return self._lr_at(self.progress(step, total_steps) * planned, planned)
        return self._lr_at(step, total_steps)

    def _lr_at(self, step: float, total_steps: int) -> float:
        warmup = self.warmup(total_steps)
        if step < warmup:
            return self.lr * step / warmup
        cooldown = int(self.cooldown_share * total_steps)
        if cooldown and step >= total_steps - cooldown:
            return self.lr * self.final_lr_share * (total_steps - step) / cooldown
        done = (step - warmup) / max(total_steps - warmup, 1)
        shapes = {"linear": 1 - done, "cosine": (1 + math.cos(math.pi * done)) / 2, "constant": 1}
        return self.lr * (self.final_lr_share + (1 - self.final_lr_share) * shapes[self.schedule])

    def decay_at(self, step: int, total_steps: int) -> float:
        """Half a cosine from `weight_decay` to `final_weight_decay`."""
        final = self.weight_decay if self.final_weight_decay is None else self.final_weight_decay
        left = (1 + math.cos(math.pi * self.progress(step, total_steps))) / 2
        return final + (self.weight_decay - final) * left
